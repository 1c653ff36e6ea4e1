"""The numeric matrix of the models that have one coefficient a column: Selection and Ridge."""

import ast
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import combinations_with_replacement, product
from math import comb, prod
from typing import Any

import numpy as np
import pandas as pd

from iprior_pymc import table
from iprior_pymc.expressions import Expression
from iprior_pymc.formula import Factor, Formula, parse
from iprior_pymc.model import State, require_count

MAX_TERMS = 100_000
MAX_CELLS = 500_000_000
_ROUNDING = 8 * np.finfo(float).eps
_EXTREME = 1e140


class Predictors(ABC):
    """A response and centred columns, grouped into terms.

    Build one with `from_formula`, `from_arrays` or `from_state`.

    Attributes
    ----------
    centred : ndarray of shape (n, p)
        The columns less their means, in the data's units. It is the only copy, read-only, and
        contiguous in C or Fortran order. A constant column is exactly 0.
    y : ndarray of shape (n,)
        The response as given.
    means, sds : ndarray of shape (p,)
        The divisor of `sds` is n.
    scales : ndarray of shape (p,)
        ``centred / scales`` is the standardised matrix. A scale is the column's sd, but 1 for a
        constant, and for a factor such that its columns give the Pearson kernel.
    columns, terms : list of str
    term_of : ndarray of shape (p,)
        Each column's position in `terms`. A term's columns are adjacent.
    parents : dict of int to list of int
        For each product or power, the lower-order terms of the model that it contains.
    response, description : str
        The response's name, and the formula or its stand-in.
    index : pandas.Index
        The training rows.
    """

    columns: list[str]
    terms: list[str]
    term_of: np.ndarray
    parents: dict[int, list[int]]
    response: str
    description: str
    index: pd.Index

    @abstractmethod
    def state(self, **options: Any) -> State:
        """Give what `from_state` needs, with a model's own `options` in ``State.options``."""

    @abstractmethod
    def _read(self, new: Any) -> tuple[np.ndarray, pd.Index]:
        """Give a new, uncentred matrix for new rows, and their index."""

    def encode(self, new: Any = None) -> tuple[np.ndarray, pd.Index]:
        """Give rows as `centred` gives the training rows (the default), and their index."""
        if new is None:
            return self.centred, self.index
        matrix, index = self._read(new)
        matrix -= self.means
        matrix[:, self.sds == 0] = 0
        return matrix, index

    def _hold(self, matrix: np.ndarray, y: np.ndarray, means: np.ndarray | None = None) -> None:
        """Take over `matrix`, and centre it in place unless its `means` are already off."""
        if _centre(y[:, None].copy(), [self.response])[1][0] == 0:
            raise ValueError(f"The response {self.response!r} is constant.")
        if means is None:
            means, sds = _centre(matrix, self.columns)
        else:
            sds = _root_mean_squares(matrix)
        matrix.flags.writeable = y.flags.writeable = False
        self.centred, self.y, self.means, self.sds = matrix, y, means, sds
        self.scales = np.where(sds > 0, sds, 1.0)


def from_formula(text: str, data: Any, centre_products: bool = True) -> Predictors:
    """Read a formula and a table.

    A factor gives one indicator for each level (one in all, if it has two levels), so no level is
    a baseline. ``linear(a, b)`` is one term of two columns. ``poly(a, b, degree=2)`` stands for
    a term for each product and power up to that degree. The inputs of products and powers are
    centred first, so that their origins do not matter, unless `centre_products` is False.
    """
    frame = table.tidy(data)
    formula = parse(text, frame)
    used = frame[list(dict.fromkeys([*formula.response.columns, *formula.predictors]))]
    filled = table.filled_rows(frame)
    used = used.copy() if filled.all() else used[filled]
    return _FromFormula(formula, used, list(frame.columns), centre_products)


