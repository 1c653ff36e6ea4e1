"""Each term's effect, as a functional of f that the data identify. The effects add up to f."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.rows import chunks, distinct
from iprior_pymc.data import table
from iprior_pymc.design import collinearity
from iprior_pymc.design.nesting import at_values, completed
from iprior_pymc.design.overlap import Overlap, held_by
from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.design.variables import Labels
from iprior_pymc.engines.function import FunctionPosterior, Part

INTERCEPT = -1  # stands among the positions of terms
_ROWS_AT_ONCE = 10_000  # each has about a thousand columns


class Values(NamedTuple):
    """A linear functional of f at some rows.

    Attributes
    ----------
    joint : ndarray
        As from `FunctionPosterior.joint`.
    sampling : dict of Overlap to ndarray
        Further columns of the root, for each set of groups that is only a sample.
    """

    joint: np.ndarray
    sampling: dict[Overlap, np.ndarray]

    def plus(self, other: "Values", sign: int = 1) -> "Values":
        """Add or subtract another at the same rows."""
        sampling = dict(self.sampling)
        for key, columns in other.sampling.items():
            sampling[key] = sampling.get(key, 0) + sign * columns
        return Values(self.joint + sign * other.joint, sampling)

    def summary(self, prob: float, dof: float) -> np.ndarray:
        """Give the mean, sd and interval, with Satterthwaite's degrees of freedom."""
        own = (self.joint[:, 1:] ** 2).sum(axis=1)
        parts = {key: (each**2).sum(axis=1) for key, each in self.sampling.items()}
        variance = own + sum(parts.values())
        spread = own**2 / dof + sum(each**2 / key.dof for key, each in parts.items())
        with np.errstate(all="ignore"):
            dofs = np.where(spread > 0, variance**2 / spread, np.inf)
        mean, sd = self.joint[:, 0], np.sqrt(variance)
        reach = stdtrit(dofs, (1 + prob) / 2) * sd
        return np.array([mean, sd, mean - reach, mean + reach])


