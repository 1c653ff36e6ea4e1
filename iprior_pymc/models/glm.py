"""The generalised linear model, with an I-prior on its linear predictor."""

from typing import Any, ClassVar, override

import xarray as xr

from iprior_pymc.engines.latent import evidence
from iprior_pymc.models.latent import SAMPLERS, FittedByLatentEngine
from iprior_pymc.results.glm import GLMFit
from iprior_pymc.specs.glm import GLMSpec


class GLM(GLMSpec, FittedByLatentEngine):
    """Counts, proportions, ordered classes or heavy-tailed measurements, with an I-prior.

    The link of the mean response is ``offset + intercept + H w``. The formula sets the kernel
    matrix H, and each weight is normal, with a variance in proportion to its row's exposure or
    trials.

    Parameters
    ----------
    formula : str
        As for `Regression`.
    data : pandas.DataFrame
    family : str
        "poisson", "negative_binomial", "binomial", "beta_binomial", "ordinal", "student_t",
        "gamma" or "beta". An ordinal response holds whole numbers, or is an ordered categorical.
    link : {"probit", "logit"}, optional
        For an ordinal response; by default "probit". The other families have the links log, logit
        and identity.
    trials : str, int or array_like, optional
        Each row's number of trials, for a binomial response. By default 1, unless the response is
        ``cbind(events, others)``.
    weights : str or array_like, optional
        Frequencies: how many times each row occurs.
    zeros : str, optional
        A formula of factors and numbers for the logit of an extra zero; "1" is a constant. It
        inflates a count, and is a hurdle for the gamma and beta families.
    offset : str, float or array_like, optional
        A known part of the linear predictor, such as the log of an exposure.
    interactions, nystrom, priors, fixed
        As for `Regression`. The negative binomial and gamma families add the parameter ``alpha``,
        the beta and beta-binomial ``phi``, Student's t ``sigma`` and ``nu``, and an ordinal
        response a ``gap`` for each inner class.

    Attributes
    ----------
    classes : list
        The labels of an ordinal response, in order.

    Examples
    --------
    >>> smoking = ip.datasets.load("smoking")
    >>> model = ip.GLM("quit ~ group + (1 | study)", smoking, "binomial", trials="total")
    >>> model.fit("laplace").predict(smoking)["mean"].head(2).round(2).tolist()
    [0.39, 0.27]
    """

    _METHODS: ClassVar = {**SAMPLERS, "laplace": evidence.estimate}

    def fit(
        self,
        method: str = "nuts",
        *,
        seed: int | None = None,
        backend: str = "native",
        **options: Any,
    ) -> GLMFit:
        """Fit the model.

        Parameters
        ----------
        method : {"nuts", "advi", "laplace", "fast"}
            ``laplace`` is fast, and reports that it has not converged if the posterior is too
            skewed for it.
        seed : int, optional
        backend : {"native", "pymc"}
            With "pymc", ``nuts`` and ``advi`` run ``pm.sample`` and ``pm.fit`` on `to_pymc`, and
            the options are theirs.
        **options
            ``progressbar`` for every method. ``nuts``: ``draws``, ``tune``, ``chains``, ``cores``,
            ``target_accept``. ``advi``: ``draws``, ``points``, ``full_rank``, ``max_iter``.
            ``laplace``: ``max_iter``.

        Returns
        -------
        GLMFit
        """
        return self._announce(self._run(method, backend, options | {"seed": seed}))._checked()

    @override
    def _wrap(self, idata: xr.DataTree) -> GLMFit:
        return GLMFit(self, idata)
