"""Each term's effect, as a functional of f that the data identify. The effects add up to f."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from iprior_pymc.common.errors import InputError, advise
from iprior_pymc.common.rows import chunks
from iprior_pymc.data import table
from iprior_pymc.design import collinearity
from iprior_pymc.design.averaging import distinct_inputs, empty_cells
from iprior_pymc.design.nesting import at_values, completed
from iprior_pymc.design.overlap import Overlap, held_by, outside_bars
from iprior_pymc.design.terms import Design, Inputs, take
from iprior_pymc.design.variables import Labels, Numbers
from iprior_pymc.engines import mixtures
from iprior_pymc.engines.function import FunctionPosterior, Part, summarise

INTERCEPT = -1  # stands among the positions of terms
ROWS_AT_ONCE = 10_000  # each has about a thousand columns


class Values(NamedTuple):
    """A linear functional of f at some rows.

    Attributes
    ----------
    joint : ndarray
        As from `FunctionPosterior.joint`.
    sampling : dict of Overlap to ndarray
        Further columns of the root, for each set of groups that is only a sample, and under None
        for a sample of the rows.
    """

    joint: np.ndarray
    sampling: dict[Overlap | None, np.ndarray]

    def plus(self, other: "Values", sign: int = 1) -> "Values":
        """Add or subtract another at the same rows."""
        sampling = dict(self.sampling)
        for key, columns in other.sampling.items():
            sampling[key] = sampling.get(key, 0) + sign * columns
        return Values(self.joint + sign * other.joint, sampling)

    def map(self, linear: Callable[[np.ndarray], np.ndarray]) -> "Values":
        """Apply a linear map of the rows."""
        return Values(
            linear(self.joint), {key: linear(each) for key, each in self.sampling.items()}
        )

    def draws(self, function: FunctionPosterior) -> np.ndarray:
        """Give its draws under the `function` that it came from, as (rows, draws, outputs)."""
        drawn, rng = function.draws(self.joint), np.random.default_rng(1)
        for key, root in self.sampling.items():
            drawn += rng.permutation(
                mixtures.deviations(root, key.dof if key else None, drawn.shape[1], rng), axis=1
            )
        return drawn

    def summary(self, function: FunctionPosterior, prob: float, sign: bool = False) -> np.ndarray:
        """Give the mean, sd and interval, and perhaps the probability of the mean's `sign`.

        The interval is that of the draws or, if there is one, of Satterthwaite's t.
        """
        variances = function.strata(self.joint[:, 1:])
        variances += [
            (k.dof if k else np.inf, (v**2).sum(axis=1)) for k, v in self.sampling.items()
        ]
        mean, variance = self.joint[:, 0], sum(each for _, each in variances)
        sd = np.sqrt(variance)
        if function.dof is None:
            drawn = self.draws(function)
            ends, chance = summarise(drawn, prob)[2:], (drawn * mean[:, None] > 0).mean(axis=1)
        else:
            with np.errstate(all="ignore"):
                dofs = mixtures.satterthwaite(variances)
                reach, chance = stdtrit(dofs, (1 + prob) / 2) * sd, stdtr(dofs, abs(mean) / sd)
            ends = np.array([mean - reach, mean + reach])
        return np.array([mean, sd, *ends, *[chance] * sign])


def combined(matrix: Any, rows: np.ndarray) -> np.ndarray:
    """Multiply an array's first axis by a sparse matrix."""
    return (matrix @ rows.reshape(len(rows), -1)).reshape(matrix.shape[0], *rows.shape[1:])


