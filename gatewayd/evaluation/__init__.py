"""Offline evaluation: injects attacks into a log, replays it, and scores or reports the result."""
