"""The public models, which join a specification to its methods and its PyMC graph."""
