"""The posterior of the parameters alone, for a model whose weights are nearly Gaussian.

The sites at the evidence's mode stand in for the likelihood, so the weights integrate out as in a
regression, and the rows enter through their cross-products only. NUTS moves on a guide to that
density. Each of its draws then tries a few sets of weights from the sites' Gaussian, and keeps one
in proportion to its importance under the true likelihood. The mean of those importances estimates
the true density without bias, so resampling by it leaves nothing of the approximation.

A small group's posterior can have a longer tail than the Gaussian. The tries are stretched along
such latent values, from z sds to ``sinh(a z) / a``, and their importances allow for that.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import special

from iprior_pymc.common.factorisations import inverse_root
from iprior_pymc.common.rows import chunks
from iprior_pymc.engines.latent.draws import named
from iprior_pymc.engines.latent.evidence import Evidence
from iprior_pymc.engines.latent.gaussian import Joint
from iprior_pymc.engines.latent.space import Operator
from iprior_pymc.inference import guide
from iprior_pymc.inference.ascent import curvature
from iprior_pymc.inference.density import LARGE_OPERATIONS, Density
from iprior_pymc.parameters.hyperprior import FAR
from iprior_pymc.solvers.joint import JointFactor
from iprior_pymc.solvers.loadings import Loadings, Matrix
from iprior_pymc.solvers.rows import Coefficients, Products

_PILOTS, _PILOT = 6, 20  # batches of weights at the mode, which show how many each draw must try
# So many latent values are moved by so many sds. Where a log importance rose by more than the last,
# the 2.5% quantiles began to stray from those of NUTS on the weights themselves.
_TAILS, _TAIL_SDS, _MOST_EXCESS = 20, 3.0, 1.2
_STRETCHED_FROM, _STRETCHES = 0.6, (0.6, 1.0)  # such a rise, and the values of a to try
_STRETCH_RATE, _MOST_STRETCH = 0.6, 2.0  # the rise in a with the log of a scale, and its limit
_SCALE_SDS = (0, 1, 3)  # by which the scales are raised for those checks
_INFORMING_ROWS, _NUDGE = 200, 1e-6  # for the change in information with a family's parameters
_SPARE_VALUES, _MOST_SPARE = 2000, 10  # latent values in a draw's spare pairs, and those pairs
_MOST_OVERRATED = 10.0  # by the sites, in the log-likelihood
_SPREAD = 0.1  # the variance, over the mean squared, that is allowed to a draw's estimate


class _Given(NamedTuple):
    """The weights' Gaussian at some parameters, whose sites' precisions are times `scale`."""

    free: np.ndarray
    operator: Operator
    loadings: Loadings
    joint: JointFactor
    pulls: Coefficients
    mean: np.ndarray
    scale: float


class _Tries(NamedTuple):
    """Sets of weights, with the part of their log importances that needs no rows.

    `columns` holds the coefficients of their mean, and then of each opposite pair's deviation.
    """

    weights: np.ndarray
    logs: np.ndarray
    columns: Coefficients
    extra: np.ndarray
    scale: float


def _side_by_side(parts: list[Coefficients]) -> Coefficients:
    return Coefficients(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))


class Collapsed:
    """The density of a `Hyperprior`'s position, about the `centre` of an evidence's last state.

    Attributes
    ----------
    tries : int
        The sets of weights that each draw needs, in opposite pairs if there are several.
    has_long_tail : bool
        Whether the tries miss a tail, even when they are stretched.
    """

    _stretched: Coefficients | None = None

    def __init__(self, evidence: Evidence, centre: np.ndarray, rng: np.random.Generator) -> None:
        self._evidence, self._centre, self._rng = evidence, centre, rng
        self._problem, gaussian = evidence.problem, evidence.state.gaussian
        assert isinstance(gaussian, Joint)
        self._extra = self._problem.parameters.extra
        self._has_extra = bool(self._problem.parameters.keys[self._extra])
        self._units, self._products = gaussian.design.rows, gaussian.joint.factor.products
        self._precisions, self._fitted = gaussian.precisions, gaussian.fitted
        self._pulls = self._units.project(gaussian.pull)
        logs = evidence.hyperprior.coordinates.logs(centre)[self._extra]
        value, self._scores, _ = self._terms(logs, self._fitted)
        self._level = value - (np.sum(gaussian.mean**2) + np.vdot(gaussian.pull, self._fitted)) / 2
        self._at_centre = self._log_information(logs)
        self._kept: dict[bytes, tuple[float, np.ndarray]] = {}
        self.has_long_tail = not self._cover_tails()
        given = self._given(centre)
        pilot = np.vstack([self._importances([self._try(given, _PILOT)]) for _ in range(_PILOTS)])
        ratios = pilot.size * special.softmax(pilot)
        pairs = ceil(ratios.reshape(_PILOTS, 2, -1).mean(axis=1).var() / _SPREAD)
        # Another mode of a lengthscale may need more than this one, and few rows make them cheap.
        spare = min(_SPARE_VALUES // self._fitted.size, _MOST_SPARE)
        self.tries = max(2 * pairs if ratios.var() > _SPREAD / 3 else 1, 2 * spare, 1)

    def _terms(self, logs: np.ndarray, f: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        return self._problem.likelihood.terms(self._problem.base + f, logs)

    def _log_information(self, logs: np.ndarray) -> float:
        """Give the log of some rows' information, at these logs of the family's parameters."""
        own: Any = self._problem.likelihood
        if not len(logs):
            return 0.0
        rows = slice(0, None, len(own.units) // _INFORMING_ROWS + 1)
        f = self._problem.base[own.units[rows], 0] + self._fitted[own.units[rows], 0]
        each = own.link.information(own.y[rows], own.known[:, rows], f, np.exp(logs))
        return float(np.log(own.counts[rows] @ each))

    def _conditions(self, positions: Sequence[np.ndarray]) -> Iterator[_Given | None]:
        """Condition on the sites, whose scores and precisions follow the family's parameters.

        The scores of all the positions share a pass over the design. None stands for scales so
        large that rounding hides the prior.
        """
        problem, logs = self._problem, self._evidence.hyperprior.coordinates.logs
        is_near = [np.abs(free - self._centre).max() < FAR for free in positions]
        scales = np.ones(len(positions))
        tilts = np.zeros((len(positions), self._fitted.size * self._has_extra))
        for at in np.flatnonzero(is_near).tolist() if self._has_extra else ():
            extra = logs(positions[at])[self._extra]
            scales[at] = np.exp(self._log_information(extra) - self._at_centre)
            tilts[at] = (self._terms(extra, self._fitted)[1] - scales[at] * self._scores)[:, 0]
        added = self._units.project(tilts.T) if self._has_extra else None
        for at, scale in enumerate(scales):
            given, pulls, products = None, self._pulls, self._products
            if added:
                pairs = zip(pulls, added, strict=True)
                pulls = Coefficients(*(scale * own + more[..., [at]] for own, more in pairs))
                products = Products(*(scale * each for each in products))
            if is_near[at]:
                operator = self._evidence.operator(positions[at])
                loadings = operator.design(problem.intercept.sd).loadings
                with suppress(np.linalg.LinAlgError):
                    joint = JointFactor(loadings, products, problem.link.functions)
                    given = _Given(
                        positions[at], operator, loadings, joint, pulls, joint.solve(pulls), scale
                    )
            yield given

    def _given(self, free: np.ndarray) -> _Given:
        if (given := next(self._conditions([free]))) is None:
            raise np.linalg.LinAlgError("The scales are so large that rounding hides the prior.")
        return given

    def logp(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the log-density under the sites, up to a constant, and its gradient."""
        if (given := next(self._conditions([free]))) is None:
            return -np.inf, np.zeros(len(free))
        _, operator, loadings, joint, pulls, mean, scale = given
        fitted, hyperprior = loadings.times(mean), self._evidence.hyperprior
        scores = Coefficients(*map(np.subtract, pulls, joint.times_products(fitted)))
        slope = loadings.slope(scores, loadings.untied(mean)).less(bend := joint.slope())
        in_logs, (value, gradient) = operator.in_logs(slope), hyperprior.logp(free)
        value -= joint.factor.log_det / 2
        # The sites could rise without limit far from the mode, so the likelihood itself counts.
        logs = operator.logs[self._extra]
        own, _, slopes = self._terms(logs, self._units.times(fitted))
        own -= np.vdot(mean, mean) / 2
        if self._has_extra:
            nudged = [self._log_information(logs + each) for each in _NUDGE * np.eye(len(logs))]
            rates = (np.array(nudged) - self._at_centre - np.log(scale)) / _NUDGE
            in_logs[self._extra] += slopes - bend.along(loadings) * rates / 2
        else:  # but only as a limit, since the gradient is the sites'
            own = min(own + _MOST_OVERRATED, np.trace(pulls.dot(fitted)) / 2 + self._level)
        value += own
        return value, gradient + hyperprior.pullback(free, in_logs)

    def _try(self, given: _Given, count: int, half: np.ndarray | None = None) -> _Tries:
        """Draw so many sets of weights, unless the first `half` of their deviations is given."""
        free, operator, loadings, joint, _, mean, scale = given
        half = joint.deviations(self._rng, -(-count // 2)) if half is None else half
        half, rise = self._stretch(joint, half)
        weights = mean + (drawn := np.concatenate([half, -half])[:count])
        logs = self._evidence.hyperprior.logp(free)[0] + np.tile(rise, 2)[:count]
        logs += ((drawn**2 - weights**2).sum(axis=(1, 2)) - joint.factor.log_det) / 2
        columns = loadings.times(np.hstack([mean, *half]))
        return _Tries(weights, logs, columns, np.exp(operator.logs[self._extra]), scale)

    def _directions(self, joint: JointFactor) -> tuple[np.ndarray, np.ndarray]:
        """Give maps from deviations to the stretched values' independent scores, and back."""
        assert self._stretched is not None
        rows = joint.factor.loadings.project(self._stretched)
        root = inverse_root(rows.T @ (steps := joint.factor.solve(self._stretched)))
        return rows @ root, steps @ root

    def _stretch(self, joint: JointFactor, half: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Stretch some deviations, and give what that adds to the logs of their importances."""
        if self._stretched is None:
            return half, np.zeros(len(half))
        rows, steps = self._directions(joint)
        z = half.reshape(len(half), -1) @ rows
        # The prior ends such a tail, so the tail grows with the prior's sd along it.
        growth = max(np.log(np.linalg.norm(rows) / self._prior_sd), 0)
        a = min(self._a + _STRETCH_RATE * growth, _MOST_STRETCH)
        far = np.sinh(a * z) / a
        rise = np.log(np.cosh(a * z)) + (z**2 - far**2) / 2
        return half + ((far - z) @ steps.T).reshape(half.shape), rise.sum(axis=1)

    @cached_property
    def _larger(self) -> np.ndarray:
        """A step that raises each scale by its sd."""
        bends = curvature(self.logp, self._centre, 0.01).diagonal().clip(1)
        return np.isin(self._evidence.groups, ("lambda", "sd")) / np.sqrt(bends)

    def _cover_tails(self) -> bool:
        """Stretch the tails that the sites make too short, and say whether that is enough."""
        tails = [*self._tails()]
        if rows := [row for _, row, excess in tails if excess > _STRETCHED_FROM]:
            self._stretched = _side_by_side(rows)
            self._prior_sd = np.linalg.norm(self._directions(self._given(self._centre).joint)[0])
            for stretch in _STRETCHES:
                self._a = stretch
                tails = [*self._tails()]
                if all(excess < _MOST_EXCESS for *_, excess in tails):
                    break
        return all(excess < _MOST_EXCESS for sds, _, excess in tails if sds < _SCALE_SDS[-1])

    def _tails(self) -> Iterator[tuple[int, Coefficients, float]]:
        """Check at larger scales too, where a tail is longer but has less of the mass."""
        for sds in _SCALE_SDS:
            for row, excess in self._tails_at(self._centre + sds * self._larger):
                yield sds, row, excess / max(sds, 1)

    def _tails_at(self, free: np.ndarray) -> Iterator[tuple[Coefficients, float]]:
        """Give the least certain latent values' rows, and the rise in log importance far out.

        A level without events has a long tail there, which a few thousand tries would never reach.
        """
        _, _, loadings, joint, _, mean, _ = given = self._given(free)
        design, steps, rows = Matrix(self._units, loadings), [0 * mean], []
        left = np.einsum("iaa->ia", joint.covariances(design)).copy()
        for _ in range(_TAILS):
            (pull := np.zeros(left.shape)).flat[at := left.argmax()] = 1
            covariances = design @ (step := joint.solve(row := self._units.project(pull)))
            variance = covariances.flat[at] + np.finfo(float).tiny
            steps.append(_TAIL_SDS * step / np.sqrt(variance))
            rows.append(joint.stacked(row))
            left -= covariances**2 / variance  # so that the next is unlike this one
        logs = self._importances([self._try(given, 2 * len(steps), np.array(steps))]).reshape(2, -1)
        return zip(rows, logs.max(axis=0)[1:] - logs[0, 0], strict=True)

    def _importances(self, tried: list[_Tries]) -> np.ndarray:
        """Give the logs, with one pass over the design for all the positions."""
        values = self._units.times(_side_by_side([each.columns for each in tried]))
        values = values.reshape(len(values), len(tried), -1, self._fitted.shape[1])
        logs = np.array([each.logs for each in tried])
        for own, each, sets in zip(logs, tried, np.moveaxis(values, 0, 2).copy(), strict=True):
            likelihood, mean = self._problem.likelihood.at(each.extra), self._problem.base + sets[0]
            moves = sets[1:]
            squares = np.einsum("tia,iab,tib->t", moves, self._precisions, moves)
            own += np.tile(squares, 2)[: len(own)] * each.scale / 2
            own += likelihood.value(mean + np.concatenate([moves, -moves])[: len(own)])
        return logs

    def estimates(self, positions: np.ndarray) -> np.ndarray:
        """Give the logs of unbiased estimates of the true density, and keep weights for each."""
        for some in chunks(len(positions), self._fitted.size * (2 + self.tries) // 8):
            wanted = {e.tobytes(): e for e in positions[some] if e.tobytes() not in self._kept}
            new = {}
            for given in filter(None, self._conditions([*wanted.values()])):
                with suppress(np.linalg.LinAlgError):
                    new[given.free.tobytes()] = self._try(given, self.tries)
            every = self._importances([*new.values()]) if new else ()
            for (key, tried), logs in zip(new.items(), every, strict=True):
                chosen = np.argmax(logs + self._rng.gumbel(size=len(logs)))
                self._kept[key] = np.logaddexp.reduce(logs), tried.weights[chosen].copy()
        return np.array([self._kept.get(each.tobytes(), [-np.inf])[0] for each in positions])

    def expand(self, positions: np.ndarray) -> xr.Dataset:
        """Name draws that have their `estimates`, with the weights that those kept."""
        weights = [[self._kept[each.tobytes()][1] for each in chain] for chain in positions]
        return named(self._evidence.hyperprior, self._problem, positions, np.array(weights))

    def density(self) -> Density:
        """Wrap for the sampler."""
        parameters, coordinates = self._problem.parameters, self._evidence.hyperprior.coordinates
        axes = guide.axes_with(parameters.exponents @ coordinates.matrix)
        hidden = self._evidence.state.gaussian.mean.size
        operations = self._problem.joint_operations
        found = Density(self.logp, self._centre, self.expand, threads=operations > LARGE_OPERATIONS)
        return replace(found, axes=axes, estimates=self.estimates, hidden=hidden).whitened()
