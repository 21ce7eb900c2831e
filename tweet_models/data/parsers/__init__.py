"""Parsers for cell values: counts, numbers, booleans, lists and dates."""
