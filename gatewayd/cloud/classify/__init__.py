"""Classifies the attack behind each incident with the HE-MLP ensemble."""
