"""The thesis's expectation-conditional-maximisation, with the I-prior's weights w as missing data.

E-step: ``w~ = psi H inv(V) r`` and ``W = inv(V) + w~ w~'``. With ``H = sum_b c_b M_b``, the
expected complete log-likelihood is

    -psi / 2 * (r'r - 2 c'q + c'T c) - trace(W) / (2 psi),
    q_b = r' M_b w~,    T_ab = trace(M_a M_b W).

Each scale, and then psi, moves to its conditional maximum, and the intercept to that of the
likelihood itself. Shapes and bars take a numerical step on that likelihood too.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import xarray as xr

from iprior_pymc.common.options import require_count
from iprior_pymc.common.progress import progress
from iprior_pymc.engines.marginal import ml
from iprior_pymc.engines.marginal.likelihood import INTERCEPT, SIGMA
from iprior_pymc.engines.marginal.modes import FINE, NO_NOISE
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.engines.marginal.search import Search
from iprior_pymc.inference.conditional import maximise_monomials
from iprior_pymc.parameters.definitions import group_of
from iprior_pymc.solvers.base import PROFILED

STEPS_BEFORE_HANDOVER = 20
MAX_STEPS_ALONE = 2000


def step(problem: Problem, values: np.ndarray) -> np.ndarray:
    """Take one ECM step in the scales, offsets, tau and psi."""
    solver, parameters, rows = problem.solver, problem.parameters, problem.observations.rows
    point, psi = problem.point(values), values[SIGMA] ** -2
    is_integrated = solver.is_restricted and "intercept" not in parameters.fixed
    found = solver.expectations(
        point._replace(intercept=PROFILED) if is_integrated else point, psi, rows
    )
    values = maximise_monomials(parameters, values, found.linear, found.quadratic)
    if "sigma" not in parameters.fixed:
        c = problem.point(values).coefficients / np.where(problem.design.is_iprior, psi, 1.0)
        values[SIGMA] = (found.misfit(c) / found.squares) ** 0.25
    if "intercept" not in parameters.fixed:
        values[INTERCEPT] = (
            problem.observations.scale.centre + solver.intercept(problem.point(values))[0]
        )
    return values


def fit(
    problem: Problem,
    *,
    handover: bool = True,
    accelerate: bool = True,
    max_iter: int | None = None,
    seed: int | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Fit by EM.

    Parameters
    ----------
    problem : Problem
    handover : bool
        Finish with ``ml``'s search, which also tries the other modes.
    accelerate : bool
        After each two steps, extrapolate along them (SQUAREM) if that raises the likelihood.
    max_iter : int, optional
        By default 20 before a handover, and 2,000 alone.
    seed : int, optional
        Unused: the method is deterministic.
    progressbar : bool
    """
    if max_iter is None:
        max_iter = STEPS_BEFORE_HANDOVER if handover else MAX_STEPS_ALONE
    require_count("max_iter", max_iter)
    search = Search(ml.objective(problem), lambda: None)
    # A scale seldom changes sign under EM, so alone it starts from the signs that begin best.
    patterns = islice(search.patterns(search.likelihood.parameters.signs), 1 if handover else 8)
    runs = [_steps(problem, search, signs, accelerate) for signs in patterns]
    with progress("EM") as advance:
        paths = [list(islice(run, min(max_iter, STEPS_BEFORE_HANDOVER) + 1)) for run in runs]
        best = int(np.argmax([round(path[-1].log_likelihood, 6) for path in paths]))
        path = paths[best]
        for estimate in islice(runs[best], max_iter + 1 - len(path)):
            path.append(estimate)
            advance()
    estimate = ml.maximise(problem, path[-1].values) if handover else path[-1]
    trace = xr.Dataset({"log_likelihood": ("step", [each.log_likelihood for each in path])})
    return ml.report(problem, estimate, "em", trace=trace)


def _steps(
    problem: Problem, search: Search, signs: np.ndarray, accelerate: bool
) -> Iterator[ml.Estimate]:
    """Yield the start and then each step, until the likelihood is stationary."""
    likelihood, rising = search.likelihood, "The likelihood was still rising at the last step."
    free = search.ray(ml.origins(problem, likelihood)[0], signs)[0]
    values = likelihood.values(free, signs, likelihood.value(free, likelihood.transform(signs))[1])
    search.moving = ~np.isin(search.groups, ["lambda", "tau", "offset", "sigma"])
    score, recent = _score(problem, values), [values]
    while True:
        yield ml.Estimate(values, score, rising)
        values = step(problem, values)
        if search.moving.any():
            mode = search.ascend(*likelihood.locate(values), FINE)
            values = likelihood.values(mode.free, mode.signs, mode.log_noise)
        previous, score = score, _score(problem, values)
        recent.append(values)
        if len(recent) == 3:
            values, score = _extrapolate(problem, recent, score) if accelerate else (values, score)
            recent = [values]
        if (
            "sigma" not in problem.parameters.fixed
            and np.log(values[SIGMA] / likelihood.unit) < NO_NOISE
        ):
            yield ml.Estimate(values, score, "sigma fell to 0, so the fit interpolates the data.")
            return
        if score - previous < 1e-6 and ml.is_stationary(
            likelihood, *likelihood.locate(values), search.limits
        ):
            yield ml.Estimate(values, score)
            return


def _score(problem: Problem, values: np.ndarray) -> float:
    return problem.log_likelihood(values, "intercept" not in problem.parameters.fixed)


def _extrapolate(
    problem: Problem, recent: list[np.ndarray], score: float
) -> tuple[np.ndarray, float]:
    """Leap along three successive estimates, backing off until the likelihood is higher."""
    (first, _), (second, _), (third, signs) = map(problem.parameters.split, recent)
    change, bend = second - first, third - 2 * second + first
    length = min(np.linalg.norm(change) / (np.linalg.norm(bend) + 1e-300), 1e4)
    while length > 1.5:
        leap = 2 * length * change + length**2 * bend
        length /= 3
        bounds = [
            problem.parameters.groups[group_of(key)].bounds for key in problem.parameters.keys
        ]
        low, high = np.transpose([each or (-np.inf, np.inf) for each in bounds])
        if (
            np.abs(leap).max() < 3
            and ((first + leap > low + 1e-3) & (first + leap < high - 1e-3)).all()
        ):
            values = problem.parameters.values(first + leap, signs)
            if (higher := _score(problem, values)) > score:
                return values, higher
    return recent[-1], score
