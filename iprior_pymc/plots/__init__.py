"""Plots of the tables that fits give."""
