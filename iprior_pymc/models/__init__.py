"""The public models: each reads its table, runs a method, and states itself in PyMC."""
