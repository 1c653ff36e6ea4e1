"""A variable is one factor of a formula, with its kernel and what the training rows taught it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any, override

import numpy as np
import pandas as pd

from iprior_pymc import kernels
from iprior_pymc.common import revisions
from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_count
from iprior_pymc.common.rows import distinct
from iprior_pymc.data import table
from iprior_pymc.design.columns import Columns
from iprior_pymc.design.formulas.parsing import Factor
from iprior_pymc.kernels import Array

MAX_DEGREE = 10
EXTREME_DIGITS = 140  # the square of 10 to this power leaves room for sums in a float
ESTIMATE = "estimate"
DAYS = {"day": 1.0, "week": 7.0, "year": 365.2425}
_PHASE_DIGITS = 9  # so that rounding error does not part one January from the next
# Values within so many radii are ties, if all the others are so many times as far apart.
_TIED, _TIED_APART = (1e-4, 1e-7, 1e-10, 1e-13), 100


class Variable(ABC):
    """What the design knows of one factor.

    Attributes
    ----------
    name : str
        The name in its parameters' keys, as in ``lambda[name]``.
    values : ndarray
        The distinct training inputs, sorted.
    codes : ndarray
        Each training row's position in `values`.
    shares : ndarray
        Each distinct input's share of the training rows.
    far : ndarray of bool
        Which distinct inputs hold a far value.
    shape_key : str or None
        The key of its Hurst index or lengthscale, if that is estimated.
    digits : float
        About the log10 of its kernel's values.
    """

    values: np.ndarray
    digits = 0.0
    shape_key: str | None = None

    def __init__(self, factor: Factor, name: str, codes: np.ndarray, counts: np.ndarray) -> None:
        self.factor, self.name, self.codes = factor, name, codes
        self.shares = np.bincount(codes, counts) / counts.sum()
        self.far = np.zeros(len(self.shares), dtype=bool)
        if len(self.shares) < 2:
            raise InputError(
                f"Column {factor.name!r} is the same in every row, so it explains nothing. "
                "Remove it from the formula."
            )

    def read_settings(self, fixed: Mapping[str, float]) -> None:  # noqa: B027
        """Read the kernel's own parameters, if it has any, from the formula and `fixed`."""

    @abstractmethod
    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """Read new rows, in the form of `values`."""

    @abstractmethod
    def cross(self, inputs: np.ndarray, shape: Array = None) -> Array:
        """Evaluate the centred kernel between `inputs` and `values`."""

    @abstractmethod
    def diagonal(self, inputs: np.ndarray, shape: Array = None) -> np.ndarray:
        """Evaluate the centred kernel between each of `inputs` and itself."""

    @abstractmethod
    def describe(self) -> str:
        """Name the kernel and its settings."""


