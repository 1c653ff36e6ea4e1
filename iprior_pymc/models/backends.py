"""The choice between the package's own samplers and PyMC's."""

from typing import Any

from iprior_pymc.common.options import require_choice
from iprior_pymc.specs.base import Model, kind_of
from iprior_pymc.specs.refits import FAST_METHODS

BACKENDS = ("native", "pymc")


def uses_pymc(backend: str, method: str, methods: tuple[str, ...] = ("advi", "nuts")) -> bool:
    """Check the option ``backend``, which can be "pymc" only for these `methods`."""
    require_choice("backend", backend, BACKENDS)
    if backend == "pymc":
        require_choice("With backend='pymc', method", method, methods)
    return backend == "pymc"


def own_name(model: Model, method: str, backend: str, options: dict[str, Any]) -> str:
    """Resolve ``fast``, and ``fullrank_advi``, which moves to the `options` of ``pm.fit``."""
    if method == "fast":
        return FAST_METHODS[kind_of(model)]
    if backend == "pymc" and method == "fullrank_advi":
        options["method"] = method
        return "advi"
    return method
