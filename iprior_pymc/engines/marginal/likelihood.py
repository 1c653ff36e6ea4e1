"""The marginal log-likelihood, in the coordinates that optimisers and samplers move in.

The plain functions are kept to what Numba compiles quickly, which rules out assigning to slices.
"""

from typing import NamedTuple

import numpy as np

from iprior_pymc.kernels import Array
from iprior_pymc.noise.observations import Observations
from iprior_pymc.parameters.definitions import Coordinates, Parameters, bounded, group_of
from iprior_pymc.solvers.base import PROFILED, Point, Solver, Terms

INTERCEPT, SIGMA = -2, -1  # their places among the natural values, and in what `place` gives
_REMEMBERED = 100  # points
_MAX_RATIO = 400.0  # by which one step changes a variance
MIN_NOISE_DOF = 1.0  # a fit that leaves the noise less than this interpolates
_MOST_RAISED = 20  # in log sigma
SCANT_NOISE_DOF = 6.0  # with less, a slow rise towards interpolation can pass for a maximum


class Transform(NamedTuple):
    """An affine map from free coordinates to log coefficients, shape, intercept and log sigma."""

    matrix: np.ndarray
    shift: np.ndarray
    is_bounded: np.ndarray
    factors: np.ndarray


def place(free: np.ndarray, transform: Transform) -> tuple[np.ndarray, np.ndarray]:
    """Map free coordinates to a `Point` and log sigma, end to end, with each coordinate's slope."""
    moved = bounded(free, transform.is_bounded)
    packed = transform.matrix @ moved + transform.shift
    blocks = len(transform.factors)
    packed = np.concatenate((transform.factors * np.exp(packed[:blocks]), packed[blocks:]))
    return packed, 1 + transform.is_bounded * (moved * (1 - moved) - 1)


def log_density(log_det: float, quadratic: float, log_sigma: float, rows: int) -> float:
    """Give the log-density of whitened rows."""
    psi = np.exp(-2 * log_sigma)
    return -0.5 * (log_det + psi * quadratic + rows * (np.log(2 * np.pi) + 2 * log_sigma))


def gaussian(
    log_det: float,
    quadratic: float,
    log_det_gradient: np.ndarray,
    quadratic_gradient: np.ndarray,
    log_sigma: float,
    rows: int,
) -> tuple[float, np.ndarray]:
    """Turn `Terms` into the log-density of whitened rows, and its gradient with log sigma last."""
    psi = np.exp(-2 * log_sigma)
    in_point = -0.5 * (log_det_gradient + psi * quadratic_gradient)
    gradient = np.concatenate((in_point, np.array([psi * quadratic - rows])))
    return log_density(log_det, quadratic, log_sigma, rows), gradient


def pull_back(
    gradient: np.ndarray, packed: np.ndarray, slopes: np.ndarray, transform: Transform
) -> np.ndarray:
    """Carry the gradient of `gaussian` back through `place`."""
    blocks = len(transform.factors)
    gradient = np.concatenate((gradient[:blocks] * packed[:blocks], gradient[blocks:]))
    return (gradient @ transform.matrix) * slopes


def unpack(packed: np.ndarray, blocks: int) -> Point:
    """Split what `place` gives, dropping log sigma."""
    return Point(packed[:blocks], packed[blocks:INTERCEPT], packed[INTERCEPT])


