"""The distribution of a response given the latent function."""