def from_arrays(X: Any, y: Any) -> Predictors:
    """Read a matrix, whose columns become x0, x1, ... A frame's own column names are kept."""
    if np.ndim(y) == 2 and np.shape(y)[1] == 1:
        y = y.iloc[:, 0] if isinstance(y, pd.DataFrame) else np.asanyarray(y)[:, 0]
    if np.ndim(y) != 1:
        raise ValueError(f"y must have one value for each row, but has shape {np.shape(y)}.")
    if isinstance(y, np.ma.MaskedArray):
        y = np.ma.filled(y.astype(float), np.nan)
    if _has_names(X):
        frame, name = table.tidy(X), "y"
        while name in frame.columns:
            name += "_"
        return from_formula(f"{name} ~ .", frame.assign(**{name: table.row_values("y", y, frame)}))
    matrix = _float_copy(X, "X")
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.shape[0] < 2 or matrix.shape[1] < 1:
        raise ValueError(f"X must be a matrix of at least 2 rows, but has shape {matrix.shape}.")
    if len(y) != len(matrix):
        raise ValueError(f"X has {len(matrix):,} rows and y has {len(y):,}.")
    index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(matrix))
    if isinstance(X, pd.DataFrame):
        y = table.row_values("y", y, X)
    return _FromArrays(matrix, table.numbers(pd.Series(y, name="y")).copy(), index)


def from_state(state: State) -> Predictors:
    """Rebuild what `Predictors.state` described."""
    saved = state.options["predictors"]
    if "formula" not in saved:
        arrays = state.arrays
        return _FromArrays(arrays["centred"], arrays["y"], state.data.index, arrays["means"])
    formula = parse(saved["formula"], pd.DataFrame(columns=saved["header"]))
    return _FromFormula(formula, state.data, saved["header"], saved["centre_products"])


class _FromArrays(Predictors):
    def __init__(
        self, matrix: np.ndarray, y: np.ndarray, index: pd.Index, means: np.ndarray | None = None
    ) -> None:
        self.columns = self.terms = [f"x{j}" for j in range(matrix.shape[1])]
        self.term_of, self.parents, self.index = np.arange(matrix.shape[1]), {}, index
        self.response = "y"
        self.description = "y ~ " + " + ".join(
            self.columns if len(self.columns) < 4 else ["x0", "...", self.columns[-1]]
        )
        self._hold(matrix, y, means)

    def state(self, **options: Any) -> State:
        arrays = {"centred": self.centred, "y": self.y, "means": self.means}
        return State(options | {"predictors": {}}, pd.DataFrame(index=self.index), arrays)

    def _read(self, new: Any) -> tuple[np.ndarray, pd.Index]:
        if isinstance(new, dict) or _has_names(new):
            new = table.tidy(new)
            table.require_columns(self.columns, new.columns)
            new = new[self.columns]
        matrix, width = _float_copy(new, "The new rows"), len(self.columns)
        if matrix.ndim == 1:
            matrix = matrix[:, None] if width == 1 else matrix[None]
        if matrix.ndim != 2 or matrix.shape[1] != width:
            raise ValueError(f"The new rows have shape {np.shape(new)}; X had {width} column(s).")
        _finite_sums(matrix, self.columns)
        return matrix, new.index if isinstance(new, pd.DataFrame) else pd.RangeIndex(len(matrix))


class _Variable:
    """A factor of a formula, and what its training rows say: its levels and its means."""

    def __init__(self, factor: Factor, frame: pd.DataFrame) -> None:
        self.inputs, self.levels = factor.inputs, None
        self.name = factor.label if len(factor.inputs) > 1 else factor.inputs[0].name
        self.names = [each.name for each in factor.inputs]
        column = factor.inputs[0](frame)
        if factor.kernel == "pearson" or (factor.kernel is None and table.is_labels(column)):
            self.levels = table.labels(column)[1]
            # Of two levels, one indicator says all, and either gives the same model.
            self.first = int(len(self.levels) == 2)
            self.names = [f"{self.name}[{level}]" for level in self.levels[self.first :]]

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        if self.levels is None:
            return np.array([table.numbers(each(frame)) for each in self.inputs])
        codes = table.known_labels(self.inputs[0](frame), self.levels)
        return np.arange(self.first, len(self.levels))[:, None] == codes


