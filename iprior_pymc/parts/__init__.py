"""I-priors as parts of people's own PyMC models."""
