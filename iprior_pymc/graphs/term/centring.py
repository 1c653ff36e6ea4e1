"""Coordinates in which NUTS can sample an I-prior's weights, whether the data are weak or strong.

With ``g = A w`` the function in its basis, and K the information that a row holds about it, the
sampler moves in::

    z = w + sqrt(K) g,        so that        w = inv(I + sqrt(K) A) z

Along a direction that the data barely inform, z is the weight (non-centred); along one that they
pin down, it is the function (centred). Either way its posterior sd is between 1 and 1.5 whatever
the scales, so there is no funnel. K affects only the efficiency.

If A is not diagonal, the formula is applied in full to a *head* of leading directions, and with
A's diagonal to the *tail*, which also holds the weights of bars and flat terms.
"""

from copy import copy
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from scipy import linalg

from iprior_pymc.engines.latent.space import Space
from iprior_pymc.graphs.function import blocks
from iprior_pymc.kernels import Array

HEAD = 64


class Centring(Transform):
    """The map from the weights to z.

    Parameters
    ----------
    space : Space
        It is turned to the axes of z.
    strength : float
        ``sqrt(K)``.
    """

    name = "centred"
    ndim_supp = 1

    def __init__(self, space: Space, strength: float) -> None:
        self.space, self.strength = space, strength
        design, first = space.design, space.iprior.start
        size, self._own = space.root.rank, np.flatnonzero(design.is_iprior)
        self._head, self._rows, self._diagonals = slice(first, first + size), None, None
        if design.shaped or not size:
            return  # no fixed axes suit every shape
        matrices = blocks(space, design.reference_shape)
        # Unequal shares keep apart the directions of blocks that nearly commute.
        norms = np.linalg.norm(matrices, axis=(1, 2))
        shares = np.geomspace(1, 0.3, len(matrices)) / np.where(norms > 0, norms, 1)
        axes = linalg.eigh(np.tensordot(shares, matrices, 1), driver="evd")[1][:, ::-1]
        axes = axes * np.sign(np.geomspace(1, 0.3, size) @ axes)  # the same on every machine
        space.root.turn(axes)
        matrices = axes.T @ matrices @ axes
        self._diagonals = np.einsum("bii->bi", matrices).clip(0)
        is_diagonal = np.allclose(np.linalg.norm(self._diagonals, axis=1), norms, 1e-6, 0)
        head = 0 if is_diagonal else min(size, HEAD)
        self._head, self._rows = slice(first, first + head), matrices[:, :head].copy()
        self._diagonals[:, :head] = 0

    def current_strength(self) -> Array:
        """Give ``sqrt(K)``."""
        return self.strength

    def at(self, strength: Array) -> Self:
        """Give the same map at another strength, which may be a tensor."""
        other = copy(self)
        other.strength = strength
        return other

    def declare(self, logs: Array, dim: str) -> Array:
        """Add standard normal weights ``w`` to the current model, to be sampled as z."""
        size = self.space.size
        return pm.CustomDist(
            "w",
            logs,  # a transform sees only its variable's inputs
            dist=lambda *_: pm.Normal.dist(shape=size),
            logp=lambda value, _: pm.logp(pm.Normal.dist(), value).sum(axis=-1),
            support_point=lambda *_: pt.zeros(size),
            signature="(p)->(n)",
            default_transform=self,
            shape=size,
            dims=dim,
            class_name="StandardNormal",
        )

    def _parts(self, inputs: tuple[Any, ...], strength: Array) -> tuple[Array, Array]:
        """Give the head's rows and the other weights' diagonal of ``strength * A``."""
        space, logs, parameters = self.space, inputs[1], self.space.parameters
        design, tail = space.design, np.zeros(space.size)
        tail[space.flat] = space.flat_sd * np.sqrt(design.counts.sum())
        tail, rows = pt.as_tensor(tail), None
        for bar, own, at in zip(design.bars, parameters.bars, space.bar_weights, strict=True):
            rows_of = np.bincount(design.variables[bar.factor].codes, minlength=len(at))
            sds = pt.exp(logs[own][: len(bar.names)]) * bar.sizes
            tail = tail[at.ravel()].set((np.sqrt(rows_of)[:, None] * sds).ravel())
        sizes = parameters.coefficients(logs, np.abs(parameters.signs))[self._own]
        if self._diagonals is not None:
            tail = tail[space.iprior].set(pt.dot(sizes, self._diagonals))
        if self._head.stop > self._head.start:
            rows = blocks(space, parameters.shape(logs)) if design.shaped else self._rows
            rows = strength * pt.tensordot(sizes, rows, 1)
        return rows, strength * tail

    def _root(self, rows: Array) -> Array:
        size = self._head.stop - self._head.start
        return pt.linalg.cholesky(np.eye(size) + rows[:, :size])

    def slope(self, w: Array, *inputs: Any) -> Array:
        """Give the derivative of z in ``sqrt(K)``, in which it is linear."""
        rows, tail = self._parts(inputs, 1.0)
        return tail * w if rows is None else (tail * w)[self._head].set(rows @ w[self.space.iprior])

    def forward(self, value: Array, *inputs: Any) -> Array:
        """Map the weights to z."""
        z = value + self.current_strength() * self.slope(value, *inputs)
        return pt.specify_shape(z, self.space.size)

    def backward(self, value: Array, *inputs: Any) -> Array:
        """Map z to the weights."""
        (rows, tail), head = self._parts(inputs, self.current_strength()), self._head
        w = value / (1 + tail)
        if rows is not None:
            free = value[head] - pt.dot(rows, w[head].set(0)[self.space.iprior])
            w = w[head].set(pt.linalg.cho_solve((self._root(rows), True), free))
        return pt.specify_shape(w, self.space.size)

    def log_jac_det(self, value: Array, *inputs: Any) -> Array:
        """Give the log determinant of `backward`."""
        rows, tail = self._parts(inputs, self.current_strength())
        head = 0.0 if rows is None else 2 * pt.log(pt.diagonal(self._root(rows))).sum()
        return -head - pt.log1p(tail).sum()
