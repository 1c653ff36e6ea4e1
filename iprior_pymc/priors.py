"""Priors on a design's parameters: unit-free defaults, and PyMC distributions in their place."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from iprior_pymc.errors import InputError
from iprior_pymc.kernels import Array
from iprior_pymc.parameters import GROUPS, Parameters, group_of, grouped, label_of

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
        if group_of(key) not in ("lambda", "intercept"):
            outside = [-1e-9, 1 + 1e-9] if group_of(key) == "hurst" else [-1e-9]
            with np.errstate(all="ignore"):
                logp = pm.logp(given, outside).eval(mode="FAST_COMPILE")
            if np.isfinite(logp).any():
                wanted = "between 0 and 1" if len(outside) == 2 else "positive"
                raise InputError(f"{key} is {wanted}, but its {prior.family} prior is not.")
        return prior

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
    return {key: Prior.read(key, each) for key, each in (given or {}).items()}


def normal_priors(keys: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Give the means and precisions of the default priors on these working coordinates."""
    groups = [GROUPS[group_of(key)] for key in keys]
    return np.array([g.prior_mean for g in groups]), np.array([g.prior_sd**-2.0 for g in groups])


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


def _working_dim(group: str) -> str | None:
    dim = GROUPS[group].dim
    return dim and f"free_{dim}"


def working_dataset(keys: list[str], free: np.ndarray) -> xr.Dataset:
    """Name draws of working coordinates as the free variables of `declare` are named."""
    named = dict(zip(keys, np.moveaxis(free, 2, 0), strict=True))
    if "sigma" in named:
        named["sigma"] = np.exp(-2 * named["sigma"])
    return grouped(named, {name: (g.working, _working_dim(name)) for name, g in GROUPS.items()})


def _standard_psi(name: str, floor: float) -> Array:
    """Add the default prior on sigma, which is a Wald distribution on psi.

    ``pm.Wald`` itself would start samplers at its mean, far out in the tail.
    """
    import pymc as pm
    import pytensor.tensor as pt

    return pm.CustomDist(
        name,
        1 / floor,
        dist=lambda mean, size: pt.random.shared_rng(seed=None).wald(mean, 1.0, size=size)[1],
        logp=lambda value, mean: pm.logp(pm.Wald.dist(mu=mean, lam=1.0), value),
        support_point=lambda variable, *_: 4 * pt.ones_like(variable),
        default_transform=pm.distributions.transforms.log,
        class_name="Wald",
    )


def _add_dim(dim: str | None, keys: list[str]) -> str | None:
    """Label a dimension by these keys. PyMC prefixes a nested model's variables, but not these."""
    import pymc as pm

    if dim is None:
        return None
    model = pm.modelcontext(None)
    model.add_coord(model.name_for(dim), [label_of(key) for key in keys])
    return model.name_for(dim)


def declare(
    parameters: Parameters,
    norms: np.ndarray,
    priors: Mapping[str, Prior],
    floor: float = NOISE_FLOOR,
) -> tuple[Array, Array]:
    """Add the parameters to the current PyMC model, and return their logs and signs.

    Free variables are the working coordinates, or the natural ones that have `priors`. Every
    natural parameter is in the model under its own name.
    """
    import pymc as pm
    import pytensor.tensor as pt

    free, signs = {}, pt.as_tensor(parameters.signs)
    for key, prior in priors.items():
        name = key if GROUPS.get(group_of(key), GROUPS["sigma"]).dim is None else None
        variable = prior.register(name or f"{group_of(key)}_{parameters.keys.index(key)}")
        if key == "psi":
            key, variable = "sigma", variable**-0.5
        at = parameters.keys.index(key)
        free[key] = pt.log(pt.abs(variable) + 1e-100) if parameters.logged[at] else variable
        if group_of(key) == "lambda":
            signs = signs[at].set(pt.where(variable < 0, -1.0, 1.0))

    coordinates = parameters.coordinates(norms, natural=list(free))
    defaults = [key for key in coordinates.keys if key not in free]
    for group in dict.fromkeys(map(group_of, defaults)):
        keys = [key for key in defaults if group_of(key) == group]
        _, name, mean, sd = GROUPS[group]
        dim = _add_dim(_working_dim(group), keys)
        if group == "sigma":
            variable = -0.5 * pt.log(_standard_psi(name, floor))
        else:
            variable = pm.Normal(name, mean, sd, dims=dim)
        variable = pt.atleast_1d(pt.sigmoid(variable) if group == "hurst" else variable)
        free |= {key: variable[at] for at, key in enumerate(keys)}

    logs = pt.as_tensor(coordinates.shift)
    if free:
        logs += pt.dot(coordinates.matrix, pt.stack([free[key] for key in coordinates.keys]))
    values = parameters.values(logs, signs)
    for group in dict.fromkeys(map(group_of, parameters.keys)):
        rows = [at for at, key in enumerate(parameters.keys) if group_of(key) == group]
        dim = _add_dim(GROUPS[group].dim, [parameters.keys[at] for at in rows])
        if group not in priors:
            pm.Deterministic(group, values[rows] if dim else values[rows[0]], dims=dim)
    if parameters.response and "psi" not in priors:
        pm.Deterministic("psi", values[-1] ** -2)
    return logs, signs
