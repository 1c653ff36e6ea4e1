"""All that an inference method needs of a probit model or a GLM, in numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.data import table
from iprior_pymc.design.variables import require_in_range
from iprior_pymc.engines.latent.gaussian import Gaussian
from iprior_pymc.engines.latent.sites import AnySites
from iprior_pymc.engines.latent.space import FLAT_SD, Operator, Space
from iprior_pymc.families.base import Family
from iprior_pymc.families.probit import Link
from iprior_pymc.parameters.definitions import GROUPS, Parameters, group_of
from iprior_pymc.parameters.hyperprior import Hyperprior
from iprior_pymc.parameters.priors import Prior


@dataclass(frozen=True)
class Intercept:
    """The prior of the latent functions' intercepts.

    Attributes
    ----------
    mean : ndarray of shape (functions,)
    sd : float
        0 if the intercepts are fixed.
    other : Prior, optional
        A prior that is not normal, and replaces `mean` and `sd`.
    """

    mean: np.ndarray
    sd: float
    other: Prior | None = None

    @classmethod
    def read(
        cls,
        link: Link | Family,
        classes: list[str],
        fixed: Mapping[str, float],
        prior: Any,
        centre: float = 0.0,
        is_flat: bool = False,
    ) -> "Intercept":
        """Check the intercepts' ``fixed=`` and ``priors=``. The default prior has this `centre`."""
        zero, keys = np.zeros(link.functions), intercept_keys(classes)
        binary, sd = link.functions == 1, GROUPS["intercept"].prior_sd * link.unit
        if fixed and prior is not None:
            raise InputError("intercept is fixed, so it cannot have a prior.")
        for key, value in fixed.items():
            require_in_range(key, value)
        if set(fixed) == set(keys):
            return cls(np.array([fixed[key] for key in keys], dtype=float) @ link.contrasts, 0.0)
        if fixed == {"intercept": 0}:
            return cls(zero, 0.0)
        if fixed:
            raise InputError(
                f"fixed names {table.listing(list(fixed))}. To fix intercepts, name all of "
                f"{table.listing(keys)}, or give {{'intercept': 0}}."
            )
        if prior is None:
            return cls(zero + centre, FLAT_SD * link.unit if is_flat else sd)
        prior = Prior.read("intercept", prior)
        if prior.family == "Normal" and (binary or prior.parameters[0] == 0):
            return cls(zero + prior.parameters[0], prior.parameters[1])
        if not binary:
            raise InputError(
                "With more than two classes the intercepts sum to zero, so their prior must be "
                "pm.Normal.dist(0, sigma)."
            )
        return cls(zero + centre, sd, prior)


def intercept_keys(classes: list[str]) -> list[str]:
    """Name the intercepts as ``estimates`` does."""
    return ["intercept"] if len(classes) <= 2 else [f"intercept[{each}]" for each in classes]


def split_intercepts(option: Mapping[str, Any] | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split ``fixed=`` into the intercepts' entries and the rest."""
    own = {key: value for key, value in (option or {}).items() if group_of(key) == "intercept"}
    return own, {key: value for key, value in (option or {}).items() if key not in own}


@dataclass(frozen=True)
class Problem:
    """A model on its *units*: the sets of rows that have one input and one offset.

    Attributes
    ----------
    space : Space
    likelihood : Likelihood or FamilyLikelihood
    offset : ndarray of shape (units, 1)
    intercept : Intercept
    priors : mapping of str to Prior
        The user's priors on the design's parameters.
    classes : list of str
        A probit model's.
    unit_of_row : ndarray
    responses : ndarray
        Each row's counts of the classes; or, in a GLM, its response and known columns.
    frequencies : ndarray
        How many times each row occurs.
    """

    space: Space
    likelihood: Any
    offset: np.ndarray
    intercept: Intercept
    priors: Mapping[str, Prior]
    classes: list[str]
    unit_of_row: np.ndarray
    responses: np.ndarray
    frequencies: np.ndarray

    is_classical: bool = False

    @property
    def for_estimate(self) -> "Problem":
        """The problem that ``laplace`` solves: with only flat terms and bars, the classical one."""
        is_classical = self.space.design.is_classical and isinstance(self.link, Family)
        return replace(self, is_classical=is_classical)

    def hyperprior(self) -> Hyperprior:
        """Give the free parameters with their priors. A classical problem has only the user's."""
        found = Hyperprior(self.parameters, self.space.sizes, self.priors)
        found.precisions *= not self.is_classical
        return found

    @property
    def parameters(self) -> Parameters:
        """The design's parameters."""
        return self.space.parameters

    @property
    def link(self) -> Any:
        """The probit `Link`, or the `Family`."""
        return self.likelihood.link

    @property
    def joint_operations(self) -> float:
        """Those of one factorisation for all the latent functions together."""
        return self.link.functions**3 * self.space.columns.plan.operations

    @cached_property
    def base(self) -> np.ndarray:
        """The units' latent values when every weight is 0."""
        return self.offset + self.intercept.mean

    def at(self, operator: Operator) -> "Problem":
        """Set the likelihood's own parameters."""
        extra = np.exp(operator.logs[self.parameters.extra])
        return replace(self, likelihood=self.likelihood.at(extra)) if len(extra) else self

    def to_dataset(
        self, values: np.ndarray, intercepts: np.ndarray, weights: np.ndarray
    ) -> xr.Dataset:
        """Lay draws out as a posterior; each array starts with the axes (chain, draw).

        `values` are natural parameters, and the others' last axis runs over the latent functions.
        """
        draws, means = ("chain", "draw"), intercepts @ self.link.contrasts.T
        weights = weights * self.space.spreads[:, None]
        coords: dict[str, Any] = {"basis": np.arange(self.space.size)}
        own: dict[str, Any] = {
            "intercept": (draws, means[..., 0]),
            "w": ((*draws, "basis"), weights[..., 0]),
        }
        if self.link.functions > 1:
            coords |= {"class": self.classes, "contrast": np.arange(self.link.functions)}
            own = {
                "intercept": ((*draws, "class"), means),
                "w": ((*draws, "basis", "contrast"), weights),
            }
        if isinstance(self.link, Family):
            extra = np.moveaxis(values[..., self.parameters.extra], -1, 0)
            for name, (dim, coords[dim], derived) in self.link.derived(extra).items():
                own[name] = (*draws, dim), np.moveaxis(derived, 0, -1)
        return xr.Dataset(own, coords).merge(self.parameters.to_dataset(values))

    def errors(self, intercept_covariance: np.ndarray, others: np.ndarray) -> xr.Dataset:
        """Lay out the standard errors of the intercepts, then of the parameters' logs."""
        keys = [*intercept_keys(self.classes), *self.parameters.keys]
        variances = np.diag(self.link.contrasts @ intercept_covariance @ self.link.contrasts.T)
        errors = np.append(np.sqrt(variances), others)
        errors[errors == 0] = np.nan  # fixed
        return xr.Dataset({"error": ("parameter", errors)}, {"parameter": keys})

    def from_dataset(self, posterior: xr.Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Invert `to_dataset`, with chains joined."""
        values = self.parameters.from_dataset(posterior)
        intercepts = posterior["intercept"].to_numpy().reshape(len(values), -1)
        weights = posterior["w"].to_numpy().reshape(len(values), -1, self.link.functions)
        return values, intercepts @ self.link.contrasts, weights / self.space.spreads[:, None]


@dataclass(frozen=True)
class State:
    """Sites, the posterior that they give, its log evidence, and their distance from rest."""

    sites: AnySites
    gaussian: Gaussian
    evidence: float
    error: float
