"""Keeping BLAS to one thread where waking others would cost more than they save.

NumPy and SciPy each have a pool of threads, and short calls to both make the pools fight.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, wraps
from inspect import getmembers_static, isfunction
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

THREADED_OPERATIONS = 1.5e9  # smaller factorisations run faster on one thread
_controller = cache(ThreadpoolController)


def one_blas_thread(wanted: bool = True) -> AbstractContextManager[Any]:
    """Limit BLAS to one thread within a ``with`` block, if `wanted`."""
    return _controller().limit(limits=1, user_api="blas") if wanted else nullcontext()


def threads_for(operations: float) -> AbstractContextManager[Any]:
    """Give BLAS the threads that suit factorisations of so many `operations` each."""
    return one_blas_thread(operations < THREADED_OPERATIONS)


def with_model_threads[T: type](fit: T) -> T:
    """Run a kind of fit's public methods, display and checks on the threads that suit its model."""

    def limited(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def wrapper(self: Any, *given: Any, **options: Any) -> Any:
            with self.model._threads():
                return method(self, *given, **options)

        return wrapper

    for name, method in getmembers_static(fit, isfunction):
        if name in ("_display", "_checked") or not name.startswith("_"):
            setattr(fit, name, limited(method))
    return fit
