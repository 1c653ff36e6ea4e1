"""The thesis's expectation-conditional-maximisation, with the I-prior's weights w as missing data.

E-step: ``w~ = psi H inv(V) r`` and ``W = inv(V) + w~ w~'``. With ``H = sum_b c_b M_b``, the expected
complete log-likelihood is

    -psi / 2 * (r'r - 2 c'q + c'T c) - trace(W) / (2 psi),
    q_b = r' M_b w~,    T_ab = trace(M_a M_b W).

Each scale, and then psi, moves to its conditional maximum. The solver front-loads the products of
blocks, so T costs no matrix product. Shapes take a numerical step on the likelihood itself.
"""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from iprior_pymc.inference.conditional import maximise_monomials
from iprior_pymc.model import require_count
from iprior_pymc.progress import progress
from iprior_pymc.regression import ml
from iprior_pymc.regression.search import NO_NOISE, Search

if TYPE_CHECKING:
    from iprior_pymc.regression.model import Regression

STEPS_BEFORE_HANDOVER = 20
MAX_STEPS_ALONE = 2000


def step(model: "Regression", values: np.ndarray) -> np.ndarray:
    """Take one ECM step in the scales, offsets, tau and psi."""
    solver, parameters, rows = model.solver, model.parameters, model.observations.rows
    point, psi = model.point(values), values[-1] ** -2
    resolvent, residual = solver.resolvent(point), solver.residual(point)
    w = psi * resolvent.solve(residual)[:, 0].real
    images, traces = resolvent.images(w), resolvent.traces()
    q, t = images @ residual[:, 0], psi * traces + images @ images.T

    values = maximise_monomials(parameters, values, q, t)
    if "sigma" not in parameters.fixed:
        trace_w = psi * (rows - point.coefficients @ traces @ point.coefficients) + w @ w
        c = model.point(values).coefficients / psi
        rest = solver.outside @ [1, -point.intercept]
        misfit = np.sum((residual[:, 0] - c @ images) ** 2) + rest @ rest + psi * c @ traces @ c
        values[-1] = (misfit / trace_w) ** 0.25
    return values


def fit(
    model: "Regression",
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
    model : Regression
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
    likelihood = ml.objective(model, model.solver)
    search = Search(likelihood, lambda: None)
    signs = likelihood.parameters.signs
    free = search.ray(np.zeros(len(likelihood.keys)), signs)[0]
    values = likelihood.values(free, signs, likelihood.value(free, likelihood.chart(signs))[1])
    search.moving = search.is_shape

    trace, recent = [model.log_likelihood(values)], [values]
    problem = f"The likelihood was still rising after {max_iter} steps."
    with progress("EM", max_iter, progressbar) as advance:
        for _ in range(max_iter):
            values = step(model, values)
            if search.is_shape.any():
                mode = search.climb(*likelihood.locate(values))
                values = likelihood.values(mode.free, mode.signs, mode.log_noise)
            score = model.log_likelihood(values)
            recent.append(values)
            if accelerate and len(recent) == 3:
                values, score = _extrapolate(model, recent, score)
            recent = [values] if len(recent) == 3 else recent
            trace.append(score)
            advance()
            if np.log(values[-1] / likelihood.unit) < NO_NOISE + 4 and score > trace[-2] + 1e-6:
                problem = "sigma is falling towards 0, so the fit interpolates the data."
                break
            if score - trace[-2] < 1e-6 and ml.is_stationary(
                likelihood, *likelihood.locate(values), search.limits
            ):
                problem = ""
                break

    estimate = ml.Estimate(values, trace[-1], problem)
    if handover:
        estimate = ml.maximise(model, model.solver, progressbar, start=values)
    return ml.report(model, estimate, "em", trace=xr.Dataset({"log_likelihood": ("step", trace)}))


def _extrapolate(
    model: "Regression", recent: list[np.ndarray], score: float
) -> tuple[np.ndarray, float]:
    """Leap along three successive estimates, backing off until the likelihood is higher."""
    (first, _), (second, _), (third, signs) = map(model.parameters.split, recent)
    change, bend = second - first, third - 2 * second + first
    length = min(np.linalg.norm(change) / (np.linalg.norm(bend) + 1e-300), 1e4)
    while length > 1.5:
        leap = 2 * length * change + length**2 * bend
        length /= 3
        shapes = model.parameters.shape(first + leap)[
            ~model.parameters.shape(model.parameters.logged)
        ]
        if np.abs(leap).max() < 3 and ((shapes > 1e-3) & (shapes < 1 - 1e-3)).all():
            values = model.parameters.values(first + leap, signs)
            if (higher := model.log_likelihood(values)) > score:
                return values, higher
    return recent[-1], score
