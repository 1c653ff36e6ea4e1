"""The I-probit model."""

from typing import TYPE_CHECKING, Any, override

import xarray as xr

from iprior_pymc.common import progress
from iprior_pymc.common.options import require_choice, require_options
from iprior_pymc.engines.latent import ep, sampling, vem
from iprior_pymc.engines.latent.alignment import aligned
from iprior_pymc.engines.latent.draws import set_weights_apart
from iprior_pymc.inference import advi, nuts
from iprior_pymc.results.probit import ProbitFit
from iprior_pymc.specs.probit import ProbitSpec

if TYPE_CHECKING:
    import pymc as pm

_METHODS: dict[str, Any] = {
    "nuts": nuts.sample,
    "advi": advi.approximate,
    "ep": ep.estimate,
    "vem": vem.estimate,
}


class Probit(ProbitSpec):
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

    def to_pymc(self) -> "pm.Model":
        """Build the model as a plain PyMC model.

        Returns
        -------
        pymc.Model
            With standard normal weights ``w`` in the smallest basis. The observed variable has
            one entry for each row: its class's position in `classes`, or its count of events.
        """
        from iprior_pymc.graphs.probit import build

        trials = self.counts.sum(axis=1).astype(int)
        return build(self.problem, self._observed_data()[self.observed], self.unit_of_row, trials)

    def fit(self, method: str = "nuts", *, seed: int | None = None, **options: Any) -> ProbitFit:
        """Fit the model.

        Parameters
        ----------
        method : {"nuts", "advi", "ep", "vem"}
            ``ep`` is fast and accurate. ``vem`` is the thesis's method, which shrinks too far.
        seed : int, optional
        **options
            ``progressbar`` for every method. ``nuts``: ``draws``, ``tune``, ``chains``, ``cores``,
            ``target_accept``. ``advi``: ``draws``, ``points``, ``full_rank``, ``max_iter``.
            ``ep``: ``max_iter``. ``vem``: ``accelerate``, ``max_iter``.

        Returns
        -------
        ProbitFit
        """
        require_choice("method", method, _METHODS)
        require_options(method, _METHODS[method], options)
        options |= {"seed": seed}
        with progress.allowed(options.get("progressbar", True)), self._threads():
            problem = self.problem  # first, since growing a Nystrom rank leaves a start for EP
            if method == "ep":
                idata = ep.estimate(problem, self._start, **options)
            elif method == "vem":
                idata = vem.estimate(problem, **options)
            else:
                idata = sampling.sample(self, method, options)
        solver = f"{problem.space.name}, basis of {problem.space.size:,}"
        return self._announce(self._completed(idata, solver))

    @override
    def _make_fit(self, idata: xr.DataTree) -> ProbitFit:
        idata = aligned(self.problem.space, idata)
        sampled = idata.attrs["method"] not in ProbitFit._POINT_METHODS
        return ProbitFit(self, set_weights_apart(self.problem, idata) if sampled else idata)
