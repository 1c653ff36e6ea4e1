"""The errors of a regression: their weights and correlation."""
