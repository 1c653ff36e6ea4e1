"""How much of the response's variation each term accounts for."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from iprior_pymc.design.averaging import Sample, at_rows, distinct_inputs, evenly
from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.design.variables import Labels, Numbers, Variable
from iprior_pymc.engines.function import FunctionPosterior, Part
from iprior_pymc.results.population import draws_of
from iprior_pymc.results.term_effects import TermEffects, Values

type Weighted = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

MOST_ROWS = 2000  # evenly spread over a term's inputs, these give its sd to about 2%
_STEPS = 25  # of a smooth variable, at each of which every group has to be evaluated
_DRAWS = 1000
_EVEN = (np.arange(_DRAWS) + 0.5) / _DRAWS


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
    function, smoother : FunctionPosterior
        The first gives the variances of the terms, and the second their degrees of freedom.
    weighted : callable
        As `KernelFit._weighted`.
    offset : ndarray
        That of each training row.
    """

    def __init__(
        self,
        function: FunctionPosterior,
        smoother: FunctionPosterior,
        weighted: Weighted,
        offset: np.ndarray,
    ) -> None:
        self.effects, self.design = TermEffects(function, augment=False), function.design
        self._smoother = self.effects if smoother is function else TermEffects(smoother, False)
        self._weighted, self._offset = weighted, offset
        design = self.design
        self._rows = np.arange(len(design.counts))
        if len(self._rows) > MOST_ROWS:
            order = np.argsort(design.cell_of_row, kind="stable")
            self._rows = order[(_spaced() * len(order)).astype(int)]
        self._f = self._whole(at_rows(design, self._rows))

    def _whole(self, inputs: Inputs) -> np.ndarray:
        some, place = distinct_inputs(inputs, range(len(inputs)))
        return self._smoother.function.joint(take(inputs, some), Part(augment=False))[place]

    def total(self) -> tuple[float, float]:
        """Give the effective degrees of freedom and the variance of all of f."""
        spread = _spread(self._f, self.design.counts[self._rows])
        return self._edf(self._f, self._f), float((spread**2).sum())

    @cached_property
    def _information(self) -> float:
        """The Fisher information of all the rows about a constant added to one output."""
        rows, _, outputs = self._f.shape
        units = np.zeros((rows, 1 + outputs, outputs))
        units[:, 0], units[:, 1:] = self._f[:, 0], np.eye(outputs)
        return self._edf(units, units) / max(outputs - 1, 1)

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
        inputs = self._coarsened(at_rows(design, rows), at)
        own, values = self._values(self.effects, at, inputs)
        sample, joint, rng = self.effects.sample_of(at), values.joint[own], np.random.default_rng(0)
        shares = weights
        if sample is not None:
            groups = design.variables[sample.holder]
            shares = weights / groups.shares[groups.codes[rows]]
        spread = _spread(joint, shares)
        roots = [_spread(each[own], shares) for each in values.sampling.values()]
        variance, chance = (spread**2).sum(), sum((each**2).sum() for each in roots)
        if sample is None:
            drawn = _squares(np.hstack([spread, *roots]), rng) - 2 * chance
            variance -= chance
        else:
            # The groups' raw means have a mean square of chi-squared form, which holds their noise.
            dof = sample.dof * np.prod([_dimensions(design.variables[k]) for k in sample.rest])
            error, by_row = ((each[:, 1:] ** 2).sum() for each in (spread, _spread(joint, weights)))
            noise = np.fmax(dof * error / (by_row * self._information), error) if error else 0.0
            unbiased = len(sample.codes) / sample.dof
            drawn = unbiased * ((variance + noise) * dof / chdtri(dof, _EVEN) - noise - chance)
            variance = unbiased * (variance - chance)
        lower, upper = np.quantile(drawn, [(1 - prob) / 2, (1 + prob) / 2])
        figures = np.array([variance, min(lower, variance), max(upper, variance)]).clip(0)
        return Component(self._term_edf(at), *figures)

    def _values(self, effects: TermEffects, at: int, inputs: Inputs) -> tuple[np.ndarray, Values]:
        """Give each row's place among a term's distinct inputs, and its effect at those."""
        some, place = distinct_inputs(inputs, self.design.terms[at])
        return place, effects.values([at], take(inputs, some))

    def _term_edf(self, at: int) -> float:
        inputs = at_rows(self.design, self._rows)
        place, values = self._values(self._smoother, at, coarse := self._coarsened(inputs, at))
        joint, sample = values.joint, self.effects.sample_of(at)
        if sample is not None and not sample.rest:  # the mean of the groups is the intercept's
            joint = joint - joint.mean(axis=0)
        return self._edf(joint[place], self._f if coarse is inputs else self._whole(coarse))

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
