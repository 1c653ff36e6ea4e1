"""The free variables of `Selection.to_pymc`, drawn given what the collapsed methods find."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import xarray as xr

from iprior_pymc.engines.linear.posterior import flat
from iprior_pymc.engines.selection.problem import Problem
from iprior_pymc.engines.selection.ranking import first_visits
from iprior_pymc.engines.selection.slab import FLAT, LEAST_PIVOT

_DIMS = {"switch": ("free_term",), "slab": ("coordinate",)}


def singular_root(problem: Problem) -> np.ndarray | None:
    """Give R of full rank with ``R R' = X'X``, if the prior is the I-prior and that is singular."""
    if problem.slab.power < 1:
        return None
    sizes, vectors = np.linalg.eigh(problem.gram[:-1, :-1])
    kept = sizes > LEAST_PIVOT * problem.slab.n
    return None if kept.all() else vectors[:, kept] * np.sqrt(sizes[kept])


def pseudo_prior(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Give the mean and sd of each coefficient while it is out, from a ridge fit of them all.

    They leave the posterior as it is. Near the values that the data favour they let a term come
    back easily, and being free of kappa they spare NUTS a funnel.
    """
    inverse = np.linalg.inv(problem.gram[:-1, :-1] + 2 * np.eye(problem.width))
    mean, n = inverse @ problem.gram[-1, :-1], problem.slab.n
    variance = (n - mean @ problem.gram[-1, :-1]) / max(n - problem.width, n / 4)
    return mean, np.sqrt(variance * inverse.diagonal())


class Completion:
    """What the collapsed methods integrate out, or leave undefined while a term is out."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self._root = problem, singular_root(problem)

    @cached_property
    def _pseudo_prior(self) -> tuple[np.ndarray, np.ndarray]:
        return pseudo_prior(self.problem)

    def coefficients(self, gamma: np.ndarray, slab: np.ndarray) -> np.ndarray:
        """Give those of the working columns, from one model's indicators and ``slab``."""
        return self.problem.mask(gamma) * (slab if self._root is None else self._root @ slab)

    def draw(
        self, gamma: np.ndarray, working: np.ndarray, scale: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Draw ``pi``, ``switch`` and ``slab``, once for each row of the arguments.

        Parameters
        ----------
        gamma : ndarray of bool
            The indicators of the free terms.
        working : ndarray
            The coefficients of the working columns.
        scale : ndarray
            ``sigma * sqrt(kappa)``, in sds of y.
        rng : numpy.random.Generator
        """
        space = self.problem.space
        eligible = space.eligible(gamma)
        pi = rng.beta(1 + gamma.sum(1), 1 + (eligible & ~gamma).sum(1))
        chance = pi[:, None] if space.learned else space.probability[space.free]
        switch = np.where(eligible, gamma, rng.random(gamma.shape) < chance).astype(int)
        if (root := self._root) is None:
            while_out = rng.normal(*self._pseudo_prior, working.shape)
            slab = np.where([self.problem.mask(each) for each in gamma], working, while_out)
        else:  # a draw from the prior, moved to meet the coefficients that are in
            slab = scale[:, None] * rng.standard_normal((len(gamma), root.shape[1]))
            for at in _by_model(gamma):
                inside = self.problem.columns(gamma[at[0]])
                gaps = working[np.ix_(at, inside)] - slab[at] @ root[inside].T
                slab[at] += np.linalg.lstsq(root[inside], gaps.T, rcond=1e-10)[0].T
        return {"pi": pi, "switch": switch, "slab": slab}


def _by_model(gamma: np.ndarray) -> Iterator[np.ndarray]:
    first = first_visits(gamma)
    return (np.flatnonzero(first == visit) for visit in np.unique(first))


def free_variables(problem: Problem, draws: xr.Dataset, rng: np.random.Generator) -> xr.Dataset:
    """Give those that a fit's `draws` lack. PyMC would draw them from the prior, in silence."""
    space, beta = problem.space, flat(draws, "beta")
    sigma = np.ones(len(beta)) if problem.slab.binary else flat(draws, "sigma") / problem.y_sd
    scale = sigma * np.sqrt(np.maximum(flat(draws, "kappa"), np.exp(FLAT)))
    gamma = flat(draws, "gamma")[:, space.free] > 0
    values = Completion(problem).draw(gamma, problem.in_working_units(beta), scale, rng)
    level = flat(draws, "intercept") + beta @ problem.predictors.means
    values |= {"level": (level - problem.y_mean) / problem.y_sd, "log_sigma": np.log(sigma)}
    values["switch"] = values["switch"].astype(np.float32)  # as gamma is, for ArviZ's rank plot
    absent = ["pi"] * (not space.learned) + ["pi", "switch"] * (not len(space.free))
    absent += ["log_sigma"] * problem.slab.binary
    shape = draws["kappa"].shape
    return xr.Dataset(
        {
            name: (("chain", "draw", *_DIMS.get(name, ())), each.reshape(*shape, *each.shape[1:]))
            for name, each in values.items()
            if name not in absent
        }
    )
