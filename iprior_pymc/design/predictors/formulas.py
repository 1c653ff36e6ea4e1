"""Predictors that a formula builds from a table."""

from collections import Counter
from functools import cache, cached_property
from typing import Any, override

import numpy as np
import pandas as pd

from iprior_pymc.common import revisions
from iprior_pymc.common.errors import InputError, advise, rebuilding
from iprior_pymc.common.rows import is_constant_within
from iprior_pymc.data import missing, table
from iprior_pymc.data.state import State
from iprior_pymc.design.formulas import advice
from iprior_pymc.design.formulas.parsing import Factor, Formula
from iprior_pymc.design.predictors import margins, nesting
from iprior_pymc.design.predictors.base import Predictors, Reader, require_predictor
from iprior_pymc.design.predictors.far import far_rows
from iprior_pymc.design.predictors.monomials import expand, find_parents, product_name
from iprior_pymc.design.predictors.products import Crossed, Nested, Rows
from iprior_pymc.design.predictors.variable import Coded

MAX_CELLS = 500_000_000


class FromFormula(Predictors):
    """The columns, indicators, products and powers of a formula's terms."""

    def __init__(
        self,
        formula: Formula,
        frame: pd.DataFrame,
        header: list[str],
        centre_products: bool,
        reader: Reader,
    ) -> None:
        self._frame, self._formula = frame, formula
        self._separates_nested = revisions.in_force("column_nesting")
        self._header, self._centre_products = header, centre_products
        self.response, self.description = formula.response.name, formula.text
        self.index = frame.index
        self.observed = formula.response(frame)
        y = reader(self.observed).copy()
        self._products = expand(formula)
        factors = dict.fromkeys(factor for term in self._products for factor in term)
        self._variables = {factor: Coded(factor, frame) for factor in factors}
        self.terms = [product_name([self._variables[f].name for f in t]) for t in self._products]
        self._blocks = self._code_terms()
        blocks = [block for term in self._blocks for block in term]
        self._widths = [sum(block.width for block in term) for term in self._blocks]
        self._refuse_huge(len(frame))
        self.columns = [name for block in blocks for name in block.names()]
        for names in (self.terms, self.columns):
            name, count = Counter(names).most_common(1)[0]
            if count > 1:
                raise InputError(f"The formula gives {name!r} more than once.")
        self.term_of = np.repeat(np.arange(len(self.terms)), self._widths)
        self.parents = find_parents(self._products)
        self._review()

        table.warn_of_far_values(pd.Series(y, self.index, name=self.response), table.far_values(y))
        crossed = dict.fromkeys(f for term in self._products if len(term) > 1 for f in term)
        far = {factor: self._far_in_input(factor) for factor in crossed}
        for factor, rows in far.items():
            ignored = rows if revisions.in_force("column_far_values") else None
            self._variables[factor].set_centres(self._is_centred(factor), ignored)
        self._hold(self._matrix(frame), y)
        self.means = self.means + np.concatenate([block.zeros() for block in blocks])
        self._resist_far_values(far)
        # An indicator's variance is share * (1 - share); the Pearson kernel divides by share.
        self.scales /= np.sqrt([rest for block in blocks for rest in block.rests()])

    def _is_centred(self, factor: Factor) -> bool:
        return self._centre_products or self._variables[factor].levels is not None

    def _code_terms(self) -> list[list[Crossed]]:
        """List the products that make up each term."""
        codings = [[margins.Coding(term)] for term in self._products]
        if revisions.in_force("column_margins"):
            labels = {factor for factor, variable in self._variables.items() if variable.levels}
            centred = set(filter(self._is_centred, self._variables))
            codings = margins.complete(self._products, labels, centred)

        def block(coding: margins.Coding) -> Crossed:
            variables, within = ([self._variables[f] for f in factors] for factors in coding)
            return Nested(variables, within) if within else Crossed(variables)

        return [list(map(block, term)) for term in codings]

    def _far_in_input(self, factor: Factor) -> np.ndarray | None:
        """Warn of a factor's far values, and mark the rows that have any."""
        variable = self._variables[factor]
        found = {} if variable.levels else far_rows(variable.read(self._frame).T)
        for at, far in found.items():
            table.warn_of_far_values(variable.inputs[at](self._frame), far)
        return np.any(list(found.values()), axis=0) if found else None

    def _resist_far_values(self, crossed: dict[Factor, np.ndarray | None]) -> None:
        """Scale each column without the far rows, given those of the inputs of products."""
        unread = np.zeros(len(self.terms), bool)
        for at, term in enumerate(self._products):
            unread[at] = term[0] not in crossed and not self._variables[term[0]].levels
            if marks := [far for factor in term if (far := crossed.get(factor)) is not None]:
                for column in range(len(self.columns))[self.span(at)]:
                    self._resist(column, np.any(marks, axis=0))
        # The other numbers are columns as they stand, and are searched all at once.
        found = far_rows(self.centred, unread[self.term_of]) if unread.any() else {}
        for column, far in found.items():
            at = self.term_of[column]
            source = self._products[at][0].inputs[column - self.span(at).start]
            table.warn_of_far_values(source(self._frame), far)
            self._resist(column, far)

    @cached_property
    @override
    def nestings(self) -> list[nesting.Nesting]:
        """The factors that span other terms, the finest first."""
        found = []
        for at in sorted(range(len(self.terms)), key=lambda at: -self._widths[at]):
            if not self._separates_nested or self._widths[at] < 2:
                break
            if outer := [self.span(each) for each in self._coarser_terms(at)]:
                found.append(nesting.find(self.centred, self.scales, self.span(at), outer))
        return [each for each in found if each is not None]

    @cached_property
    @override
    def redundancies(self) -> list[nesting.Redundancy]:
        """The terms of factors that have more columns than dimensions."""
        found = []
        for at, term in enumerate(self._products):
            if self._separates_nested and any(self._variables[f].levels for f in term):
                columns = np.flatnonzero((self.term_of == at) & (self.sds > 0))
                if len(columns) > 1:
                    found.append(nesting.redundancy(self.centred, self.scales, columns))
        return [each for each in found if each.shifts.size]

    def _coarser_terms(self, term: int) -> list[int]:
        """List the terms that replace one of this term's factors by what is constant within it."""
        variables, own, found = self._variables, Counter(self._products[term]), set()

        @cache
        def is_constant(factor: Factor, groups: Coded) -> bool:
            own, frame = variables[factor], self._frame
            values = own.codes(frame) if own.levels else own.numbers(frame).T
            return is_constant_within(values, groups.codes(frame))

        for group in (factor for factor in own if variables[factor].levels):
            for at, other in enumerate(map(Counter, self._products)):
                added = other - own if (own - other).keys() == {group} else {}
                if added and all(is_constant(factor, variables[group]) for factor in added):
                    found.add(at)
        return sorted(found)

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
        columns, start = np.empty((sum(self._widths[terms]), len(frame))), 0
        rows = Rows(frame, unseen)
        with np.errstate(over="ignore"):  # refused by name, once it is centred
            for block in (block for term in self._blocks[terms] for block in term):
                block.fill(columns[start : start + block.width], rows)
                start += block.width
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
            met = any((v.codes(frame) < 0).any() for v in self._variables.values() if v.levels)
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
    def on_rows(self, rows: np.ndarray, reader: Reader = table.numbers) -> Predictors:
        with rebuilding():
            frame = self._frame.iloc[rows]
            return FromFormula(self._formula, frame, self._header, self._centre_products, reader)

    @override
    def state(self, **options: Any) -> State:
        saved: dict[str, Any] = {"formula": self.description, "header": self._header}
        saved |= {"centre_products": self._centre_products} | self.kept.options()
        return State(options | {"predictors": saved}, self._frame)


def _columns(variables: list[Coded]) -> list[str]:
    names = (name for v in variables for each in v.inputs for name in each.columns)
    return list(dict.fromkeys(names))
