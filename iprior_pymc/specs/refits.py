"""Fitting many models through joblib, for cross-validation, searches and simulations."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from joblib import Parallel, delayed

from iprior_pymc.common import progress
from iprior_pymc.common.errors import ConvergenceWarning, InputWarning
from iprior_pymc.common.options import count_cores
from iprior_pymc.specs.base import kind_of

FAST_METHODS = {
    "Regression": "laplace",
    "Probit": "ep",
    "GLM": "laplace",
    "Survival": "laplace",
    "Selection": "gibbs",
    "Ridge": "exact",
}


def default_method(model: Any) -> str:
    """Give the fastest method that fits the model as it was specified."""
    kind = kind_of(model)
    if kind == "Regression":
        # Over many columns the likelihood may have no maximum, so auto() needs its prior.
        return "nuts" if model.priors else "laplace" if model._autos else "ml"
    return FAST_METHODS[kind]


def fit_each(
    models: Iterable[tuple[Any, tuple[Any, ...]]],
    read: Callable[..., Any],
    options: Mapping[str, Any],
    *,
    total: int,
    n_jobs: int | None,
    progressbar: bool,
) -> list[Any]:
    """Fit each ``(model, arguments)`` with `options`, and give ``read(fit, *arguments)``.

    A model is built only when a worker is nearly ready for it, and travels before it has any
    factorisation. Only what `read` returns comes back.
    """
    if n_jobs is not None:
        count_cores(n_jobs, "n_jobs")  # only a check: a cluster has its own meaning for -1
        n_jobs = min(int(n_jobs), max(total, 2))
    tasks = (delayed(_fit)(model, options, read, arguments) for model, arguments in models)
    # Memory maps are read-only, and would make Numba compile its loops again.
    parallel = Parallel(n_jobs, return_as="generator", max_nbytes=None)
    found = []
    with progress.progress("Fitting", total, progressbar) as advance, quiet():
        for each in parallel(tasks):
            found.append(each)
            advance()
    return found


def _fit(
    model: Any, options: Mapping[str, Any], read: Callable[..., Any], arguments: tuple[Any, ...]
) -> Any:
    with quiet(), progress.allowed(False):
        return read(model.fit(**options, progressbar=False), *arguments)


@contextmanager
def quiet() -> Iterator[None]:
    """Hold back each refit's warnings: the table had its own, and callers sum up the rest."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", InputWarning)
        yield
