"""Detects forged frames that an attacker sends instead of those of the genuine sender."""
