"""One parser for each log format, and the scanner that they share."""
