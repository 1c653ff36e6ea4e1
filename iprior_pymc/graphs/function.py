"""A space's function as a PyTensor graph."""

import numpy as np
import pytensor.tensor as pt

from iprior_pymc.design.terms import Inputs
from iprior_pymc.kernels import Array, namespace
from iprior_pymc.solvers.columns import Strip
from iprior_pymc.solvers.space import Space


def function(
    space: Space, coefficients: Array, shape: Array, w: Array, inputs: Inputs | None = None
) -> Array:
    """Give f at any inputs, or else at the cells, from weights of shape (size, functions)."""
    design, columns, unit = space.design, space.columns, space.unit_loadings()
    at_cells, inputs = inputs is None, inputs or design.inputs
    shape = shape if design.shaped or design.bars else design.reference_shape
    kernels = shape if design.shaped else design.reference_shape
    dense, shared, functions = unit.dense[:, :-1], w[space.iprior.start :], w.shape[1]

    def part(strip: Strip, matrix: np.ndarray, weights: Array) -> Array:
        """Give a strip's part of f, with `matrix` times each level's `weights` as coefficients."""
        values = strip.values(inputs, None if at_cells else kernels)
        core = strip.part.core(kernels) if at_cells and strip.part else None
        if isinstance(core, np.ndarray):
            values, core = values @ core, None
        if not strip.levels and core is None and matrix.shape[1] <= len(matrix) + 1:
            return pt.dot(namespace(values).dot(values, matrix), weights)
        own = pt.dot(matrix, weights) if weights.ndim == 2 else _by_level(matrix, weights)
        own = own.reshape((strip.levels or 1, strip.each, functions))
        own = own if core is None else _by_level(core, own)
        if not strip.levels:
            return pt.dot(values, own[0])
        return (values[:, :, None] * own[inputs[strip.factor] % strip.levels]).sum(axis=1)

    pieces = [(strip, dense[strip.at], shared) for strip in columns.shared]
    if ties := space.ties:
        z, shares = w[: space.own_size], ties.shares.reshape(space.own_size, -1)
        z += pt.dot(shares, w[space.iprior] - pt.dot(ties.damping, pt.dot(shares.T, z)))
        z = z.reshape((*ties.shares.shape[:2], functions))
        pieces += [(strip, unit.local[:, strip.at], z) for strip in columns.local]
    each = zip(design.bars, space.bar_shapes, space.bar_weights, strict=True)
    effects = [(bar.factor, _by_level(bar.triangle(shape[own]), w[at])) for bar, own, at in each]
    for k, (_, strips) in columns.by_factor.items():
        own = pt.concatenate([found for factor, found in effects if factor == k], axis=1)
        pieces += [(strip, space.codings[k][strip.at], own) for strip in strips]
    f = pt.zeros((len(inputs[0]), functions))
    f += sum(coefficients[strip.block] * part(strip, *rest) for strip, *rest in pieces)
    if dense[0].any():
        flat = [b for b, block in enumerate(design.blocks) if block.kind == "flat"]
        f += coefficients[flat].min() * pt.dot(dense[0], shared)
    if columns.plan.on_cells:
        crosses = design.cross(inputs, kernels)
        for b in np.flatnonzero(design.is_iprior):
            matrix = namespace(crosses[b]).dot(crosses[b], space.root.matrix)
            f += coefficients[b] * pt.dot(matrix, w[space.iprior])
    return f


def _by_level(matrices: Array, weights: Array) -> Array:
    """Multiply a stack by one small matrix, or each by its own."""
    if matrices.ndim == 2:
        return namespace(matrices, weights).tensordot(weights, matrices, [[1], [1]]).swapaxes(1, 2)
    return (matrices[..., None] * weights[:, None]).sum(axis=2)


def blocks(space: Space, shape: Array) -> Array:
    """Give the I-prior's blocks in the coordinates of its weights, if all of those are shared."""
    design, columns, root = space.design, space.columns, space.root.matrix
    own, xp = np.flatnonzero(design.is_iprior).tolist(), namespace(shape)
    if columns.plan.on_cells:
        grams = design.gram(shape)
        return xp.stack([xp.dot(root.T, xp.dot(grams[b], root)) for b in own])
    found = dict.fromkeys(own, 0.0)
    for strip in (strip for strip in columns.shared if strip.part):
        rows = root[strip.at.start - columns.iprior.start : strip.at.stop - columns.iprior.start]
        cored = rows.reshape(-1, strip.each, rows.shape[1])
        if strip.part and (core := strip.part.core(shape)) is not None:
            cored = _by_level(core, cored)
        found[strip.block] += strip.sign * xp.dot(rows.T, cored.reshape(rows.shape))
    return xp.stack(list(found.values()))
