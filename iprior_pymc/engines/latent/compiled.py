"""The map from a sampler's position to the latent values, and its gradient, compiled by Numba.

`whitening` gives the formulas and builds the `Map`. A position holds the free parameters and then
z. Matrices have a column for each latent function, and z's first row is the intercept's. A
joint head takes its rows of all the functions as one column.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from iprior_pymc.engines.latent.products import combine_rows, project_rows

FAR = 20.0  # the prior has no mass this far from the centre, and the likelihood may overflow
_OPTIONS = {"fastmath": {"contract", "reassoc"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_compile = njit(cache=True, nogil=True, **_OPTIONS)
_inner = njit(no_cpython_wrapper=True, **_OPTIONS)  # wrappers would double the time to compile


class Map(NamedTuple):
    """Every number that the map needs. A part that a model lacks is an empty array."""

    # The free parameters: their centre and units, normal priors, and logs.
    centre: np.ndarray
    units: np.ndarray
    prior_means: np.ndarray
    prior_precisions: np.ndarray
    is_bounded: np.ndarray
    to_logs: np.ndarray
    log_shift: np.ndarray
    exponents: np.ndarray
    factors: np.ndarray
    growth: np.ndarray
    # z, of which some rows are first mixed.
    mixed: np.ndarray
    mixing: np.ndarray
    intercept_sd: float
    head_blocks: np.ndarray
    head_curvature: np.ndarray
    head_pull: np.ndarray
    steady_curvature: np.ndarray  # the parts of those two that the sharpness leaves alone
    steady_pull: np.ndarray
    tail_blocks: np.ndarray
    tail_curvature: np.ndarray
    tail_pull: np.ndarray
    # The axes: a matrix, or the columns `order` of I - scaled @ reflectors.T.
    axes: np.ndarray
    order: np.ndarray
    reflectors: np.ndarray
    scaled: np.ndarray
    # Each block is blockdiag(locals) + directions @ core @ directions.T, or just its core.
    locals: np.ndarray
    directions: np.ndarray
    cores: np.ndarray
    # The basis at the units, in its groups' and its shared parts.
    own: np.ndarray
    groups: np.ndarray
    shared: np.ndarray
    base: np.ndarray


class Work(NamedTuple):
    """What `forward` finds, and `backward` adds to."""

    parameters: np.ndarray  # their logs, then the coefficients, then the sharpness
    head: np.ndarray  # A, A K, inv(L), and the gradient in A
    columns: np.ndarray  # z, the weights along the axes, the weights, and the gradient in A w
    tail: np.ndarray  # A's diagonal, and the gradient in it
    latent: np.ndarray

    @classmethod
    def of(cls, m: Map) -> "Work":
        """Make room."""
        head, functions, tail = len(m.head_pull), m.base.shape[1], len(m.tail_curvature)
        return cls(
            np.empty(len(m.log_shift) + len(m.factors) + 1),
            np.empty((4, head, head)),
            np.empty((4, m.head_pull.size // functions + tail, functions)),
            np.empty((2, tail)),
            np.empty((len(m.base), functions)),
        )


@_inner
def _put(target: np.ndarray, values: np.ndarray) -> None:
    """Copy. Assigning to a slice compiles slowly, as does arithmetic on whole arrays."""
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            target[i, j] = values[i, j]


@_inner
def _add(target: np.ndarray, factor: float, values: np.ndarray) -> np.ndarray:
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            target[i, j] += factor * values[i, j]
    return target


@_inner
def _times(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if columns.shape[1] > 1:
        return combine_rows(matrix, columns.T.copy())
    return np.dot(matrix, columns.ravel()).reshape(len(matrix), 1)


@_inner
def _transposed_times(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if columns.shape[1] > 1:
        return project_rows(matrix, columns, np.arange(len(matrix))).T.copy()
    return np.dot(columns.ravel(), matrix).reshape(matrix.shape[1], 1)


@_inner
def _inverse_root(matrix: np.ndarray, inverse: np.ndarray) -> float:
    """Fill in ``inv(chol(I + matrix))``, spoiling `matrix`, and give its log-determinant."""
    total = 0.0
    for i in range(len(matrix)):
        for j in range(i + 1):
            entry = matrix[i, j] + (i == j)
            for k in range(j):
                entry -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = np.sqrt(entry) if i == j else entry / matrix[j, j]
        total -= np.log(matrix[i, i])
        for j in range(len(matrix)):
            inverse[i, j] = (i == j) / matrix[i, i]
        for k in range(i):
            share = matrix[i, k] / matrix[i, i]
            for j in range(k + 1):
                inverse[i, j] -= share * inverse[k, j]
    return total


@_inner
def _mix(m: Map, z: np.ndarray, transposed: bool) -> None:
    functions = z.shape[1]
    values = np.empty(len(m.mixing))
    for at in range(len(values)):
        values[at] = z[m.mixed[at // functions], at % functions]
    values = np.dot(values, m.mixing) if transposed else np.dot(m.mixing, values)
    for at in range(len(values)):
        z[m.mixed[at // functions], at % functions] = values[at]


@_inner
def _to_weights(m: Map, along: np.ndarray) -> np.ndarray:
    if not len(m.order):
        return _times(m.axes, along) if len(m.axes) else along
    placed = np.empty(along.shape)
    for at in range(len(along)):
        placed[m.order[at], 0] = along[at, 0]
    return _add(placed, -1.0, _times(m.scaled, _transposed_times(m.reflectors, placed)))


@_inner
def _along_axes(m: Map, weights: np.ndarray) -> np.ndarray:
    if not len(m.order):
        return _transposed_times(m.axes, weights) if len(m.axes) else weights
    reflected = _add(weights, -1.0, _times(m.reflectors, _transposed_times(m.scaled, weights)))
    along = np.empty(weights.shape)
    for at in range(len(along)):
        along[at, 0] = reflected[m.order[at], 0]
    return along


@_inner
def _times_a(
    m: Map, coefficients: np.ndarray, columns: np.ndarray, other: np.ndarray, forms: np.ndarray
) -> np.ndarray:
    """Multiply `columns` by A, and fill in each block's form between `other` and them."""
    blocks, groups, local = m.locals.shape[:3]
    inside, partner = columns, other
    if len(m.directions):
        inside = _transposed_times(m.directions, columns)
        partner = _transposed_times(m.directions, other)
    product = np.zeros(inside.shape)
    for b in range(blocks):
        forms[b] = 0.0
        if m.cores.size:
            image = _times(m.cores[b], inside)
            forms[b] = np.dot(image.ravel(), partner.ravel())
            _add(product, coefficients[b], image)
    if len(m.directions):
        product = _times(m.directions, product)
    for b in range(blocks):
        for row in range(groups * local):
            group, i = divmod(row, local)
            for j in range(local):
                for f in range(columns.shape[1]):
                    entry = m.locals[b, group, i, j] * columns[group * local + j, f]
                    product[row, f] += coefficients[b] * entry
                    forms[b] += other[row, f] * entry
    return product


