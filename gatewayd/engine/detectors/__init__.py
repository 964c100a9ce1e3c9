"""Detectors. Each writes `Evidence`; none sets a level or an action."""
