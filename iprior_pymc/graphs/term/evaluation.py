"""An I-prior term's values at any inputs: as a tensor, or from the draws in a trace."""

from collections.abc import Iterator
from typing import Any, NamedTuple, override

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.rows import chunks
from iprior_pymc.design import new_groups
from iprior_pymc.design.nesting import completed
from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.engines.function import FunctionPosterior, Part, as_joint
from iprior_pymc.engines.latent.space import Space
from iprior_pymc.graphs.function import function
from iprior_pymc.kernels import Array
from iprior_pymc.parameters.definitions import group_of
from iprior_pymc.results.term_effects import TermEffects

_CHECKED_ROWS = 50


class Draws(NamedTuple):
    """A term's parameters, with one row for each draw, and the chains and draws they came from."""

    coefficients: np.ndarray
    shapes: np.ndarray
    w: np.ndarray
    coords: dict[str, Any]

    def values(self, space: Space, inputs: Inputs) -> np.ndarray:
        """Give f as (draws, rows), at inputs with no unseen level."""
        return space.values(inputs, self.coefficients, self.shapes, self.w[..., None])[..., 0].T


class OverTrace(FunctionPosterior):
    """The posterior that a trace's `draws` make up. It has no intercept, and is not augmented."""

    def __init__(self, space: Space, draws: Draws) -> None:
        self.space, self.design, self._draws = space, space.design, draws

    def _values(self, inputs: Inputs, part: Part) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        blocks = np.ones(len(self.design.blocks)) * part.blocks
        return in_chunks(self.space, inputs, self._draws, blocks)

    @override
    def summary(self, inputs: Inputs, part: Part, prob: float) -> np.ndarray:
        summary = np.empty((4, len(inputs[0]), 1))
        for rows, f in self._values(inputs, part):
            summary[:, rows, 0] = summarise(f, prob)
        return summary

    @override
    def joint(self, inputs: Inputs, part: Part) -> np.ndarray:
        joint = np.empty((len(inputs[0]), 1 + len(self._draws.w), 1))
        for rows, f in self._values(inputs, part):
            joint[rows, :, 0] = as_joint(f.T)
        return joint


def summarise(f: np.ndarray, prob: float) -> np.ndarray:
    """Give the mean, sd and central interval of (draws, rows)."""
    ends = np.quantile(f, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    return np.array([f.mean(axis=0), f.std(axis=0), *ends])


def of_term(
    effects: TermEffects, at: int, frame: pd.DataFrame, inputs: Inputs, count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield positions of rows, and one term's effect there in each of an `OverTrace`'s draws."""
    effects.require_identified([at])
    unseen = new_groups.unseen(effects.design, inputs)
    for rows in (np.flatnonzero(unseen), np.flatnonzero(~unseen)):
        for some in (rows[part] for part in chunks(len(rows), count // 4)):
            own, rng = take(inputs, some), np.random.default_rng(0)
            assigned = new_groups.Assignment.of(effects.design, frame.iloc[some], own, count, rng)
            filled = completed(effects.design, effects.design.terms[at], assigned.inputs)
            joint = effects.values([at], filled).joint[..., 0]
            yield some, assigned.pick(joint[:, :1] + np.sqrt(count) * joint[:, 1:]).T


def read(space: Space, name: str, trace: Any) -> Draws:
    """Take the draws of the term with this name, and refuse those of some other term."""
    if not isinstance(trace, xr.DataTree | xr.Dataset):
        raise TypeError(f"The trace must be what pm.sample returns, not {type(trace).__name__}.")
    if isinstance(trace, xr.DataTree):
        trace = (trace["posterior"] if "posterior" in trace.children else trace).to_dataset()
    parameters = space.parameters
    stored = (parameters.groups[each].stored or each for each in map(group_of, parameters.keys))
    needed = [f"{name}::{each}" for each in dict.fromkeys(["w", *stored])]
    if missing := [each for each in needed if each not in trace]:
        raise InputError(
            f"The trace lacks {', '.join(missing)}. Give the draws of the model that holds the "
            "term: what pm.sample returned, or trace.prior."
        )
    if "sample" in trace.dims:  # as az.extract gives
        trace = trace.drop_vars(["sample", "chain", "draw"]).rename_dims(sample="draw")
    trace = trace.expand_dims([dim for dim in ("chain", "draw") if dim not in trace.dims])
    own = trace[needed].transpose("chain", "draw", ...)
    prefixed = [str(each) for each in own.variables if str(each).startswith(f"{name}::")]
    own = own.rename({each: each.removeprefix(f"{name}::") for each in prefixed})
    foreign = InputError(
        f"The trace's {name!r} is not this term: it had another formula, options or rows."
    )
    try:
        logs, signs = parameters.split(parameters.from_dataset(own))
        w = own["w"].to_numpy().reshape(len(logs), space.size)
    except (KeyError, ValueError):
        raise foreign from None
    coords = {dim: own[dim].to_numpy() for dim in ("chain", "draw")}
    draws = Draws(parameters.coefficients(logs, signs), parameters.shape(logs), w, coords)
    if name in trace:
        recorded = trace[name].isel(chain=0, draw=0).to_numpy()[:_CHECKED_ROWS]
        inputs = take(space.design.inputs, space.design.cell_of_row[:_CHECKED_ROWS])
        first = Draws(draws.coefficients[:1], draws.shapes[:1], w[:1], coords)
        found = first.values(space, inputs)[0]
        if found.shape != recorded.shape or abs(found - recorded).max() > 1e-4 * abs(found).max():
            raise foreign
    return draws


def in_chunks(
    space: Space, inputs: Inputs, draws: Draws, blocks: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield positions of rows, and the sum of the marked `blocks` of f there as (draws, rows).

    In each draw an unseen level takes the place of one seen level, chosen by its share of the rows.
    """
    draws = draws._replace(coefficients=draws.coefficients * blocks)
    count, unseen = len(draws.w), new_groups.unseen(space.design, inputs)
    width = max(count, space.width) * len(blocks) // 4
    seen, new = np.flatnonzero(~unseen), np.flatnonzero(unseen)
    for part in chunks(len(seen), width):
        yield seen[part], draws.values(space, take(inputs, seen[part]))
    if len(new):
        substitutes = new_groups.Substitutes(space.design)
        quantiles = (np.random.default_rng(0).permutation(count)[:, None] + 0.5) / count
        for part in chunks(len(new), width * substitutes.most(take(inputs, new))):
            expanded, _, weights = substitutes.expand(take(inputs, new[part]))
            chosen = np.searchsorted(np.cumsum(weights), quantiles + np.arange(len(new[part])))
            yield new[part], np.take_along_axis(draws.values(space, expanded), chosen, axis=1)


def tensor(space: Space, inputs: Inputs, logs: Array, coefficients: Array, w: Array) -> Array:
    """Give f as a tensor. An unseen level gets the average over the seen ones."""
    rows, owners, weights = len(inputs[0]), None, None
    if new_groups.unseen(space.design, inputs).any():
        inputs, owners, weights = new_groups.Substitutes(space.design).expand(inputs)
    values = function(space, coefficients, space.parameters.shape(logs), w[:, None], inputs)[:, 0]
    return values if owners is None else pt.zeros(rows)[owners].inc(weights * values)
