"""Censored times, with an I-prior on the log of the baseline hazard."""

from typing import TYPE_CHECKING, Any, override

import xarray as xr

from iprior_pymc.models.glm import GLM
from iprior_pymc.results.hazards import PoissonFit
from iprior_pymc.results.survival import SurvivalFit
from iprior_pymc.specs.survival import PoissonSpec, SurvivalSpec

if TYPE_CHECKING:
    import pymc as pm


class _Poisson(GLM, PoissonSpec):
    @override
    def _wrap(self, idata: xr.DataTree) -> PoissonFit:
        return PoissonFit(self, idata)


class Survival(SurvivalSpec):
    """Times to an event, some of them censored.

    The log hazard is ``intercept + fbm(log(time))`` plus the formula's terms, so hazards are
    proportional unless a term holds the time, as ``arm * fbm(time)`` does. An fbm() of the time in
    the formula takes the baseline's place. A bar is a frailty.

    Parameters
    ----------
    formula : str
        The column of times, then ``~``, then terms as for `Regression`.
    data : pandas.DataFrame
    event : str, optional
        The column that is 1 or True for an event and 0 or False for censoring, or else 2 and 1.
        By default no time is censored.
    start : str, optional
        The column of times after which each row was at risk, for late entry or for covariates
        that change.
    subject : str, optional
        The column that joins the rows of one subject, for checks and averages. By default each
        row is a subject.
    intervals : int, optional
        How many steps the hazard has, between quantiles of the events' times. By default 8 to 20.
    interactions, nystrom, priors, fixed
        As for `GLM`.

    Examples
    --------
    >>> melanoma = ip.datasets.load("melanoma")
    >>> fit = ip.Survival("days ~ ulcer + log(thickness)", melanoma, event="died").fit("laplace")
    >>> round(fit.contrast("ulcer", scale="ratio")["mean"].item())
    3
    """

    _POISSON = _Poisson
    poisson: _Poisson

    def fit(
        self,
        method: str = "nuts",
        *,
        seed: int | None = None,
        backend: str = "native",
        **options: Any,
    ) -> SurvivalFit:
        """Fit the model.

        Parameters
        ----------
        method : {"nuts", "advi", "laplace", "fast"}
        seed, backend, **options
            As for `GLM`.

        Returns
        -------
        SurvivalFit
        """
        return self._announce(self.poisson._run(method, backend, options | {"seed": seed}))

    @override
    def to_pymc(self, *, dense: bool = False) -> "pm.Model":
        """Build the model as a plain PyMC model of the events in each subject's intervals.

        Parameters
        ----------
        dense : bool
            As for `GLM`.

        Returns
        -------
        pymc.Model
        """
        return self.poisson.to_pymc(dense=dense)

    @override
    def _make_fit(self, idata: xr.DataTree) -> SurvivalFit:
        return SurvivalFit(self, self.poisson._make_fit(idata))
