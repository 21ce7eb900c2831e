"""Readers that turn files and in-memory tables into batches of rows."""
