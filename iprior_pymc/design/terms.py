"""A design holds the terms of a model and builds its kernel matrix H, for old rows or new.

Every H is a sum of *blocks*, ``H = sum_b coefficient_b * M_b``. A block's matrix is an elementwise
product of centred kernels, and its coefficient is a monomial in the scales, polynomial offsets and
tau. A term is one block, unless it holds a polynomial kernel, which gives one for each power.

Flat terms and the random effects of bars are blocks too, so that a mask of blocks can pick any part
of f. They are no part of H, and their coefficient is 1.

Training rows with equal inputs form one *cell*, and all linear algebra is done on the cells.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from math import comb, prod
from operator import mul
from typing import Any

import numpy as np
import pandas as pd

from iprior_pymc.common import revisions
from iprior_pymc.common.errors import InputError, advise
from iprior_pymc.common.options import require_choice
from iprior_pymc.common.rows import distinct
from iprior_pymc.data import table
from iprior_pymc.design.auto import Auto
from iprior_pymc.design.columns import kernel_of
from iprior_pymc.design.formulas import margins
from iprior_pymc.design.formulas.advice import on_defaults, on_lone_rows
from iprior_pymc.design.formulas.parsing import Bar, Factor, Formula, Term
from iprior_pymc.design.unshrunk import RandomEffects
from iprior_pymc.design.variables import (
    EXTREME_DIGITS,
    Labels,
    Nothing,
    Numbers,
    Periodic,
    Powers,
    Smooth,
    Variable,
)
from iprior_pymc.kernels import FBM, RADIAL, Array

_MOST_FAR_RATIO = 1e11  # which leaves the ordinary rows about four digits of their kernel
_DEFAULT_OPTIONS = {
    ("degree", 2),
    ("standardize", True),
    ("offset", "estimate"),
}

type Inputs = tuple[np.ndarray, ...]  # for each variable, one entry for each row


class AtCells(tuple[np.ndarray, ...]):
    """Inputs that are some `cells` of a `design`, whose features may be stored already."""

    design: "Design"
    cells: np.ndarray

    def of(self, design: "Design", cells: np.ndarray) -> "AtCells":
        """Say which they are."""
        self.design, self.cells = design, cells
        return self


def cells_of(design: "Design", inputs: Inputs) -> np.ndarray | None:
    """Give the cells of a design that some inputs were taken from, if they were."""
    return inputs.cells if isinstance(inputs, AtCells) and inputs.design is design else None


def take(inputs: Inputs, rows: slice | np.ndarray) -> Inputs:
    """Select rows of inputs."""
    if isinstance(rows, slice) and rows == slice(0, len(inputs[0])):
        return inputs
    taken = tuple(each[rows] for each in inputs)
    if isinstance(inputs, AtCells):
        return AtCells(taken).of(inputs.design, inputs.cells[rows])
    return taken


@dataclass(frozen=True)
class Block:
    """One summand of H.

    Attributes
    ----------
    members : tuple of int
        The variables whose kernels multiply, a polynomial's once for each power.
    constant : float
    powers : mapping of str to int
        The coefficient is `constant` times each parameter, by key, to this power.
    kind : {"iprior", "flat", "bar"}
    """

    members: tuple[int, ...]
    constant: float
    powers: Mapping[str, int]
    kind: str = "iprior"


class Design:
    """The terms of a formula, and everything learned from the training rows.

    Parameters
    ----------
    formula : Formula
    frame : pandas.DataFrame
    interactions : {"scaled", "product"}
    fixed : mapping of str to float
        Read here only for kernels' own parameters.
    counts : ndarray, optional
        How many rows each row stands for when kernels are centred.
    weights : ndarray, optional
        The rows' weights in the I-prior, which are each group's size to ``random(g)``.
    named : sequence of str
        The parameters that are fixed or have priors of the user's.

    Attributes
    ----------
    variables : list of Variable
    terms : list of tuple of int
    kinds : list of str
        For each term, the kind of its blocks.
    bars : list of RandomEffects
    margins : list of tuple of int
        The terms that the formula left out, and that its interactions brought in.
    blocks : list of Block
    term_of_block : list of int
    blocks_of_scale : dict of str to list of int
        For each scale and tau, the blocks whose size it chiefly sets.
    shaped : list of int
        The variables whose shape is estimated. A `shape` argument has one entry for each.
    cell_of_row : ndarray
    cell_codes : list of ndarray
        For each variable, each cell's position in its ``values``.
    """

    def __init__(
        self,
        formula: Formula,
        frame: pd.DataFrame,
        interactions: str = "scaled",
        fixed: Mapping[str, float] | None = None,
        counts: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        named: Sequence[str] = (),
    ) -> None:
        require_choice("interactions", interactions, ("scaled", "product"))
        margins.require_few_terms(len(formula.terms))
        self.formula, self.interactions = formula, interactions
        self.revisions = revisions.current()
        self.counts = counts = np.ones(len(frame)) if counts is None else counts

        (terms, flat, bars), added = _written_terms(formula, frame), []
        alone = {term[0] for term in terms if len(term) == 1 and term not in flat}
        in_bars = {frozenset([*effect, bar.group]) for bar in bars for effect in bar.effects}
        if revisions.in_force("margins"):
            whole = dict(zip(terms, margins.combine_nested(terms), strict=True))
            terms = [term if frozenset(term) in in_bars else whole[term] for term in terms]
            flat = [whole[term] for term in flat]
            added = margins.missing_margins([t for t in terms if frozenset(t) not in in_bars])
            flat += [each for each in added if any(set(each) < set(term) for term in flat)]
        factors = list(dict.fromkeys(factor for term in terms for factor in term))
        uses = Counter(factor.name for factor in factors)
        self.variables: list[Variable] = [
            _learn(f, f.name if uses[f.name] == 1 else f.label, frame, counts, fixed or {})
            for f in factors
        ] or [Nothing(len(frame))]
        for variable in self.variables:
            if isinstance(variable, Labels) and weights is not None:
                variable.weigh(weights)
        self.bars = self._learn_bars(bars, factors, frame, named)
        spanned = [tuple(factors[k] for k in (*p, b.factor)) for b in self.bars for p in b.parts]
        kinds = dict.fromkeys(map(frozenset, flat), "flat")
        kinds |= dict.fromkeys(map(frozenset, spanned), "bar")
        written = set(map(frozenset, terms))
        by_members: dict[frozenset[Factor], tuple[int, ...]] = {}
        for term in (*terms, *added, *spanned):
            by_members.setdefault(frozenset(term), tuple(map(factors.index, term)))
        self.terms = sorted(by_members.values(), key=len)
        self.kinds = [kinds.get(frozenset(factors[k] for k in t), "iprior") for t in self.terms]
        self.margins = [by_members[frozenset(t)] for t in added if frozenset(t) not in written]
        for margin in self.margins:
            if frozenset(factors[k].label for k in margin) in formula.removed:
                advise(
                    f"The formula removes {self.label(margin)}, but an interaction needs it as a "
                    "margin, so it was kept. Without it the fit would depend on the origin of a "
                    "number or the sizes of the groups."
                )
        self.shaped = [k for k, variable in enumerate(self.variables) if variable.shape_key]

        self.blocks: list[Block] = []
        self.term_of_block: list[int] = []
        self.blocks_of_scale: dict[str, list[int]] = {}
        self._expand_terms(
            {k for k, f in enumerate(factors) if f in alone and f.kernel != "random"}
        )
        if not self.terms:
            self.blocks, self.term_of_block = [Block((0,), 1.0, {Nothing.SCALE: 1})], [0]
        examples, self.cell_of_row = distinct(variable.codes for variable in self.variables)
        self.cell_codes = [variable.codes[examples] for variable in self.variables]
        self.cells = len(examples)
        self._refuse_overflow()
        on_defaults(formula, frame)
        self._check_far_values(frame)
        for variable in self.variables:
            if isinstance(variable, Labels) and not {"sigma", "psi"} & set(fixed or {}):
                on_lone_rows(variable.factor.name, len(variable.levels), counts.sum())

    @property
    def is_classical(self) -> bool:
        """Whether there are flat terms, and no others but bars."""
        return "flat" in self.kinds and "iprior" not in self.kinds

    def _learn_bars(
        self, bars: list[Bar], factors: list[Factor], frame: pd.DataFrame, named: Sequence[str]
    ) -> list[RandomEffects]:
        """Learn each bar, less any effects that an earlier one of the same groups has."""
        learned, seen = [], set()
        for bar in sorted(bars, key=lambda bar: -len(bar.effects)):
            k = factors.index(bar.group)
            effects = [tuple(sorted(map(factors.index, each))) for each in bar.effects]
            new = [each for each in effects if (k, each) not in seen]
            seen |= {(k, each) for each in effects}
            if new and len(new) < len(effects):
                advise(f"Two bars give {bar.group.name!r} the same effect, which counts once.")
            if new:
                shape = bar.is_correlated, frame, () in effects
                learned.append(
                    (bars.index(bar), RandomEffects(self.variables, k, new, *shape, named))
                )
        return [bar for _, bar in sorted(learned, key=lambda pair: pair[0])]

    def _refuse_overflow(self) -> None:
        digits = [v.digits for v in self.variables]
        for at, block in zip(self.term_of_block, self.blocks, strict=True):
            if abs(size := sum(digits[k] for k in block.members)) > EXTREME_DIGITS:
                advise(
                    f"The kernel of {self.label(self.terms[at])} is near 1e{size:.0f}, too extreme "
                    "to square. Change the unit of its columns.",
                    refuse=True,
                )

    def _check_far_values(self, frame: pd.DataFrame) -> None:
        for variable in self.variables:
            if isinstance(variable, Smooth) and variable.far_ratio > _MOST_FAR_RATIO:
                rows = table.listing(frame.index[variable.far[variable.codes]])
                advise(
                    f"Column {variable.factor.name!r} has values in row(s) {rows} so far from its "
                    f"others that rounding would hide those from {variable.factor.label}. Correct "
                    "or drop these rows, or transform the column.",
                    refuse=True,
                )
        suspects = (each for v in self.variables if v.far.any() for each in v.factor.inputs)
        for column in (each(frame) for each in dict.fromkeys(suspects)):
            table.warn_of_far_values(column, table.far_values(table.numbers(column)))

    def _expand_terms(self, mains: set[int]) -> None:
        """Make the blocks. A product shares its variables' scales if they were written `mains`.

        A random factor is never among them, so each of its terms has a scale of its own.
        """
        shared = [term for term in self.terms if len(term) > 1 and mains.issuperset(term)]
        shared = [term for term in shared if self.kinds[self.terms.index(term)] == "iprior"]
        for at, term in enumerate(self.terms):
            if self.kinds[at] != "iprior":
                self.term_of_block.append(at)
                self.blocks.append(Block(tuple(sorted(term)), 1.0, {}, self.kinds[at]))
                continue
            polynomials = [k for k in term if isinstance(self.variables[k], Powers)]
            powers: dict[str, int] = {}
            if len(term) == 1 or mains.issuperset(term):
                powers = {self._scale_key([k]): 1 for k in term if k not in polynomials}
                lead = self._scale_key(term) if len(term) == 1 else None
                if term in shared and self.interactions == "scaled":
                    powers["tau"] = 1 - len(term)
                    lead = "tau" if len(term) == len(shared[0]) else None
            else:
                unused = [
                    k for k in polynomials if self._scale_key([k]) not in self.blocks_of_scale
                ]
                if len(unused) > 1:
                    raise InputError(
                        f"The scales in {self.label(term)} cannot be told apart: add the "
                        "polynomials' main effects."
                    )
                lead = self._scale_key(unused or term)
                powers = {} if unused else {lead: 1}
            for parts in product(*(self._binomial(k) for k in term)):
                self.term_of_block.append(at)
                self.blocks.append(
                    Block(
                        tuple(sorted(k for part in parts for k in part.members)),
                        prod(part.constant for part in parts),
                        powers | {key: n for part in parts for key, n in part.powers.items() if n},
                    )
                )
            if lead:
                self.blocks_of_scale.setdefault(lead, []).append(len(self.blocks) - 1)

    def _binomial(self, k: int) -> list[Block]:
        """Expand one variable in powers of its centred kernel, the highest last."""
        variable = self.variables[k]
        if not isinstance(variable, Powers):
            return [Block((k,), 1.0, {})]
        degree, offset = variable.degree, variable.offset
        return [
            Block(
                (k,) * j,
                comb(degree, j) * (1.0 if offset is None else offset ** (degree - j)),
                {
                    self._scale_key([k]): j,
                    f"offset[{variable.name}]": (degree - j) * (offset is None),
                },
            )
            for j in range(degree if offset == 0 else 0, degree + 1)
        ]

    def _scale_key(self, term: Sequence[int]) -> str:
        return f"lambda[{':'.join(self.variables[k].name for k in term)}]"

    def label(self, term: Sequence[int]) -> str:
        """Write a term as a formula would."""
        return ":".join(self.variables[k].factor.label for k in term)

    def describe(self) -> str:
        """Name each term's kernel."""
        if not self.terms:
            return "the intercept alone"
        of_kind = {
            kind: [term for term, own in zip(self.terms, self.kinds, strict=True) if own == kind]
            for kind in ("iprior", "flat")
        }
        shrunk = [self.variables[k] for k in sorted(set().union(*of_kind["iprior"]))]
        parts = {
            "": [f"{v.factor.label} ({v.describe()})" for v in shrunk],
            f"interactions ({self.interactions}): ": [
                self.label(term) for term in of_kind["iprior"] if len(term) > 1
            ],
            "flat: ": [*map(self.label, of_kind["flat"])],
            "random effects: ": [
                f"{', '.join(bar.names)} ({len(self.variables[bar.factor].values):,} groups)"
                for bar in self.bars
            ],
            "margins added: ": [*map(self.label, self.margins)],
        }
        return "; ".join(head + ", ".join(each) for head, each in parts.items() if each)

    @cached_property
    def is_iprior(self) -> np.ndarray:
        """Which blocks are part of H."""
        return np.array([block.kind == "iprior" for block in self.blocks])

    def smooth(self, k: int) -> Smooth:
        """Give variable `k`, which has a radial kernel."""
        variable = self.variables[k]
        assert isinstance(variable, Smooth)
        return variable

    @cached_property
    def reference_shape(self) -> np.ndarray:
        """The unit-free shape at which blocks are measured for the priors."""
        return np.array([self.smooth(k).shape for k in self.shaped])

    def shape_of(self, k: int, shape: Array) -> Array:
        """Pick variable `k`'s entry of a `shape` vector; None if it has none."""
        return shape[self.shaped.index(k)] if k in self.shaped else None

    @cached_property
    def inputs(self) -> Inputs:
        """The inputs of the cells."""
        pairs = zip(self.variables, self.cell_codes, strict=True)
        inputs = AtCells(variable.values[codes] for variable, codes in pairs)
        return inputs.of(self, np.arange(len(inputs[0])))

    def read(self, frame: pd.DataFrame, advice: str | None = "") -> Inputs:
        """Read new rows. An unseen level is an error ending in `advice`, or -1 if that is None."""
        table.require_columns(self.formula.predictors, frame.columns)
        return tuple(
            v.read(frame, advice) if isinstance(v, Labels) else v.read(frame)
            for v in self.variables
        )

    def cross(self, inputs: Inputs, shape: Array) -> list[Array]:
        """Build each block's matrix between new rows and the cells."""
        factors = [
            variable.cross(inputs[k], self.shape_of(k, shape)).take(self.cell_codes[k], 1)
            for k, variable in enumerate(self.variables)
        ]
        return [self._multiply(factors, block, len(inputs[0])) for block in self.blocks]

    def gram(self, shape: Array, slope_of: int | None = None) -> list[Array]:
        """Build each block's matrix among the cells; `shape` may be a tensor.

        With `slope_of`, build derivatives in that variable's shape, None where they are zero.
        """
        factors = [
            self._spread(k, self.smooth(k).gram(self.shape_of(k, shape), k == slope_of))
            if k in self.shaped
            else self._spread(k, self._fixed_gram(k))
            for k in range(len(self.variables))
        ]
        return [
            self._multiply(factors, block, self.cells)
            if slope_of in (None, *block.members)
            else None
            for block in self.blocks
        ]

    def _fixed_gram(self, k: int) -> np.ndarray:
        variable = self.variables[k]
        return variable.gram() if isinstance(variable, Smooth) else variable.cross(variable.values)

    def _spread(self, k: int, gram: Array) -> Array:
        codes = self.cell_codes[k]
        return gram if len(self.variables) == 1 else gram[codes][:, codes]

    def _multiply(self, factors: list[Array], block: Block, rows: int) -> Array:
        if not block.members:
            return np.ones((rows, self.cells))
        return reduce(mul, (factors[k] for k in block.members))


