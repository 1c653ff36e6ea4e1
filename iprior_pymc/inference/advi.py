"""Automatic differentiation variational inference, made deterministic so that it can converge.

For q = N(mean, L L'), the ELBO is ``E[logp(mean + L z)] + log det L`` plus a constant. Holding one
set of standard normal points z fixed makes that an ordinary smooth function, which L-BFGS
maximises to a tolerance, where stochastic gradients only hover near the optimum.
"""

import numpy as np
import xarray as xr
from scipy import linalg, optimize

from iprior_pymc.common.options import require_count
from iprior_pymc.common.progress import progress
from iprior_pymc.inference.density import Density
from iprior_pymc.inference.groups import APPROXIMATE_SHAPE, require_room
from iprior_pymc.inference.output import results

MAX_FULL_RANK = 16
TOLERANCE = 0.02


def approximate(
    density: Density,
    *,
    draws: int = 2000,
    points: int = 64,
    full_rank: bool | None = None,
    max_iter: int = 2000,
    seed: int | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Fit a Gaussian approximation and draw from it.

    Parameters
    ----------
    density : Density
    draws : int
        Draws from the approximation, laid out as four chains if they divide by four.
    points : int
        The number of fixed points that the ELBO averages over.
    full_rank : bool, optional
        Whether q has correlations; by default it does for up to 16 parameters.
    max_iter : int
    seed : int, optional
    progressbar : bool

    Returns
    -------
    xarray.DataTree
        With groups ``posterior`` and ``trace``, which holds the ELBO after each step. It has
        converged when no gradient exceeds 0.02, measured in the standard deviations of q.
    """
    size = len(density.start)
    full_rank = size <= MAX_FULL_RANK if full_rank is None else full_rank
    require_count("draws", draws)
    require_count("points", points, 2 * size if full_rank else 2)
    require_count("max_iter", max_iter)
    require_room(draws, size)
    require_room(points, size, "points=")
    rng = np.random.default_rng(seed)
    fixed = _balanced_normals(rng, points // 2, size)
    below = np.tril_indices(size if full_rank else 0, -1)
    constant = size / 2 * (1 + np.log(2 * np.pi))

    def place(state: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """Map normals through q, whose state is the mean, log diag L, and L's lower part."""
        positions = state[:size] + normals * np.exp(state[size : 2 * size])
        if full_rank:
            lower = np.zeros((size, size))
            lower[below] = state[2 * size :]
            positions += normals @ lower.T
        return positions

    def loss(state: np.ndarray) -> tuple[float, np.ndarray]:
        values, slopes = map(np.array, zip(*map(density.logp, place(state, fixed)), strict=True))
        log_sd = state[size : 2 * size]
        gradient = [slopes.mean(0), (slopes * fixed).mean(0) * np.exp(log_sd) + 1]
        if full_rank:
            gradient.append((slopes.T @ fixed)[below] / len(fixed))
        return -(values.mean() + log_sd.sum() + constant), -np.concatenate(gradient)

    state = np.concatenate([density.start, np.full(size, -1.0), np.zeros(len(below[0]))])
    elbo: list[float] = []
    with progress("ADVI", enabled=progressbar) as advance:

        def record(intermediate_result: optimize.OptimizeResult) -> None:
            elbo.append(-intermediate_result.fun)
            advance()

        # Each round measures steps in the current sds and keeps them within a safe reach.
        converged = False
        for _ in range(max_iter):
            sd = np.exp(state[size : 2 * size])
            unit = np.concatenate([sd, np.ones(size), sd[below[0]]])
            reach = np.where(np.arange(len(state)) < size, 10.0, 1.5)

            def scaled(
                step: np.ndarray, origin: np.ndarray = state, unit: np.ndarray = unit
            ) -> tuple[float, np.ndarray]:
                value, gradient = loss(origin + unit * step)
                return value, gradient * unit

            best = optimize.minimize(
                scaled,
                np.zeros(len(state)),
                jac=True,
                method="L-BFGS-B",
                bounds=optimize.Bounds(-reach, reach),
                callback=record,
                options={"maxiter": max_iter - len(elbo), "gtol": TOLERANCE / 10, "ftol": 1e-14},
            )
            state = state + unit * best.x
            converged = np.abs(best.jac).max() < TOLERANCE and np.abs(best.x[size:]).max() < 1
            if converged or best.nit == 0 or len(elbo) >= max_iter:
                break

    normals = _balanced_normals(rng, (draws + 1) // 2, size)
    chains = 1 if draws % APPROXIMATE_SHAPE[0] else APPROXIMATE_SHAPE[0]
    positions = place(state, rng.permutation(normals)[:draws]).reshape(chains, -1, size)
    groups = {
        "posterior": density.expand(positions),
        "trace": xr.Dataset({"elbo": ("step", elbo or [-best.fun])}),
    }
    notes = [] if converged else [f"The ELBO was still rising after {len(elbo)} steps."]
    return results(groups, "advi", converged, notes)


def _balanced_normals(rng: np.random.Generator, pairs: int, size: int) -> np.ndarray:
    """Draw antithetic normals with exact unit variances and, given room, no correlation."""
    half = rng.standard_normal((pairs, size))
    if pairs >= size:
        half = linalg.polar(half)[0]
    half /= np.sqrt((half**2).mean(0))
    return np.concatenate([half, -half])
