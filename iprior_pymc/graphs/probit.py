"""A probit model as a PyMC model, with one observation for each original row."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.dist_math import binomln, normal_lcdf
from pymc.distributions.shape_utils import rv_size_is_none
from pytensor.gradient import grad_undefined
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_funcify
from pytensor.raise_op import CheckAndRaise

from iprior_pymc.engines.latent.problem import Problem
from iprior_pymc.engines.latent.space import times
from iprior_pymc.families.quadrature import log_probability
from iprior_pymc.graphs.priors import declare
from iprior_pymc.kernels import Array

_WHOLE = CheckAndRaise(
    ValueError, "fit.idata shows only a few of the weights w. Give PyMC fit.idata_with_weights()."
)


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
        """Reuse the gradient that came with the value."""
        whole = [grad_undefined(self, at, inputs[at]) for at in (1, 2)]
        return [cotangents[0][:, None] * outputs[1], *whole]


@numba_funcify.register(MultinomialProbit)
def _compiled(op: Op, **_: Any) -> Any:
    @numba.njit
    def call(means: np.ndarray, labels: np.ndarray, kinds: np.ndarray) -> Any:
        return log_probability(means.copy(), labels.copy(), kinds.copy())

    return call


def build(
    problem: Problem, observed: xr.DataArray, units: np.ndarray, trials: np.ndarray
) -> pm.Model:
    """Build the model of `observed`, whose rows lie in these `units`."""
    space, link, intercept = problem.space, problem.link, problem.intercept
    coords: dict[str, Any] = {"row": observed["row"].to_numpy(), "basis": np.arange(space.size)}
    name = str(observed.name)
    if not link.binary:
        coords |= {"class": problem.classes, "contrast": np.arange(link.functions)}
    contrast, by_class = ((), ()) if link.binary else (("contrast",), ("class",))
    with pm.Model(coords=coords) as model:
        logs, signs = declare(space.parameters, space.norms, problem.priors)
        operator = pt.tensordot(space.parameters.coefficients(logs, signs), space.blocks(logs), 1)
        weights = pm.Normal("w", dims=("basis", *contrast))
        weights = _WHOLE(weights, pt.eq(weights.shape[0], space.size))
        weights = weights.reshape((space.size, link.functions))
        if intercept.other:
            level = intercept.other.register("intercept")
        else:
            level = pt.as_tensor(intercept.mean)
            if intercept.sd:
                level += intercept.sd * pm.Normal("standard_intercept", dims=contrast or None)
            means = pt.dot(link.contrasts, level)
            pm.Deterministic("intercept", means[0] if link.binary else means, dims=by_class or None)
        latent = pt.dot(space.vectors, times(operator, weights)) + level + problem.offset
        options = {"observed": observed.to_numpy(), "dims": "row", "dtype": "int64"}
        if link.binary:
            tails = [normal_lcdf(0, 1, sign * latent[:, 0])[units] for sign in (1, -1)]
            pm.CustomDist(name, *tails, trials, logp=_binomial_logp, dist=_binomial, **options)
        else:
            means = pt.dot(latent, link.contrasts.T)[units]
            pm.CustomDist(
                name,
                means,
                units,
                logp=_class_logp,
                dist=_winner,
                signature="(m),()->()",
                **options,
            )
    return model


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
