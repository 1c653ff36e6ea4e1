"""A fitted probit model."""

from functools import partial
from typing import Any, ClassVar, override

import pandas as pd
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.threads import with_model_threads
from iprior_pymc.data import missing
from iprior_pymc.engines.latent.function import DRAWS
from iprior_pymc.results.base import DEFAULT_PROB
from iprior_pymc.results.latent_predictions import LatentPredictor


@with_model_threads
class ProbitFit(LatentPredictor):
    """The result of `Probit.fit`."""

    _POINT_METHODS: ClassVar = dict.fromkeys(
        ("ep", "vem"), "EP's normal approximation, at weighted values of the scales"
    )

    @missing.in_place
    def sample_probabilities(
        self,
        new: pd.DataFrame | None = None,
        draws: int = DRAWS,
        seed: int | None = None,
        *,
        new_groups: str = "error",
        offset: Any = None,
        augment: bool = True,
    ) -> xr.DataArray:
        """Draw the probabilities of all rows jointly, for odds ratios and other comparisons.

        Parameters
        ----------
        new, draws, seed, new_groups, offset, augment
            As in `sample_f`.

        Returns
        -------
        xarray.DataArray
            With dimensions ``draw``, ``row`` (the index of `new`) and ``class``.
        """
        drawn = self.sample_f(
            new, draws, seed, new_groups=new_groups, offset=offset, augment=augment
        )
        link = self._function.link
        scores = drawn.to_numpy().reshape(len(drawn), len(link.contrasts), draws).transpose(2, 0, 1)
        coords = {"row": drawn.index.to_flat_index().rename("row"), "class": self.model.classes}
        values = link.probabilities(scores @ link.contrasts)
        return xr.DataArray(values, coords, ("draw", "row", "class"), name="probability")

    @override
    def _fitted_values(self) -> pd.Series:
        predicted = self.predict()
        if len(predicted.columns) == 2:
            return predicted.iloc[:, 1].rename(f"fitted {self.model._probability_name(1)}")
        return predicted.max(axis=1).rename("fitted probability of the most probable class")

    @property
    @override
    def _effect_scale(self) -> str:
        if len(self.model.classes) == 2:
            return f"probit of {self.model._probability_name(1)}"
        return "latent score"

    @property
    @override
    def _response_scale(self) -> str:
        return self.model._probability_name(1) if len(self.model.classes) == 2 else "probability"

    @override
    def _residual_variance(self) -> float:
        return 1.0

    def plot(
        self,
        kind: str | None = None,
        *,
        x: str | None = None,
        y: str | None = None,
        by: str | None = None,
        classes: Any = None,
        prob: float = DEFAULT_PROB,
        ax: Any = None,
    ) -> Any:
        """Draw the fit.

        Parameters
        ----------
        kind : {"curve", "surface", "fitted", "elbo"}, optional
            Probabilities along one predictor; over two; of each training row; or the ELBO's trace.
            By default whichever of the first three suits the formula.
        x, y : str, optional
            The predictors along the axes. Other numbers are held at their medians, and other
            factors averaged over.
        by : str, optional
            The factor that gives each curve or row of panels; by default the model's, if any.
        classes : list, optional
            The classes to show; by default the event, or all if there are more than two.
        prob : float
            The probability of the curves' bands.
        ax : matplotlib.axes.Axes, optional
            For a plot of one panel.

        Returns
        -------
        matplotlib.axes.Axes, or a Figure if there are several panels
        """
        from iprior_pymc.plots import probit, probit_panels

        model, draws = self.model, min(probit_panels.DRAWS, self._function.joint_draws)
        names = [model._probability_name(label) for label in range(len(model.classes))]
        rows = model.design, model.data, model.counts, model.offset
        shown = probit_panels.Classes(
            *rows, model.response.keys, names, partial(self.predict, draws=draws)
        )
        if kind != "elbo":
            return probit.plot(shown, kind, x, y, by, classes, prob, ax)
        if self.method not in ("vem", "advi"):
            raise InputError(f"The ELBO follows vem or advi, and this fit is by {self.method}.")
        return probit.plot_elbo(shown, self.elbo, ax)
