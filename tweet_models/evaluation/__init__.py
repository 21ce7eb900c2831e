"""Metrics, baselines, significance tests and calibration."""