def _written_terms(
    formula: Formula, frame: pd.DataFrame
) -> tuple[list[Term], list[Term], list[Bar]]:
    """Give the terms, the flat ones and the bars, in which each factor's kernel is named.

    So x and linear(x), or g and C(g), are one variable. A bar's smooth effects stay I-priors.
    """
    spellings: dict[Factor, Factor] = {}
    resolved = {f: spellings.setdefault(r := _resolve(f, frame), r) for f in formula.factors}

    def named(terms: Iterable[Term]) -> list[Term]:
        return [tuple(dict.fromkeys(resolved[factor] for factor in term)) for term in terms]

    terms, bars = named(formula.terms), []
    for term, written in zip(terms, formula.terms, strict=True):
        if len(term) > 1 and any(factor.kernel == "auto" for factor in term):
            raise InputError(
                "auto() finds its own interactions, so it cannot be in one, or in a bar. Put the "
                "other column inside it."
            )
        if len(term) < len(written):
            text = ":".join(factor.label for factor in written)
            advise(f"{text} names one variable twice, and counts it once.")
    for bar in formula.bars if revisions.in_force("bars") else ():
        if effects := [each for each in named(bar.effects) if all(f.is_plain for f in each)]:
            bars.append(Bar(resolved[bar.group], tuple(effects), bar.is_correlated))
    return terms, named(formula.flat), bars


def _resolve(factor: Factor, frame: pd.DataFrame) -> Factor:
    kind = RADIAL.get(str(factor.kernel))
    own = kind.defaults() if kind else {"hurst": FBM.hurst}  # which periodic() takes
    usual = _DEFAULT_OPTIONS | {(k, "estimate" if v is None else v) for k, v in own.items()}
    options = tuple(option for option in factor.options if option not in usual)
    return replace(factor, kernel=kernel_of(factor, frame), options=options)


def _learn(
    factor: Factor, name: str, frame: pd.DataFrame, counts: np.ndarray, fixed: Mapping[str, float]
) -> Variable:
    """Learn a factor, whose kernel is named, from training rows that each count `counts` times."""
    kinds: dict[str, Any] = {
        "pearson": Labels,
        "random": Labels,
        "linear": Numbers,
        "poly": Powers,
        "periodic": Periodic,
        "auto": Auto,
        **dict.fromkeys(RADIAL, Smooth),
    }
    variable: Variable = kinds[str(factor.kernel)](factor, name, frame, counts)
    variable.read_settings(fixed)
    return variable
