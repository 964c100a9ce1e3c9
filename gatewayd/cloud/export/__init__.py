"""Incidents, vehicles and campaigns in the forms that other programs read."""
