"""Checking a report by simulation: new data from the posterior, each fitted again."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from iprior_pymc.common import revisions
from iprior_pymc.common.errors import ConvergenceWarning, InputError, warn
from iprior_pymc.data import missing, table
from iprior_pymc.design.new_groups import Assignment
from iprior_pymc.engines.function import Part
from iprior_pymc.results.transforms import transform_of
from iprior_pymc.specs import refits
from iprior_pymc.specs.base import State

type Report = Callable[[Any], pd.DataFrame]

_COLUMNS = ["mean", "lower", "upper"]


def check(
    fit: Any,
    report: Report,
    simulate: Callable[[Any], State],
    null: float,
    rng: np.random.Generator,
    options: dict[str, Any],
    **running: Any,
) -> pd.DataFrame:
    """Run `running`'s ``total`` replicates, each fitted with these `options`.

    `simulate` gives a model's recipe, with responses drawn from a fit that holds one function.
    """
    shown = report(fit)
    if not (isinstance(shown, pd.DataFrame) and set(_COLUMNS) <= set(shown.columns)):
        raise InputError("The report must give a table with the columns mean, lower and upper.")
    truths = []

    def tasks() -> Iterator[tuple[Any, tuple[Any, ...]]]:
        for _ in range(running["total"]):
            truth = fit._one_draw(rng)
            with np.errstate(all="ignore"):
                truths.append(report(truth)["mean"].to_numpy())
            yield (
                _Replicate(type(fit.model), fit.model.revisions, simulate(truth)),
                (report, shown.index),
            )

    found = refits.fit_each(tasks(), _read, options, **running)
    refused = [each for each in found if isinstance(each, InputError)]
    if len(refused) > len(found) - 2:
        raise InputError(f"The simulated data could not be fitted. {refused[0]}")
    kept = [not isinstance(each, InputError) for each in found]
    tables, converged = zip(*(e for e in found if not isinstance(e, InputError)), strict=True)
    if refused or np.mean(converged) < 0.9:
        warn(
            f"Of {len(found):,} replicates, {len(refused):,} could not be fitted and are left out, "
            f"and {converged.count(False):,} did not converge.",
            ConvergenceWarning,
        )
    truth, (mean, lower, upper) = np.array(truths)[kept], np.moveaxis(np.array(tables), 2, 0)
    outcomes = {
        "bias": mean - truth,
        "coverage": (lower <= truth) & (truth <= upper),
        "power": (null < lower) | (upper < null),
    }
    columns = {"truth": pd.DataFrame(truth).mean()}
    for name, each in outcomes.items():
        values = pd.DataFrame(each, dtype=float).mask(np.isnan(mean + truth))
        columns |= {name: values.mean(), f"{name}_se": values.sem()}
    return pd.DataFrame(columns).set_axis(shown.index)


def simulator(
    model: Any, data: pd.DataFrame | None, rng: np.random.Generator
) -> Callable[[Any], State]:
    """Give `check`'s ``simulate`` for a kernel model, on its own rows or on `data`."""
    return partial(_simulated, recipe=_recipe(model, data), rng=rng)


class _Replicate:
    """A model that is built in its worker, and whose refusal is a result."""

    def __init__(self, kind: Any, in_force: frozenset[str], recipe: State) -> None:
        self.kind, self.in_force, self.recipe = kind, in_force, recipe

    def fit(self, **options: Any) -> Any:
        try:
            with revisions.only(self.in_force):
                return self.kind._from_recipe(self.recipe).fit(**options)
        except InputError as error:
            return error


def _read(fit: Any, report: Report, index: pd.Index) -> Any:
    if isinstance(fit, InputError):
        return fit
    found = report(fit)[_COLUMNS]
    return (found if found.index.equals(index) else found.reindex(index)).to_numpy(), fit.converged


def _recipe(model: Any, data: pd.DataFrame | None) -> State:
    """Give the model's recipe on the rows to simulate, each of which then occurs once."""
    recipe = model._recipe()
    if data is not None:
        if recipe.arrays:
            raise InputError(
                f"With data=, {table.listing(list(recipe.arrays))} must name a column."
            )
        frame, response = table.tidy(data), model.formula.response.columns
        used = [name for name in model.data.columns if name not in response]
        table.require_columns(used, frame.columns)
        for name, absent in missing.gaps_in(frame, used).items():
            table.refuse_rows(frame[name], absent, "missing values", "Give a complete design.")
        recipe = replace(recipe, data=frame[[c for c in model.data.columns if c in frame]])
    if hasattr(model, "frequencies") and (weights := model._row_options.get("weights")) is not None:
        counts = (
            table.numbers(table.row_values("weights", weights, recipe.data))
            if data is not None
            else model.frequencies
        )
        rows = np.repeat(np.arange(len(counts)), counts.astype(int))
        arrays = {key: each[rows] for key, each in recipe.arrays.items() if key != "weights"}
        recipe = State(recipe.options | {"weights": None}, recipe.data.iloc[rows], arrays)
    return replace(recipe, data=recipe.data.reset_index(drop=True))


def _simulated(truth: Any, recipe: State, rng: np.random.Generator) -> State:
    """Give the recipe with responses drawn from a fit that holds one function."""
    model, design = truth.model, truth.model.design
    frame, inputs = model._read_new(recipe.data, "average")
    assigned = Assignment.of(design, frame, inputs, 1, rng)
    f = assigned.pick(truth._function.typical(assigned.inputs, Part(augment=False)))[:, 0]
    logs = model.parameters.split(model.parameters.from_dataset(truth._fitted)[0])[0]
    for bar, own in zip(design.bars, model.parameters.bars, strict=True):
        group = design.variables[bar.factor].factor
        labels = [each.inputs[0](frame) for each in group.parts or [group]]
        groups = pd.MultiIndex.from_arrays(labels).factorize()[0]
        columns = bar.columns(design.variables, inputs) @ bar.triangle(logs[own])
        columns *= (inputs[bar.factor] < 0)[:, None]
        normals = rng.standard_normal((groups.max() + 1, columns.shape[1], f.shape[1]))
        f = f + np.einsum("re,reo->ro", columns, normals[groups])
    offset = model._new_offset(frame, recipe.arrays.get("offset"))
    values, more = truth._responses_at(frame, f + offset[:, None], recipe.arrays, rng)
    response, formula = model.formula.response, recipe.options["formula"]
    name = response.columns[0]
    if response.tree is not None or more:
        try:
            transform = transform_of(response)
        except InputError:
            transform = None
        argument = getattr(response.tree, "args", [None])[0]
        if transform and hasattr(argument, "id") and transform.log_base:
            values = transform.inverse(values)
        elif more or response.name != name:
            name = max(frame.columns, key=len) + "_simulated"
            formula = f"`{name}` ~{formula.partition('~')[2]}"
    data = recipe.data.assign(**{name: values})
    return State(recipe.options | {"formula": formula}, data, recipe.arrays | more)
