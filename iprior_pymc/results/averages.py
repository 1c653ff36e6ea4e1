"""What an average over the training rows needs besides f, and the mean response over them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from iprior_pymc.common.rows import distinct
from iprior_pymc.design.averaging import Sample, Setting
from iprior_pymc.engines.latent.function import DRAWS, LatentFunction
from iprior_pymc.results.population import Population
from iprior_pymc.results.term_effects import TermEffects

_VALUES = 6e6  # means times rows times draws
_FEWEST_DRAWS, _FEWEST_ROWS, _CHECKING_DRAWS = 400, 100, 16
_CLASS_COST = 10  # of a probability among more than two classes, against that of exp(f)


class Rows(NamedTuple):
    """The training rows, as they enter an average.

    Attributes
    ----------
    data : pandas.DataFrame
    weights : ndarray
    columns : list of str
        Those that `read` depends on.
    read : callable
        From the positions of some rows and their table, in which columns may have been set, to
        the offset and then the family's known columns, as (columns, rows).
    """

    data: pd.DataFrame
    weights: np.ndarray
    columns: list[str]
    read: Callable[[np.ndarray, pd.DataFrame], np.ndarray]

    def at(self, given: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
        """Read some rows under each setting, as (columns, settings or 1, rows)."""
        frame, names = self.data.iloc[rows], [name for name in given if name in self.columns]
        settings = given[names].to_dict("records") if names else [{}]
        return np.stack([self.read(rows, frame.assign(**each)) for each in settings], axis=1)

    def mean_offsets(self, given: pd.DataFrame) -> np.ndarray:
        """Average the offset under each setting."""
        rows = np.arange(len(self.data))
        parts = [
            given[at : at + 1] for at in range(len(given) if {*given} & {*self.columns} else 1)
        ]
        return np.array(
            [np.average(self.at(each, rows)[0, 0], weights=self.weights) for each in parts]
        )


type ResponseDraws = Callable[[Population], np.ndarray]
"""Draws of a population's mean responses, of each kind that `Population.draws` gives."""


def response_draws(function: LatentFunction, rows: Rows, setting: Setting) -> np.ndarray:
    """Draw the mean response over the training rows, as (kinds, settings, draws, outputs).

    If there are too many rows, every draw takes a sample of them. A few draws take them all, to
    show which rows matter most, and to measure the sample's error and remove it.
    """
    design, link, every = function.design, function.link, np.arange(len(rows.data))
    sides = rows.read(every, rows.data)
    free = [v.codes for k, v in enumerate(design.variables) if k not in setting.known]
    if {*setting.given} & {*rows.columns}:
        free += [pd.factorize(rows.data[name], sort=True)[0] for name in rows.columns]
    examples, codes = distinct([*free, *sides])
    whole = Sample(examples, np.bincount(codes, rows.weights) / rows.weights.sum())
    # f's own averages count a row by its exposure, and the average of the predictions does not.
    ratios = (np.bincount(codes, design.counts) / whole.weights)[codes]

    one = link.outputs(sides[1:, :1], np.zeros((1, link.functions)), function.extra_draws(1))
    cost = len(setting.given) * max(one.shape[-1] - 1, 1) * _CLASS_COST ** (link.functions > 1)
    draws = int(max(_VALUES / cost / min(len(examples), _FEWEST_ROWS), _FEWEST_DRAWS))
    function = function.with_draws(draws := min(draws + draws % 2, function.joint_draws, DRAWS))
    most = int(max(_VALUES / cost / draws, _FEWEST_ROWS))

    def responses(function: LatentFunction, sample: Sample) -> Iterator[np.ndarray]:
        """Yield some settings at a time, as (rows, kinds, settings, draws, outputs)."""
        fewer = Population(TermEffects(function), setting)
        centres, extra = fewer.draws(), function.extra_draws(function.joint_draws)
        for at, deviations in fewer.deviations(sample.rows, sample.weights * ratios[sample.rows]):
            own: Any = rows.at(setting.given[at], sample.rows)[..., None]
            latent = deviations + (centres[:, at, None] + own[0, ..., None])
            latent = latent @ link.contrasts if link.functions > 1 else latent
            yield np.moveaxis(link.outputs(own[1:], latent, extra), 2, 0)

    def average(function: LatentFunction, sample: Sample) -> np.ndarray:
        return np.hstack([_mean(sample, each) for each in responses(function, sample)])

    if len(examples) <= most:
        return average(function, whole)
    few, means = function.with_draws(_CHECKING_DRAWS), []

    def checked() -> Iterator[np.ndarray]:
        for each in responses(few, whole):
            means.append(_mean(whole, each))
            yield each

    sample = whole.thinned(most, checked())
    right, found = (e.mean(axis=2, keepdims=True) for e in (np.hstack(means), average(few, sample)))
    return average(function, sample) * (right / np.where(found == 0, 1, found))


def _mean(sample: Sample, values: np.ndarray) -> np.ndarray:
    return np.einsum("r,r...->...", sample.weights, values)
