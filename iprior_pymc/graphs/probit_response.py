"""The response of a probit model in PyMC, with one observation for each original row."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import binomln, normal_lcdf
from pymc.distributions.shape_utils import rv_size_is_none
from pytensor.gradient import DisconnectedType, grad_undefined
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_funcify

from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.families.quadrature import log_probability
from iprior_pymc.kernels import Array

_STEP = 1e-3  # in the latent means; the quadrature's gradients are good to about 1e-8


class MultinomialProbit(Op):
    """`quadrature.log_probability`: each row's log-probability, and its gradient."""

    __props__ = ()
    gufunc_signature = "(n,m),(n),(n)->(n),(n,m)"

    def make_node(self, means: Array, labels: Array, kinds: Array) -> Apply:
        """Take the latent means, the classes, and numbers that mark rows with equal means."""
        whole = [pt.as_tensor(each).astype("int64") for each in (labels, kinds)]
        return Apply(self, [pt.as_tensor(means), *whole], [pt.dvector(), pt.dmatrix()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[Any]]) -> None:
        """Evaluate."""
        outputs[0][0], outputs[1][0] = log_probability(*inputs)

    def pullback(
        self, inputs: Sequence[Array], outputs: Sequence[Array], cotangents: Sequence[Array]
    ) -> list[Array]:
        """Reuse the gradient that came with the value, and differentiate that by differences."""
        (means, labels, _), (in_values, in_gradients), parts = inputs, cotangents, []
        if not isinstance(in_values.type, DisconnectedType):
            parts.append(in_values[:, None] * outputs[1])
        if not isinstance(in_gradients.type, DisconnectedType):
            steps = _STEP / (pt.abs(in_gradients).max(axis=1, keepdims=True) + 1e-100)
            moved = (means + sign * steps * in_gradients for sign in (1, -1))
            up, down = (self(each, labels, pt.arange(labels.size))[1] for each in moved)
            parts.append((up - down) / (2 * steps))
        return [sum(parts), *(grad_undefined(self, at, inputs[at]) for at in (1, 2))]


@numba_funcify.register(MultinomialProbit)
def _compiled(op: Op, **_: Any) -> Any:
    @numba.njit
    def call(means: np.ndarray, labels: np.ndarray, kinds: np.ndarray) -> Any:
        return log_probability(means.copy(), labels.copy(), kinds.copy())

    return call


def declare(problem: Problem, name: str, latent: Array, **options: Any) -> Array:
    """Add the response to the current model, given the units' latent values."""
    link, units, options = problem.link, problem.unit_of_row, options | {"dtype": "int64"}
    if link.binary:
        tails = [normal_lcdf(0, 1, sign * latent[:, 0])[units] for sign in (1, -1)]
        trials = problem.responses.sum(axis=1).astype(int)
        return pm.CustomDist(name, *tails, trials, logp=_binomial_logp, dist=_binomial, **options)
    means = pt.dot(latent, link.contrasts.T)[units]
    return pm.CustomDist(
        name, means, units, logp=_class_logp, dist=_winner, signature="(m),()->()", **options
    )


def _binomial_logp(events: Array, log_event: Array, log_other: Array, trials: Array) -> Array:
    logp = binomln(trials, events) + events * log_event + (trials - events) * log_other
    return pt.where((events < 0) | (events > trials), -np.inf, logp)


def _binomial(log_event: Array, _: Array, trials: Array, size: Array) -> Array:
    return pm.Binomial.dist(trials, pt.exp(log_event), size=size)


def _class_logp(labels: Array, means: Array, units: Array) -> Array:
    return MultinomialProbit()(means, labels, units)[0]


def _winner(means: Array, _: Array, size: Array) -> Array:
    shape = means.shape if rv_size_is_none(size) else (*size, means.shape[-1])
    return pt.argmax(pm.Normal.dist(means, size=shape), axis=-1)
