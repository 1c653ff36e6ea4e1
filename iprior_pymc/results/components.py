"""How much of the response's variation each term accounts for."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from iprior_pymc.design.averaging import Sample, at_rows, distinct_inputs, evenly
from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.design.unshrunk import coded, coded_width
from iprior_pymc.design.variables import Labels, Numbers, Variable
from iprior_pymc.engines.function import FunctionPosterior, Part
from iprior_pymc.results.term_effects import TermEffects, Values

type Weighted = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

MOST_ROWS = 2000  # chosen by a pass over all the rows, these give a term's sd to about 1%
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
        rows = len(design.counts)
        self._rows, self._shares = np.arange(rows), np.full(rows, 1 / rows)
        if rows > MOST_ROWS:
            order, terms = np.argsort(design.cell_of_row, kind="stable"), range(len(design.terms))
            parts = (self._typical(at, order) for at in terms)
            self._rows, self._shares, _ = Sample(order, self._shares).thinned(MOST_ROWS, parts)
        self._f = self._whole(at_rows(design, self._rows))

    def _typical(self, at: int, rows: np.ndarray) -> np.ndarray:
        """Give plausible values of one term at some training rows, as a column."""
        inputs = at_rows(self.design, rows)
        some, place = distinct_inputs(inputs, self.design.terms[at])
        return self.effects.function.typical(take(inputs, some), self.effects.part([at]))[
            place, 0, :1
        ]

    def _whole(self, inputs: Inputs) -> np.ndarray:
        some, place = distinct_inputs(inputs, range(len(inputs)))
        return self._smoother.function.joint(take(inputs, some), Part(augment=False))[place]

    @cached_property
    def total(self) -> tuple[float, float]:
        """Give the effective degrees of freedom and the variance of all of f."""
        spread = _spread(self._f, self.design.counts[self._rows] * self._shares)
        return self._edf(self._f, self._f), float(np.vdot(spread, spread))

    @cached_property
    def _information(self) -> float:
        """The Fisher information of all the rows about a constant added to one output."""
        rows, _, outputs = self._f.shape
        units = np.zeros((rows, 1 + outputs, outputs))
        units[:, 0], units[:, 1:] = self._f[:, 0], np.eye(outputs)
        return self._edf(units, units) / max(outputs - 1, 1)

    def _edf(self, part: np.ndarray, f: np.ndarray) -> float:
        """Sum a part's covariance with f, times the information: its share of the hat's trace."""
        right = self._weighted_f if f is self._f else self._whitened(f, f)
        left = right if part is f else self._whitened(part, f)
        # Terms that overlap can have a negative covariance, which is no share of anything.
        by_row = np.einsum("ijk,ijk->i", left, right)
        return max(float(self._shares @ by_row) * len(self._offset), 0.0)

    def _whitened(self, part: np.ndarray, f: np.ndarray) -> np.ndarray:
        return self._weighted(part[:, 1:], self._rows, f[:, 0] + self._offset[self._rows, None])

    @cached_property
    def _weighted_f(self) -> np.ndarray:
        return self._whitened(self._f, self._f)

    def of_bar(
        self, at: int, places: list[slice], logs: np.ndarray, estimates: np.ndarray, prob: float
    ) -> Component:
        """Measure a bar's term in the groups' population.

        `logs` are draws of the parameters' logs, among which each bar's have their `places`. The
        sd is its mean over the `estimates`.
        """
        design, term = self.design, set(self.design.terms[at])
        inputs, variances = (
            at_rows(design, np.arange(len(design.counts))),
            np.zeros(len(logs) + len(estimates)),
        )
        for bar, own in zip(design.bars, places, strict=True):
            if bar.factor in term and (part := tuple(sorted(term - {bar.factor}))) in bar.parts:
                columns = coded(design.variables, part, inputs)
                start = sum(
                    coded_width(design.variables, each)
                    for each in bar.parts[: bar.parts.index(part)]
                )
                roots = bar.loadings[start : start + columns.shape[1]] @ bar.triangle(
                    np.vstack([logs, estimates])[:, own]
                )
                moments = columns.T * design.counts @ columns / design.counts.sum()
                variances += (roots * (moments @ roots)).sum(axis=(1, 2))
        variance = np.sqrt(variances[len(logs) :]).mean() ** 2
        lower, upper = np.quantile(variances[: len(logs)], [(1 - prob) / 2, (1 + prob) / 2])
        return Component(self._term_edf(at), variance, min(lower, variance), max(upper, variance))

    def term(self, at: int, prob: float) -> Component:
        """Measure one term.

        What it takes up from finer groups by chance is subtracted, as in an analysis of variance.
        A sample of groups gives the variance of their population, each group counting once.
        """
        design, term = self.design, self.design.terms[at]
        self.effects.require_identified([at])
        every = Sample.of(design, (design.variables[k].codes for k in term), len(design.counts))
        typical = [self._typical(at, every.rows)] if len(every.rows) > MOST_ROWS else []
        rows, weights, _ = every.thinned(MOST_ROWS, typical)
        inputs = self._coarsened(at_rows(design, rows), at)
        own, values = self._values(self.effects, at, inputs)
        sample, joint = self.effects.sample_of(at), values.joint[own]
        shares = weights
        if sample is not None:
            groups = design.variables[sample.holder]
            shares = weights / groups.shares[groups.codes[rows]]
        spread = values.map(lambda each: _spread(each[own], shares))
        variance, chance = (
            np.vdot(spread.joint, spread.joint),
            sum((each**2).sum() for each in spread.sampling.values()),
        )
        if sample is None:
            drawn = spread.draws(self.effects.function)
            drawn = np.einsum("ijk,ijk->jk", drawn, drawn).sum(axis=1) - 2 * chance
            variance -= chance
        else:
            # The groups' raw means have a mean square of chi-squared form, which holds their noise.
            dof = sample.dof * np.prod([_dimensions(design.variables[k]) for k in sample.rest])
            error, by_row = (
                (each[:, 1:] ** 2).sum() for each in (spread.joint, _spread(joint, weights))
            )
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


def _dimensions(variable: Variable) -> int:
    """Count the free values that one group has along a variable; a curve counts as one."""
    return len(variable.values) - 1 if isinstance(variable, Labels) else 1


def _spread(joint: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Centre and scale (rows, columns, outputs), so that their sum of squares is a variance."""
    shares, free = weights / weights.sum(), max(joint.shape[2] - 1, 1)  # classes' scores sum to 0
    spread = joint - np.tensordot(shares, joint, 1)
    spread *= np.sqrt(shares / free)[:, None, None]
    return spread
