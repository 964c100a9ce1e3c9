"""Learns a vehicle model from clean logs."""
