"""Variable selection: the collapsed Gibbs sampler and enumeration."""
