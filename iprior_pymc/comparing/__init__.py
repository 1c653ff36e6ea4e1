"""Ranking fits, searching interactions and cross-validating."""
