"""A regression's solver as a PyTensor op and a random variable.

Both take one vector: the coefficients of the blocks of ``psi * H``, the shape, the intercept and
log sigma.
"""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.gradient import DisconnectedType, grad_not_implemented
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

from iprior_pymc.engines.marginal.likelihood import INTERCEPT, SIGMA, gaussian, unpack
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.kernels import Array
from iprior_pymc.solvers.base import Point
from iprior_pymc.specs.kernel import KernelModel

_STEP = 1e-5  # of a difference of gradients, in each parameter's own unit


class _Responses:
    """The problem of any response, which is kept for the last one."""

    def __init__(self, model: KernelModel) -> None:
        self._offset, self._y, self._problem = model.offset, model.y, model.problem

    def __call__(self, y: np.ndarray) -> Problem:
        if not np.array_equal(y, self._y):
            self._y, self._problem = y.copy(), self._problem.for_response(y - self._offset)
        return self._problem


def _point(problem: Problem, packed: np.ndarray) -> Point:
    point = unpack(packed, len(problem.design.blocks))
    return point._replace(intercept=point.intercept - problem.observations.scale.centre)


class MarginalLogp(Op):
    """The log-likelihood of a response and its gradient, from one call to the solver."""

    def __init__(self, model: KernelModel) -> None:
        self.model, self._responses = model, _Responses(model)

    def make_node(self, packed: Array, y: Array) -> Apply:
        """Take the parameters and the response."""
        return Apply(self, [pt.as_tensor(packed), pt.as_tensor(y)], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[Any]]) -> None:
        """Evaluate."""
        packed, problem = inputs[0], self._responses(inputs[1])
        observations, solver = problem.observations, problem.solver
        value, gradient = -np.inf, np.zeros_like(packed)
        if np.abs(packed).max() < 1e100 and abs(packed[SIGMA]) < 300:
            with np.errstate(all="ignore"):
                terms = solver.evaluate(_point(problem, packed))
                value, gradient = gaussian(
                    *terms, packed[SIGMA], solver.rows_left(observations.rows, False)
                )
        outputs[0][0], outputs[1][0] = np.asarray(value + observations.log_det_s), gradient

    def pullback(
        self, inputs: Sequence[Array], outputs: Sequence[Array], cotangents: Sequence[Array]
    ) -> list[Array]:
        """Reuse the gradient that came with the value, and differentiate that by differences."""
        (packed, y), (in_value, in_gradient), parts = inputs, cotangents, []
        if not isinstance(in_value.type, DisconnectedType):
            parts.append(in_value * outputs[1])
        if not isinstance(in_gradient.type, DisconnectedType):
            blocks, parameters = len(self.model.design.blocks), self.model.parameters
            units = pt.ones_like(packed)[:blocks].set(pt.abs(packed[:blocks]) + 1e-100)
            units = units[INTERCEPT].set(pt.exp(packed[SIGMA]))
            steps = _STEP * pt.diag(units)
            slopes = [
                (self(packed + steps[at], y)[1] - self(packed - steps[at], y)[1]) / steps[at, at]
                for at in range(blocks + len(parameters.keys) - parameters.monomials)
            ]
            parts.append(pt.stack(slopes) @ in_gradient / 2)
        return [sum(parts), grad_not_implemented(self, 1, y)]


class MarginalResponse(RandomVariable):
    """The response, with f integrated out. Compiling a draw turns it into `Replicates`."""

    name = "iprior"
    signature = "(p)->(n)"
    dtype = "float64"
    _print_name = ("IPrior", r"\operatorname{IPrior}")
    __props__ = (*RandomVariable.__props__, "model")

    def __init__(self, model: KernelModel, **properties: Any) -> None:
        self.model = model
        super().__init__(**properties)

    def __str__(self) -> str:
        return self.name

    @classmethod
    def draw(cls, model: KernelModel, packed: Array, size: Array) -> Array:
        """Give the variable, as ``pm.CustomDist`` asks for it."""
        rng = pt.random.shared_rng(seed=None)
        return cls(model)(packed, size=size, rng=rng, return_next_rng=True)[1]

    def rng_fn(self, rng: np.random.Generator, packed: np.ndarray, size: Any) -> np.ndarray:
        """Draw from the prior, where a graph is evaluated without rewrites."""
        batch = packed.shape[:-1] if size is None else tuple(size)
        rows = np.broadcast_to(packed, (*batch, packed.shape[-1])).reshape(-1, packed.shape[-1])
        return Replicates(self.model, None).draw(rows, rng).reshape(*batch, -1)

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple[int]:
        return (len(self.model.y),)


class Replicates(RNGConsumerOp):
    """Draws of the training rows' responses, with f given those `observed`, or from its prior."""

    def __init__(self, model: KernelModel, observed: np.ndarray | None) -> None:
        self.model, self.observed, self._responses = model, observed, _Responses(model)

    def draw(self, packed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw once for each row of parameters."""
        model, is_prior = self.model, self.observed is None
        if is_prior:
            model._require_proper_prior()
        problem = self._responses(model.y if self.observed is None else self.observed)
        logs = np.zeros((len(packed), len(model.parameters.keys)))
        logs[:, model.parameters.monomials :] = packed[
            :, len(model.design.blocks) :
        ]  # but the bars'
        draws, points = model.parameters.values(logs, 1.0), [_point(problem, e) for e in packed]
        return model.offset + problem.replicates(draws, rng, is_prior, points)

    def make_node(self, rng: Any, packed: Array) -> Apply:
        """Take a generator, and one row of parameters for each draw."""
        return Apply(self, [rng, packed], [rng.type(), pt.dmatrix()])

    def update(self, node: Apply) -> dict[Any, Any]:
        """Tell PyMC how the generator moves on."""
        return {node.inputs[0]: node.outputs[0]}

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        """Draw."""
        rng = deepcopy(inputs[0])
        outputs[0][0], outputs[1][0] = rng, self.draw(inputs[1], rng)


def _observed_now(model: KernelModel) -> np.ndarray:
    """Give the response that the PyMC model in context observes, which ``pm.observe`` changes."""
    current = pm.Model.get_context(error_if_none=False)
    for variable in current.observed_RVs if current else ():
        if variable.name == model.observed:
            return current.rvs_to_values[variable].eval(mode="FAST_COMPILE")
    return model.y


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
    observed = _observed_now(node.op.model) if from_trace else None
    rng, draws = Replicates(node.op.model, observed)(rng, rows)
    return [rng, response.type.filter_variable(draws.reshape((*batch, len(node.op.model.y))))]


@register_funcify_and_cache_key(MarginalLogp)
@register_funcify_and_cache_key(Replicates)
def _call_back_into_python(op: Op, node: Apply, **options: Any) -> Any:
    """Use Numba's object mode without its warning: the solvers are NumPy and LAPACK by design."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return generate_fallback_impl(op, node, **options), None
