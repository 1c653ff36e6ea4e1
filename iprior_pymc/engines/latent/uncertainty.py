"""The posterior of the scales near a point estimate, with a Gaussian posterior of f at each."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import ndtri, softmax

from iprior_pymc.common.progress import allowed, progress
from iprior_pymc.engines.latent import approximation
from iprior_pymc.engines.latent.evidence import Evidence, Start
from iprior_pymc.engines.latent.problem import Problem, State
from iprior_pymc.engines.latent.sites import AnySites
from iprior_pymc.inference.ascent import curvature
from iprior_pymc.inference.laplace import Normal, log_integral
from iprior_pymc.parameters.definitions import GROUPS, group_of

TOLERANCE = 0.03  # of an approximation, in posterior sds
FEWEST_RUNS, _RUNS = 8, 16  # values of the parameters, if that is two or more for each
_MOST_PAIRS, _EVIDENCE_RUNS = 32, 64
_STEP = 0.2  # in sds, for a slope
_FAINTEST = -3.0  # a log amplitude from which a vanished term can climb


class Run(NamedTuple):
    """The approximation at one position of the free parameters."""

    free: np.ndarray
    state: State


class Uncertainty:
    """The posterior of the parameters, starting from the natural values `estimate`.

    The `sites` are given if that is already the posterior's mode.

    Attributes
    ----------
    mode : Run
    """

    def __init__(self, problem: Problem, estimate: np.ndarray, sites: AnySites | None) -> None:
        self.problem, self._evidence = problem, Evidence(problem, None, lambda: None)
        evidence, self.hyperprior = self._evidence, self._evidence.hyperprior
        self.operator = evidence.operator
        logs, signs = problem.parameters.split(estimate)
        self.hyperprior.signs, free = signs, self.hyperprior.coordinates.locate(logs)
        if sites is None:
            keys = self.hyperprior.coordinates.keys
            is_amplitude = np.isin([*map(group_of, keys)], ["lambda", "tau", "sd"])
            widest = 2 * self.hyperprior.widths
            near = np.clip(free, self.hyperprior.start - widest, self.hyperprior.start + widest)
            start = np.where(is_amplitude, np.maximum(near, _FAINTEST), near)
            evidence.path = [Start(start, evidence.path[0].sites)]
            free = evidence.maximise().position
        else:
            evidence.path, evidence.steepness = [Start(free, sites)], 0.0
        self._gradient = evidence(free)[1]
        self.mode = Run(free, evidence.state)

    @cached_property
    def normal(self) -> Normal:
        """The normal approximation at the mode."""
        free = self.mode.free
        precision = curvature(self._evidence, free, np.full(len(free), 0.1), self._gradient)
        return Normal.at(free, precision, GROUPS["lambda"].prior_sd)

    def runs(self, positions: np.ndarray) -> Iterator[Run | None]:
        """Approximate at each position; None where the scales are so large that it fails."""
        with progress("Fitting at other scales", len(positions)) as advance:
            for free in positions:
                run, operator = None, self.operator(free)
                with suppress(np.linalg.LinAlgError):
                    sites = self.mode.state.sites
                    state = approximation.approximate(self.problem, operator, sites, TOLERANCE)
                    run = Run(free, state) if state.error < TOLERANCE else None
                yield run
                advance()

    def log_evidence(self) -> float:
        """Integrate every parameter out of the likelihood."""

        def logp(free: np.ndarray) -> float:
            (run,) = self.runs(free[None])
            return run.state.evidence + self.hyperprior.logp(free)[0] if run else -np.inf

        with allowed(False), np.errstate(all="ignore"):
            return log_integral(logp, self.normal, _EVIDENCE_RUNS) + self.hyperprior.log_constant

    def _reported(self, run: Run) -> Run:
        operator = self.operator(run.free)
        gaussian = approximation.reported(self.problem, operator, run.state)
        return Run(run.free, replace(run.state, gaussian=gaussian))

    def flat_moves(self) -> np.ndarray:
        """Give the moves of the flat weights and the intercept, for each axis of the parameters.

        Under a link, the coefficients grow with the groups' sd, and so share its error.
        """
        mean, flat = self.mode.state.gaussian.mean, self.problem.space.flat
        # A step back serves as well where the step forward fails.
        sides = (self.runs(self.mode.free + np.outer([_STEP, -_STEP], e)) for e in self.normal.root)
        runs = (next(filter(None, each), None) for each in sides)
        moves = np.hstack([mean[:, :0], *(run.state.gaussian.mean - mean for run in runs if run)])
        moves[: flat.start] = moves[flat.stop : -1] = 0
        return moves / _STEP

    def weighted(self, affordable: int) -> tuple[list[Run], np.ndarray]:
        """Give runs at evenly spread values of the scales, with their importance weights."""
        from scipy.stats import qmc

        if not (size := len(self.mode.free)):
            return [self._reported(self.mode)], np.ones(1)
        # Opposite pairs along orthogonal columns give a normal posterior its exact moments.
        pairs = min(max(np.clip(affordable, FEWEST_RUNS, _RUNS) // 2, size), _MOST_PAIRS)
        cube = qmc.LatinHypercube(size, scramble=False, seed=0).random(pairs)
        cube[:, 0] /= 2
        normals = linalg.polar(ndtri(cube))[0] * np.sqrt(max(pairs, size))
        normals = np.vstack([normals, -normals])
        # The widest axis comes first, so the order of the terms or classes changes nothing.
        normals = normals[:, np.argsort(np.argsort(-self.normal.root.diagonal()))]
        runs, logs = [], []
        positions = self.mode.free + normals @ self.normal.root
        for run, z in zip(self.runs(positions), normals, strict=True):
            if run:
                runs.append(self._reported(run))
                runs[-1].state.gaussian.forget_rows()
                logs.append(run.state.evidence + self.hyperprior.logp(run.free)[0] + z @ z / 2)
        # Capping the weights (Ionides, 2008) keeps a few points from standing for all.
        weights = np.minimum(softmax(logs), len(logs) ** -0.5)
        return runs, weights / weights.sum()
