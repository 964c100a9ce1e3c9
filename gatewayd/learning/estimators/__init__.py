"""Estimates a model's parameters from traffic with a known layout."""