class Labels(Variable):
    """A factor, whose inputs are positions in `levels`.

    Its kernel is ``C diag(variances) C'``, where a row of C is a level's indicator less `shares`.

    Attributes
    ----------
    is_random : bool
        Whether the kernel is the exchangeable one, and not Pearson's.
    variances : ndarray
    """

    def __init__(self, factor: Factor, name: str, frame: pd.DataFrame, counts: np.ndarray) -> None:
        self.is_random, self._columns = factor.kernel == "random", Columns(factor, frame)
        assert self._columns.levels is not None
        self.levels = self._columns.levels.keys
        self.values = np.arange(len(self.levels))
        super().__init__(factor, name, self._columns.codes(frame), counts)
        kernel = kernels.Exchangeable if self.is_random else kernels.Pearson
        self.variances: np.ndarray = kernel.variances(self.shares)

    def weigh(self, weights: np.ndarray) -> None:
        """Keep random groups exchangeable when rows have these weights in the information."""
        if self.is_random:
            totals = np.bincount(self.codes, weights)
            self.variances = kernels.Exchangeable.variances(totals / totals.sum())

    def read(self, frame: pd.DataFrame, advice: str | None = None) -> np.ndarray:
        """Read new rows. An unseen level is an error ending in `advice`, or -1 if that is None."""
        return self._columns.codes(frame, advice)

    @override
    def cross(self, inputs: np.ndarray, shape: Array = None) -> Array:
        return self.between(inputs[:, None], self.values)

    @override
    def diagonal(self, inputs: np.ndarray, shape: Array = None) -> np.ndarray:
        return self.between(inputs, inputs)

    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Evaluate the kernel between positions, which broadcast against each other."""
        means = self.shares * self.variances
        return (a == b) * self.variances[b] - (means[a] + (means[b] - self.shares @ means))

    @override
    def describe(self) -> str:
        kind = "exchangeable" if self.is_random else "Pearson"
        return f"{kind}, {len(self.levels):,} {'combined ' * bool(self.factor.parts)}levels"


class Numbers(Variable):
    """Numeric inputs, centred and, if there are several, standardised; its kernel is linear.

    Far values take no part in the centre, the standardisation or the radius.

    Attributes
    ----------
    radius : float
        The root mean square length of the inputs.
    """

    def __init__(self, factor: Factor, name: str, frame: pd.DataFrame, counts: np.ndarray) -> None:
        self.factor = factor
        self.options = dict(factor.options)
        standardize = self.options.get("standardize", True)
        if not isinstance(standardize, bool):
            raise InputError(f"{factor.label}: standardize must be True or False.")
        self._columns = Columns(factor, frame)
        raw = self._raw(frame)
        # Variation no larger than rounding error would otherwise be blown up into a signal.
        low, high = raw.min(axis=0), raw.max(axis=0)
        flat = high - low <= 4 * np.finfo(float).eps * np.abs(high)
        raw[:, flat] = low[flat]
        examples, codes = distinct(raw.T)
        super().__init__(factor, name, codes, counts)

        if (extreme := ~flat & (np.abs(np.log10(high - low + flat)) > EXTREME_DIGITS)).any():
            raise too_extreme(factor.name, (high - low)[extreme][0])

        far = table.far_values(raw) & revisions.in_force("far_values")
        far, raw = far[examples], raw[examples]
        self.far = far.any(axis=1)
        if far.any():
            low = np.where(far, np.inf, raw).min(axis=0)
        raw = raw - low  # exact far from zero, where a mean would be rounded
        kept = 1 - self.shares @ far if far.any() else 1.0  # each column's share of ordinary rows
        self._low, self._centre = low, self.shares @ np.where(far, 0.0, raw) / kept
        self._mean = low + self._centre + (0 if factor.curve else self._columns.zeros)
        squares = (raw - self._centre) ** 2
        variances = self.shares @ np.where(far, 0.0, squares) / kept
        self.standardized = standardize and raw.shape[1] > 1 and not factor.curve
        self._scale = np.ones(raw.shape[1])
        if self.standardized:
            rows = counts.sum() * kept
            sd = np.sqrt(variances * rows / (rows - 1))
            self._scale = np.where(flat, np.inf, sd)
        self.values = (raw - self._centre) / self._scale
        self.radius = float(np.sqrt((variances / self._scale**2).sum()))
        self.digits = np.log10((self.shares @ squares / self._scale**2).sum())

    def _raw(self, frame: pd.DataFrame) -> np.ndarray:
        raw = self._columns.numbers(frame).T
        return kernels.curve(raw) if self.factor.curve else raw

    @override
    def read(self, frame: pd.DataFrame) -> np.ndarray:
        return (self._raw(frame) - self._low - self._centre) / self._scale

    @override
    def cross(self, inputs: np.ndarray, shape: Array = None) -> Array:
        return inputs @ self.values.T

    @override
    def diagonal(self, inputs: np.ndarray, shape: Array = None) -> np.ndarray:
        return np.vecdot(inputs, inputs)

    def _kernel_text(self) -> str:
        return "linear"

    def _setting(self, option: str, default: Any, fixed: Mapping[str, float]) -> float | None:
        """Read a kernel's own parameter from the formula or `fixed`; None means estimate it."""
        key = f"{option}[{self.name}]"
        value = self.options.get(option, default)
        if key in fixed and option in self.options and value not in (ESTIMATE, fixed[key]):
            raise InputError(f"{key} is {value!r} in the formula but {fixed[key]!r} in fixed.")
        value = fixed.get(key, value)
        if value == ESTIMATE:
            return None
        require_in_range(key, value, also=f' or "{ESTIMATE}"')
        return float(value)

    @override
    def describe(self) -> str:
        columns = len(self.factor.inputs)
        if self.factor.curve:
            return f"{self._kernel_text()}, curve of {columns:,} points"
        kind = "standardised columns" if self.standardized else "columns"
        return self._kernel_text() + (f", {columns:,} {kind}" if columns > 1 else "")


class Powers(Numbers):
    """Inputs of the polynomial kernel. The design expands it in powers of the linear `cross`."""

    @override
    def read_settings(self, fixed: Mapping[str, float]) -> None:
        factor = self.factor
        self.degree = self.options.get("degree", 2)
        require_count(f"The degree of {factor.label}", self.degree)
        if self.degree > MAX_DEGREE:
            raise InputError(f"The degree of {factor.label} can be at most {MAX_DEGREE}.")
        self.offset = self._setting("offset", ESTIMATE, fixed)

    def _kernel_text(self) -> str:
        offset = "estimated" if self.offset is None else f"{self.offset:g}"
        return f"polynomial, degree {self.degree}, offset {offset}"


