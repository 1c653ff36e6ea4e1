"""Coordinates in which NUTS can sample an I-prior's weights, whether the data are weak or strong.

With ``g = A w`` the function in its basis, and K the information that a row holds about it, the
sampler moves in::

    z = w + sqrt(K) g,        so that        w = inv(I + sqrt(K) A) z

Along a direction that the data barely inform, z is the weight (non-centred); along one that they
pin down, it is the function (centred). Either way its posterior sd is between 1 and 1.5 whatever
the scales, so there is no funnel. K affects only the efficiency.

If A is not diagonal, the formula is applied in full to a *head* of leading directions, and with
A's diagonal to the *tail*.
"""

from copy import copy
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from scipy import linalg

from iprior_pymc.engines.latent.space import Space
from iprior_pymc.kernels import Array

HEAD = 64


class Centring(Transform):
    """The map from the weights to z.

    Parameters
    ----------
    space : Space
    strength : float
        ``sqrt(K)``.
    """

    name = "centred"
    ndim_supp = 1

    def __init__(self, space: Space, strength: float) -> None:
        self.space, self.strength = space, strength
        self._axes: np.ndarray | None = None
        self._head = 0 if space.diagonal else space.size
        if space.design.shaped:
            return  # no fixed axes suit every shape
        blocks = self._diagonals = self._rows = space.blocks(None)
        if self._head > HEAD:
            # Unequal shares keep apart the directions of blocks that nearly commute.
            shares = np.geomspace(1, 0.3, len(blocks)) / np.where(space.norms > 0, space.norms, 1)
            axes = linalg.eigh(np.tensordot(shares, blocks, 1), driver="evd")[1]
            self._axes, self._head = np.ascontiguousarray(axes[:, ::-1]), HEAD
            turned = self._axes.T @ blocks @ self._axes
            self._rows = turned[:, :HEAD].copy()
            self._diagonals = np.einsum("bii->bi", turned)[:, HEAD:].clip(0)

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
        """Give the head's rows and tail's diagonal of ``strength * A``, with positive scales."""
        logs, parameters = inputs[1], self.space.parameters
        sizes = strength * parameters.coefficients(logs, np.abs(parameters.signs))
        if not self._head:
            return None, pt.dot(sizes, self._diagonals)
        rows = self.space.blocks(logs) if self.space.design.shaped else self._rows
        tail = None if self._axes is None else pt.dot(sizes, self._diagonals)
        return pt.tensordot(sizes, rows, 1), tail

    def _root(self, rows: Array) -> Array:
        return pt.linalg.cholesky(np.eye(self._head) + rows[:, : self._head])

    def turned(self, w: Array) -> Array:
        """Give the weights along the axes of z."""
        return w if self._axes is None else pt.dot(w, self._axes)

    def slope(self, w: Array, *inputs: Any) -> Array:
        """Give the derivative of z in ``sqrt(K)``, in which it is linear."""
        (rows, tail), w = self._parts(inputs, 1.0), self.turned(w)
        head = [] if rows is None else [pt.dot(rows, w)]
        return pt.concatenate(head + ([] if tail is None else [tail * w[self._head :]]))

    def forward(self, value: Array, *inputs: Any) -> Array:
        """Map the weights to z."""
        z = self.turned(value) + self.current_strength() * self.slope(value, *inputs)
        return pt.specify_shape(z, self.space.size)

    def backward(self, value: Array, *inputs: Any) -> Array:
        """Map z to the weights."""
        (rows, tail), head = self._parts(inputs, self.current_strength()), self._head
        if rows is None:
            w = value / (1 + tail)
        elif tail is None:
            w = pt.linalg.cho_solve((self._root(rows), True), value)
        else:
            rest = value[head:] / (1 + tail)
            free = value[:head] - pt.dot(rows[:, head:], rest)
            leading = pt.linalg.cho_solve((self._root(rows), True), free)
            w = pt.dot(self._axes, pt.concatenate([leading, rest]))
        return pt.specify_shape(w, self.space.size)

    def log_jac_det(self, value: Array, *inputs: Any) -> Array:
        """Give the log determinant of `backward`."""
        rows, tail = self._parts(inputs, self.current_strength())
        head = 0.0 if rows is None else 2 * pt.log(pt.diagonal(self._root(rows))).sum()
        return -head - (0.0 if tail is None else pt.log1p(tail).sum())
