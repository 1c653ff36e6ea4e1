"""The I-probit model."""

from typing import Any, ClassVar, override

import xarray as xr

from iprior_pymc.engines.latent import evidence, vem
from iprior_pymc.models.latent import SAMPLERS, FittedByLatentEngine
from iprior_pymc.results.probit import ProbitFit
from iprior_pymc.specs.probit import ProbitSpec


class Probit(ProbitSpec, FittedByLatentEngine):
    """Classification with an I-prior on each class's latent function.

    A row falls in the class j with the largest ``alpha_j + f_j(x) + e_j``, for independent standard
    normal e. With two classes, ``P(event) = Phi(offset + alpha + f(x))``.

    Parameters
    ----------
    formula : str
        As for `Regression`. The response holds text, booleans, categories or whole numbers.
    data : pandas.DataFrame
    interactions : {"scaled", "product"}
    trials : str, int or array, optional
        Each row's number of trials. The response then counts events, and the classes are 0 and 1.
    offset : str, float or array, optional
        A known part of the latent function, for two classes.
    weights : str or array, optional
        Frequencies: how many times each row occurs.
    event : optional
        Which of two classes the latent function favours; by default the later in sorted order.
    nystrom : int or bool, optional
        A number of landmarks; True to grow it until the fit stops changing; False for an exact
        fit. By default the fit is exact unless that would be slow.
    priors : mapping of str to PyMC distribution, optional
        By the keys of ``estimates``, as in ``{"intercept": pm.Normal.dist(0, 1)}``.
    fixed : mapping of str to float, optional
        By the same keys.

    Attributes
    ----------
    classes : list
        The labels, sorted, but with the event second.
    counts : ndarray of shape (rows, classes)
        Each row's observations of each class.

    Examples
    --------
    >>> smoking = ip.datasets.load("smoking")
    >>> fit = ip.Probit("quit ~ group * study", smoking, trials="total").fit("ep")
    >>> fit.predict(smoking)[1].head(2).round(2).tolist()
    [0.38, 0.27]
    """

    _METHODS: ClassVar = {**SAMPLERS, "ep": evidence.estimate, "vem": vem.estimate}

    def fit(
        self,
        method: str = "nuts",
        *,
        seed: int | None = None,
        backend: str = "native",
        **options: Any,
    ) -> ProbitFit:
        """Fit the model.

        Parameters
        ----------
        method : {"nuts", "advi", "ep", "vem", "fast"}
            ``ep`` is fast and accurate. ``vem`` is the thesis's method, which shrinks too far.
        seed : int, optional
        backend : {"native", "pymc"}
            With "pymc", ``nuts`` and ``advi`` run ``pm.sample`` and ``pm.fit`` on `to_pymc`, and
            the options are theirs.
        **options
            ``progressbar`` for every method. ``nuts``: ``draws``, ``tune``, ``chains``, ``cores``,
            ``target_accept``. ``advi``: ``draws``, ``points``, ``full_rank``, ``max_iter``.
            ``ep``: ``max_iter``. ``vem``: ``accelerate``, ``max_iter``.

        Returns
        -------
        ProbitFit
        """
        return self._announce(self._run(method, backend, options | {"seed": seed}))._checked()

    @override
    def _wrap(self, idata: xr.DataTree) -> ProbitFit:
        return ProbitFit(self, idata)
