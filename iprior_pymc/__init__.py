"""I-prior models: regression, classification and variable selection, with ridge for comparison."""

from importlib import import_module
from typing import Any

from iprior_pymc.common.caches import redirect_unwritable as _redirect_unwritable

_redirect_unwritable()

__version__ = "0.4.0"

# Each name is imported on first use, so that a script pays only for the model it fits.
_HOMES = {
    "Regression": "models.regression",
    "Probit": "models.probit",
    "GLM": "models.glm",
    "Survival": "models.survival",
    "AR1": "noise.ar1",
    "Selection": "models.selection",
    "Ridge": "models.ridge",
    "ConvergenceWarning": "common.errors",
    "InputError": "common.errors",
    "InputWarning": "common.errors",
    "SlowFitWarning": "common.errors",
    "load": "models.loading",
    "compare": "comparing.comparison",
    "search_interactions": "comparing.hierarchies",
    "cross_validate": "comparing.cross_validation",
    "IPrior": "graphs.term.iprior",
    "IPriorCovariance": "graphs.covariance",
}
_MODULES = ("datasets", "kernels", "sklearn")
__all__ = [*_HOMES, "datasets", "kernels"]  # sklearn needs an extra, so `import *` leaves it out


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_MODULES])
