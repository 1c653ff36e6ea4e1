"""Solvers: each exploits one structure of H behind the interface in `base`."""
