"""Formulas, terms and features: all that is learned from the predictors alone."""
