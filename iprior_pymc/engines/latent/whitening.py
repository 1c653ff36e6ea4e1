"""Coordinates in which the weights are nearly standard normal, whatever the scales.

If the likelihood of ``g = A w`` were ``exp(pull' g - g' K g / 2)``, the weights would be::

    w = inv(Q) A pull + inv(L)' z,        Q = I + A K A = L L',        z ~ N(0, I)

Sampling z removes the funnel between scales and weights, whether the data are weak or strong. The
Gaussian approximation supplies K and the pull, which affect only the efficiency. The *head* applies
the formula to the intercept and the directions that the blocks share most; the *tail* takes the
rest one by one.

Separable classes say less of g as the scales grow. So the pull is multiplied by a *sharpness*, and
K by its square, whose inverse is a constant plus a part that grows with each scale squared. A
group that holds both classes says as much at any scale, so its part of them is *steady*.
"""

import numpy as np

from iprior_pymc.engines.latent import approximation
from iprior_pymc.engines.latent.compiled import Map, Work, forward
from iprior_pymc.engines.latent.evidence import Evidence
from iprior_pymc.engines.latent.gaussian import Gaussian
from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.engines.latent.space import Axes, Operator, times
from iprior_pymc.parameters.definitions import group_of

HEAD = 64
_MIXED = 512  # the most entries of z that are whitened together
_UNIT = 0.3  # a typical posterior sd of a working coordinate


def steady_units(problem: Problem, axes: Axes) -> np.ndarray:
    """Mark the units with two different responses, if the head can hold all of one function."""
    size = problem.space.size
    fits = size <= HEAD if problem.space.diagonal else axes.count == size
    return (np.bincount(problem.likelihood.units) > 1) & (fits and problem.link.functions == 1)


def growth(evidence: Evidence, centre: np.ndarray, steady: np.ndarray) -> np.ndarray:
    """Measure the share of the other sites' variance that grows with each free parameter.

    It is near 0 for noisy classes. For separable ones, whose data fix only the function's signs, it
    is near 1 for the scale, and the whitening then comes close to the non-centred form.
    """
    problem, state, shares = evidence.problem, evidence.state, np.zeros(len(centre))
    covariances = state.gaussian.covariances(state.gaussian.design) * ~steady[:, None, None]
    for at, nudge in enumerate(np.eye(len(centre))):
        if group_of(evidence.hyperprior.coordinates.keys[at]) in ("lambda", "tau"):
            operator = evidence.hyperprior.operator(centre + nudge)
            nudged = approximation.approximate(problem, operator, state.sites, 0.05).gaussian
            before, after = (np.vdot(g.precisions, covariances) for g in (state.gaussian, nudged))
            shares[at] = (before / (after + 1e-300) - 1) / np.expm1(2)
    shares[shares < 0.25] = 0  # such growth soon stops
    return shares / max(1, 1.001 * shares.sum())