class _FromFormula(Predictors):
    def __init__(
        self, formula: Formula, frame: pd.DataFrame, header: list[str], centre_products: bool
    ) -> None:
        self._frame, self._needed = frame, formula.predictors
        self._saved = {
            "formula": formula.text,
            "header": header,
            "centre_products": centre_products,
        }
        self.response, self.description = formula.response.name, formula.text
        self.index = frame.index
        y = table.numbers(formula.response(frame)).copy()
        self._products = _expand(formula)
        factors = dict.fromkeys(factor for term in self._products for factor in term)
        self._variables = {factor: _Variable(factor, frame) for factor in factors}
        parts = [[self._variables[factor] for factor in term] for term in self._products]
        self._widths = [prod(len(each.names) for each in term) for term in parts]
        self.terms = [_product_name([each.name for each in term]) for term in parts]
        self._refuse_huge(len(frame))
        self.columns = [
            _product_name(names) for term in parts for names in product(*(v.names for v in term))
        ]
        for names in (self.terms, self.columns):
            name, count = Counter(names).most_common(1)[0]
            if count > 1:
                raise ValueError(f"The formula gives {name!r} more than once.")
        self.term_of = np.repeat(np.arange(len(parts)), self._widths)
        self.parents = _parents(self._products)

        self._origins: dict[Factor, np.ndarray] = {}
        self._flat: dict[Factor, np.ndarray] = {}
        crossed = {factor for term in self._products if len(term) > 1 for factor in term}
        shares = {}
        for factor, variable in self._variables.items():
            shares[factor] = np.zeros(len(variable.names))
            indicators = variable.levels is not None and len(variable.levels) > 2
            if indicators or factor in crossed:
                means, sds = _centre(variable.read(frame).T.astype(float), variable.names)
                shares[factor] += indicators * means
                if centre_products or variable.levels is not None:
                    self._origins[factor], self._flat[factor] = means, sds == 0
        self._hold(self._matrix(frame), y)
        # An indicator's variance is share * (1 - share); the Pearson kernel divides by share.
        rests = (product(*(1 - shares[f] for f in term)) for term in self._products)
        self.scales /= np.sqrt([prod(each) for term in rests for each in term])

    def state(self, **options: Any) -> State:
        return State(options | {"predictors": self._saved}, self._frame)

    def _refuse_huge(self, rows: int) -> None:
        if rows * sum(self._widths) > MAX_CELLS:
            widest = int(np.argmax(self._widths))
            raise ValueError(
                f"The formula gives {rows:,} rows of {sum(self._widths):,} columns, past the limit "
                f"of {MAX_CELLS:,} values. Its widest term, {self.terms[widest]!r}, has "
                f"{self._widths[widest]:,} column(s)."
            )

    def _read(self, new: Any) -> tuple[np.ndarray, pd.Index]:
        frame = table.tidy(new)
        table.require_like(frame, self._frame, self._needed)
        self._refuse_huge(len(frame))
        return self._matrix(frame), frame.index

    def _matrix(self, frame: pd.DataFrame) -> np.ndarray:
        columns = np.empty((len(self.columns), len(frame)))
        crossed: dict[Factor, np.ndarray] = {}
        ends = np.cumsum(self._widths).tolist()
        for term, end, width in zip(self._products, ends, self._widths, strict=True):
            if len(term) == 1:
                columns[end - width : end] = self._variables[term[0]].read(frame)
                continue
            for factor in set(term) - crossed.keys():
                crossed[factor] = self._variables[factor].read(frame).astype(float)
                if factor in self._origins:
                    crossed[factor] -= self._origins[factor][:, None]
                    crossed[factor][self._flat[factor]] = 0
            for at, rows in enumerate(product(*(crossed[f] for f in term)), start=end - width):
                columns[at] = reduce(np.multiply, rows)
        return columns.T


def _expand(formula: Formula) -> list[tuple[Factor, ...]]:
    """List the terms, lower orders first, with each ``poly`` written out."""
    terms: dict[frozenset[Any], tuple[Factor, ...]] = {}
    for term in formula.terms:
        choices = [_monomials(factor) for factor in term]
        if len(terms) + prod(map(len, choices)) > MAX_TERMS:
            raise ValueError(f"The formula expands past {MAX_TERMS:,} terms.")
        for pieces in product(*choices):
            factors = sum(pieces, ())
            terms.setdefault(frozenset(Counter(factors).items()), factors)
    return sorted(terms.values(), key=len)


