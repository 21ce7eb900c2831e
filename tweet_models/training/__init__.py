"""The `Trainer` path that both models share."""
