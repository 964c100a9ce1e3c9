"""Delivers log lines, events and counters to their outputs, in a child process if needed."""
