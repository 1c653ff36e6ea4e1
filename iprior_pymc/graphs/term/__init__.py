"""An I-prior term for people's own PyMC models."""