def _joint_curvature(latent: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """Give K among every function's copy of some directions, from their latent values."""
    functions = precisions.shape[1]
    curvature = np.empty(2 * (latent.shape[1] * functions,))
    for a, b in np.ndindex(functions, functions):
        curvature[a::functions, b::functions] = (latent.T * precisions[:, a, b]) @ latent
    return curvature


def is_joint(axes: Axes, functions: int) -> bool:
    """Say whether the head can take all the classes together, some of which may be separable."""
    return (axes.count + 1) * functions <= HEAD and not axes.space.design.shaped


def whitener(weights: np.ndarray, latent: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """Give a root of the covariance among directions, from their weights and latent values."""
    precision = np.kron(weights.T @ weights, np.eye(precisions.shape[1]))
    precision += _joint_curvature(latent, precisions)
    return np.linalg.inv(np.linalg.cholesky(precision)).T


def most_mixed(functions: int) -> int:
    """Count the rows of z that are whitened together."""
    return min(_MIXED // functions, 64)


def head_blocks(axes: Axes, logs: np.ndarray) -> np.ndarray:
    """Give each block among the intercept and the leading axes."""
    blocks = [axes.leading.T @ image for image in axes.space.images(logs, axes.leading)]
    return np.pad(blocks, ((0, 0), (1, 0), (1, 0)))


def tail_trends(axes: Axes, operator: Operator, diagonals: np.ndarray) -> np.ndarray:
    """Give the slope of the log of each block's `diagonals` in each shape."""
    trends = np.zeros((*diagonals.shape, len(operator.shape)))
    for at, k in enumerate(axes.space.design.shaped):
        matters = diagonals > 1e-6 * np.linalg.norm(operator.blocks, axis=1, keepdims=True)
        trends[matters, at] = axes.block_diagonals(operator.logs, k)[matters] / diagonals[matters]
    return trends


def build(evidence: Evidence, centre: np.ndarray, axes: Axes) -> Map:
    """Make the map, about the `centre` at which the evidence was last evaluated."""
    problem, hyperprior, gaussian = evidence.problem, evidence.hyperprior, evidence.state.gaussian
    space, operator, steady = (
        problem.space,
        hyperprior.operator(centre),
        steady_units(problem, axes),
    )
    shares = growth(evidence, centre, steady)
    steady &= shares.any()
    axes = Axes(operator, HEAD, all_lead=True) if steady.any() and space.diagonal else axes
    split = axes.count + 1
    precisions = np.einsum("iaa->i", gaussian.precisions) / problem.link.functions
    vectors = np.column_stack([np.ones(len(precisions)), space.vectors @ axes.leading])
    full, diagonal = (vectors.T * precisions) @ vectors, axes.information(precisions)
    fitted = axes.along(operator.times(gaussian.mean[:-1]))
    fitted, residuals = (
        np.vstack([problem.intercept.sd * gaussian.mean[-1], fitted]),
        gaussian.residuals(),
    )
    pull = np.vstack([residuals.sum(axis=0), axes.along(space.vectors.T @ residuals)])

    coordinates, diagonals = hyperprior.coordinates, axes.block_diagonals(operator.logs)
    heads, head_pull = head_blocks(axes, operator.logs), pull[:split] + full @ fitted[:split]
    if is_joint(axes, functions := problem.link.functions):
        full = _joint_curvature(vectors, gaussian.precisions)
        head_pull = (pull[:split].ravel() + full @ fitted[:split].ravel())[:, None]
        heads = np.kron(heads, np.eye(functions))
    steady_curvature, steady_pull = full[:0], pull[:0]
    if steady.any():
        steady_curvature = (vectors[steady].T * precisions[steady]) @ vectors[steady]
        steady_pull = vectors[steady].T @ residuals[steady] + steady_curvature @ fitted
    numbers = {
        "centre": centre,
        "units": np.minimum(_UNIT, hyperprior.widths),
        "prior_means": hyperprior.means,
        "prior_precisions": hyperprior.precisions,
        "is_bounded": coordinates.is_bounded,
        "to_logs": coordinates.matrix,
        "log_shift": coordinates.shift,
        "exponents": 1.0 * problem.parameters.exponents,
        "factors": problem.parameters.block_factors(hyperprior.signs),
        "growth": shares,
        "mixed": np.zeros(1, dtype=int),
        "mixing": np.eye(problem.link.functions),
        "head_blocks": heads.reshape(len(heads), -1),
        "head_curvature": full,
        "head_pull": head_pull,
        "steady_curvature": steady_curvature,
        "steady_pull": steady_pull,
        "tail_blocks": diagonals,
        "tail_curvature": diagonal,
        "tail_pull": pull[split:] + times(diagonal, fitted[split:]),
        "base": problem.base,
        **axes.arrays(),
        **space.arrays(operator.logs),
    }
    arrays = {name: np.ascontiguousarray(each) for name, each in numbers.items()}
    strengths = diagonal * (operator.coefficients @ diagonals) ** 2
    strongest = np.append(np.arange(split), split + np.argsort(-strengths, kind="stable"))
    plain = Map(intercept_sd=float(problem.intercept.sd), **arrays)
    return _with_mixing(plain, strongest[: most_mixed(problem.link.functions)], gaussian)


def _with_mixing(plain: Map, rows: np.ndarray, gaussian: Gaussian) -> Map:
    """Whiten these rows of z together, and across the classes, which the formula treats alike."""
    work, count = Work.of(plain), len(plain.centre)

    def weights(row: int | None) -> np.ndarray:
        position = np.zeros(count + gaussian.mean.size)
        if row is not None:
            position[count + row * gaussian.mean.shape[1]] = 1
        forward(plain, position, work)
        return np.roll(work.columns[2, :, 0], -1)

    moves = np.transpose([*map(weights, rows)]) - weights(None)[:, None]
    mixing = whitener(moves, gaussian.design @ moves, gaussian.precisions)
    return plain._replace(mixed=rows, mixing=np.ascontiguousarray(mixing))
