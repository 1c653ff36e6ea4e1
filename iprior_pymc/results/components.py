"""How much of the response's variation each term accounts for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iprior_pymc.design.averaging import Sample, at_rows, distinct_inputs, evenly
from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.design.variables import Labels, Numbers, Variable
from iprior_pymc.engines.function import FunctionPosterior, Part
from iprior_pymc.results.population import draws_of
from iprior_pymc.results.term_effects import TermEffects

type Weighted = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

MOST_ROWS = 2000  # evenly spread over a term's inputs, these give its sd to about 2%
_STEPS = 25  # of a smooth variable, at each of which every group has to be evaluated
_DRAWS = 1000


class Component(NamedTuple):
    """One term's effective degrees of freedom, and its variance with the ends of an interval."""

    edf: float
    variance: float
    lower: float
    upper: float


class Components:
    """The variances of a function's terms over the training rows.

    Parameters
    ----------
    function : FunctionPosterior
    weighted : callable
        As `KernelFit._weighted`.
    offset : ndarray
        That of each training row.
    """

    def __init__(self, function: FunctionPosterior, weighted: Weighted, offset: np.ndarray) -> None:
        self.effects, self.design = TermEffects(function, augment=False), function.design
        self._weighted, self._offset = weighted, offset
        design = self.design
        self._rows = np.arange(len(design.counts))
        if len(self._rows) > MOST_ROWS:
            order = np.argsort(design.cell_of_row, kind="stable")
            self._rows = order[(_spaced() * len(order)).astype(int)]
        self._f = self._whole(at_rows(design, self._rows))

    def _whole(self, inputs: Inputs) -> np.ndarray:
        some, place = distinct_inputs(inputs, range(len(inputs)))
        return self.effects.function.joint(take(inputs, some), Part(augment=False))[place]

    def total(self) -> tuple[float, float]:
        """Give the effective degrees of freedom and the variance of all of f."""
        spread = _spread(self._f, self.design.counts[self._rows])
        return self._edf(self._f, self._f), float((spread**2).sum())

    def _edf(self, part: np.ndarray, f: np.ndarray) -> float:
        """Sum a part's covariance with f, times the information: its share of the hat's trace."""
        rows = self._rows
        latent = f[:, 0] + self._offset[rows, None]
        left, right = (self._weighted(each[:, 1:], rows, latent) for each in (part, f))
        return float(np.vdot(left, right) * len(self.design.counts) / len(rows))

    def term(self, at: int, prob: float) -> Component:
        """Measure one term.

        What it takes up from finer groups by chance is subtracted, as in an analysis of variance.
        A sample of groups gives the variance of their population, each group counting once.
        """
        design, term = self.design, self.design.terms[at]
        self.effects.require_identified([at])
        rows, weights, _ = Sample.of(design, term, len(design.counts))
        if len(rows) > MOST_ROWS:
            picks = np.searchsorted(np.cumsum(weights), _spaced())
            rows, weights = rows[picks], np.ones(MOST_ROWS)
        # The term's own rows give its variance, and the common rows its degrees of freedom.
        inputs = at_rows(design, np.concatenate([rows, self._rows]))
        coarse, count = self._coarsened(inputs, at), len(rows)
        some, place = distinct_inputs(coarse, term)
        values, own = self.effects.values([at], take(coarse, some)), place[:count]
        f = self._f if coarse is inputs else self._whole(take(coarse, slice(count, None)))
        sample, joint, rng = self.effects.sample_of(at), values.joint, np.random.default_rng(0)
        if sample is not None:
            groups = design.variables[sample.holder]
            weights = weights / groups.shares[groups.codes[rows]]
            if not sample.rest:  # the mean of the groups is the intercept's
                joint = joint - np.tensordot(weights / weights.sum(), joint[own], 1)
        edf = self._edf(joint[place[count:]], f)
        spread = _spread(joint[own], weights)
        roots = [_spread(each[own], weights) for each in values.sampling.values()]
        variance, chance = (spread**2).sum(), sum((each**2).sum() for each in roots)
        if sample is None:
            drawn = _squares(np.hstack([spread, *roots]), rng) - 2 * chance
            variance -= chance
        else:
            count = len(sample.codes)
            per_group = np.prod([_dimensions(design.variables[k]) for k in sample.rest])
            scatter = rng.chisquare(sample.dof * per_group, _DRAWS) / per_group
            drawn = count * (_squares(spread, rng) / scatter - chance / sample.dof)
            variance = count * (variance - chance) / sample.dof
        lower, upper = np.quantile(drawn, [(1 - prob) / 2, (1 + prob) / 2])
        figures = np.array([variance, min(lower, variance), max(upper, variance)]).clip(0)
        return Component(edf, *figures)

    def _coarsened(self, inputs: Inputs, at: int) -> Inputs:
        """Round the smooth variables along which groups are projected, if they have many values."""
        for k in self.effects.projected_along.intersection(self.design.terms[at]):
            variable = self.design.variables[k]
            if type(variable) in (Labels, Numbers) or len(variable.values) <= 2 * _STEPS:
                continue
            steps = variable.values[evenly(variable.shares, _STEPS)]
            nearest = ((inputs[k][:, None] - steps) ** 2).sum(axis=2).argmin(axis=1)
            inputs = (*inputs[:k], steps[nearest], *inputs[k + 1 :])
        return inputs


def _spaced() -> np.ndarray:
    """Pick a point in each of `MOST_ROWS` parts of (0, 1), out of step with any regular layout."""
    runs = np.arange(MOST_ROWS)
    return (runs + (0.5 + runs * (5**0.5 - 1) / 2) % 1) / MOST_ROWS


def _dimensions(variable: Variable) -> int:
    """Count the free values that one group has along a variable; a curve counts as one."""
    return len(variable.values) - 1 if isinstance(variable, Labels) else 1


def _spread(joint: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Centre and scale (rows, columns, outputs), so that their sum of squares is a variance."""
    shares, free = weights / weights.sum(), max(joint.shape[2] - 1, 1)  # classes' scores sum to 0
    return (joint - np.tensordot(shares, joint, 1)) * np.sqrt(shares / free)[:, None, None]


def _squares(spread: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw the sum of squares of a mean and its root."""
    normals = np.vstack([np.ones(_DRAWS), rng.standard_normal((spread.shape[1] - 1, _DRAWS))])
    return (draws_of(spread, normals) ** 2).sum(axis=(0, 2))
