"""A regression as a PyMC model, with the function integrated out.

    scales, kernel parameters, intercept and sigma ~ their priors
    H = sum of coefficient * product of kernels
    y ~ N(offset + intercept + X beta, psi H H + Z Sigma Z' + the errors' covariance)

`by_definition` states that density, with the flat beta integrated out. `in_basis` and the model's
solver give the same value faster.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from iprior_pymc.design.pooled import Pooled
from iprior_pymc.design.terms import take
from iprior_pymc.design.unshrunk import coded
from iprior_pymc.engines.marginal.likelihood import INTERCEPT, SIGMA, unpack
from iprior_pymc.engines.marginal.problem import Problem
from iprior_pymc.graphs import priors
from iprior_pymc.graphs.kernel import kernel_matrix
from iprior_pymc.graphs.solver_ops import MarginalLogp, MarginalResponse
from iprior_pymc.kernels import Array
from iprior_pymc.parameters.priors import NOISE_FLOOR
from iprior_pymc.solvers.basis import require_size, smallest_basis
from iprior_pymc.specs.kernel import KernelModel

# Up to these sizes, a compiled graph is faster than a call to the solver.
_GRAPH_ROWS, _GRAPH_BASIS = 2000, 64

type Density = Callable[[KernelModel, Array, Array], Array]
"""From a response, and the blocks' coefficients in ``psi * H``, shape, intercept and log sigma."""


def build(model: KernelModel, floor: float, density: Density) -> pm.Model:
    """Build the model, with a noise `floor` and one of the densities below."""
    parameters = model.parameters
    with pm.Model(coords={"row": model._row_labels}) as built:
        logs, signs = priors.declare(parameters, model.problem.sizes, model.priors, floor)
        coefficients = parameters.coefficients(logs, signs)
        rest = pt.dot(parameters.to_point[len(model.design.blocks) :], logs)
        packed = pt.concatenate([coefficients, rest])
        pm.CustomDist(
            model.observed,
            packed,
            logp=lambda y, packed: density(model, y, packed),
            dist=partial(MarginalResponse.draw, model),
            support_point=lambda *_: pt.as_tensor(model.y),
            signature="(p)->(n)",
            class_name="IPrior",
            observed=model.y,
            dims="row",
        )
    return built


def by_definition(model: KernelModel, y: Array, packed: Array) -> Array:
    """Give the log-density from the kernels, with a matrix of every pair of rows."""
    design, rows = model.design, len(model.y)
    require_size(design, rows, "Leave dense at its default.")
    coefficients, shape, intercept = unpack(packed, len(design.blocks))
    psi, whitener = pt.exp(-2 * packed[SIGMA]), model.problem.observations.whiten(np.eye(rows))
    start, inputs = len(design.shaped), take(design.inputs, design.cell_of_row)
    effects = []
    for bar in design.bars:
        own = slice(start, start := start + len(bar.names) + len(bar.pairs))
        z = pt.dot(bar.columns(design.variables, inputs), bar.triangle(shape[own]))
        groups = inputs[bar.factor]
        effects.append(z @ z.T * (groups[:, None] == groups) / psi)
    errors = (
        model.problem.noise.covariance(np.linalg.inv(whitener.T @ whitener), shape[start:]) / psi
    )
    h = kernel_matrix(design, coefficients / psi, shape)[design.cell_of_row][:, design.cell_of_row]
    weighted = (
        pt.linalg.solve(errors, h, assume_a="pos") if model.problem.weighted_prior else psi * h
    )
    covariance, residuals = h @ weighted + sum(effects) + errors, y - model.offset - intercept
    if not model.problem.solver.flat:
        return pm.logp(pm.MvNormal.dist(np.zeros(rows), covariance), residuals)
    # Integrating beta out leaves the density of the residuals' part that X cannot reach.
    x = np.hstack(
        [coded(design.variables, b.members, inputs) for b in design.blocks if b.kind == "flat"]
    )
    x = x.take(model.problem.solver.space.flat_columns, axis=1)
    rest = np.linalg.qr(x, mode="complete")[0][:, x.shape[1] :]
    contrasts = pm.MvNormal.dist(np.zeros(rest.shape[1]), rest.T @ covariance @ rest)
    return pm.logp(contrasts, rest.T @ residuals) - np.linalg.slogdet(x.T @ x)[1] / 2


def in_basis(model: KernelModel, y: Array, packed: Array) -> Array:
    """Give the same along a basis of H's range, where ``A = psi H`` is small or diagonal."""
    design, counts = model.design, np.bincount(model.design.cell_of_row).astype(float)
    basis = smallest_basis(model.features, Pooled.counted(counts))
    basis = basis if design.shaped else basis.diagonalised(design.reference_shape) or basis
    vectors = basis.vectors(counts, slice(None))[design.cell_of_row]
    coefficients, shape, _ = unpack(packed, len(design.blocks))
    blocks = basis.eigenvalues
    if blocks is None:
        blocks = pt.stack(basis.matrices(shape if design.shaped else design.reference_shape))
    a, sigma, centre = pt.tensordot(coefficients, blocks, 1), pt.exp(packed[SIGMA]), model.y.mean()

    # The response and the constant are projected apart, so that each is projected only once.
    both = pt.stack([y - (model.offset + centre), np.ones(len(model.y))], axis=1)
    inside, mix = vectors.T @ both, pt.stack([1, centre - packed[INTERCEPT]])
    rest, inside = (both - vectors @ inside) @ mix / sigma, inside @ mix
    if a.ndim == 1:
        along = pm.logp(pm.Normal.dist(0, sigma * pt.sqrt(1 + a**2)), inside).sum()
    else:
        covariance = sigma**2 * (a @ a + np.eye(basis.size))
        along = pm.logp(pm.MvNormal.dist(np.zeros(basis.size), covariance), inside)
    return (
        along - rest @ rest / 2 - (len(model.y) - basis.size) * pt.log(np.sqrt(2 * np.pi) * sigma)
    )


def by_solver(model: KernelModel, y: Array, packed: Array) -> Array:
    """Give the same from the model's structured solver, by a call back into Python."""
    return MarginalLogp(model)(packed, y)[0]


def fastest(problem: Problem, floor: float) -> Density:
    """Choose between `in_basis` and `by_solver`."""
    solver, errors = problem.solver, problem.observations
    is_plain = errors.correlation is None and (errors.weights == 1).all() and not problem.noise.keys
    # Squaring A loses the noise of very precise data.
    is_small = solver.size <= _GRAPH_BASIS and floor == NOISE_FLOOR
    suits = (
        is_plain
        and not solver.is_restricted
        and errors.rows <= _GRAPH_ROWS
        and (solver.spectrum is not None or is_small)
    )
    return in_basis if suits else by_solver
