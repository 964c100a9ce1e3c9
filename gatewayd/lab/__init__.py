"""Compares the published methods on the user's data. Requires the `lab` extra."""