def _tied(column: np.ndarray, radius: float) -> np.ndarray:
    """Number a column's values in order, alike where they differ only by rounding."""
    values, codes = np.unique(column, return_inverse=True)
    for tolerance in _TIED:
        is_first = np.r_[True, np.diff(values) > tolerance * radius]
        firsts, runs = values[is_first], np.cumsum(is_first) - 1
        if _TIED_APART * (values - firsts[runs]).max() < np.diff(firsts).min(initial=radius):
            return runs[codes]
    return codes


class Smooth(Numbers):
    """Inputs of a radial kernel.

    Attributes
    ----------
    kernel : Radial
        The kernel at `shape`.
    option : str
        The name of the parameter that sets its shape.
    given : float or None
        That parameter's value, unless it is estimated.
    shape : float
        The given shape or, if it is estimated, a unit-free reference value.
    """

    @property
    def dimensions(self) -> int:
        """The number of directions in which its inputs can vary."""
        return len(self.factor.inputs) - self.factor.curve

    def _kind(self) -> type[kernels.Radial]:
        return kernels.RADIAL[str(self.factor.kernel)]

    @override
    def read_settings(self, fixed: Mapping[str, float]) -> None:
        kind = self._kind()
        own, self.option = kind.shape, kind.shape.option
        self.given = self._setting(self.option, own.default or ESTIMATE, fixed)
        self.shape_key = f"{self.option}[{self.name}]" if self.given is None else None
        self.shape = own.at(0.0, np.log(self.radius)) if self.given is None else own.of(self.given)
        self.digits *= own.power / 2 * (self.given or 1)
        settings = {key: self.options.get(key, usual) for key, usual in kind.defaults().items()}
        try:
            self.kernel = kind(**settings | {self.option: own.value(self.shape)})
        except InputError as error:
            raise InputError(f"{self.factor.label}: {error}") from None

    def raw(self, squared: np.ndarray, shape: Array = None, slope: bool = False) -> Array:
        """Evaluate the kernel, or its `slope` in the shape, at squared distances."""
        kernel = self.kernel
        if shape is not None:
            kernel = replace(kernel, **{self.option: kernel.shape.value(shape)})
        return kernel.slope(squared) if slope else kernel.of_squared(squared)

    def spread(self, shape: float | None = None) -> float:
        """Give about the size of the centred kernel: what it falls by between two usual inputs."""
        return float(-np.diff(self.raw(np.array([0, 2 * self.radius**2]), shape))[0])

    @property
    def far_ratio(self) -> float:
        """What the kernel falls by on the way to the farthest of any far values, in spreads."""
        squared = np.square(self.values[self.far]).sum(axis=1).max(initial=0)
        return float(-np.diff(self.raw(np.array([0, squared])))[0]) / self.spread()

    @cached_property
    def tied_codes(self) -> np.ndarray:
        """A number for each of `values`, which those that differ only by rounding share."""
        return distinct(_tied(column, self.radius) for column in self.values.T)[1]

    def squared_between(self, a: Array, b: Array) -> Array:
        """Give the squared distances between two sets of inputs."""
        return kernels.squared_distances(a, b)

    @cached_property
    def squared(self) -> np.ndarray:
        """The squared distances among `values`."""
        return self.squared_between(self.values, self.values)

    @override
    def cross(self, inputs: np.ndarray, shape: Array = None) -> Array:
        raw = self.raw(self.squared_between(inputs, self.values), shape)
        return kernels.centre(raw, self.raw(self.squared, shape), self.shares)

    @override
    def diagonal(self, inputs: np.ndarray, shape: Array = None) -> np.ndarray:
        means = self.raw(self.squared_between(inputs, self.values), shape) @ self.shares
        overall = self.shares @ self.raw(self.squared, shape) @ self.shares
        return self.raw(np.zeros(1), shape) - 2 * means + overall

    def gram(self, shape: Array = None, slope: bool = False) -> Array:
        """Evaluate the centred kernel, or its `slope`, among `values`."""
        raw = self.raw(self.squared, shape, slope)
        return kernels.centre(raw, raw, self.shares)

    def _kernel_text(self) -> str:
        value = "estimated" if self.given is None else f"{self.given:g}"
        kernel = self.kernel
        others = (
            f"{key} {getattr(kernel, key):g}" for key in kernel.defaults() if key != self.option
        )
        return ", ".join([kernel.title, *others, f"{kernel.shape.title} {value}"])


