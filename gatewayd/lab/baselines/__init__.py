"""Each compared method behind a common training interface."""
