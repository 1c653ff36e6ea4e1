"""Priors on a design's parameters: unit-free defaults, and PyMC distributions in their place."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from iprior_pymc.common.errors import InputError
from iprior_pymc.kernels import Array
from iprior_pymc.parameters.definitions import Parameters, group_of

# The default density of s = sigma / sd(y) goes as exp(-(s**2 + (NOISE_FLOOR / s)**2) / 2):
# half-normal, except that it vanishes at 0 faster than any likelihood can grow there. A regression
# lowers this floor for data whose noise is near it.
NOISE_FLOOR = 1e-3


@dataclass(frozen=True)
class Prior:
    """A PyMC distribution as plain data: its name, and the parameters of its random variable."""

    family: str
    parameters: tuple[float, ...]

    @classmethod
    def read(cls, key: str, given: Any) -> "Prior":
        """Record ``pm.Family.dist(...)``, and refuse one that puts mass outside `key`'s range."""
        if isinstance(given, cls):
            return given
        import pymc as pm
        from pytensor.graph.basic import Constant
        from pytensor.graph.traversal import graph_inputs

        op = getattr(getattr(given, "owner", None), "op", None)
        families = [name for name in _families() if isinstance(op, getattr(pm, name))]
        inputs = op.dist_params(given.owner) if op is not None and families else []
        constant = all(isinstance(each, Constant) for each in graph_inputs(inputs))
        if not inputs or given.ndim or not constant:
            raise TypeError(
                f"The prior of {key} must be a continuous PyMC distribution of one number, with "
                "constant parameters, such as pm.HalfNormal.dist(2)."
            )
        prior = cls(families[0], tuple(float(each.eval(mode="FAST_COMPILE")) for each in inputs))
        if group_of(key) not in ("lambda", "intercept", "log_sigma"):
            outside = [-1e-9, 1 + 1e-9] if group_of(key) in ("hurst", "rho") else [-1e-9]
            with np.errstate(all="ignore"):
                logp = pm.logp(given, outside).eval(mode="FAST_COMPILE")
            if np.isfinite(logp).any():
                wanted = "between 0 and 1" if len(outside) == 2 else "positive"
                raise InputError(f"{key} is {wanted}, but its {prior.family} prior is not.")
        return prior

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """Evaluate the log-density, with nothing to compile."""
        import pymc as pm

        with pm.Model(model=None):
            variable = self.register("parameter")
        with np.errstate(all="ignore"):
            return pm.logp(variable, values).eval(mode="FAST_COMPILE")

    def register(self, name: str) -> Array:
        """Add the distribution to the current PyMC model."""
        import pymc as pm
        from pytensor.tensor.random import shared_rng
        from pytensor.tensor.random.op import RandomVariable

        if self.family not in _families():
            raise InputError(f"{self.family!r} is not a continuous PyMC distribution.")
        op, parameters = getattr(pm, self.family).rv_op, np.array(self.parameters)
        if isinstance(op, RandomVariable):
            variable = op(*parameters, rng=shared_rng(seed=None), return_next_rng=True)[1]
        else:  # a function that builds the variable from others
            variable = op(*parameters)
        return pm.modelcontext(None).register_rv(variable, name)


def _families() -> list[str]:
    from pymc.distributions import continuous

    return [name for name in continuous.__all__ if "Flat" not in name]


def read_priors(parameters: Parameters, given: Mapping[str, Any] | None) -> dict[str, Prior]:
    """Check a ``priors=`` option."""
    parameters.require_keys("priors", given or {})
    for key in given or {}:
        if ("sigma" if key == "psi" else key) in parameters.fixed:
            raise InputError(f"{key} is fixed, so it cannot have a prior.")
        if group_of(key) == "cor":
            raise InputError(f"{key} takes no prior of its own. Fix it, or write || for none.")
    return {key: Prior.read(key, each) for key, each in (given or {}).items()}


def default_logp(
    free: np.ndarray, means: np.ndarray, precisions: np.ndarray, floor: float
) -> tuple[float, np.ndarray]:
    """Give the default log prior of working coordinates, up to a constant, and its gradient.

    The last coordinate is sigma's, with this noise `floor`, unless the floor is 0.
    """
    gradient = precisions * (means - free)
    value = 0.5 * (gradient @ (free - means))
    if floor > 0:
        above, below = np.exp(2 * free[-1]), floor**2 * np.exp(-2 * free[-1])
        value += free[-1] - 0.5 * (above + below)
        gradient[-1] += 1 - above + below
    return value, gradient


def log_priors(
    parameters: Parameters,
    norms: np.ndarray,
    priors: Mapping[str, Prior],
    values: np.ndarray,
    floor: float = NOISE_FLOOR,
) -> dict[str, np.ndarray]:
    """Give the log prior of each kind of parameter, up to a constant, at (draws, keys) `values`.

    A default prior is the density of the working coordinate, and a given one that of the value.
    """
    own = {"sigma" if key == "psi" else key: key for key in priors}
    coordinates = parameters.coordinates(norms, natural=list(own))
    free = coordinates.locate(parameters.split(values)[0])
    means, precisions = parameters.normal_priors(coordinates.keys)
    logs: dict[str, np.ndarray] = {}
    for at, key in enumerate(coordinates.keys):
        if key in own:
            drawn = values[:, parameters.keys.index(key)] ** (-2 if own[key] == "psi" else 1)
            density = priors[own[key]].log_density(drawn)
        elif parameters.groups[group_of(key)].is_normal:
            density = -0.5 * precisions[at] * (free[:, at] - means[at]) ** 2
        else:
            density = np.array([default_logp(x, 0 * x, 0 * x, floor)[0] for x in free[:, at, None]])
        logs[group_of(key)] = logs.get(group_of(key), 0) + density
    return logs
