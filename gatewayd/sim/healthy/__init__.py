"""Healthy vehicles with behaviour that a short training log may not contain."""
