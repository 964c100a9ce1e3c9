"""Groups verdicts into incidents, and keeps bounded statistics of each."""
