"""A fitted generalised linear model."""

from typing import Any, ClassVar, override

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.display import interval_name
from iprior_pymc.common.options import require_probability
from iprior_pymc.common.threads import with_model_threads
from iprior_pymc.families.ordinal import Ordinal
from iprior_pymc.results.base import DEFAULT_PROB, summarise_draws
from iprior_pymc.results.latent_predictions import LatentPredictor


@with_model_threads
class GLMFit(LatentPredictor):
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
        logit = f"log odds of {name}" if self.model.family.has_trials else f"logit of mean {name}"
        return {"identity": name, "log": f"log mean of {name}"}.get(link, logit)

    @property
    @override
    def _response_scale(self) -> str:
        name, family = self.model.formula.response.name, self.model.family
        if isinstance(family, Ordinal):
            return "probability"
        return f"P({name})" if family.has_trials else name

    @property
    @override
    def _log_base(self) -> float | None:
        return 1.0 if self.model.family.link in ("log", "logit") else super()._log_base

    @override
    def _residual_variance(self) -> float:
        model = self.model
        return model.family.latent_variance(
            np.average(model.y, weights=model.frequencies), self._extra
        )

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

        observed, usual = (
            model.y / model.trials,
            np.average(model.offset, weights=self._row_weights),
        )
        shift = usual - model.offset
        moved = {"log": observed * np.exp(shift), "identity": observed + shift}

        # A column that only the zeros follow takes its middle value.
        apart = [each for each in model._known_columns if each not in model.formula.predictors]
        held = {each: model.data[each].sort_values().iloc[len(model.y) // 2] for each in apart}

        def at_grid(grid: pd.DataFrame) -> pd.DataFrame:
            return self.predict(grid.assign(**held), prob=prob, new_groups="average", offset=usual)

        adjusted = regression.Series(
            self._response_scale + " at the mean offset" * bool(np.ptp(model.offset)),
            moved.get(model.family.link, observed),
            at_grid,
        )
        training = regression.Series(self._response_scale, observed, at_rows)
        interval = f"{interval_name(prob)} of the mean"
        interval += "".join(f",\nat {each} = {value}" for each, value in held.items())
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
