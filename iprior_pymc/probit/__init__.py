"""I-probit: binary and multiclass classification."""
