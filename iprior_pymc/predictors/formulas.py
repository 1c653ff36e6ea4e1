"""Predictors that a formula builds from a table."""

from collections import Counter
from functools import reduce
from itertools import product
from math import prod
from typing import Any, override

import numpy as np
import pandas as pd

from iprior_pymc import missing, table
from iprior_pymc.errors import InputError, advise, rebuilding
from iprior_pymc.formulas import advice
from iprior_pymc.formulas.parsing import Factor, Formula
from iprior_pymc.model import State
from iprior_pymc.predictors.base import Predictors, centre, require_predictor
from iprior_pymc.predictors.monomials import expand, find_parents, product_name
from iprior_pymc.predictors.variable import Variable

MAX_CELLS = 500_000_000


class FromFormula(Predictors):
    """The columns, indicators, products and powers of a formula's terms."""

    def __init__(
        self, formula: Formula, frame: pd.DataFrame, header: list[str], centre_products: bool
    ) -> None:
        self._frame, self._formula = frame, formula
        self._header, self._centre_products = header, centre_products
        self.response, self.description = formula.response.name, formula.text
        self.index = frame.index
        y = table.numbers(formula.response(frame)).copy()
        self._products = expand(formula)
        factors = dict.fromkeys(factor for term in self._products for factor in term)
        self._variables = {factor: Variable(factor, frame) for factor in factors}
        parts = [[self._variables[factor] for factor in term] for term in self._products]
        self._widths = [prod(len(each.names) for each in term) for term in parts]
        self.terms = [product_name([each.name for each in term]) for term in parts]
        self._refuse_huge(len(frame))
        self.columns = [
            product_name(names) for term in parts for names in product(*(v.names for v in term))
        ]
        for names in (self.terms, self.columns):
            name, count = Counter(names).most_common(1)[0]
            if count > 1:
                raise InputError(f"The formula gives {name!r} more than once.")
        self.term_of = np.repeat(np.arange(len(parts)), self._widths)
        self.parents = find_parents(self._products)
        self._review()

        self._centres: dict[Factor, np.ndarray] = {}
        self._flat: dict[Factor, np.ndarray] = {}
        for factor in {factor for term in self._products if len(term) > 1 for factor in term}:
            variable = self._variables[factor]
            self._centres[factor] = -variable.zeros
            self._flat[factor] = np.zeros(len(variable.names), dtype=bool)
            means, sds = centre(variable.read(frame).T.astype(float), variable.names)
            if centre_products or variable.levels:
                self._centres[factor], self._flat[factor] = means, sds == 0
        self._hold(self._matrix(frame), y)
        pairs = zip(parts, self._widths, strict=True)
        zeros = [term[0].zeros if len(term) == 1 else np.zeros(width) for term, width in pairs]
        self.means = self.means + np.concatenate(zeros)
        # An indicator's variance is share * (1 - share); the Pearson kernel divides by share.
        rests = (product(*(variable.rests for variable in term)) for term in parts)
        self.scales /= np.sqrt([prod(each) for term in rests for each in term])

    def _review(self) -> None:
        for factor in self._formula.factors:
            if factor.kernel in ("linear", "poly"):
                for each in factor.inputs:
                    read = self._variables.get(Factor.plain(each))
                    if read and read.levels and each(self._frame).dtype.kind != "b":
                        advise(f"{factor.label}: column {each.name!r} holds labels.", refuse=True)
        advice.on_defaults(self._formula, self._frame)
        for variable in self._variables.values():
            if variable.levels:
                advice.on_lone_rows(variable.name, len(variable.levels.keys), len(self._frame))

    def _refuse_huge(self, rows: int) -> None:
        if rows * sum(self._widths) > MAX_CELLS:
            widest = int(np.argmax(self._widths))
            raise InputError(
                f"The formula gives {rows:,} rows of {sum(self._widths):,} columns, past the limit "
                f"of {MAX_CELLS:,} values. Its widest term, {self.terms[widest]!r}, has "
                f"{self._widths[widest]:,} column(s)."
            )

    def _matrix(
        self, frame: pd.DataFrame, terms: slice = slice(None), unseen: int | None = None
    ) -> np.ndarray:
        widths = self._widths[terms]
        columns = np.empty((sum(widths), len(frame)))
        crossed: dict[Factor, np.ndarray] = {}
        ends = np.cumsum(widths).tolist()
        for term, end, width in zip(self._products[terms], ends, widths, strict=True):
            if len(term) == 1:
                columns[end - width : end] = self._variables[term[0]].read(frame, unseen)
                continue
            for factor in set(term) - crossed.keys():
                values = self._variables[factor].read(frame, unseen)
                crossed[factor] = values - self._centres[factor][:, None]
                crossed[factor][self._flat[factor]] = 0
            with np.errstate(over="ignore"):  # refused by name, once it is centred
                for at, rows in enumerate(product(*(crossed[f] for f in term)), start=end - width):
                    columns[at] = reduce(np.multiply, rows)
        return columns.T

    def _checked(self, new: Any, names: list[str]) -> pd.DataFrame:
        frame = table.tidy(new)
        table.require_like(frame, self._frame, names)
        self._refuse_huge(len(frame))
        return frame

    @override
    def _read(self, new: Any) -> tuple[np.ndarray, pd.Index]:
        frame = self._checked(new, self._formula.predictors)
        return self._matrix(frame), frame.index

    @override
    def encode_unseen(self, new: Any) -> tuple[np.ndarray, pd.Index, np.ndarray | None]:
        if new is None:
            return super().encode_unseen(new)
        frame = self._checked(new, self._formula.predictors)
        matrix = self._matrix(frame, unseen=0)
        with rebuilding():
            factors = self._variables.values()
            met = any(
                (v.levels.read(v.inputs[0](frame), None) < 0).any() for v in factors if v.levels
            )
            weights = (self._matrix(frame, unseen=1) - matrix) ** 2 if met else None
        if weights is not None:
            weights[:, self.sds == 0] = 0
        return self._centre(matrix), frame.index, weights

    @override
    def encode_term(self, term: int, frame: pd.DataFrame) -> np.ndarray:
        frame = self._checked(frame, self.inputs(term)[0])
        return self._centre(self._matrix(frame, slice(term, term + 1)), self.span(term))

    @override
    def _gaps(self, new: Any, response: bool, options: list[str]) -> tuple[Any, missing.Gaps]:
        frame = table.tidy(new)
        used = self._frame.columns if response and "y" in options else self._formula.predictors
        return frame, missing.gaps_in(frame, used)

    @override
    def _response_in(self, frame: pd.DataFrame) -> pd.Series:
        table.require_columns(self._formula.response.columns, frame.columns)
        return self._formula.response(frame)

    @override
    def inputs(self, term: int) -> tuple[list[str], list[str]]:
        variables = [self._variables[factor] for factor in self._products[term]]
        factors = [each for each in variables if each.levels]
        return _columns([*factors, *variables]), _columns(factors)

    @override
    def column(self, name: str) -> pd.Series:
        require_predictor(name, self._formula.predictors)
        return self._frame[name]

    @override
    def as_table(self, rows: np.ndarray) -> pd.DataFrame:
        return self._frame.iloc[rows]

    @override
    def on_rows(self, rows: np.ndarray) -> Predictors:
        with rebuilding():
            return FromFormula(
                self._formula, self._frame.iloc[rows], self._header, self._centre_products
            )

    @override
    def state(self, **options: Any) -> State:
        saved: dict[str, Any] = {"formula": self.description, "header": self._header}
        saved |= {"centre_products": self._centre_products} | self.kept.options()
        return State(options | {"predictors": saved}, self._frame)


def _columns(variables: list[Variable]) -> list[str]:
    names = (name for v in variables for each in v.inputs for name in each.columns)
    return list(dict.fromkeys(names))
