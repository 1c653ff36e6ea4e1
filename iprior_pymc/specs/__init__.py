"""What a model is before it is fitted: its rows, design, priors and likelihood."""