class TermEffects:
    """The effects under one posterior of the `function`."""

    def __init__(self, function: FunctionPosterior) -> None:
        self.function, design = function, function.design
        self.design, self.held = (
            design,
            {k: held_by(design, k) for k in range(len(design.variables))},
        )
        self._position = {frozenset(term): at for at, term in enumerate(design.terms)}
        self._position[frozenset()] = INTERCEPT
        # A term such as rat:diet is no more than the term rat, which takes its blocks.
        self._owners = np.array([self._owner(at) for at in design.term_of_block])
        self._overlaps = [
            overlap
            for at in dict.fromkeys(self._owners.tolist())
            for k in sorted(design.terms[at], key=lambda k: isinstance(design.variables[k], Labels))
            if self.held[k]
            and ((overlap := Overlap(design, at, k, self.held)).smaller or overlap.is_sample)
        ]

    def _owner(self, at: int) -> int:
        term = self.design.terms[at]
        within = {j for k in term for j in self.held[k] if k not in self.held[j]}
        return self._position.get(frozenset(term) - within, at)

    def _targets(self, overlap: Overlap) -> list[int | None]:
        """Give the term that takes each of the overlap's features: None if it keeps them."""
        level = self._position.get(frozenset(overlap.rest)) if overlap.is_sample else None
        return [level, *overlap.smaller]

    @cached_property
    def _collinear(self) -> list[collinearity.Collinear]:
        return collinearity.find(self.design, self.held)

    def require_identified(self, terms: Sequence[int], by_column: bool = False) -> None:
        """Refuse terms that are collinear with others or, `by_column`, within themselves."""
        variables = {k for at in terms if at != INTERCEPT for k in self.design.terms[at]}
        for found in self._collinear:
            if found.variables & variables and (by_column or len(found.variables) > 1):
                raise InputError(
                    f"Columns {table.listing(found.names)} are collinear, so the data cannot tell "
                    "their effects apart. Predictions are not affected. For effects, remove one."
                )

    def summary(self, terms: Sequence[int], inputs: Inputs, prob: float) -> np.ndarray:
        """Summarise the sum of some terms' effects, and perhaps the `INTERCEPT`."""
        self.require_identified(terms)
        if not any(o.term in terms or {*self._targets(o)} & {*terms} for o in self._overlaps):
            part = Part(np.isin(self._owners, terms), INTERCEPT in terms)
            return self.function.summary(inputs, part, prob)
        parts = [
            self.values(terms, take(inputs, rows)).summary(prob, self.function.dof)
            for rows in chunks(len(inputs[0]), 10**9, least=_ROWS_AT_ONCE)
        ]
        return np.concatenate(parts or [self.function.summary(inputs, Part(), prob)], axis=1)

    def values(self, terms: Sequence[int], inputs: Inputs) -> Values:
        """Give that sum jointly. What moves between two of the terms needs no computing."""
        return self._sum(terms, inputs, self._overlaps)

    def _sum(self, terms: Sequence[int], inputs: Inputs, leaving: list[Overlap]) -> Values:
        """Add up the terms' blocks and what they receive, less what the overlaps `leaving` take."""
        part = Part(np.isin(self._owners, terms), INTERCEPT in terms)
        total = Values(self.function.joint(inputs, part), {})
        for overlap in self._overlaps:
            targets = self._targets(overlap)
            receives = np.array([each in terms for each in targets])
            # The intercept is reported as it was estimated, so a term alone keeps its own mean.
            gives = np.array(
                [each is not None and (each != INTERCEPT or each in terms) for each in targets]
            )
            gives &= overlap.term in terms and overlap in leaving
            if (signs := receives.astype(int) - gives).any():
                total = total.plus(self._projection(overlap, inputs, signs))
        return total

    def _projection(self, overlap: Overlap, inputs: Inputs, signs: np.ndarray) -> Values:
        """Give the overlap's fitted features, each with its sign, at `inputs`."""
        examples, place = distinct(
            [
                np.zeros(len(inputs[0]), int),
                *(c for k in overlap.rest for c in np.atleast_2d(inputs[k].T)),
            ]
        )
        fitted, variances = self._regress(overlap, take(inputs, examples))
        pairs = zip(signs, overlap.features(inputs), strict=True)
        rows = np.hstack([sign * each for sign, each in pairs]) @ overlap.least_squares[1]

        def at_rows(weights: np.ndarray) -> np.ndarray:
            values = np.empty((len(rows), *weights.shape[2:]))
            for at in range(len(examples)):
                values[place == at] = np.tensordot(rows[place == at], weights[:, at], 1)
            return values

        sampling = {key: at_rows(each) for key, each in fitted.sampling.items()}
        if overlap.is_sample and signs.min() >= 0:
            sampling[overlap] = rows[:, :, None] * np.sqrt(variances)[place, None]
        return Values(at_rows(fitted.joint), sampling)

    def _regress(self, overlap: Overlap, others: Inputs) -> tuple[Values, np.ndarray]:
        """Give ``Q' f`` at each row of the `others`, and the mean variance of what it leaves."""
        q, count = overlap.least_squares[0], len(others[0])
        earlier = self._overlaps[: self._overlaps.index(overlap)]
        fitted, squares = None, 0.0
        for some in chunks(len(q), 10**9, least=max(_ROWS_AT_ONCE // count, 1)):
            codes = overlap.codes[some]
            grid = take(others, np.tile(np.arange(count), len(codes)))
            grid = at_values(self.design, overlap.holder, np.repeat(codes, count), grid)
            found = self._sum([overlap.term], completed(self.design, overlap.rest, grid), earlier)

            def project(values: np.ndarray, q: np.ndarray = q[some]) -> np.ndarray:
                return np.tensordot(q.T, values.reshape(len(q), count, *values.shape[1:]), 1)

            # The spread of a sample of groups already holds that of the groups within them.
            inner = {} if overlap.is_sample else found.sampling
            more = Values(project(found.joint), {key: project(each) for key, each in inner.items()})
            fitted = more if fitted is None else fitted.plus(more)
            squares += (found.joint**2).sum(axis=1).reshape(len(codes), count, -1).sum(axis=0)
        assert fitted is not None
        left = np.maximum(squares - (fitted.joint**2).sum(axis=(0, 2)), 0)
        return fitted, left / max(overlap.dof, 1)
