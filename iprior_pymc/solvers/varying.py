"""The solver for errors that have parameters: another solver, rebuilt at each value of them.

Those parameters follow the kernels' in a point's shape. Their gradient is taken by differences, so
the errors need supply nothing but their whitening.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import groupby
from typing import override

import numpy as np

from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.terms import Inputs
from iprior_pymc.noise.correlation import Given
from iprior_pymc.noise.estimated import Noise
from iprior_pymc.noise.observations import Observations
from iprior_pymc.solvers.base import (
    Moments,
    OwnWeight,
    Point,
    Resolvent,
    Solver,
    Terms,
    Weights,
    joined_moments,
)
from iprior_pymc.solvers.basis import basis_size, require_size, smallest_basis
from iprior_pymc.solvers.choice import Plan
from iprior_pymc.solvers.dense import Dense
from iprior_pymc.solvers.elimination import Elimination
from iprior_pymc.solvers.sparse import Sparse

_STEP = 1e-6
_KEPT = 4  # solvers, so that reports that go back and forth among a few points rebuild none
_QUICK_SIZE, _PRACTICAL_SIZE = 60, 800  # of the dense part, which every step factorises anew


def plan(features: FeatureSet, observations: Observations, noise: Noise) -> Plan:
    """Plan for the sparse solver, which can eliminate a factor that no series crosses."""
    split = None if isinstance(observations.correlation, Given) else Elimination.of(features)
    if split and split.factor is not None and noise.series:
        codes = features.design.variables[split.factor].codes
        if (codes != codes[noise.series.previous]).any():
            width = split.width + split.levels * split.local
            split = replace(split, factor=None, levels=0, local=0, width=width)
    if split and split.width > 2 * features.design.cells:
        split = None
    size = split.width if split else basis_size(features)
    return Plan(size, size <= _PRACTICAL_SIZE, size <= _QUICK_SIZE, split)


class Varying(Solver):
    """Solves for `observations` with independent errors, once `noise` has changed those."""

    def __init__(self, features: FeatureSet, observations: Observations, noise: Noise) -> None:
        self.features, self.observations, self.noise = features, observations, noise
        self._plan, self._shapes = plan(features, observations, noise), len(features.design.shaped)
        if noise.series and not self._plan.split:
            require_size(features.design, features.design.cells, "Fix the kernels' shapes.")
        self._first = first = self.at(np.zeros(len(noise.keys)))[1]
        super().__init__(features.design, first.targets, first.outside, first._width)
        self.name = f"{first.name}, for each value of the errors' parameters"
        self.operations = first.operations

    @cached_property
    def _recent(self) -> Callable[[bytes], tuple[Observations, Solver]]:
        return lru_cache(_KEPT)(lambda key: self._build(np.frombuffer(key)))

    def __getstate__(self) -> dict[str, object]:
        return {name: each for name, each in vars(self).items() if name != "_recent"}

    def at(self, extra: np.ndarray) -> tuple[Observations, Solver]:
        """Give the observations and their solver at these values of the errors' parameters."""
        return self._recent(np.asarray(extra, dtype=float).tobytes())

    def _build(self, extra: np.ndarray) -> tuple[Observations, Solver]:
        observations = self.noise.at(self.observations, extra)
        if isinstance(split := self._plan.split, Elimination):
            pooled = observations.pooled(self.features.design, keep_sparse=True)
            return observations, Sparse(self.features, split, pooled, padded=True)
        return observations, Dense(
            smallest_basis(self.features, observations.pooled(self.features.design))
        )

    def _own(self, point: Point) -> tuple[Solver, Point, float]:
        """Give a point's solver, the point for that, and what its whitening adds to log det V."""
        observations, solver = self.at(point.shape[self._shapes :])
        change = 2 * (self.observations.log_det_s - observations.log_det_s)
        return solver, point._replace(shape=point.shape[: self._shapes]), change

    def _runs(self, points: Sequence[Point]) -> Iterator[tuple[Solver, list[Point]]]:
        for _, run in groupby(points, lambda point: point.shape[self._shapes :].tobytes()):
            found = [*map(self._own, run)]
            yield found[0][0], [point for _, point, _ in found]

    @cached_property
    @override
    def norms(self) -> np.ndarray:
        return self._first.norms

    @override
    def value(self, point: Point) -> tuple[float, float]:
        solver, own, change = self._own(point)
        log_det, quadratic = solver.value(own)
        return log_det + change, quadratic

    @override
    def evaluate(self, point: Point) -> Terms:
        solver, own, change = self._own(point)
        log_det, quadratic, *gradients = solver.evaluate(own)
        steps = _STEP * np.eye(len(point.shape))[self._shapes :]
        steps = np.where(point.shape > 0, -steps, steps)  # away from the limits of a correlation
        moved = np.array([self.value(point._replace(shape=point.shape + each)) for each in steps])
        slopes = (moved - [log_det + change, quadratic]).T / steps.sum(axis=1)
        in_log_det, in_quadratic = (
            np.insert(gradient, -1, more) for gradient, more in zip(gradients, slopes, strict=True)
        )
        return Terms(log_det + change, quadratic, in_log_det, in_quadratic)

    @override
    def resolvent(self, point: Point) -> Resolvent:
        solver, own, _ = self._own(point)
        return solver.resolvent(own)

    @override
    def intercept(self, point: Point) -> tuple[float, float]:
        solver, own, _ = self._own(point)
        return solver.intercept(own)

    @override
    def residual(self, point: Point) -> np.ndarray:
        solver, own, _ = self._own(point)
        return solver.residual(own)

    @override
    def moments(
        self,
        points: Sequence[Point],
        inputs: Inputs,
        blocks: np.ndarray | bool = True,
        terms: Sequence[np.ndarray] = (),
    ) -> tuple[Moments, list[OwnWeight]]:
        each = (solver.moments(own, inputs, blocks, terms) for solver, own in self._runs(points))
        return joined_moments(each, axis=-2)

    @override
    def functions(
        self,
        points: Sequence[Point],
        weights: Weights,
        inputs: Inputs,
        blocks: np.ndarray | bool = True,
    ) -> np.ndarray:
        columns = []
        for at, (solver, own, _) in enumerate(map(self._own, points)):
            one: Weights = lambda _, factorise, at=at: weights(at, factorise)  # type: ignore[misc]  # noqa: E731
            columns.append(solver.functions([own], one, inputs, blocks))
        return np.hstack(columns)
