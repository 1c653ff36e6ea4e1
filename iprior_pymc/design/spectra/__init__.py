"""The ways to find one smooth kernel's leading eigenvectors."""
