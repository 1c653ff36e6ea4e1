"""The plots that all models share, and the rows at which curves are drawn."""
