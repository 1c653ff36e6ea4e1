"""What every kernel model's fit says of its parameters and terms."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, override

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from iprior_pymc.common.display import interval_name
from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice, require_count, require_probability
from iprior_pymc.data import missing
from iprior_pymc.design.new_groups import Assignment, unseen_in_bars
from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.design.variables import Labels
from iprior_pymc.engines.function import FunctionPosterior, Part
from iprior_pymc.inference.groups import require_room
from iprior_pymc.inference.output import scalars
from iprior_pymc.results import lines
from iprior_pymc.results.base import DEFAULT_PROB, Fit, summarise_draws
from iprior_pymc.results.term_effects import TermEffects
from iprior_pymc.specs.kernel import KernelModel

_POOL = 500  # draws of a new group's effects, from which each such group takes its own


class TermsFit[M: KernelModel](Fit[M]):
    """The parameters, function and terms of a `KernelFit`."""

    @property
    def _natural(self) -> xr.Dataset:
        """The posterior of the parameters that users see, in their order."""
        posterior = self._fitted
        order = dict.fromkeys(
            [
                "intercept",
                *(g for g in self.model.parameters.groups if g != "sigma"),
                "psi",
                "sigma",
            ]
        )
        if not self.model.terms:
            del order["lambda"]
        return posterior[[name for name in order if name in posterior]]

    @property
    def estimates(self) -> pd.Series:
        """Point estimates or posterior means, by name."""
        means = {key: draws.mean() for key, draws in scalars(self._natural)}
        held = {k: v for k, v in self.model.fixed.items() if k in means or k != "intercept"}
        return pd.Series(means | held, name="estimate", dtype=float)

    def summary(self, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Tabulate the parameters.

        Parameters
        ----------
        prob : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``; after ``nuts`` also effective sample
            sizes and R-hat. After a point estimate they are the estimate, its standard error and
            a Wald interval, taken on the log scale for a positive parameter.
        """
        require_probability("prob", prob)
        if self._is_point:
            return self._point_summary(prob)
        return summarise_draws(self._natural, prob, diagnose=self.method == "nuts")

    @abstractmethod
    def _point_summary(self, prob: float) -> pd.DataFrame:
        """Give `summary` after a point estimate."""

    @abstractmethod
    def _parameter_draws(self) -> xr.Dataset:
        """Draw the parameters from a normal approximation to their posterior."""

    def _from_draws(self, found: pd.DataFrame, keys: Sequence[str], prob: float) -> pd.DataFrame:
        """Take the errors of the bars' parameters, and of these `keys`, from the posterior.

        The likelihood is flat at a scale of 0, so how large that may be rests on the prior.
        """
        keys = [*keys, *found.index[found.index.str.match(r"(sd|cor)\[")]]
        if keys := [key for key in dict.fromkeys(keys) if key not in self.model.fixed]:
            drawn = summarise_draws(self._parameter_draws(), prob, False).loc[keys]
            estimates = found["mean"][keys]
            found.loc[keys, "sd"] = np.hypot(drawn["sd"], drawn["mean"] - estimates)
            found.loc[keys, "lower"] = np.fmin(drawn["lower"], estimates)
            found.loc[keys, "upper"] = np.fmax(drawn["upper"], estimates)
        return found

    def _wald_table(self, sd: pd.Series, prob: float, unlogged: str) -> pd.DataFrame:
        """Tabulate estimates with normal intervals, on the log scale unless a key is `unlogged`."""
        estimates = self.estimates
        mean, reach = estimates.to_numpy(), np.outer([-1, 1], ndtri((1 + prob) / 2) * sd)
        with np.errstate(all="ignore"):
            scaled = mean * np.exp(reach / mean)
        ends = np.where(estimates.index.str.match(unlogged), mean + reach, scaled)
        ends = np.where(estimates.index.str.match("hurst"), ends.clip(0, 1), ends)
        ends = np.where(estimates.index == "rho", ends.clip(-1, 1), ends)
        return pd.DataFrame({"mean": estimates, "sd": sd, "lower": ends[0], "upper": ends[1]})

    def _rows(
        self, new: pd.DataFrame | None, new_groups: str | None, offset: Any
    ) -> tuple[pd.DataFrame, Inputs, np.ndarray]:
        """Read new rows, or the training rows, with their inputs and offset."""
        model = self.model
        if new is None and offset is None:
            offset = model._training_values("offset", 0.0)
        frame, inputs = model._read_new(model.data if new is None else new, new_groups)
        return frame, inputs, model._new_offset(frame, offset)

    @property
    @abstractmethod
    def _function(self) -> FunctionPosterior:
        """The posterior of f."""

    @missing.in_place
    def sample_f(
        self,
        new: pd.DataFrame | None = None,
        draws: int = 100,
        seed: int | None = None,
        *,
        new_groups: str = "error",
        offset: Any = None,
        augment: bool = True,
    ) -> pd.DataFrame:
        """Draw whole functions from the posterior on the link's scale, with intercept and offset.

        Parameters
        ----------
        new : pandas.DataFrame, optional
            By default the training rows.
        draws : int
        seed : int, optional
        new_groups : {"error", "average"}
            With ``"average"``, in each draw an unseen level takes the place of a seen one, and
            each unseen group of a bar has effects of its own.
        offset, augment
            As in `predict`.

        Returns
        -------
        pandas.DataFrame
            One column for each draw, with the index of `new`. For a probit model of more than two
            classes, ``result[label]`` is that table for one class, and those tables sum to zero.
        """
        require_count("draws", draws)
        (frame, inputs, shift), rng = (
            self._rows(new, new_groups, offset),
            np.random.default_rng(seed),
        )
        assigned, classes = (
            Assignment.of(self.model.design, frame, inputs, draws, rng),
            self._classes or [],
        )
        require_room(draws, len(assigned.owners) * max(len(classes) - 1, 1))
        function, design, shared = self._function, self.model.design, rng.integers(2**63)
        drawn = function.sample(
            assigned.inputs, Part.whole(augment), draws, np.random.default_rng(shared)
        )
        for blocks, at, groups in unseen_in_bars(
            design, frame.iloc[assigned.owners], assigned.inputs
        ):
            of_bars = partial(
                function.sample, take(assigned.inputs, at), Part(blocks, False, False)
            )
            pool = of_bars(size := max(2 * draws, _POOL), rng)
            picks = np.array([rng.choice(size, draws, False) for _ in range(groups.max() + 1)])
            drawn[at] -= of_bars(draws, np.random.default_rng(shared))
            drawn[at] += np.take_along_axis(pool, picks[groups, :, None], axis=1)
        drawn = assigned.pick(drawn) + shift[:, None, None]
        if drawn.shape[2] == 1:
            return pd.DataFrame(drawn[..., 0], frame.index)
        columns = pd.MultiIndex.from_product([classes, range(draws)])
        return pd.DataFrame(drawn.mT.reshape(len(frame), len(columns)), frame.index, columns)

    def _residual_variance(self) -> float:
        """Give the variance, on the link's scale, that no term explains."""
        return np.nan

    def _weighted(self, values: np.ndarray, rows: np.ndarray, latent: np.ndarray) -> np.ndarray:
        """Multiply `values`, as (rows, columns, outputs), by a root of the Fisher information.

        `rows` are positions of training rows, and `latent` their fitted (rows, outputs), with any
        offset.
        """
        return np.nan * values

    @cached_property
    def _term_effects(self) -> TermEffects:
        return TermEffects(self._function)

    @property
    def _classes(self) -> list[Any] | None:
        return getattr(self.model, "classes", None)

    def _tabulate(self, part: lines.Coefficient, index: pd.Index, prob: float) -> pd.DataFrame:
        return lines.tabulate(self._term_effects, part, index, prob, self._classes)

    @property
    def _response_scale(self) -> str:
        """What a mean response is, for a plot's axis."""
        return self.model.formula.response.name

    @property
    def _effect_scale(self) -> str:
        return self.model.formula.response.name

    @override
    def _effect(self, term: str, rows: pd.DataFrame, prob: float) -> pd.DataFrame:
        part = lines.effect_at(
            self._term_effects, self.model.terms.index(term), self.model.data, rows
        )
        return self._tabulate(part, rows.index, prob)

    @override
    def _term_slopes(self, term: str, prob: float) -> pd.DataFrame | None:
        at = self.model.terms.index(term)
        return lines.term_slopes(self._term_effects, at, prob, self._classes)

    def slopes(self, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Give the slope in each input of a linear main effect, averaged over its interactions.

        Parameters
        ----------
        prob : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, in the data's units. A curve has
            a slope in each of its first differences, named by the later point.
        """
        return lines.slopes(self._term_effects, prob, self._classes)

    def group_effects(
        self, factor: str | None = None, prob: float = DEFAULT_PROB, *, centred: bool = False
    ) -> pd.DataFrame:
        """Give each group's own intercept, and its slope in each number that it interacts with.

        Smooth terms and other factors are averaged over, unless the group lies within one level.

        Parameters
        ----------
        factor : str, optional
            By default the one with the most levels.
        prob : float
            The probability of the intervals.
        centred : bool
            Whether the linear inputs are at their means, and not at 0.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, indexed by coefficient and level:
            ``result.loc["intercept"]`` has a row for each group.
        """
        require_probability("prob", prob)
        model, design = self.model, self.model.design
        factors = {
            v.factor.name: k for k, v in enumerate(design.variables) if isinstance(v, Labels)
        }
        if not factors:
            raise InputError(f"{model.formula.text} has no factor, so there are no groups.")
        if factor is None:
            factor = max(factors, key=lambda name: len(design.variables[factors[name]].values))
        require_choice("factor", factor, factors)
        levels = lines.level_index(design, factors[factor], model.data)
        parts = lines.group_lines(design, factors[factor], centred)
        tables = [self._tabulate(part, levels, prob) for part in parts.values()]
        names = ["intercept" if n is None else f"`{n}`" if n == "intercept" else n for n in parts]
        return pd.concat(tables, keys=names, names=["coefficient"])

    def plot_group_effects(
        self,
        factor: str | None = None,
        *,
        prob: float = DEFAULT_PROB,
        centred: bool = False,
        ax: Any = None,
    ) -> Any:
        """Draw `group_effects`, in a panel for each of the first 12 coefficients.

        Parameters
        ----------
        factor, prob, centred
            As in `group_effects`.
        ax : matplotlib.axes.Axes or a sequence of them, optional
            One for each coefficient.

        Returns
        -------
        matplotlib.axes.Axes, or a Figure if there are several panels
        """
        from iprior_pymc.plots.term_plots import plot_groups

        return plot_groups(
            self.group_effects(factor, prob, centred=centred), interval_name(prob), ax
        )

    def _facts(self) -> dict[str, str]:
        return super()._facts() | {"solver": str(self._results.attrs["solver"])}
