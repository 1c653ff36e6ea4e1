"""What `Selection` and `Ridge` share: a coefficient for each column, and normal errors."""
