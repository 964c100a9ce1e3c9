"""`gatewayd monitor`: a terminal view of a running gateway, a bus or a log."""
