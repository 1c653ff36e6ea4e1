"""The errors and warnings that are this package's own."""

import functools
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_REBUILDING = ContextVar("rebuilding", default=False)


class InputError(ValueError):
    """A table, formula, option or file cannot be used. The message says which, and why."""


class InputWarning(UserWarning):
    """A table was used, but perhaps not as its author meant: rows were dropped, for instance."""


class ConvergenceWarning(UserWarning):
    """A fit ended with ``converged`` False."""


class SlowFitWarning(UserWarning):
    """A fit that has just begun will take minutes. The message names a quicker way."""


def is_rebuilding() -> bool:
    """Say whether this is within `rebuilding`."""
    return _REBUILDING.get()


def warn(message: str, kind: type[Warning]) -> None:
    """Warn at the user's own line."""
    package = str(Path(__file__).parents[1]) + os.sep
    cached = functools.__file__.removesuffix(".py")  # whose properties lie between the two
    warnings.warn(message, kind, skip_file_prefixes=(package, cached))


def advise(message: str, refuse: bool = False) -> None:
    """Warn about a table or formula at the user's own line, or `refuse` it, unless `rebuilding`."""
    if is_rebuilding():
        return
    if refuse:
        raise InputError(message)
    warn(message, InputWarning)


@contextmanager
def rebuilding() -> Iterator[None]:
    """Give no advice on input that was accepted before, as a saved model's or a fold's was."""
    token = _REBUILDING.set(True)
    try:
        yield
    finally:
        _REBUILDING.reset(token)
