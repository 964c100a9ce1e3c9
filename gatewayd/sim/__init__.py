"""Simulated vehicles, and attacks and benign disturbances that apply to any log."""
