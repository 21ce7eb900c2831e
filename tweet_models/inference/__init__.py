"""Scoring with a classifier and generating text with an NNLM."""
