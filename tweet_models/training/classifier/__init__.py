"""Classifier training: the ridge head, then fine-tuning."""
