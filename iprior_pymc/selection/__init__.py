"""Spike-and-slab variable selection."""