def _monomials(factor: Factor) -> list[tuple[Factor, ...]]:
    options = dict(factor.options)
    degree = options.pop("degree", 2)
    if factor.kernel in ("fbm", "se") or factor.curve or options:
        raise ValueError(
            f"{factor.label} is for Regression and Probit. This model has one coefficient for each "
            "column, so it takes columns, transforms, products, C(g), cols(...), linear(a, b) "
            "and poly(a, b, degree=2)."
        )
    if factor.kernel != "poly":
        alone = factor.kernel == "linear" and len(factor.inputs) == 1
        return [(Factor.plain(factor.inputs[0]) if alone else factor,)]
    require_count(f"The degree of {factor.label}", degree)
    if degree > 20 or comb(len(factor.inputs) + degree, degree) > MAX_TERMS:
        raise ValueError(f"{factor.label} goes past degree 20 or {MAX_TERMS:,} terms.")
    plain = [Factor.plain(each) for each in factor.inputs]
    return [m for k in range(1, degree + 1) for m in combinations_with_replacement(plain, k)]


def _product_name(names: Sequence[str]) -> str:
    return ":".join(name if k == 1 else f"{name}^{k}" for name, k in Counter(names).items())


def _parents(terms: list[tuple[Factor, ...]]) -> dict[int, list[int]]:
    powers = [Counter(part for factor in term for part in _parts(factor)) for term in terms]
    position = {frozenset(power.items()): at for at, power in enumerate(powers)}
    parents = {}
    for at, power in enumerate(powers):
        lower = product(*(range(k + 1) for k in power.values()))
        keys = (frozenset((f, k) for f, k in zip(power, ks, strict=True) if k) for ks in lower)
        if found := sorted({position[key] for key in list(keys)[:-1] if key in position}):
            parents[at] = found
    return parents


def _parts(factor: Factor) -> list[Any]:
    """See through ``I(x**2)`` and ``I(a*b)``, so that they too have main effects."""

    def split(tree: ast.expr) -> list[Any]:
        match tree:
            case ast.Call(func=ast.Name(id="I"), args=[inner]):
                return split(inner)
            case ast.BinOp(left=left, op=ast.Mult(), right=right):
                return split(left) + split(right)
            case ast.BinOp(left=left, op=ast.Pow(), right=ast.Constant(value=int(k))) if k <= 20:
                return split(left) * k
        return [tree.id if isinstance(tree, ast.Name) else ast.unparse(tree)]

    only: Expression = factor.inputs[0]
    if len(factor.inputs) > 1:
        return [factor]
    return [only.name] if only.tree is None else split(only.tree)


def _has_names(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) and any(isinstance(name, str) for name in X.columns)


def _float_copy(X: Any, what: str) -> np.ndarray:
    if hasattr(X, "toarray"):
        raise TypeError(f"{what} must be dense, not sparse: use .toarray().")
    try:
        values = np.asarray(X)
    except ValueError:
        raise ValueError(f"{what} must be a matrix, with rows of one length.") from None
    if values.dtype.kind not in "biuf":
        frame = pd.DataFrame(X).add_prefix("x")
        read = np.array([table.numbers(frame[name]) for name in frame.columns])
        return read.T.reshape(values.shape)
    copy = np.array(values, dtype=float)
    if np.ma.is_masked(X):
        copy[X.mask] = np.nan
    return copy


def _finite_sums(matrix: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Sum each column: one pass, which also finds any value that is missing or infinite."""
    with np.errstate(all="ignore"):
        sums = np.ones(len(matrix)) @ matrix
    for j in np.flatnonzero(~np.isfinite(sums)).tolist():
        table.numbers(pd.Series(matrix[:, j], name=names[j]))
        raise ValueError(f"Column {names[j]!r} is too large to add up. Change its unit.")
    return sums


def _root_mean_squares(matrix: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.sqrt(np.einsum("ij,ij->j", matrix, matrix) / len(matrix))


def _centre(matrix: np.ndarray, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Centre columns in place, and give their means and sds."""
    means = _finite_sums(matrix, names) / len(matrix)
    matrix -= means
    sds = _root_mean_squares(matrix)
    # Far from its origin, a column keeps the rounding error of its mean, so is centred again.
    delicate = (sds <= 1e-4 * np.abs(means)) | (sds < 1 / _EXTREME) | (sds > _EXTREME)
    for j in np.flatnonzero(delicate).tolist():
        column = matrix[:, j]
        drift, spread = column.mean(), np.ptp(column)
        means[j] += drift
        column -= drift
        if spread <= _ROUNDING * abs(means[j]):
            column[:] = 0
        elif not 1 / _EXTREME < spread < _EXTREME:
            raise ValueError(
                f"Column {names[j]!r} varies by {spread:.1e}, too extreme to square. "
                "Change its unit."
            )
        sds[j] = np.sqrt(column @ column / len(column))
    return means, sds
