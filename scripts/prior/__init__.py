"""The corpus and the fitting procedure of `scripts/fit_prior.py`."""
