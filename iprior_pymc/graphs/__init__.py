"""The models in PyMC, and parts for people's own PyMC models."""
