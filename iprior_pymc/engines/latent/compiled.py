"""The map from a sampler's position to the latent values, and its gradient, compiled by Numba.

`whitening` gives the formulas and builds the `Map`. A position holds the free parameters and then
z. Matrices have a column for each latent function. The design is linear in some *terms*: the
blocks' coefficients, the entries of the bars' triangles, and 1. An estimated shape makes a block
many terms, one for each node of a grid, of which the nearest interpolate it.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import carray, cfunc, njit

from iprior_pymc.engines.latent.products import combine_rows, project_rows
from iprior_pymc.inference.native import LOGP_SIGNATURE, call, matrix, vector
from iprior_pymc.parameters.hyperprior import FAR
from iprior_pymc.solvers.loops import invert_roots

_SMALL_PRODUCT = 100  # multiplications, which take as long as a call to BLAS
_OPTIONS = {"fastmath": {"contract", "reassoc"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_compile = njit(cache=True, nogil=True, **_OPTIONS)
_inner = njit(no_cpython_wrapper=True, **_OPTIONS)  # wrappers would double the time to compile


class Map(NamedTuple):
    """Every number that the map needs. A part that a model lacks is an empty array."""

    # The free parameters, as rows: centre, unit, prior mean and precision, is bounded, and growth.
    free: np.ndarray
    to_logs: np.ndarray  # its last column is the shift
    # A term is its factor times exp(logs), 1 - logs ** 2 and logs, each to its own powers.
    factors: np.ndarray
    powers: np.ndarray
    # It is also multiplied by functions of up to two shapes, each tabulated on its key's grid.
    tables: np.ndarray  # two rows for each term
    grids: np.ndarray  # the first node and the step
    spans: np.ndarray  # where the term's dense rows and entries begin, and those keys or -1
    # z is first mixed along a few orthonormal directions.
    directions: np.ndarray
    mixing: np.ndarray
    # Each batch's numbers of groups, weights, rows and matrices, and where its arrays begin.
    batches: np.ndarray
    members: np.ndarray
    sources: np.ndarray  # the term that each matrix goes with
    matrices: np.ndarray
    pulls: np.ndarray
    # The weights' `Ties`, and then their loadings: dense rows, and single entries.
    ties: np.ndarray
    damping: np.ndarray
    dense: np.ndarray
    dense_columns: np.ndarray
    entries: np.ndarray
    entry_places: np.ndarray  # each one's column and weight
    # The units' dense columns, which come first, and their slots.
    rows: np.ndarray
    slots: np.ndarray
    slot_columns: np.ndarray
    base: np.ndarray


class Work(NamedTuple):
    """What `forward` finds, and `backward` adds to."""

    parameters: np.ndarray  # their logs, then the terms, then the attenuation
    groups: np.ndarray  # each group's N' and inv(L)
    columns: np.ndarray  # z, its mean, the weights, and those untied
    products: np.ndarray  # of the dense loadings and the weights
    coefficients: np.ndarray  # of the columns, and then the gradient in them
    rates: np.ndarray  # the terms' slopes in their shapes
    is_used: np.ndarray  # of each term; few of a shape's nodes are
    latent: np.ndarray


@_compile
def room(m: Map) -> Work:
    """Make room for one evaluation."""
    functions, ends = m.base.shape[1], m.batches[-1]
    return Work(
        np.empty(len(m.to_logs) + len(m.factors) + 1),
        np.empty(ends[8]),
        np.empty((4, len(m.members), functions)),
        np.empty((len(m.dense), functions)),
        np.empty((ends[0], functions)),
        np.empty((len(m.factors), 2)),
        np.empty(len(m.factors), np.bool_),
        np.empty((len(m.base), functions)),
    )


@_inner
def _add(target: np.ndarray, factor: float, values: np.ndarray) -> None:
    """Add a multiple. Assigning to a slice compiles slowly, as does arithmetic on whole arrays."""
    to, of = target.reshape(target.size), values.reshape(values.size)
    for at in range(len(to)):
        to[at] += factor * of[at]


@_inner
def _times(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if columns.shape[1] > 1 or not rows.size:
        return combine_rows(rows, columns.T.copy())
    return np.dot(rows, columns.ravel()).reshape(len(rows), 1)


@_inner
def _transposed_times(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if columns.shape[1] > 1 or not rows.size:
        return project_rows(rows, columns).T.copy()
    return np.dot(columns.ravel(), rows).reshape(rows.shape[1], 1)


@_inner
def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Multiply two stacks of matrices: large ones by BLAS, or many small ones side by side."""
    found = np.empty((len(a), a.shape[1], b.shape[2]))
    if len(a) == 1 or a.shape[1] * a.shape[2] * b.shape[2] > _SMALL_PRODUCT:
        for g in range(len(a)):
            np.dot(a[g], b[g], found[g])
        return found
    for i in range(a.shape[1]):
        for j in range(b.shape[2]):
            for g in range(len(a)):
                found[g, i, j] = a[g, i, 0] * b[g, 0, j]
            for k in range(1, a.shape[2]):
                for g in range(len(a)):
                    found[g, i, j] += a[g, i, k] * b[g, k, j]
    return found


