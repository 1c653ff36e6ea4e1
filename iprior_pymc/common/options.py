"""Checks of the options that users give."""

from collections.abc import Callable, Collection, Mapping
from inspect import signature
from numbers import Real
from typing import Any

import numpy as np

from iprior_pymc.common.errors import InputError


def require_choice(option: str, given: Any, choices: Collection[Any]) -> None:
    """Refuse a value of an option that is not one of its `choices`."""
    if given not in list(choices):
        raise InputError(f"{option} must be one of {', '.join(map(repr, choices))}; got {given!r}.")


def require_probability(option: str, given: float) -> None:
    """Refuse a probability outside the open unit interval."""
    if not (isinstance(given, Real) and 0 < given < 1):
        raise InputError(f"{option} must lie between 0 and 1; got {given!r}.")


def require_count(option: str, given: Any, least: int = 1, most: float = np.inf) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    if isinstance(given, bool) or not isinstance(given, int | np.integer) or given < least:
        raise InputError(f"{option} must be a whole number of at least {least}; got {given!r}.")
    if given > most:
        raise InputError(f"{option} can be at most {most:,}; got {given:,}.")


def count_cores(given: Any, option: str = "cores") -> int:
    """Read a number of cores: None or -1 is all that this process may use, and -2 all but one."""
    from joblib import cpu_count

    given = -1 if given is None else given
    if isinstance(given, bool) or not isinstance(given, int | np.integer) or given == 0:
        raise InputError(f"{option} must be a number of workers, or -1 for all; got {given!r}.")
    return int(given) if given > 0 else max(cpu_count() + 1 + int(given), 1)


def require_options(method: str, function: Callable[..., Any], given: Mapping[str, Any]) -> None:
    """Refuse options that are not keyword-only parameters of a method's `function`."""
    known = [p.name for p in signature(function).parameters.values() if p.kind is p.KEYWORD_ONLY]
    for name in given:
        if name not in known:
            raise TypeError(f"fit({method!r}) has no option {name!r}. It has: {', '.join(known)}.")