class Periodic(Smooth):
    """One column wrapped round a circle whose circumference is its period, with fBm in the plane.

    Distance is then the chord. The arc would not do: its kernel has only the odd harmonics.
    """

    def __init__(self, factor: Factor, name: str, frame: pd.DataFrame, counts: np.ndarray) -> None:
        self.factor, self.options = factor, dict(factor.options)
        column = factor.inputs[0](frame)
        self.period, self._zone = self._read_period(column), None
        # People keep to the clock over whole days and parts of one. The tides do not.
        whole = max(self.period, 1 / self.period)
        is_civil = table.holds_dates(column) and abs(whole - round(whole)) < 1e-6 * whole
        if is_civil and revisions.in_force("calendar"):
            self._zone = table.local_zone(column)
        self._origin = table.Origin.of(self._times(frame))
        self._start = self._origin.measure(self._times(frame)).min()
        phases = self._phases(frame)
        examples, codes = distinct([phases])
        if len(examples) < 2:
            raise InputError(
                f"{factor.label}: every row of {factor.name!r} is at the same point of the cycle. "
                "Check the period's unit."
            )
        Variable.__init__(self, factor, name, codes, counts)
        self.values, self.standardized = self._on_circle(phases[examples]), False
        self.radius = self.period / (2 * np.pi)
        self.digits = 2 * np.log10(self.radius)

    @override
    def _kind(self) -> type[kernels.Radial]:
        return kernels.FBM

    def _read_period(self, column: pd.Series) -> float:
        period, in_days = self.options.get("period"), table.holds_dates(column)
        if (in_days or column.dtype.kind == "m") and period in DAYS:
            return DAYS[period]
        if isinstance(period, bool) or not (
            isinstance(period, Real) and 0 < float(period) < np.inf
        ):
            raise InputError(
                f"{self.factor.label} needs period=, a positive number in the unit of "
                f"{column.name!r}. Dates count in days, or take {table.listing(list(DAYS))}."
            )
        return float(period)

    def _times(self, frame: pd.DataFrame) -> pd.Series:
        column = self.factor.inputs[0](frame)
        return table.on_clock(column, self._zone) if self._zone else column

    def _phases(self, frame: pd.DataFrame) -> np.ndarray:
        cycles = (self._origin.measure(self._times(frame)) - self._start) / self.period
        return np.round(cycles % 1, _PHASE_DIGITS) % 1

    def _on_circle(self, phases: np.ndarray) -> np.ndarray:
        angles = 2 * np.pi * phases
        return np.column_stack([np.cos(angles), np.sin(angles)]) * self.period / (2 * np.pi)

    @override
    def read(self, frame: pd.DataFrame) -> np.ndarray:
        return self._on_circle(self._phases(frame))

    def _kernel_text(self) -> str:
        return f"{super()._kernel_text()}, on a cycle of {self.period:g}"


class Nothing(Numbers):
    """The one variable of ``y ~ 1``. It is in no term, and its `SCALE` is held at 0.

    So every solver and method has a matrix and a parameter to work on, and needs no special case.
    """

    SCALE = "lambda[1]"

    def __init__(self, rows: int) -> None:
        self.factor, self.name = Factor((), "linear", name="1", label="1"), "1"
        self.codes, self.values = np.zeros(rows, dtype=np.intp), np.ones((1, 1))
        self.shares, self.far = np.ones(1), np.zeros(1, dtype=bool)

    @override
    def read(self, frame: pd.DataFrame) -> np.ndarray:
        return np.ones((len(frame), 1))


def require_in_range(
    key: str, value: Any, also: str = "", bounds: tuple[float, float] | None = None
) -> None:
    """Refuse a value that the parameter with this key cannot take."""
    group = key.partition("[")[0]
    valid = isinstance(value, Real) and not isinstance(value, bool) and np.isfinite(float(value))
    low, high = bounds or (0, 1)
    if group == "hurst" or (bounds and np.isfinite(low)):
        valid, wanted = valid and low < value < high, f"a number between {low:g} and {high:g}"
    elif group == "offset":
        valid, wanted = valid and value >= 0, "a number of at least 0"
    elif bounds or group in ("lambda", "intercept"):
        wanted = "a finite number"
    else:
        valid, wanted = valid and value > 0, "a positive number"
    if not valid:
        raise InputError(f"{key} must be {wanted}{also}; got {value!r}.")


def too_extreme(name: str, spread: float) -> InputError:
    """Give the error for a column whose range is past `EXTREME_DIGITS`, either way."""
    return InputError(
        f"Column {name!r} varies by {spread:.1e}, too extreme to square. Change its unit."
    )
