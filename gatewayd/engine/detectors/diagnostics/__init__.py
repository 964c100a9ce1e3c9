"""Detects diagnostic requests that reset, write, actuate or reflash an ECU. Reads are ignored."""
