import gc
import os

import pytest

# Test workers already fill the cores; BLAS threads on top of them only compete.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
# PyTensor otherwise records the stack for each node of a graph.
os.environ.setdefault("PYTENSOR_FLAGS", "traceback__limit=0")
# With PyMC loaded, each full collection walks through a million objects.
gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def close_figures():
    import matplotlib.pyplot as plt

    yield
    plt.close("all")


@pytest.fixture
def wide_priors():
    """Give every term a log amplitude with an sd of 2, so that its scale varies widely."""
    from iprior_pymc.common import revisions

    with revisions.only(revisions.LATEST - {"few_columns", "probit_prior"}):
        yield
