"""Keeping BLAS to one thread where waking others would cost more than they save.

NumPy and SciPy each have a pool of threads, and short calls to both make the pools fight.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


def one_blas_thread(wanted: bool = True) -> AbstractContextManager[Any]:
    """Limit BLAS to one thread within a ``with`` block, if `wanted`."""
    return _controller().limit(limits=1, user_api="blas") if wanted else nullcontext()