@_inner
def _free(m: Map, position: np.ndarray, at: int) -> tuple[float, float, float]:
    """Give a free parameter's distance from the centre, its bounded value and that's slope."""
    shift = m.units[at] * position[at]
    if not m.is_bounded[at]:
        return shift, m.centre[at] + shift, 1.0
    hurst = 0.5 + 0.5 * np.tanh(0.5 * (m.centre[at] + shift))
    return shift, hurst, hurst * (1 - hurst)


@_inner
def _but_steady(whole: np.ndarray, steady: np.ndarray, sharpness: float) -> np.ndarray:
    """Divide the `steady` part of a pull or curvature by the `sharpness` that A will bring."""
    return _add(whole.copy(), 1 / sharpness - 1, steady) if steady.size else whole


@_compile
def forward(m: Map, position: np.ndarray, work: Work) -> float:
    """Fill in `work`, and give the log of the priors and the Jacobian, up to a constant."""
    count, keys, functions = len(m.centre), len(m.log_shift), m.base.shape[1]
    split = m.head_pull.size // functions
    logs, coefficients = work.parameters[:keys], work.parameters[keys:-1]
    value, variance = 0.0, 1.0
    for key in range(keys):
        logs[key] = m.log_shift[key]
    for at in range(count):
        shift, bounded, _ = _free(m, position, at)
        if not abs(shift) < FAR:
            return -np.inf
        value -= 0.5 * m.prior_precisions[at] * (m.centre[at] + shift - m.prior_means[at]) ** 2
        variance += m.growth[at] * np.expm1(2 * shift)
        for key in range(keys):
            logs[key] += m.to_logs[key, at] * bounded
    for b in range(len(coefficients)):
        coefficients[b] = m.factors[b] * np.exp(np.dot(m.exponents[b], logs))
    work.parameters[-1] = sharpness = variance**-0.5

    z, along, weights = work.columns[0], work.columns[1], work.columns[2]
    _put(z, position[count:].reshape(len(z), functions))
    _mix(m, z, False)

    matrix, weighted, inverse = work.head[0], work.head[1], work.head[2]
    matrix.fill(0.0)
    for b in range(len(coefficients)):
        _add(matrix, sharpness * coefficients[b], m.head_blocks[b].reshape(matrix.shape))
    for at in range(len(matrix) // split):
        matrix[at, at] = sharpness * m.intercept_sd
    curvature = _but_steady(m.head_curvature, m.steady_curvature, sharpness**2)
    pull = _but_steady(m.head_pull, m.steady_pull, sharpness)
    _put(weighted, np.dot(matrix, curvature))
    value += m.head_pull.shape[1] * _inverse_root(np.dot(weighted, matrix), inverse)
    centre = _times(inverse, _times(matrix, pull))
    _add(centre, 1.0, z[:split].reshape(centre.shape))
    _put(along[:split].reshape(centre.shape), _transposed_times(inverse, centre))

    for j in range(len(m.tail_curvature)):
        a = 0.0
        for b in range(len(coefficients)):
            a += sharpness * coefficients[b] * m.tail_blocks[b, j]
        work.tail[0, j], sd = a, 1 / np.sqrt(1 + m.tail_curvature[j] * a * a)
        value += functions * np.log(sd)
        for f in range(functions):
            along[split + j, f] = sd * (a * sd * m.tail_pull[j, f] + z[split + j, f])

    _put(weights[:1], along[:1])
    _put(weights[1:], _to_weights(m, along[1:]))
    inside = _times_a(m, coefficients, weights[1:], weights[1:], np.empty(len(coefficients)))
    local, first = m.own.shape[1], len(inside) - m.shared.shape[1]
    _put(work.latent, m.base)
    if m.shared.size:
        _add(work.latent, 1.0, _times(m.shared, inside[first:]))
    for row in range(len(m.base)):
        for f in range(functions):
            work.latent[row, f] += m.intercept_sd * weights[0, f]
        for j in range(local):
            work.latent[row, 0] += m.own[row, j] * inside[m.groups[row] * local + j, 0]
    return value - 0.5 * np.dot(along.ravel(), along.ravel())


@_inner
def _project(m: Map, scores: np.ndarray, projected: np.ndarray) -> None:
    """Turn a gradient in the latent values into one in the intercept and in ``A w``."""
    local, first = m.own.shape[1], len(projected) - m.shared.shape[1]
    projected.fill(0.0)
    if m.shared.size:
        _put(projected[first:], _transposed_times(m.shared, scores))
    for row in range(len(scores)):
        for f in range(scores.shape[1]):
            projected[0, f] += scores[row, f]
        for j in range(local):
            projected[1 + m.groups[row] * local + j, 0] += m.own[row, j] * scores[row, 0]


@_inner
def _through_head(m: Map, work: Work, z: np.ndarray, gradient: np.ndarray) -> float:
    """Turn the head's `gradient` in the weights into one in z, and fill in the one in A.

    Gives the gradient in the log of the sharpness.
    """
    matrix, weighted, inverse = work.head[0], work.head[1], work.head[2]
    (split, functions), sharpness = m.head_pull.shape, work.parameters[-1]
    pull = _but_steady(m.head_pull, m.steady_pull, sharpness)
    z, in_z = z.reshape(m.head_pull.shape), _times(inverse, gradient)
    centre, inner = _times(inverse, _times(matrix, pull)), np.zeros((split, split))
    for i in range(split):
        for j in range(i + 1):
            entry = functions * (i == j) * 1.0
            for f in range(functions):
                entry += (z[i, f] + centre[i, f]) * in_z[j, f] + in_z[i, f] * centre[j, f]
            inner[i, j] = inner[j, i] = entry
    in_matrix = _add(np.dot(in_z, pull.T), -1.0, np.dot(inner, np.dot(inverse, weighted)))
    _put(work.head[3], np.dot(inverse.T, in_matrix))
    _put(gradient, in_z)
    total = np.dot(matrix.ravel(), work.head[3].ravel())
    if m.steady_pull.size:
        reach = np.dot(inverse, matrix)
        curved = np.dot(reach, m.steady_curvature)
        total += np.dot(np.dot(inner, reach).ravel(), curved.ravel()) / sharpness**2
        total -= np.dot(in_z.ravel(), _times(reach, m.steady_pull).ravel()) / sharpness
    return total


@_compile
def backward(
    m: Map,
    position: np.ndarray,
    work: Work,
    scores: np.ndarray,
    in_logs: np.ndarray,
    result: np.ndarray,
) -> None:
    """Fill a zero `result` with the gradient of `forward` plus that of a log-likelihood."""
    count, keys, functions = len(m.centre), len(m.log_shift), m.base.shape[1]
    split = m.head_pull.size // functions
    coefficients, sharpness = work.parameters[keys:-1], work.parameters[-1]
    z, along, weights, projected = (
        work.columns[0],
        work.columns[1],
        work.columns[2],
        work.columns[3],
    )
    _project(m, scores, projected)
    in_coefficients, gradient = (
        np.empty(len(coefficients)),
        result[count:].reshape(len(z), functions),
    )
    in_weights = _times_a(m, coefficients, projected[1:], weights[1:], in_coefficients)
    _add(gradient[:1], m.intercept_sd, projected[:1])
    _put(gradient[1:], _along_axes(m, in_weights))
    _add(gradient, -1.0, along)

    in_sharpness = _through_head(m, work, z[:split], gradient[:split].reshape(m.head_pull.shape))
    for j in range(len(m.tail_curvature)):
        a = work.tail[0, j]
        variance = 1 / (1 + m.tail_curvature[j] * a * a)
        shrinking = m.tail_curvature[j] * a * variance
        in_a = -shrinking * functions
        for f in range(functions):
            in_a += gradient[split + j, f] * m.tail_pull[j, f] * variance * (1 - 2 * a * shrinking)
            gradient[split + j, f] *= np.sqrt(variance)
            in_a -= shrinking * gradient[split + j, f] * z[split + j, f]
        work.tail[1, j] = in_a
        in_sharpness += a * in_a
    _mix(m, gradient, True)

    for b in range(len(coefficients)):
        through = np.dot(m.head_blocks[b], work.head[3].ravel())
        through += np.dot(m.tail_blocks[b], work.tail[1])
        for key in range(keys):
            share = coefficients[b] * m.exponents[b, key]
            in_logs[key] += share * (in_coefficients[b] + sharpness * through)
    for at in range(count):
        shift, _, slope = _free(m, position, at)
        total = m.prior_precisions[at] * (m.prior_means[at] - m.centre[at] - shift)
        total -= in_sharpness * sharpness**2 * m.growth[at] * np.exp(2 * shift)
        for key in range(keys):
            total += slope * in_logs[key] * m.to_logs[key, at]
        result[at] = m.units[at] * total
