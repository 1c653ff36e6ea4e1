"""The spike: which terms may enter a model, and each model's prior probability."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaln

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_count
from iprior_pymc.data import table
from iprior_pymc.design.predictors import Predictors

# The sampler holds one row, as long as all the columns, for each column that is in the model.
MAX_STATE_CELLS = 25_000_000
# With nearly a term to each row of its rarer class, a probit can separate any noise, and Beta(1, 1)
# gives such models most of its mass. So a term needs this many rows, beyond the first few.
ROWS_A_TERM, FEW_TERMS = 2, 5


@dataclass(frozen=True)
class Space:
    """A prior on the terms that are in.

    Each term is in with its own probability, provided that its parents are. Forced and barred
    terms take no part in learning the probability that the others share.

    Attributes
    ----------
    probability : ndarray
        For each term: 1 if forced, 0 if barred, and NaN if learned under Beta(1, 1).
    parents : dict of int to list of int
        All the terms that each term needs.
    max_size : int
        The most free terms in one model.
    """

    probability: np.ndarray
    parents: dict[int, list[int]]
    max_size: int

    @cached_property
    def forced(self) -> np.ndarray:
        """The positions of the terms that are in every model."""
        return np.flatnonzero(self.probability == 1)

    @cached_property
    def free(self) -> np.ndarray:
        """The positions of the terms to choose among."""
        return np.flatnonzero((self.probability != 0) & (self.probability != 1))

    @cached_property
    def needs(self) -> dict[int, list[int]]:
        """`parents` among the free terms, as positions in `free`."""
        at = {term: i for i, term in enumerate(self.free.tolist())}
        return {at[t]: [at[p] for p in of if p in at] for t, of in self.parents.items() if t in at}

    @property
    def learned(self) -> bool:
        """Whether the free terms share an unknown probability."""
        return bool(np.isnan(self.probability).any())

    def eligible(self, gamma: np.ndarray) -> np.ndarray:
        """Mark, in boolean (model, free term) indicators, the terms whose parents are all in."""
        eligible = np.ones_like(gamma)
        for term, parents in self.needs.items():
            eligible[..., term] = gamma[..., parents].all(-1)
        return eligible

    def log_prior(self, gamma: np.ndarray) -> np.ndarray:
        """Give the log prior of each row of boolean (model, free term) indicators."""
        eligible, size = self.eligible(gamma), gamma.sum(-1)
        left_out = eligible & ~gamma
        if self.learned:
            value = betaln(1 + size, 1 + left_out.sum(-1))
        else:
            chance = self.probability[self.free]
            value = np.einsum("mt,t->m", gamma, np.log(chance))
            value += np.einsum("mt,t->m", left_out, np.log1p(-chance))
        return np.where((gamma & ~eligible).any(-1) | (size > self.max_size), -np.inf, value)

    def widen(self, values: np.ndarray) -> np.ndarray:
        """Extend values for the free terms (the last axis) to all terms: 1 if forced, else 0."""
        whole = np.zeros((*values.shape[:-1], len(self.probability)), values.dtype)
        whole[..., self.forced] = 1
        whole[..., self.free] = values
        return whole

    def second_stage(self, inclusion: np.ndarray) -> "Space":
        """Keep the terms with an inclusion probability of at least 0.5, each now at 0.5."""
        probability = np.where(self.probability == 1, 1, 0.5 * (inclusion >= 0.5))
        return replace(self, probability=_bar_orphans(probability, self.parents))


def read_space(
    predictors: Predictors,
    inclusion: Any,
    always: Any,
    hierarchy: bool,
    max_size: int | None,
    binary: bool = False,
) -> Space:
    """Turn the options of `Selection` into a `Space`."""
    probability = _probabilities(inclusion, predictors.terms)
    forced = _positions("always", always, predictors.terms)
    varies = np.bincount(predictors.term_of, predictors.sds) > 0
    parents = predictors.parents if hierarchy else {}
    parents = {term: [p for p in of if varies[p]] for term, of in parents.items()}
    forced += np.flatnonzero(probability == 1).tolist()
    forced += [parent for term in forced for parent in parents.get(term, [])]
    if clashes := [predictors.terms[term] for term in forced if probability[term] == 0]:
        raise InputError(f"{table.listing(clashes)} must always be in, but has inclusion 0.")
    probability[~varies] = 0
    probability[forced] = 1
    space = Space(_bar_orphans(probability, parents), parents, len(probability))
    return replace(space, max_size=_size_limit(predictors, space, max_size, binary))


def _size_limit(predictors: Predictors, space: Space, max_size: int | None, binary: bool) -> int:
    (n, p), free = predictors.centred.shape, len(space.free)
    widest = np.sort(np.bincount(predictors.term_of)[space.free])[::-1]
    forced = np.isin(predictors.term_of, space.forced).sum()
    room = int(np.searchsorted(forced + widest.cumsum(), MAX_STATE_CELLS / p, side="right"))
    if forced + widest[:1].sum() > MAX_STATE_CELLS / p:
        raise InputError(
            f"With {p:,} columns in all, a model can hold {MAX_STATE_CELLS // p:,}, too few for "
            "the widest term and the terms that are always in."
        )
    if max_size is not None:
        require_count("max_size", max_size)
        if room < min(max_size, free):
            raise InputError(f"With {p:,} columns, max_size is at most {room:,}; got {max_size:,}.")
        return int(max_size)
    if (expected := space.probability[space.free].sum()) > room:
        raise InputError(
            f"inclusion expects {expected:,.0f} terms in a model, and with {p:,} columns the limit "
            f"is {room:,}. Lower it, or leave it out so that it is learned."
        )
    if binary and space.learned:
        rarer = int(min(predictors.y.sum(), n - predictors.y.sum()))
        room = min(room, max(rarer // ROWS_A_TERM, FEW_TERMS))
    # Beta(1, 1) favours no size, and among exp(n) models of one size some interpolate any noise.
    sizes = np.arange(1, room + 1)
    crowded = np.log((free - sizes + 1) / sizes).cumsum() > max(n, 20)
    return int(crowded.argmax()) if space.learned and crowded.any() else room


def _bar_orphans(probability: np.ndarray, parents: dict[int, list[int]]) -> np.ndarray:
    orphans = [term for term, of in parents.items() if (probability[of] == 0).any()]
    probability[orphans] = 0
    return probability


def _probabilities(inclusion: Any, terms: list[str]) -> np.ndarray:
    if inclusion is None:
        return np.full(len(terms), np.nan)
    if isinstance(inclusion, pd.Series) and not isinstance(inclusion.index, pd.RangeIndex):
        inclusion = inclusion.to_dict()
    if isinstance(inclusion, Mapping):
        given = dict(
            zip(_positions("inclusion", inclusion, terms), inclusion.values(), strict=True)
        )
        if absent := [name for at, name in enumerate(terms) if at not in given]:
            raise InputError(f"inclusion has no probability for {table.listing(absent)}.")
        inclusion = [given[at] for at in range(len(terms))]
    values = np.asarray(inclusion, dtype=object)
    if values.shape not in ((), (len(terms),)):
        raise InputError(
            f"inclusion has {values.size} values, and the model has {len(terms)} terms: "
            f"{table.listing(terms)}."
        )
    for value in values.flat:
        if not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise InputError(f"inclusion must hold probabilities from 0 to 1; got {value!r}.")
    return np.broadcast_to(values, len(terms)).astype(float)


def _positions(option: str, names: Any, terms: list[str]) -> list[int]:
    """Find terms by name, whatever the spacing, backticks, ``C()`` or order of a product."""

    def key(name: str) -> tuple[str, ...]:
        parts = "".join(name.replace("`", "").split()).split(":")
        return tuple(sorted(part[2:-1] if part.startswith("C(") else part for part in parts))

    if names is None:
        return []
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    exact = {name: at for at, name in enumerate(terms)}
    loose = {key(name): at for name, at in exact.items()} if names else {}
    for name in names:
        if not isinstance(name, str) or (name not in exact and key(name) not in loose):
            raise InputError(
                f"{option} names {name!r}, which is not a term of the model. "
                f"The terms are {table.listing(terms, 20)}."
            )
    return [exact[name] if name in exact else loose[key(name)] for name in names]
