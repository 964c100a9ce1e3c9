"""Replay of a log or a pipe through the pipeline."""
