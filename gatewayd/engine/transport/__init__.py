"""Trackers of the standard protocols on a CAN bus. One dropped frame would abort a transfer."""
