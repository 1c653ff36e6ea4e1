"""Leave-one-out without refitting.

Reweighting draws of f fails for a row that has many trials or a part of f to itself. So `cavities`
integrates f out, and only draws of the scales are reweighted, by ``1 / p(row | others, scales)``.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import log_expit, log_softmax, logsumexp

from iprior_pymc.common.progress import progress
from iprior_pymc.engines.latent import approximation
from iprior_pymc.engines.latent.cavities import TOLERANCE, ClassRows, rows_of
from iprior_pymc.engines.latent.function import Mixture, Sampled, Variational
from iprior_pymc.engines.latent.problem import Intercept, Problem, State
from iprior_pymc.engines.latent.uncertainty import Run, Uncertainty
from iprior_pymc.inference import laplace, loo
from iprior_pymc.inference.thinning import representative

FEWEST_DRAWS, MOST_DRAWS = 32, 64
_RUNS_EACH = 24  # what a draw costs, with its sweeps, its quadrature and its refitted rows
_EVEN = 3.0  # importance weights within this multiple of their mean have no tail to smooth
_CAVITY_ERROR, _MOST_REFITTED = 0.15, 3  # in nats, past which a row is refitted
_WIDENING, _DEGREES = 2.0, 4
_UNLIKELY = 12.0  # in log prior density, below every posterior draw's


def elpd_of_estimate(posterior: Mixture, uncertainty: Uncertainty, labels: np.ndarray) -> Any:
    """Estimate the expected log predictive density of each row after a point estimate."""
    rows = rows_of(posterior.problem)

    def conditions(run: Run) -> tuple[Problem, State]:
        return posterior.problem.at(uncertainty.operator(run.free)), run.state

    mode = conditions(uncertainty.mode)
    within, at_mode = rows.densities(*mode)
    if isinstance(posterior, Variational) and isinstance(rows, ClassRows):
        within, scores = rows.under_vem(posterior)
    else:
        scores = rows.refitted(*mode, at_mode, rows.influential(within, at_mode))
    # The scales were estimated with each row's help, which integrating over them takes back.
    runs = uncertainty.runs(uncertainty.normal.sides())
    sides = [rows.densities(*conditions(run))[1] if run else at_mode for run in runs]
    scores = scores + laplace.left_out(at_mode, np.array(sides)) - at_mode
    return loo.result(scores[rows.copies], within[rows.copies].sum(), labels)


class Scored(NamedTuple):
    """The log evidence at each draw, and each row's log-density there as (rows, draws).

    Where the approximation failed, the evidence is minus infinity.
    """

    evidence: np.ndarray
    within: np.ndarray
    left_out: np.ndarray


class OverScales:
    """Approximations at typical draws of the scales, as many as their cost allows."""

    def __init__(self, posterior: Sampled) -> None:
        self.problem = posterior.problem
        self.rows = rows = rows_of(self.problem)
        # An intercept whose prior is not normal cannot be integrated out, so it joins the scales.
        self.drawn_intercept = self.problem.intercept.other is not None
        traits = np.hstack(
            [posterior.logs, posterior.signs, posterior.intercepts * self.drawn_intercept]
        )
        count = min(max(rows.affordable // _RUNS_EACH, FEWEST_DRAWS), MOST_DRAWS)
        draws = representative(traits, count) if np.ptp(traits, axis=0).any() else np.zeros(1, int)
        draws = draws[self._by_size(posterior.logs[draws], posterior.signs[draws])]
        self.logs, self.signs = posterior.logs[draws], posterior.signs[draws]
        self.intercepts = posterior.intercepts[draws]
        self._sites = approximation.first_sites(self.problem)
        self.refitted_rows = self._rows_to_refit()

    def _by_size(self, logs: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """Order draws so that each run starts from sites near its own."""
        sizes = np.abs(self.problem.parameters.coefficients(logs, signs)) @ self.problem.space.sizes
        return np.argsort(sizes, kind="stable")

    def _run(self, logs: np.ndarray, at: int) -> tuple[Problem, State]:
        """Approximate at these `logs`, with the signs and any intercept of draw `at`."""
        problem = self.problem
        if self.drawn_intercept:
            problem = replace(problem, intercept=Intercept(self.intercepts[at], 0.0))
        operator = problem.space.at(logs, self.signs[at])
        state = approximation.approximate(problem, operator, self._sites, TOLERANCE)
        self._sites = state.sites if state.error < TOLERANCE else self._sites
        return problem.at(operator), state

    def _rows_to_refit(self) -> np.ndarray:
        """Find the rows to refit at every draw, by trying at large scales, where cavities fail."""
        at, rows = 9 * len(self.logs) // 10, self.rows
        most = min(rows.affordable // len(self.logs), _MOST_REFITTED)
        if not most:
            return np.zeros(0, dtype=int)
        run = self._run(self.logs[at], at)
        within, left_out = rows.densities(*run)
        errors = np.abs(
            rows.refitted(*run, left_out, rows.influential(within, left_out)) - left_out
        )
        worst = np.argsort(-errors, kind="stable")[:most]
        return worst[errors[worst] > _CAVITY_ERROR]

    def _score(self, logs: np.ndarray) -> Scored:
        rows = self.rows
        scored = Scored(np.full(len(logs), -np.inf), *np.zeros((2, len(rows.units), len(logs))))
        with progress("Leave-one-out", len(logs)) as advance:
            for at, each in enumerate(logs):
                with suppress(np.linalg.LinAlgError):  # scales so large that the prior is lost
                    problem, state = self._run(each, at)
                    scored.within[:, at], left_out = rows.densities(problem, state)
                    scored.left_out[:, at] = rows.refitted(
                        problem, state, left_out, self.refitted_rows
                    )
                    scored.evidence[at] = state.evidence if state.error < TOLERANCE else -np.inf
                advance()
        return scored

    def _widened(self, scored: Scored) -> tuple[Scored, np.ndarray]:
        """Add as many draws again from a wider distribution, and weight both to the posterior.

        Without some row, the scales may go where no posterior draw has been.
        """
        hyperprior, count = self.problem.hyperprior(), len(self.logs)
        free = np.array([hyperprior.coordinates.locate(each) for each in self.logs])
        spread = _WIDENING**2 * (np.cov(free.T) + 1e-6 * np.eye(free.shape[1]))
        wide = stats.multivariate_t(free.mean(axis=0), spread, _DEGREES, seed=0)
        added = wide.rvs(20 * count).reshape(20 * count, -1)
        added = added[representative(np.tanh(stats.zscore(added) / 3), count)]
        added = added[self._by_size(hyperprior.coordinates.logs(added), self.signs)[::-1]]
        free = np.vstack([free, added])
        prior = np.array([hyperprior.logp(each)[0] for each in free])
        possible = prior > prior[:count].min() - _UNLIKELY
        free, prior = free[possible], prior[possible]
        more = self._score(hyperprior.coordinates.logs(free[count:]))
        both = Scored(*(np.hstack(pair) for pair in zip(scored, more, strict=True)))

        # The rows' log-densities sum to less than the evidence only if the approximation failed.
        gaps = both.within[self.rows.copies].sum(axis=0) - both.evidence
        kept = np.isfinite(both.evidence) & (gaps > min(gaps[:count].min(), 0) - 1)
        odds = (both.evidence + prior - wide.logpdf(free))[kept]
        # The posterior's unknown constant is that at which it accounts for `count` of the draws.
        odds -= np.median(odds[:count])
        for _ in range(50):
            odds -= logsumexp(log_expit(odds)) - np.log(count)
        return Scored(*(each[..., kept] for each in both)), log_expit(odds)

    def elpd(self, labels: np.ndarray) -> Any:
        """Reweight the draws for each row, by PSIS if its weights are uneven."""
        count, copies = len(self.logs), self.rows.copies
        scored, log_weights = self._score(self.logs), np.zeros(count)
        failed, most = bool(np.isinf(scored.evidence).any()), np.log(_EVEN / count)
        can_widen = not (failed or self.drawn_intercept or np.ptp(self.signs, axis=0).any())
        if can_widen and log_softmax(-scored.left_out, axis=1).max() > most:
            scored, log_weights = self._widened(scored)

        scores, pareto_k = (each[copies] for each in loo.reweighted(scored.left_out, log_weights))
        within = logsumexp(scored.within + log_softmax(log_weights), axis=1)[copies].sum()
        result = loo.result(scores, within, labels, pareto_k, len(log_weights))
        result.warning |= failed
        return result
