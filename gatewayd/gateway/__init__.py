"""Runs the pipeline between two buses, or over a log."""
