"""The owner's rules: their settings and their compilation."""
