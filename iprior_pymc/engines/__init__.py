"""The methods, as functions from a model in numbers to its results."""
