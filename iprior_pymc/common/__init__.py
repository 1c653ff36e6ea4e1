"""Plumbing that any layer may use: errors, option checks, displays, chunks and threads."""
