"""Predictors that a formula builds from a table."""

import ast
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import combinations_with_replacement, product
from math import comb, prod
from typing import Any, override

import numpy as np
import pandas as pd

from iprior_pymc import missing, table
from iprior_pymc.errors import InputError
from iprior_pymc.expressions import Expression
from iprior_pymc.formula import Factor, Formula
from iprior_pymc.model import State, require_count
from iprior_pymc.predictors.base import Predictors, centre

MAX_TERMS = 100_000
MAX_CELLS = 500_000_000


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


class FromFormula(Predictors):
    """The columns, indicators, products and powers of a formula's terms."""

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
                raise InputError(f"The formula gives {name!r} more than once.")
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
                means, sds = centre(variable.read(frame).T.astype(float), variable.names)
                shares[factor] += indicators * means
                if centre_products or variable.levels is not None:
                    self._origins[factor], self._flat[factor] = means, sds == 0
        self._hold(self._matrix(frame), y)
        # An indicator's variance is share * (1 - share); the Pearson kernel divides by share.
        rests = (product(*(1 - shares[f] for f in term)) for term in self._products)
        self.scales /= np.sqrt([prod(each) for term in rests for each in term])

    @override
    def state(self, **options: Any) -> State:
        return State(options | {"predictors": self._saved | self.kept.options()}, self._frame)

    @override
    def _gaps(self, new: Any, response: bool, options: list[str]) -> tuple[Any, missing.Gaps]:
        frame = table.tidy(new)
        used = self._frame.columns if response and "y" in options else self._needed
        return frame, missing.gaps_in(frame, used)

    def _refuse_huge(self, rows: int) -> None:
        if rows * sum(self._widths) > MAX_CELLS:
            widest = int(np.argmax(self._widths))
            raise InputError(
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
            raise InputError(f"The formula expands past {MAX_TERMS:,} terms.")
        for pieces in product(*choices):
            factors = sum(pieces, ())
            terms.setdefault(frozenset(Counter(factors).items()), factors)
    return sorted(terms.values(), key=len)


def _monomials(factor: Factor) -> list[tuple[Factor, ...]]:
    options = dict(factor.options)
    degree = options.pop("degree", 2)
    if factor.kernel in ("fbm", "se") or factor.curve or options:
        raise InputError(
            f"{factor.label} is for Regression and Probit. This model has one coefficient for each "
            "column, so it takes columns, transforms, products, C(g), cols(...), linear(a, b) "
            "and poly(a, b, degree=2)."
        )
    if factor.kernel != "poly":
        alone = factor.kernel == "linear" and len(factor.inputs) == 1
        return [(Factor.plain(factor.inputs[0]) if alone else factor,)]
    require_count(f"The degree of {factor.label}", degree)
    if degree > 20 or comb(len(factor.inputs) + degree, degree) > MAX_TERMS:
        raise InputError(f"{factor.label} goes past degree 20 or {MAX_TERMS:,} terms.")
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
