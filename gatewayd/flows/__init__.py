"""Network flows: the CSV reader, the on-vehicle anomaly filter and the cloud classifier."""
