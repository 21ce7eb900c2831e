"""NNLM training."""
