"""Inference methods that any model with a log-density can use."""
