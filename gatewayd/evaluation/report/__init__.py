"""The HTML report of a replay: a timeline, incidents and signal plots."""
