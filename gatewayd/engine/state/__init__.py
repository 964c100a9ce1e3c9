"""Measurements that detectors share. Each class is the only writer of its own fields."""
