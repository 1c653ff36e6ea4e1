"""A regression as a PyMC model: its solver behind a PyTensor op and a random variable.

Both take one vector: the coefficients of the blocks of ``psi * H``, the shape, the intercept and
log sigma.
"""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pytensor.compile import SharedVariable
from pytensor.gradient import grad_not_implemented
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.graph.traversal import graph_inputs
from pytensor.link.numba.dispatch.basic import (
    generate_fallback_impl,
    register_funcify_and_cache_key,
)
from pytensor.tensor.random.op import RandomVariable, RNGConsumerOp
from pytensor.tensor.rewriting.basic import register_canonicalize
from pytensor.tensor.type_other import NoneTypeT

from iprior_pymc.engines.marginal.likelihood import gaussian, unpack
from iprior_pymc.graphs.priors import declare
from iprior_pymc.kernels import Array
from iprior_pymc.noise.observations import Observations
from iprior_pymc.solvers.base import Point
from iprior_pymc.solvers.choice import choose

if TYPE_CHECKING:
    from iprior_pymc.specs.regression import RegressionSpec


def build(model: "RegressionSpec") -> pm.Model:
    """Build the model, with f integrated out."""
    parameters = model.parameters
    with pm.Model(coords={"row": model._row_labels}) as built:
        logs, signs = declare(parameters, model.problem.sizes, model.priors, model.noise_floor)
        packed = pt.concatenate(
            [parameters.coefficients(logs, signs), logs[parameters.monomials :]]
        )
        _, response = MarginalResponse(model)(
            packed, rng=pt.random.shared_rng(seed=None), return_next_rng=True
        )
        built.register_rv(response, model.observed, observed=model.y, dims=("row",))
    return built


def _point(model: "RegressionSpec", observations: Observations, packed: np.ndarray) -> Point:
    point = unpack(packed, len(model.design.blocks))
    return point._replace(intercept=point.intercept - observations.scale.centre)


class MarginalLogp(Op):
    """The log-likelihood of a response and its gradient, from one call to the solver."""

    def __init__(self, model: "RegressionSpec") -> None:
        self.model = model
        self._last = model.y, model.observations, model.solver

    def make_node(self, packed: Array, y: Array) -> Apply:
        """Take the parameters and the response."""
        return Apply(self, [pt.as_tensor(packed), pt.as_tensor(y)], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[Any]]) -> None:
        """Evaluate, projecting the response again only if it is a new one."""
        (packed, y), model = inputs, self.model
        known, observations, solver = self._last
        if not np.array_equal(y, known):
            errors = observations.weights, observations.correlation
            observations = Observations(model.observed, y - model.offset, *errors)
            solver = choose(model.features, observations.pooled(model.design))
            self._last = y.copy(), observations, solver
        value, gradient = -np.inf, np.zeros_like(packed)
        if np.abs(packed).max() < 1e100 and abs(packed[-1]) < 300:
            with np.errstate(all="ignore"):
                terms = solver.evaluate(_point(model, observations, packed))
                value, gradient = gaussian(*terms, packed[-1], observations.rows)
        outputs[0][0], outputs[1][0] = np.asarray(value + observations.log_det_s), gradient

    def pullback(
        self, inputs: Sequence[Array], outputs: Sequence[Array], cotangents: Sequence[Array]
    ) -> list[Array]:
        """Reuse the gradient that came with the value."""
        return [cotangents[0] * outputs[1], grad_not_implemented(self, 1, inputs[1])]


class MarginalResponse(RandomVariable):
    """The response, with f integrated out. Compiling a draw turns it into `Replicates`."""

    name = "iprior"
    signature = "(p)->(n)"
    dtype = "float64"
    _print_name = ("IPrior", r"\operatorname{IPrior}")
    __props__ = (*RandomVariable.__props__, "model")

    def __init__(self, model: "RegressionSpec", **properties: Any) -> None:
        self.model = model
        super().__init__(**properties)

    def __str__(self) -> str:
        return self.name

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple[int]:
        return (len(self.model.y),)


class Replicates(RNGConsumerOp):
    """Draws of the training rows' responses, with f from its `prior` or given the data."""

    def __init__(self, model: "RegressionSpec", prior: bool) -> None:
        self.model, self.prior = model, prior

    def make_node(self, rng: Any, packed: Array) -> Apply:
        """Take a generator, and one row of parameters for each draw."""
        return Apply(self, [rng, packed], [rng.type(), pt.dmatrix()])

    def update(self, node: Apply) -> dict[Any, Any]:
        """Tell PyMC how the generator moves on."""
        return {node.inputs[0]: node.outputs[0]}

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        """Draw."""
        rng, packed, model = deepcopy(inputs[0]), inputs[1], self.model
        points = [_point(model, model.observations, each) for each in packed]
        sigmas = np.exp(packed[:, -1])
        f = model.solver.draw(points, sigmas, model.design.inputs, rng, self.prior)
        outputs[0][0], outputs[1][0] = rng, model.responses(packed[:, -2:-1] + f, sigmas, rng)


@register_canonicalize("fast_compile")
@node_rewriter([MarginalResponse])
def _choose_source_of_f(fgraph: Any, node: Apply) -> list[Any]:
    """Draw f given the data if the parameters come from a trace, and otherwise from its prior.

    Left alone, PyMC's posterior predictive draws would each get a new f, unrelated to the data.
    """
    (rng, _, packed), response = node.inputs, node.outputs[1]
    from_trace = any(
        getattr(root, "dtype", None) == "float64"
        and not isinstance(root, Constant | SharedVariable)
        for root in graph_inputs([packed])
    )
    size = node.op.size_param(node)
    batch = tuple(packed.shape)[:-1] if isinstance(size.type, NoneTypeT) else tuple(size)
    rows = pt.broadcast_to(packed, (*batch, packed.shape[-1])).reshape((-1, packed.shape[-1]))
    rng, draws = Replicates(node.op.model, prior=not from_trace)(rng, rows)
    return [rng, response.type.filter_variable(draws.reshape((*batch, len(node.op.model.y))))]


@_logprob.register(MarginalResponse)
def _marginal_logp(
    op: MarginalResponse, values: Sequence[Array], *inputs: Array, **_: Any
) -> Array:
    return MarginalLogp(op.model)(inputs[-1], values[0])[0]


@_support_point.register(MarginalResponse)
def _observed_point(op: MarginalResponse, *_: Array) -> Array:
    return pt.as_tensor(op.model.y)


@register_funcify_and_cache_key(MarginalLogp)
@register_funcify_and_cache_key(Replicates)
def _call_back_into_python(op: Op, node: Apply, **options: Any) -> Any:
    """Use Numba's object mode without its warning: the solvers are NumPy and LAPACK by design."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return generate_fallback_impl(op, node, **options), None
