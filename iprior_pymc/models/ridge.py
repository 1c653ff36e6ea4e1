"""The ridge model, and the choice among its methods."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import xarray as xr

from iprior_pymc.common.options import require_choice
from iprior_pymc.engines.ridge import point
from iprior_pymc.engines.ridge.posterior import EVERYTHING
from iprior_pymc.models.backends import own_name, uses_pymc
from iprior_pymc.results.ridge import WIDENED, RidgeFit
from iprior_pymc.results.ridge_comparison import Comparison
from iprior_pymc.specs.ridge import RidgeSpec

if TYPE_CHECKING:
    import pymc as pm

METHODS = ("cavi", "exact", "advi", "nuts")


class Ridge(RidgeSpec):
    """Bayesian ridge regression.

    The model is ``y = intercept + Z b + e``, with ``e ~ N(0, sigma^2)``,
    ``b_k ~ N(0, sigma_b^2 sigma^2)`` and a flat prior on the intercept.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ ."`` or ``"y ~ a * b + log(c)"``. A factor has a column for each level.
    data : pandas.DataFrame
    sigma_b : float, optional
        The prior sd of a coefficient of Z, as a multiple of `sigma`. The usual ridge penalty is
        ``1 / sigma_b**2``. Estimated unless given.
    sigma : float, optional
        The sd of the errors. Estimated unless given.
    standardize : bool
        Whether Z is the standardised columns, or the columns as they are. Coefficients are
        reported in the data's units either way.

    Examples
    --------
    >>> fit = ip.Ridge("mortality ~ .", ip.datasets.load("pollution")).fit()
    >>> round(float(fit.predict()["mean"].iloc[0]))
    937
    """

    def fit(
        self,
        method: str = "cavi",
        *,
        seed: int | None = None,
        backend: str = "native",
        **options: Any,
    ) -> RidgeFit:
        """Fit the model.

        Parameters
        ----------
        method : {"cavi", "exact", "advi", "nuts", "fast"}
            The first three hold `sigma_b` and `sigma` at their estimates from the exact evidence.
            ``nuts`` averages over them.
        seed : int, optional
        backend : {"native", "pymc"}
            With "pymc", ``nuts`` and ``advi`` run ``pm.sample`` and ``pm.fit`` on `to_pymc`, and
            the options are theirs. ``advi`` also takes ``draws``.
        **options
            Every method takes ``progressbar``. ``cavi`` takes ``accelerate`` (False for plain
            sweeps), ``max_iter``, and ``tol``, the relative distance from the solution at which
            it has converged. ``advi`` takes ``draws``, ``points``, ``full_rank`` and
            ``max_iter``. ``nuts`` takes ``draws``, ``tune``, ``chains``, ``cores`` and
            ``target_accept``.

        Returns
        -------
        RidgeFit
        """
        method = own_name(self, method, backend, options)
        require_choice("method", method, METHODS)
        options["seed"] = seed
        if uses_pymc(backend, method):
            from iprior_pymc.graphs import ridge_backend

            in_pymc = ridge_backend.by_advi if method == "advi" else ridge_backend.by_nuts
            idata = in_pymc(self.problem, self.observed, options)
        elif method in ("cavi", "exact"):
            idata = (point.by_cavi if method == "cavi" else point.by_exact)(self.problem, options)
        else:
            from iprior_pymc.engines.ridge import sampling

            run = sampling.by_advi if method == "advi" else sampling.by_nuts
            idata = run(self.problem, options)
        idata.attrs[WIDENED] = EVERYTHING
        return self._announce(idata)

    def compare(
        self,
        *,
        cavi: Mapping[str, Any] | None = None,
        advi: Mapping[str, Any] | None = None,
        seed: int | None = None,
        progressbar: bool = True,
    ) -> Comparison:
        """Fit by CAVI, by ADVI and exactly, at the same scales, and set the three side by side.

        Parameters
        ----------
        cavi, advi : dict, optional
            Options of `fit` for that method, such as ``cavi={"accelerate": False}``.
        seed : int, optional
        progressbar : bool

        Returns
        -------
        Comparison
            With a ``table``, a ``plot()`` and the ``fits``.
        """
        from iprior_pymc.engines.ridge.sampling import require_advi_size

        require_advi_size(self.problem.system.p)
        held = self._options | dict(zip(("sigma_b", "sigma"), self.problem.scales(), strict=True))
        fits, seconds = {}, {}
        for method, own in {"cavi": cavi, "advi": advi, "exact": None}.items():
            options: dict[str, Any] = {"seed": seed, "progressbar": progressbar, **(own or {})}
            # A new model each time, so that no method is timed on another's factorisation.
            start = time.perf_counter()
            fits[method] = self._of(self.predictors, **held).fit(method, **options)
            seconds[method] = time.perf_counter() - start
        return Comparison.of(fits, seconds)

    def to_pymc(self) -> "pm.Model":
        """Build the model as a plain PyMC model, with priors on the scales that were not given.

        Returns
        -------
        pymc.Model
            Its ``coef`` and ``intercept`` are in the data's units.
        """
        from iprior_pymc.graphs.ridge import build

        return build(self.problem, self.observed)

    def _make_fit(self, idata: xr.DataTree) -> RidgeFit:
        return RidgeFit(self, idata)
