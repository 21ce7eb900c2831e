"""Benchmarks of the prior, of attachment metadata and of other languages, on single-timeline models."""
