"""I-prior regression."""