class Likelihood:
    """The log-likelihood of free coordinates, less the constant `offset` that holds y's unit.

    Parameters
    ----------
    solver : Solver
    observations : Observations
    parameters : Parameters
    coordinates : Coordinates
    profile : bool
        Maximise over sigma in closed form, if it is free and no coefficient depends on it.
    least_squares : bool
        Maximise over the intercept in closed form, in place of its fixed value in `parameters`.

    Attributes
    ----------
    keys : list of str
        The parameter that each free coordinate belongs to.
    """

    def __init__(
        self,
        solver: Solver,
        observations: Observations,
        parameters: Parameters,
        coordinates: Coordinates,
        profile: bool = False,
        least_squares: bool = False,
    ) -> None:
        self.solver, self.parameters, self.coordinates = solver, parameters, coordinates
        self.rows = solver.rows_left(observations.rows, least_squares)
        self.unit = observations.scale.whitened_sd
        self._known: dict[bytes, Terms] = {}
        self.unit_shift = self.rows * np.log(self.unit)
        self.offset = observations.log_det_s - self.unit_shift
        matrix, shift = (parameters.to_point @ each for each in coordinates[1:3])
        self.centre, self.least_squares = observations.scale.centre, least_squares
        shift[INTERCEPT] = PROFILED if least_squares else shift[INTERCEPT] - self.centre
        self.profiled = (
            profile and coordinates.keys[-1:] == ["sigma"] and np.allclose(matrix[:-1, -1], 0)
        )
        self.keys = coordinates.keys[: len(coordinates.keys) - self.profiled]
        self._groups = np.array([group_of(key) for key in self.keys], dtype=str)
        is_sd = [group_of(key) == "sd" for key in parameters.keys[parameters.monomials : -1]]
        self._is_sd = np.r_[np.zeros(len(parameters.exponents), bool), is_sd]
        self._map = (
            np.ascontiguousarray(matrix[:, : len(self.keys)]),
            shift,
            coordinates.is_bounded[: len(self.keys)],
        )

    @property
    def penalties(self) -> np.ndarray:
        """The precisions of the priors that smooth a varying sd, in a point estimate too."""
        return 1.0 * (self._groups == "log_sigma")

    def transform(self, signs: np.ndarray) -> Transform:
        """Give the map for parameters with these signs."""
        return Transform(*self._map, self.parameters.block_factors(signs))

    def log_sigma(self, packed: np.ndarray, quadratic: Array) -> Array:
        """Give log sigma at a point from `place`, or at each column of such points."""
        if not self.profiled:
            return packed[SIGMA]
        return 0.5 * np.log(np.maximum(quadratic / self.rows, (1e-16 * self.unit) ** 2))

    def _terms(self, packed: np.ndarray, blocks: int) -> Terms:
        """Evaluate, remembering each point, since searches begin and end at known ones."""
        key = packed.tobytes()
        terms = self._known.get(key)
        if terms is None:
            if len(self._known) > _REMEMBERED:
                self.forget()
            terms = self._known[key] = self.solver.evaluate(unpack(packed, blocks))
        return terms

    def forget(self) -> None:
        """Start a memory of points afresh, as a copy with another solver must."""
        self._known = {}

    def __call__(self, free: np.ndarray, transform: Transform) -> tuple[float, np.ndarray]:
        """Give the value and its gradient."""
        packed, slopes = place(free, transform)
        terms = self._terms(packed, len(transform.factors))
        if not np.isfinite(terms.log_det):
            return -np.inf, np.zeros(len(free))
        value, gradient = gaussian(*terms, self.log_sigma(packed, terms.quadratic), self.rows)
        return value + self.unit_shift, pull_back(gradient, packed, slopes, transform)

    def widths(self, free: np.ndarray, transform: Transform) -> np.ndarray:
        """Guess each coordinate's standard error, so that an optimiser starts well scaled.

        The slope of ``log det V`` in a log amplitude is twice that term's degrees of freedom,
        which is close to the Fisher information.
        """
        packed, slopes = place(free, transform)
        gradient = self._terms(packed, len(transform.factors)).log_det_gradient
        information = np.abs(pull_back(np.append(gradient, 0.0), packed, slopes, transform))
        information += 2 * self.rows * transform.matrix[SIGMA] ** 2
        if (
            len(self.parameters.keys)
            > self.parameters.monomials + len(self.solver.design.shaped) + 2
        ):
            information[self._groups == "cor"] = (
                information[self._groups == "sd"].mean() / 8 if "sd" in self._groups else 0
            )
            information[self._groups == "rho"] = self.rows / 4
            information[self._groups == "log_sigma"] = self.rows**0.8
        return (1 + information) ** -0.5

    def fixed_point_step(self, free: np.ndarray, transform: Transform) -> np.ndarray:
        """Give MacKay's step in log amplitudes, which needs no curvature and is good from afar.

        Each slope is the weights' sum of squares less their degrees of freedom, and the step
        multiplies the variance by their ratio.
        """
        packed, slopes = place(free, transform)
        gradient = self._terms(packed, len(transform.factors)).log_det_gradient
        dof = pull_back(np.append(gradient, 0.0), packed, slopes, transform) / 2
        slope = self(free, transform)[1]
        ratio = 1 + slope / np.maximum(np.abs(dof), 1e-300)
        return np.log(np.clip(ratio, 1 / _MAX_RATIO, _MAX_RATIO)) / 2

    def noise_dof(self, free: np.ndarray, transform: Transform) -> float:
        """Give ``trace(inv(V))``, the degrees of freedom that f leaves to the noise."""
        packed, blocks = place(free, transform)[0], len(transform.factors)
        gradient = self._terms(packed, blocks).log_det_gradient
        return self.rows - (packed[:blocks] @ gradient[:blocks] + gradient @ self._is_sd) / 2

    def leaves_under(self, dof: float, free: np.ndarray, transform: Transform) -> bool:
        """Say whether that is less than this."""
        return self.rows - self.solver.size < dof and self.noise_dof(free, transform) < dof

    def value(self, free: np.ndarray, transform: Transform) -> tuple[float, float]:
        """Give the value alone, and the log of sigma over the spread of y."""
        packed, _ = place(free, transform)
        if terms := self._known.get(packed.tobytes()):
            log_det, quadratic = terms[:2]
        else:
            log_det, quadratic = self.solver.value(unpack(packed, len(transform.factors)))
        if not np.isfinite(log_det):
            return -np.inf, -np.inf
        log_sigma = self.log_sigma(packed, quadratic)
        value = log_density(log_det, quadratic, log_sigma, self.rows)
        return value + self.unit_shift, log_sigma - np.log(self.unit)

    def resolved(self, free: np.ndarray, transform: Transform) -> np.ndarray:
        """Raise sigma, if need be, to where rounding leaves a likelihood."""
        is_sigma = self._groups == "sigma"
        for _ in range(_MOST_RAISED * is_sigma.any()):
            if np.isfinite(self(free, transform)[0]):
                break
            free = free + is_sigma
        return free

    def values(self, free: np.ndarray, signs: np.ndarray, log_noise: float) -> np.ndarray:
        """Give the natural values, given the second result of `value`."""
        whole = np.append(free, log_noise) if self.profiled else free
        values = self.parameters.values(self.coordinates.logs(whole), signs)
        if self.least_squares:
            transform = self.transform(signs)
            point = unpack(place(free, transform)[0], len(transform.factors))
            values[INTERCEPT] = self.centre + self.solver.intercept(point)[0]
        return values

    def locate(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the free coordinates and signs of natural values."""
        logs, signs = self.parameters.split(values)
        return self.coordinates.locate(logs)[: len(self.keys)], signs
