"""A fitted generalised linear model."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, ClassVar, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.display import interval_name
from iprior_pymc.common.errors import InputError, advise
from iprior_pymc.common.options import require_choice, require_count, require_probability
from iprior_pymc.data import missing, table
from iprior_pymc.design import effects
from iprior_pymc.engines.function import Part
from iprior_pymc.engines.latent import responses
from iprior_pymc.engines.latent.function import DRAWS
from iprior_pymc.families.base import read_trials
from iprior_pymc.families.ordinal import Ordinal
from iprior_pymc.results import scores
from iprior_pymc.results.base import DEFAULT_PROB, summarise_draws
from iprior_pymc.results.latent import LatentFit
from iprior_pymc.specs.glm import GLMSpec


class GLMFit(LatentFit[GLMSpec]):
    """The result of `GLM.fit`."""

    _POINT_METHODS: ClassVar = {
        "laplace": "Laplace's normal approximation, at weighted values of the scales"
    }

    @property
    @override
    def _natural(self) -> xr.Dataset:
        derived = self.model.family.derived(np.ones(len(self.model.family.keys)))
        return super()._natural.merge(self._fitted[list(derived)])

    @property
    @override
    def _errors(self) -> pd.Series:
        errors = super()._errors
        if len(derived := self.estimates.index.difference(errors.index)):
            drawn = summarise_draws(self._all_draws[list(self._natural)], DEFAULT_PROB, False)
            errors = pd.concat([errors, drawn["sd"][derived]])
        return errors

    def _nodes(
        self, new: pd.DataFrame | None, new_groups: str, offset: Any, draws: int, augment: bool
    ) -> tuple[pd.DataFrame, Iterator[responses.Nodes]]:
        require_count("draws", draws)
        frame, inputs, shift = self._rows(new, new_groups, offset)
        return frame, responses.nodes(self._function, inputs, Part.whole(augment), shift, draws)

    def _trials(self, frame: pd.DataFrame, is_training: bool, given: Any) -> np.ndarray:
        model = self.model
        if given is not None and not model.family.has_trials:
            raise InputError(f'trials needs family="binomial", and not {model.family_name!r}.')
        if given is None:
            given = model.trials if is_training else model._row_options.get("trials", 1)
            if np.ndim(given) and not is_training:
                raise InputError("The model's trials were an array: pass trials= for new rows.")
        return read_trials(table.row_values("trials", given, frame))

    @missing.in_place
    def predict(
        self,
        new: pd.DataFrame | None = None,
        kind: str = "mean",
        prob: float | None = None,
        *,
        new_groups: str = "error",
        offset: Any = None,
        trials: Any = None,
        draws: int = DRAWS,
        augment: bool = True,
    ) -> pd.DataFrame:
        """Predict the mean response, a new observation or the linear predictor.

        Parameters
        ----------
        new : pandas.DataFrame, optional
            By default the training rows. A row with a missing value gives NaN.
        kind : {"mean", "response", "link"}
            The mean of a binomial response is the probability of the event, and a new response is
            a count of events. An ordinal response counts the classes from 0.
        prob : float, optional
            The probability of the intervals; by default 0.9. One for counts covers at least that.
        new_groups : {"error", "average"}
            For a level that training did not see, ``"average"`` averages over the seen ones, and
            their spread enters the interval.
        offset, trials : str, float or array_like, optional
            By default the model's own columns, read from `new`.
        draws : int
            The most posterior draws to use, after ``nuts`` or ``advi`` or for classes' intervals.
        augment : bool
            Whether a new input brings a weight of its own to each smooth term, as in `Regression`.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, with the index of `new`. The mean of
            an ordinal response is each class's probability, laid out as `Probit` does.
        """
        require_choice("kind", kind, ("mean", "response", "link"))
        require_probability("prob", level := DEFAULT_PROB if prob is None else prob)
        family = self.model.family
        if kind == "mean" and isinstance(family, Ordinal):
            return self._predict_classes(new, prob, new_groups, offset, draws, augment)
        frame, nodes = self._nodes(new, new_groups, offset, draws, augment)
        summary = np.empty((4, len(frame)))
        sizes = self._trials(frame, new is None, trials) if kind == "response" else np.ones(0)
        for at in nodes:
            if kind == "response":
                summary[:, at.rows] = responses.of_response(family, at, sizes[at.rows], level)
            elif kind == "mean":
                summary[:, at.rows] = responses.of_mean(family, at, level)
            else:
                summary[:, at.rows] = responses.of_link(at, level)
        return effects.tabulate(summary, frame.index)

    def _predict_classes(
        self,
        new: pd.DataFrame | None,
        prob: float | None,
        new_groups: str,
        offset: Any,
        draws: int,
        augment: bool,
    ) -> pd.DataFrame:
        require_count("draws", draws)
        (frame, inputs, shift), model = self._rows(new, new_groups, offset), self.model
        rows = inputs, Part.whole(augment), shift, draws
        summary = np.empty((4, len(frame), len(model.classes)))
        for at in responses.nodes(self._function, *rows):
            summary[0, at.rows] = responses.of_classes(model.family, at)
        if prob is None:
            return pd.DataFrame(summary[0], frame.index, model.classes)
        for at in responses.nodes(self._function.spread, *rows):
            estimate = summary[0, at.rows]
            summary[:, at.rows] = responses.about_classes(model.family, at, estimate, prob)
        tables = [pd.DataFrame(each, frame.index, model.classes) for each in summary]
        return pd.concat(tables, axis=1, keys=effects.STATISTICS)

    @missing.in_place_with_response
    def log_predictive(
        self,
        new: pd.DataFrame,
        *,
        new_groups: str = "error",
        offset: Any = None,
        trials: Any = None,
        draws: int = DRAWS,
        augment: bool = True,
    ) -> pd.Series:
        """Give the log-density of each new row's response, averaged over the posterior.

        Parameters
        ----------
        new : pandas.DataFrame
            Rows that include the response.
        new_groups, offset, trials, draws, augment
            As in `predict`.

        Returns
        -------
        pandas.Series
        """
        model, (frame, nodes) = self.model, self._nodes(new, new_groups, offset, draws, augment)
        table.require_columns(model.formula.response.columns, frame.columns)
        sizes, logs = self._trials(frame, False, trials), np.empty(len(frame))
        observed = np.column_stack([model.family.read(model.formula.response(frame), sizes), sizes])
        for at in nodes:
            logs[at.rows] = responses.log_density(model.family, at, observed[at.rows])
        return pd.Series(logs, frame.index, name="log_predictive")

    @missing.in_place
    def classify(self, new: pd.DataFrame | None = None, **options: Any) -> pd.Series:
        """Give each row's most probable class, for an ordinal response.

        Parameters
        ----------
        new : pandas.DataFrame, optional
        **options
            ``new_groups``, ``offset``, ``draws`` and ``augment``, as in `predict`.

        Returns
        -------
        pandas.Series
        """
        if not isinstance(self.model.family, Ordinal):
            raise InputError("classify needs an ordinal response. Use predict.")
        return scores.most_probable(self.predict(new, **options), self.model.formula.response.name)

    @missing.dropped
    def score(self, new: pd.DataFrame | None = None, **options: Any) -> pd.Series:
        """Score an ordinal model's predictions against the observed classes, as `Probit` does.

        Parameters
        ----------
        new : pandas.DataFrame, optional
            Rows that include the response; by default the training rows.
        **options
            ``new_groups``, ``offset``, ``draws`` and ``augment``, as in `predict`.

        Returns
        -------
        pandas.Series
            ``error_rate``, ``brier`` and ``log_loss``.
        """
        model = self.model
        if not isinstance(model.family, Ordinal):
            raise InputError("score needs an ordinal response. Use log_predictive.")
        frame = model.data if new is None else table.tidy(new)
        table.require_columns(model.formula.response.columns, frame.columns)
        counts = model.response.count(model.formula.response(frame))
        return scores.summarise(self.predict(new, **options).to_numpy(), counts)

    @override
    def _quantile_residuals(self, uniforms: np.ndarray) -> np.ndarray:
        model, residuals = self.model, np.empty(len(uniforms))
        for at in self._nodes(None, "error", None, DRAWS, False)[1]:
            own = model.problem.responses[at.rows], uniforms[at.rows]
            residuals[at.rows] = responses.quantile_residuals(model.family, at, *own)
        return residuals

    @override
    def _fitted_values(self) -> pd.Series:
        return self.predict(kind="link", augment=False)["mean"].rename(
            f"fitted {self._effect_scale}"
        )

    @property
    @override
    def _effect_scale(self) -> str:
        name, link = self.model.formula.response.name, self.model.family.link
        if isinstance(self.model.family, Ordinal):
            return f"latent score of {name}"
        return {"identity": name, "log": f"log mean of {name}"}.get(link, f"log odds of {name}")

    @property
    @override
    def _response_scale(self) -> str:
        name, family = self.model.formula.response.name, self.model.family
        if isinstance(family, Ordinal):
            return "probability"
        return f"P({name})" if family.has_trials else name

    @cached_property
    def _extra(self) -> np.ndarray:
        """The estimate or posterior median of each of the family's parameters."""
        parameters = self.model.parameters
        return np.median(parameters.from_dataset(self._natural)[:, parameters.extra], axis=0)

    @override
    def _response_mean(self, latent: np.ndarray, normals: np.ndarray) -> np.ndarray:
        joint = self._function.joint_extra()
        extra = np.exp(joint @ normals[: joint.shape[1]])
        means = self.model.family.inverse_link(latent[..., 0], extra)
        return means if means.ndim == latent.ndim else means[..., None]

    @property
    @override
    def _mean_offset(self) -> float:
        # The design counts a row by its exposure, which would pull the mean to the largest rows.
        return float(np.average(self.model.offset, weights=self.model.trials))

    @override
    def _residual_variance(self) -> float:
        return self.model.family.latent_variance(self.model.y, self._extra)

    @override
    def _weighted(self, values: np.ndarray, rows: np.ndarray, latent: np.ndarray) -> np.ndarray:
        y, trials = self.model.problem.responses[rows].T
        information = self.model.family.information(y, trials, latent[:, 0], self._extra)
        return np.sqrt(information)[:, None, None] * values

    def _check_family(self) -> None:
        """Warn if the fitted rows show that the family is wrong, and keep that in the notes."""
        family = self.model.family
        if not family.is_checked:
            return
        mean, variance = self._at_units()[:, self.model.unit_of_row]
        means = family.inverse_link(mean + variance / 2, np.zeros(0))
        for doubt in family.doubts(self.model.y, means, means * variance):
            self._results.attrs["notes"] = "\n".join([*self.notes, doubt])
            advise(f"Column {self.model.formula.response.name!r}: {doubt}")

    def plot(
        self,
        x: str | None = None,
        by: str | None = None,
        *,
        prob: float = DEFAULT_PROB,
        ax: Any = None,
    ) -> Any:
        """Draw the data with the fitted mean, or the probability of each class, and its band.

        Parameters
        ----------
        x, by, prob, ax
            As in `RegressionFit.plot`. Curves are drawn at the mean offset, to which counts are
            scaled, and a binomial response is shown as a share of its trials.

        Returns
        -------
        matplotlib.axes.Axes, or a Figure if there are several panels
        """
        from iprior_pymc.plots import probit, probit_panels, regression

        require_probability("prob", prob)
        model, name = self.model, self.model.formula.response.name
        if isinstance(model.family, Ordinal) or (
            model.family.has_trials and model.trials.max() == 1
        ):
            keys = model.response.keys
            names = [f"P({name} = {key})" for key in keys]
            rows = model.design, model.data, model.counts, model.offset
            shown = probit_panels.Classes(*rows, keys, names, self._class_probabilities)
            return probit.plot(shown, None, x, None, by, None, prob, ax)

        def at_rows(rows: np.ndarray) -> pd.DataFrame:
            return self.predict(model.data.iloc[rows], prob=prob, offset=model.offset[rows])

        observed, usual = model.y / model.trials, self._mean_offset
        shift = usual - model.offset
        moved = {"log": observed * np.exp(shift), "identity": observed + shift}
        adjusted = regression.Series(
            self._response_scale + " at the mean offset" * bool(np.ptp(model.offset)),
            moved.get(model.family.link, observed),
            partial(self.predict, prob=prob, new_groups="average", offset=usual),
        )
        training = regression.Series(self._response_scale, observed, at_rows)
        interval = f"{interval_name(prob)} of the mean"
        return regression.plot(model.design, model.data, training, adjusted, x, by, interval, ax)

    def _class_probabilities(
        self, new: pd.DataFrame, prob: float | None = None, **options: Any
    ) -> pd.DataFrame:
        """Predict an ordinal or binary response in the layout of `ProbitFit.predict`."""
        found = self.predict(new, prob=prob, **options)
        if isinstance(self.model.family, Ordinal):
            return found
        other = (1 - found[["mean", "sd", "upper", "lower"]]).assign(sd=found["sd"])
        both = np.stack([other, found], axis=2)[:, : 1 if prob is None else None]
        return pd.DataFrame(both.reshape(len(new), -1))
