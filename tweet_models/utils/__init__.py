"""Helpers shared by the other packages: Hub access, devices, log suppression and formatting."""
