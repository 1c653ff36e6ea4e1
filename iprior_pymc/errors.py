"""The errors and warnings that are this package's own."""


class InputError(ValueError):
    """A table, formula, option or file cannot be used. The message says which, and why."""


class InputWarning(UserWarning):
    """A table was used, but perhaps not as its author meant: rows were dropped, for instance."""


class ConvergenceWarning(UserWarning):
    """A fit ended with ``converged`` False."""