@_inner
def _turned(stack: np.ndarray) -> np.ndarray:
    """Transpose each matrix."""
    found = np.empty((len(stack), stack.shape[2], stack.shape[1]))
    for g in range(len(stack)):
        for j in range(stack.shape[2]):
            for i in range(stack.shape[1]):
                found[g, j, i] = stack[g, i, j]
    return found


@_inner
def _taken(columns: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Stack the rows of each group's members."""
    found = np.empty((*members.shape, columns.shape[1]))
    for f in range(columns.shape[1]):
        for g in range(len(members)):
            for i in range(members.shape[1]):
                found[g, i, f] = columns[members[g, i], f]
    return found


@_inner
def _put(columns: np.ndarray, members: np.ndarray, stack: np.ndarray) -> None:
    for f in range(columns.shape[1]):
        for g in range(len(members)):
            for i in range(members.shape[1]):
                columns[members[g, i], f] = stack[g, i, f]


@_inner
def _mix(m: Map, z: np.ndarray) -> None:
    """Apply the mixing, which is symmetric."""
    if m.mixing.size:
        along = _times(m.directions, z)
        mixed = np.dot(m.mixing, along.ravel()).reshape(along.shape)
        _add(z, 1.0, _transposed_times(m.directions, mixed))


@_inner
def _free(m: Map, position: np.ndarray, at: int) -> tuple[float, float, float]:
    """Give a free parameter's distance from the centre, its bounded value and that's slope."""
    shift = m.free[1, at] * position[at]
    if not m.free[4, at]:
        return shift, m.free[0, at] + shift, 1.0
    share = 0.5 + 0.5 * np.tanh(0.5 * (m.free[0, at] + shift))
    return shift, share, share * (1 - share)


@_inner
def _term(m: Map, logs: np.ndarray, at: int, without: int) -> float:
    """Give a term, less the plain factor of one key."""
    exponent, product = 0.0, m.factors[at]
    for key in range(len(logs)):
        exponent += m.powers[0, at, key] * logs[key]
        if m.powers[1, at, key]:
            product *= np.sqrt((1 - logs[key]) * (1 + logs[key]))
        if m.powers[2, at, key] and key != without:
            product *= logs[key]
    return product * np.exp(exponent)


@_inner
def _fill_terms(m: Map, work: Work) -> None:
    """Multiply each term by the cubics through its tables, which are flat off the grid."""
    keys, last = len(m.to_logs), m.tables.shape[1] - 1
    logs, terms = work.parameters[:keys], work.parameters[keys:-1]
    spans, grids, tables, rates, is_used = m.spans, m.grids, m.tables, work.rates, work.is_used
    for at in range(len(terms)):
        terms[at], rates[at, 0], rates[at, 1], is_used[at] = 1.0, 0.0, 0.0, True
        for side in range(2):
            key, row = spans[at, 2 + side], 2 * at + side
            if key < 0 or not is_used[at]:
                break
            place = (logs[key] - grids[key, 0]) / grids[key, 1]
            i = min(max(int(place) - 1, 0), last - 3)
            t = min(max(place, 0.0), last) - i
            a, b, c, d = tables[row, i], tables[row, i + 1], tables[row, i + 2], tables[row, i + 3]
            rise, bend, twist = b - a, (c - 2 * b + a) / 2, (d - a) / 6 - (c - b) / 2
            slope = rise + (2 * t - 1) * bend + (3 * t * (t - 2) + 2) * twist
            factor = a + t * (rise + (t - 1) * (bend + (t - 2) * twist))
            rates[at, 0] *= factor
            rates[at, side] = terms[at] * (0 <= place <= last) * slope / grids[key, 1]
            terms[at] *= factor
            is_used[at] = factor != 0 or slope != 0
    for term in np.flatnonzero(is_used):
        size = _term(m, logs, term, -1)
        terms[term] *= size
        rates[term, 0] *= size
        rates[term, 1] *= size


@_inner
def _batch(m: Map, work: Work, at: int) -> tuple[np.ndarray, ...]:
    """Give a batch's weights, its matrices as rows, its pulls, and its groups' N' and inv(L)."""
    (count, size, depth, used), first, last = m.batches[at, :4], m.batches[at], m.batches[at + 1]
    middle = first[8] + count * size * depth
    return (
        m.members[first[4] : last[4]].reshape(count, size),
        m.matrices[first[6] : last[6]].reshape(used, count * size * depth),
        m.pulls[first[7] : last[7]].reshape(count, m.base.shape[1], depth),
        work.groups[first[8] : middle].reshape(count, size, depth),
        work.groups[middle : last[8]].reshape(count, size, size),
    )


@_inner
def _whiten(m: Map, work: Work, at: int) -> float:
    """Fill in one batch's weights, and give the log of the Jacobian."""
    members, matrices, pulls, n, inverses = _batch(m, work, at)
    n.fill(0.0)
    for j in range(len(matrices)):
        term = work.parameters[len(m.to_logs) + m.sources[m.batches[at, 5] + j]]
        if term:
            _add(n.reshape(1, n.size), work.parameters[-1] * term, matrices[j : j + 1])
    log_det = invert_roots(_product(n, _turned(n)), inverses)
    centre = _product(inverses, _product(n, _turned(pulls)))
    _put(work.columns[1], members, centre)
    _add(centre, 1.0, _taken(work.columns[0], members))
    _put(work.columns[2], members, _product(_turned(inverses), centre))
    return -0.5 * pulls.shape[1] * log_det


@_inner
def _through_batch(
    m: Map, work: Work, at: int, gradient: np.ndarray, in_n_terms: np.ndarray
) -> None:
    """Turn a batch's `gradient` in the weights into one in z, and add to that in N's terms."""
    members, matrices, pulls, n, inverses = _batch(m, work, at)
    z, centre = _taken(work.columns[0], members), _taken(work.columns[1], members)
    in_z, inner = _product(inverses, _taken(gradient, members)), np.empty(inverses.shape)
    _put(gradient, members, in_z)
    for g in range(len(z)):
        for i in range(z.shape[1]):
            for j in range(i + 1):
                total = z.shape[2] * (i == j) * 1.0
                for f in range(z.shape[2]):
                    total += (z[g, i, f] + centre[g, i, f]) * in_z[g, j, f]
                    total += in_z[g, i, f] * centre[g, j, f]
                inner[g, i, j] = inner[g, j, i] = total
    left = _product(in_z, pulls)
    _add(left, -1.0, _product(inner, _product(inverses, n)))
    in_n = _product(_turned(inverses), left).ravel()
    for j in range(len(matrices)):
        source = m.sources[m.batches[at, 5] + j]
        if work.is_used[source]:
            in_n_terms[source] += np.dot(matrices[j], in_n)


@_compile
def forward(m: Map, position: np.ndarray, work: Work, to_units: bool) -> float:
    """Give the log of the priors and the Jacobian, up to a constant.

    It fills in `work` as far as the weights, or on `to_units`.
    """
    count, keys, functions = m.free.shape[1], len(m.to_logs), m.base.shape[1]
    logs, terms, value, variance = work.parameters[:keys], work.parameters[keys:-1], 0.0, 1.0
    for key in range(keys):
        logs[key] = m.to_logs[key, -1]
    for at in range(count):
        shift, bounded, _ = _free(m, position, at)
        if not abs(shift) < FAR:
            return -np.inf
        value -= 0.5 * m.free[3, at] * (m.free[0, at] + shift - m.free[2, at]) ** 2
        variance += m.free[5, at] * np.expm1(2 * shift)
        for key in range(keys):
            logs[key] += m.to_logs[key, at] * bounded
    _fill_terms(m, work)
    work.parameters[-1] = variance**-0.5
    work.columns.fill(0.0)
    z, weights, untied = work.columns[0], work.columns[2], work.columns[3]
    _add(z, 1.0, position[count:].reshape(z.shape))
    _mix(m, z)
    for at in range(len(m.batches) - 1):
        value += _whiten(m, work, at)
    value -= 0.5 * np.dot(weights.ravel(), weights.ravel())
    if not to_units:
        return value
    _add(untied, 1.0, weights)
    first = len(z) - m.dense.shape[1]
    if m.ties.size:
        own, tied = untied[: len(m.ties)], untied[first : first + len(m.damping)].copy()
        _add(tied, -1.0, _times(m.damping, _transposed_times(m.ties, own)))
        _add(own, 1.0, _times(m.ties, tied))
    coefficients = work.coefficients
    coefficients.fill(0.0)
    for term in np.flatnonzero(work.is_used):
        start, stop = m.spans[term, 0], m.spans[term + 1, 0]
        products = _times(m.dense[start:stop], untied[first:])
        for f in range(functions):
            for i in range(start, stop):
                work.products[i, f] = products[i - start, f]
                coefficients[m.dense_columns[i], f] += terms[term] * work.products[i, f]
            for e in range(m.spans[term, 1], m.spans[term + 1, 1]):
                loading = terms[term] * m.entries[e]
                coefficients[m.entry_places[e, 0], f] += loading * untied[m.entry_places[e, 1], f]
    latent, slots, columns = work.latent, m.slots, m.slot_columns
    latent.fill(0.0)
    _add(latent, 1.0, m.base)
    _add(latent, 1.0, _times(m.rows, coefficients[: m.rows.shape[1]]))
    for f in range(functions):
        for j in range(slots.shape[1]):
            for row in range(len(latent)):
                latent[row, f] += slots[row, j] * coefficients[np.uint32(columns[row, j]), f]
    return value


@_inner
def _through_design(m: Map, work: Work, scores: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Add to the `gradient` in the weights, and give the one in the terms."""
    terms, untied, pulled = work.parameters[len(m.to_logs) : -1], work.columns[3], work.coefficients
    in_terms, first = np.zeros(len(terms)), len(gradient) - m.dense.shape[1]
    pulled.fill(0.0)
    _add(pulled[: m.rows.shape[1]], 1.0, _transposed_times(m.rows, scores))
    slots, columns = m.slots, m.slot_columns
    for f in range(scores.shape[1]):
        for j in range(slots.shape[1]):
            for row in range(len(scores)):
                pulled[np.uint32(columns[row, j]), f] += slots[row, j] * scores[row, f]
    for term in np.flatnonzero(work.is_used):
        start, stop, total = m.spans[term, 0], m.spans[term + 1, 0], 0.0
        scaled = np.empty((stop - start, scores.shape[1]))
        for f in range(scores.shape[1]):
            for i in range(start, stop):
                scaled[i - start, f] = terms[term] * pulled[m.dense_columns[i], f]
                total += pulled[m.dense_columns[i], f] * work.products[i, f]
            for e in range(m.spans[term, 1], m.spans[term + 1, 1]):
                own, weight = m.entries[e] * pulled[m.entry_places[e, 0], f], m.entry_places[e, 1]
                gradient[weight, f] += terms[term] * own
                total += own * untied[weight, f]
        _add(gradient[first:], 1.0, _transposed_times(m.dense[start:stop], scaled))
        in_terms[term] = total
    if m.ties.size:
        along = _transposed_times(m.ties, gradient[: len(m.ties)])
        _add(gradient[first : first + len(along)], 1.0, along)
        _add(gradient[: len(m.ties)], -1.0, _times(m.ties, _times(m.damping, along)))
    return in_terms


@_compile
def backward(
    m: Map,
    position: np.ndarray,
    work: Work,
    scores: np.ndarray,
    in_logs: np.ndarray,
    result: np.ndarray,
) -> None:
    """Give `result` the gradient of `forward` plus that of a log-likelihood.

    It must start at zero, but for any gradient in the weights that does not come through the map.
    """
    count, keys = m.free.shape[1], len(m.to_logs)
    logs, terms, attenuation = work.parameters[:keys], work.parameters[keys:-1], work.parameters[-1]
    gradient, in_attenuation = result[count:].reshape(work.columns[0].shape), 0.0
    in_terms = _through_design(m, work, scores, gradient)
    _add(gradient, -1.0, work.columns[2])
    in_n_terms = np.zeros(len(terms))
    for at in range(len(m.batches) - 1):
        _through_batch(m, work, at, gradient, in_n_terms)
    _mix(m, gradient)
    for term in np.flatnonzero(work.is_used):
        in_terms[term] += attenuation * in_n_terms[term]
        in_attenuation += attenuation * terms[term] * in_n_terms[term]
        for key in range(keys):
            slope = m.powers[0, term, key] * terms[term]
            for side in range(2):
                slope += (key == m.spans[term, 2 + side]) * work.rates[term, side]
            if m.powers[1, term, key]:
                slope -= terms[term] * logs[key] / ((1 - logs[key]) * (1 + logs[key]))
            if m.powers[2, term, key]:
                slope += _term(m, logs, term, key)
            in_logs[key] += in_terms[term] * slope
    for at in range(count):
        shift, _, slope = _free(m, position, at)
        total = m.free[3, at] * (m.free[2, at] - m.free[0, at] - shift)
        total -= in_attenuation * attenuation**2 * m.free[5, at] * np.exp(2 * shift)
        for key in range(keys):
            total += slope * in_logs[key] * m.to_logs[key, at]
        result[at] = m.free[1, at] * total


@_inner
def _unpacked(data: Any) -> Map:
    to_logs, factors = matrix(data, 1), vector(data, 2)
    return Map(
        matrix(data, 0),
        to_logs,
        factors,
        matrix(data, 3).reshape(3, len(factors), len(to_logs)),
        matrix(data, 4),
        matrix(data, 5),
        matrix(data, 6, np.int64),
        matrix(data, 7),
        matrix(data, 8),
        matrix(data, 9, np.int64),
        vector(data, 10, np.int64),
        vector(data, 11, np.int64),
        vector(data, 12),
        vector(data, 13),
        matrix(data, 14),
        matrix(data, 15),
        matrix(data, 16),
        vector(data, 17, np.int32),
        vector(data, 18),
        matrix(data, 19, np.int32),
        matrix(data, 20),
        matrix(data, 21),
        matrix(data, 22, np.int32),
        matrix(data, 23),
    )


@cfunc(LOGP_SIGNATURE, cache=True, error_model="numpy")
def logp(size: int, position: Any, gradient: Any, value: Any, data: Any) -> int:
    """Write the log posterior and its gradient.

    The data are the `Map`, the likelihood's address and first key, and the likelihood's own data.
    """
    m, (address, first) = _unpacked(data), vector(data, 24, np.int64)
    at, result, work = carray(position, size), carray(gradient, size), room(m)
    result.fill(0.0)
    value[0] = total = forward(m, at, work, np.bool_(True))  # a literal compiles anew
    if not total > -np.inf:
        return 4
    in_logs = np.zeros(len(m.to_logs))
    keys = len(in_logs) - first
    own, slopes = np.zeros(keys + work.latent.size), np.zeros(keys + work.latent.size)
    _add(own[:keys], 1.0, work.parameters[first : first + keys])
    _add(own[keys:], 1.0, work.latent.ravel())
    call(address, own, slopes, carray(value, 1), vector(data, 25))
    for key in range(keys):
        in_logs[first + key] = slopes[key]
    backward(m, at, work, slopes[keys:].reshape(work.latent.shape), in_logs, result)
    value[0] += total
    return 0 if np.isfinite(value[0] + result.sum()) else 4