class TermEffects:
    """The effects under one posterior of the `function`, with or without `Part.augment`."""

    def __init__(self, function: FunctionPosterior, augment: bool = True) -> None:
        self.augment = augment
        # The terms that share a projection are often asked for at the same values.
        self._last: dict[Overlap, tuple[list[bytes], tuple[Values, np.ndarray]]] = {}
        self.function, design = function, function.design
        self.design, self.held = (
            design,
            {k: held_by(design, k) for k in range(len(design.variables))},
        )
        own = [at for at, kind in enumerate(design.kinds) if kind != "bar"]
        self._position = {frozenset(design.terms[at]): at for at in own}
        self._position[frozenset()] = INTERCEPT
        # A term such as rat:diet is no more than the term rat, which takes its blocks.
        self._owners = np.array(
            [self._owner(at) if at in own else at for at in design.term_of_block]
        )
        self._overlaps = [
            overlap
            for at in dict.fromkeys(at for at in self._owners.tolist() if at in own)
            for k in sorted(design.terms[at], key=lambda k: isinstance(design.variables[k], Labels))
            if (self.held[k] or design.variables[k].factor.kernel == "random")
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

    @property
    def projected_along(self) -> set[int]:
        """The variables at each of whose values a projection is made."""
        return {k for overlap in self._overlaps for k in overlap.rest}

    def sample_of(self, term: int) -> Overlap | None:
        """Give the projection of a term's groups, if they are a sample."""
        return next((o for o in self._overlaps if o.term == term and o.is_sample), None)

    def require_identified(self, terms: Sequence[int], by_column: bool = False) -> None:
        """Refuse terms that are collinear with others or, `by_column`, within themselves."""
        variables = {k for at in terms if at != INTERCEPT for k in self.design.terms[at]}
        for found in self._collinear:
            if found.variables & variables and (by_column or len(found.variables) > 1):
                raise _inseparable(found)

    def require_separable(self, known: set[int], partial: set[int]) -> None:
        """Refuse to set variables, wholly or in part, apart from those they are collinear with."""
        for found in self._collinear:
            if found.variables & (known | partial) and not found.variables <= known:
                raise _inseparable(found)

    def warn_of_empty_cells(self, term: int) -> None:
        """Warn if a term is averaged over a crossed factor that some of its levels never meet."""
        design, own = self.design, set(self.design.terms[term])
        for at in dict.fromkeys(self._owners.tolist()):
            factors = [
                k for k in design.terms[at] if design.variables[k].factor.kernel == "pearson"
            ]
            if (
                own < set(design.terms[at])
                and set() < own.intersection(factors) < set(factors)
                and self.sample_of(at) is None
                and design.kinds[at] != "bar"
                and empty_cells(design, factors, own, design.inputs).any()
            ):
                advise(
                    f"{design.label(factors)} has cells with no rows, so the effect of "
                    f"{design.label(design.terms[term])} rests on the prior. Use means() with "
                    "by= for the cells that have rows."
                )
                return

    def part(self, terms: Sequence[int]) -> Part:
        """Give the blocks that these terms own."""
        return Part(np.isin(self._owners, terms), INTERCEPT in terms, self.augment)

    def is_plain(self, terms: Sequence[int]) -> bool:
        """Say whether the sum of these terms' effects is just their `part`."""
        return not any(self._signs(o, terms, self._overlaps).any() for o in self._overlaps)

    def summary(self, terms: Sequence[int], inputs: Inputs, prob: float) -> np.ndarray:
        """Summarise the sum of some terms' effects, and perhaps the `INTERCEPT`."""
        self.require_identified(terms)
        if self.is_plain(terms):
            return self.function.summary(inputs, self.part(terms), prob)
        parts = [
            self.values(terms, take(inputs, rows)).summary(self.function, prob)
            for rows in chunks(len(inputs[0]), 10**9, least=ROWS_AT_ONCE)
        ]
        return np.concatenate(parts or [self.function.summary(inputs, Part(), prob)], axis=1)

    def values(self, terms: Sequence[int], inputs: Inputs) -> Values:
        """Give that sum jointly. What moves between two of the terms needs no computing."""
        return self._sum(terms, inputs, self._overlaps)

    def _sum(self, terms: Sequence[int], inputs: Inputs, leaving: list[Overlap]) -> Values:
        """Add up the terms' blocks and what they receive, less what the overlaps `leaving` take."""
        total = Values(self.function.joint(inputs, self.part(terms)), {})
        for overlap in self._overlaps:
            if (signs := self._signs(overlap, terms, leaving)).any():
                total = total.plus(self._projection(overlap, inputs, signs))
        return total

    def _signs(self, overlap: Overlap, terms: Sequence[int], leaving: list[Overlap]) -> np.ndarray:
        """Give 1 for each feature that the terms receive, and -1 for each that they give away."""
        targets = self._targets(overlap)
        receives = np.array([each in terms for each in targets])
        # The intercept is reported as it was estimated, so a term alone keeps its own mean.
        gives = np.array([t is not None and (t != INTERCEPT or t in terms) for t in targets])
        return receives.astype(int) - (gives & (overlap.term in terms and overlap in leaving))

    def _projection(self, overlap: Overlap, inputs: Inputs, signs: np.ndarray) -> Values:
        """Give the overlap's fitted features, each with its sign, at `inputs`."""
        # A term is proportional to each of its linear columns, so one value of them serves all.
        sizes = np.ones((len(inputs[0]), 1))
        for k in overlap.rest:
            if type(self.design.variables[k]) is Numbers and inputs[k].shape[1] == 1:
                sizes = sizes * inputs[k]
                inputs = (*inputs[:k], np.ones_like(inputs[k]), *inputs[k + 1 :])
        examples, place = distinct_inputs(inputs, overlap.rest)
        others = take(inputs, examples)
        key = [others[k].tobytes() for k in overlap.rest]
        if overlap not in self._last or self._last[overlap][0] != key:
            self._last[overlap] = key, self._regress(overlap, others)
        fitted, root = self._last[overlap][1]
        pairs = zip(signs, overlap.features(inputs), strict=True)
        rows = sizes * np.hstack([sign * each for sign, each in pairs]) @ overlap.least_squares[1]

        def at_rows(weights: np.ndarray) -> np.ndarray:
            values = np.empty((len(rows), *weights.shape[2:]))
            for at in range(len(examples)):
                values[place == at] = np.tensordot(rows[place == at], weights[:, at], 1)
            return values

        sampling = {key: at_rows(each) for key, each in fitted.sampling.items()}
        if overlap.is_sample and signs.min() >= 0:
            columns = rows[:, :, None, None] * root[place, None]
            sampling[overlap] = columns.reshape(len(rows), -1, root.shape[2])
        return Values(at_rows(fitted.joint), sampling)

    def _regress(self, overlap: Overlap, others: Inputs) -> tuple[Values, np.ndarray]:
        """Give ``Q' f`` at each row of the `others`, and a root of the variance that it leaves."""
        q, count = overlap.least_squares[0], len(others[0])
        earlier = self._overlaps[: self._overlaps.index(overlap)]
        fitted, squares, means = None, 0.0, []
        for some in chunks(len(q), 10**9, least=max(ROWS_AT_ONCE // count, 1)):
            codes = overlap.codes[some]
            grid = take(others, np.tile(np.arange(count), len(codes)))
            grid = at_values(self.design, overlap.holder, np.repeat(codes, count), grid)
            assert overlap.term is not None
            found = self._sum([overlap.term], completed(self.design, overlap.rest, grid), earlier)

            def project(values: np.ndarray, q: np.ndarray = q[some]) -> np.ndarray:
                return np.tensordot(q.T, values.reshape(len(q), count, *values.shape[1:]), 1)

            # The spread of a sample of groups already holds that of the groups within them.
            inner = {} if overlap.is_sample else found.sampling
            more = Values(project(found.joint), {key: project(each) for key, each in inner.items()})
            fitted = more if fitted is None else fitted.plus(more)
            squares += (found.joint**2).sum(axis=1).reshape(len(codes), count, -1).sum(axis=0)
            means.append(found.joint[:, 0].reshape(len(codes), count, -1).copy())
        assert fitted is not None
        left = squares - (fitted.joint**2).sum(axis=(0, 2))
        # A line may be fitted through the groups' curves, so it matters how those covary.
        residuals = np.zeros((0, *left.shape))
        if overlap.is_sample and any(self.held[k] for k in overlap.rest):
            residuals = np.concatenate(means) - np.tensordot(q, fitted.joint[:, :, 0], 1)
        rest = np.sqrt(np.maximum(left - (residuals**2).sum(axis=0), 0))
        return fitted, np.vstack([residuals, rest[None]]).swapaxes(0, 1) / max(
            overlap.dof, 1
        ) ** 0.5


def _inseparable(found: collinearity.Collinear) -> InputError:
    return InputError(
        f"Columns {table.listing(found.names)} are collinear, so the data cannot tell "
        "their effects apart. Predictions are not affected. For effects, remove one."
    )


def overlaps_another(design: Design, at: int) -> bool:
    """Say whether a term has a variable that holds another, or that another holds."""
    own = set(design.terms[at]) if design.kinds[at] != "bar" else set()
    held = {k: held_by(design, k) for k in outside_bars(design)}
    return any(own.intersection([k, *inner]) for k, inner in held.items() if inner)
