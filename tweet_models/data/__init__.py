"""Load, filter, label and split posts. No module of this package imports torch."""
