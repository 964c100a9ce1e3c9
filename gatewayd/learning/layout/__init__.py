"""Infers where each ID's counters, checksum, selector and signals are."""
