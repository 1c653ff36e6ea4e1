"""Fits, and their reports: predictions, effects, contrasts and checks."""
