"""A log-density on unconstrained numbers: all that NUTS and ADVI need to know of a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from iprior_pymc.inference.ascent import ValueAndGradient, ascend, curvature

if TYPE_CHECKING:
    import pymc as pm

LARGE_OPERATIONS = 2e7  # larger likelihoods are mostly in LAPACK, outside Python


@dataclass(frozen=True)
class Density:
    """A differentiable log-density.

    Attributes
    ----------
    logp : callable
        From a position to the log-density and its gradient.
    start : ndarray
        A position of high density.
    expand : callable
        From positions of shape (chain, draw, size) to a posterior Dataset.
    jitter : float
        The spread of the chains' starting points around `start`.
    threads : bool
        Whether `logp` spends its time outside Python, so that chains gain from running at once.
        Its first guides are then fitted on fewer points.
    native : callable, optional
        Gives `logp` as a C callback for nutpie, and its data. Before `whitened`, it takes the shift
        and matrix of the change of coordinates.
    axes : ndarray, optional
        For a density of few parameters that is costly enough to need a `Guide`: rows along which it
        is nearly a sum of separate functions. The first are a basis.
    value : callable, optional
        `logp` without its gradient, if that is quicker.
    estimates : callable, optional
        If `logp` is only an approximation, the logs of unbiased estimates of the density at some
        positions. It can then be sampled only through a guide.
    hidden : int
        How many more numbers `expand` gives each draw.
    """

    logp: ValueAndGradient
    start: np.ndarray
    expand: Callable[[np.ndarray], xr.Dataset]
    jitter: float = 1.0
    threads: bool = False
    native: Callable[..., tuple[Any, np.ndarray]] | None = None
    axes: np.ndarray | None = None
    value: Callable[[np.ndarray], float] | None = None
    estimates: Callable[[np.ndarray], np.ndarray] | None = None
    hidden: int = 0

    @classmethod
    def from_pymc(cls, model: "pm.Model") -> "Density":
        """Compile the joint density of a PyMC model."""
        import pymc as pm
        from pymc.blocking import DictToArrayBijection
        from pymc.pytensorf import join_nonshared_inputs
        from pytensor import grad

        point = {value.name: model.initial_point(0)[value.name] for value in model.value_vars}
        named = [*model.free_RVs, *model.deterministics]
        outputs = [model.logp(), *model.replace_rvs_by_values(named)]
        (logp, *values), position = join_nonshared_inputs(point, outputs, model.value_vars)
        logp = pm.pytensorf.rewrite_pregrad(logp)
        evaluate = pm.compile([position], [logp, grad(logp, position)], trust_input=True)
        report = pm.compile([position], values, trust_input=True, on_unused_input="ignore")

        def value_and_gradient(at: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = evaluate(at)
            return float(value), gradient

        def expand(positions: np.ndarray) -> xr.Dataset:
            from arviz_base import dict_to_dataset

            flat = np.ascontiguousarray(positions).reshape(-1, positions.shape[2])
            columns = zip(*map(report, flat), strict=True)
            draws = {
                variable.name: np.reshape(column, positions.shape[:2] + column[0].shape)
                for variable, column in zip(named, columns, strict=True)
            }
            dims: Any = {name: list(each) for name, each in model.named_vars_to_dims.items()}
            coords: Any = {name: list(each) for name, each in model.coords.items() if each}
            return dict_to_dataset(draws, coords=coords, dims=dims)

        return cls(value_and_gradient, DictToArrayBijection.map(point).data, expand)

    def value_at(self, position: np.ndarray) -> float:
        """Give the log-density alone."""
        return self.value(position) if self.value else self.logp(position)[0]

    def values_at(self, positions: np.ndarray) -> np.ndarray:
        """Give the true log-density at several positions, or its `estimates`."""
        with np.errstate(all="ignore"):
            if self.estimates:
                return self.estimates(positions)
            return np.array([*map(self.value_at, positions)])

    def whitened(self, widths: np.ndarray | None = None) -> "Density":
        """Change coordinates so that the Laplace approximation at the mode is standard normal.

        Samplers then start adapted. It takes a dense Hessian, so it suits tens of parameters.
        Give rough `widths` for coordinates whose sds are many orders of magnitude apart.
        """
        units = np.ones(len(self.start)) if widths is None else widths
        mode = ascend(self.logp, self.start, 1e-5, lambda _: units).position

        def in_units(step: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.logp(mode + units * step)
            return value, units * gradient

        curvatures, axes = np.linalg.eigh(curvature(in_units, 0 * mode))
        # The symmetric root does not depend on the signs of the axes, so a seed means the same
        # in any unit. The floor stops a flat direction from being stretched without limit.
        root = units[:, None] * (axes / np.sqrt(np.maximum(curvatures, 0.1)) @ axes.T)

        def placed(positions: np.ndarray) -> np.ndarray:
            # Rounded alike for one position and for many, so that what was found there is reused.
            return mode + np.vecdot(positions[..., None, :], root)

        def logp(position: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.logp(placed(position))
            return value, gradient.dot(root)

        def expand(positions: np.ndarray) -> xr.Dataset:
            return self.expand(placed(positions))

        native = self.native and partial(self.native, mode, root)
        moved = replace(self, logp=logp, start=0 * mode, expand=expand, jitter=2.0, native=native)
        return replace(
            moved,
            axes=None if self.axes is None else self.axes @ root,
            value=lambda position: self.value_at(placed(position)),
            estimates=self.estimates and (lambda positions: self.values_at(placed(positions))),
        )
