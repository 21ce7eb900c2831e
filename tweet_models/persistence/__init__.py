"""Loading, validating and atomically writing model directories."""
