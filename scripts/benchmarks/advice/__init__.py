"""Benchmarks of likes forecasts, updates, insights and rewrites, on the timeline tasks."""
