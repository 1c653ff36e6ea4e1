"""The I-prior regression model."""

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any

import xarray as xr

from iprior_pymc.common import progress
from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice, require_options
from iprior_pymc.engines.marginal import em, ml, posterior, uncertainty
from iprior_pymc.inference import advi, nuts
from iprior_pymc.models.backends import own_name, uses_pymc
from iprior_pymc.results.regression import RegressionFit
from iprior_pymc.solvers.base import Solver
from iprior_pymc.specs.regression import RegressionSpec

if TYPE_CHECKING:
    import pymc as pm

_METHODS: dict[str, Callable[..., xr.DataTree]] = {
    "nuts": nuts.sample,
    "advi": advi.approximate,
    "laplace": uncertainty.fit,
    "ml": ml.fit,
    "em": em.fit,
}


class Regression(RegressionSpec):
    """Regression with an I-prior on the function.

    ``y = intercept + offset + X beta + Z b + H w + e``, with ``w ~ N(0, psi I)`` and errors of
    precision psi. The formula sets the flat columns X, the random effects and the kernel matrix H.

    Parameters
    ----------
    formula : str
        Such as ``"weight ~ id * fbm(time)"``. Numbers get the linear kernel and labels get Pearson,
        unless ``fbm``, ``se``, ``poly``, ``linear`` or ``pearson`` is named. Bars, as in
        ``(x | g)``, are lme4's, and terms in ``flat(...)`` are not shrunk.
    data : pandas.DataFrame
    interactions : {"scaled", "product"}
        ``"scaled"`` estimates ``tau``, which sizes all interactions and frees the model of y's
        unit. ``"product"`` is the model of Jamil (2018), with ``tau = 1``.
    weights : str or array_like, optional
        Precision weights: row i has error variance ``sigma**2 / weights[i]``. A row of
        weight 0 is left out.
    offset : str, float or array_like, optional
        The prior mean of the function.
    error_correlation : AR1 or array_like of shape (rows, rows), optional
        A correlation in time to estimate, or the known correlation matrix of the errors.
    log_sigma : str, optional
        Terms with which the log of the errors' sd varies, such as ``"fbm(age) + sex"``. ``sigma``
        is then the geometric mean of the rows' sds.
    weighted_prior : bool
        Whether the covariance of w is the errors' precision, as in the thesis.
    nystrom : int or bool, optional
        A number of landmarks; True to find that number automatically; False to insist on an exact
        solver. By default a model is exact unless it is too large for that.
    priors : mapping of str to PyMC distribution, optional
        Such as ``{"sigma": pm.HalfNormal.dist(2)}``, with the keys of ``fit.estimates``.
    fixed : mapping of str to float, optional
        Parameters to hold at given values, with the same keys.

    Examples
    --------
    >>> import iprior_pymc as ip
    >>> fit = ip.Regression("weight ~ fbm(time)", ip.datasets.load("cattle")).fit("ml")
    >>> round(fit.log_likelihood, 2)
    -2789.23
    """

    def fit(
        self, method: str = "nuts", *, backend: str = "native", **options: Any
    ) -> RegressionFit:
        """Fit the model.

        Parameters
        ----------
        method : {"nuts", "advi", "laplace", "ml", "em", "fast"}
            Sampling, two Gaussian approximations, or maximum likelihood directly or by EM. With
            bars or flat terms, that is REML. ``fast`` is ``laplace``.
        backend : {"native", "pymc"}
            With "pymc", ``nuts`` and ``advi`` run ``pm.sample`` and ``pm.fit`` on `to_pymc`, and
            the options are theirs.
        **options
            ``seed`` and ``progressbar`` for any method. For ``nuts``: ``draws``, ``tune``,
            ``chains``, ``cores`` and ``target_accept``. For ``advi``: ``draws``, ``points``,
            ``full_rank`` and ``max_iter``. For ``em``: ``handover``, ``accelerate`` and
            ``max_iter``.

        Returns
        -------
        RegressionFit
        """
        method = own_name(self, method, backend, options)
        require_choice("method", method, _METHODS)
        if method == "em" and self.noise.keys:
            raise InputError("em cannot estimate AR1 or log_sigma. Use another method.")
        if uses_pymc(backend, method):
            from iprior_pymc.graphs.backend import fit

            idata = fit(self.to_pymc(), method, options)
            return self._announce(self._completed(idata, self.solver.name))
        require_options(method, _METHODS[method], options)
        with (
            progress.allowed(options.get("progressbar", True)),
            self.solver.threads(),
        ):
            approximation = ""
            if method == "ml":
                found = self._trial[1] if self._trial else None
                idata = ml.fit(self.problem, found, **options)
            elif method in ("em", "laplace"):
                idata = _METHODS[method](self.problem, **options)
            else:
                if method == "nuts":
                    options["first"] = posterior.first_run(self.problem)
                idata = _METHODS[method](posterior.density(self.problem, self._graph_on), **options)
                approximation = posterior.approximation(self.problem, idata)
        return self._announce(self._completed(idata, self.solver.name, approximation))

    def to_pymc(self, *, dense: bool = False) -> "pm.Model":
        """Build the model as a plain PyMC model, with the function integrated out.

        Parameters
        ----------
        dense : bool
            Whether to build the covariance of all the rows from the kernels, as the model is
            defined. That suits a few hundred rows, and never calls back into Python. By default
            the same density is computed in a faster way, which for some models does call back.

        Returns
        -------
        pymc.Model
            Its observed variable is named after the response and has the dimension ``row``. Prior
            predictive draws take f from its prior, and posterior predictive draws from its
            posterior.
        """
        from iprior_pymc.graphs import regression

        return regression.build(
            self, regression.by_definition if dense else regression.fastest(self)
        )

    def _graph_on(self, solver: Solver) -> "pm.Model":
        from iprior_pymc.graphs import regression

        twin = copy(self)
        twin.solver, twin.problem = solver, self._problem_on(solver)
        return regression.build(twin, regression.by_solver)

    def _make_fit(self, idata: xr.DataTree) -> RegressionFit:
        return RegressionFit(self, idata)
