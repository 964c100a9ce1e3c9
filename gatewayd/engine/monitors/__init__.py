"""Per-channel and per-message objects that run the detectors in order."""
