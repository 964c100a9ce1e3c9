"""Detects frames that an attacker sends in addition to those of the genuine sender."""
