"""The published machine learning methods, on arrays. This package does no file I/O."""
