"""Bayesian ridge regression: mean-field coordinate ascent beside the exact posterior."""
