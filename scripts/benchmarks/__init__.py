"""Benchmarks. Run each from the repository root as `python -m scripts.benchmarks.NAME`."""
