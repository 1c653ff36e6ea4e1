"""The public class for variable selection."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from iprior_pymc.common.options import require_choice, require_options
from iprior_pymc.engines.selection import posterior
from iprior_pymc.models.backends import own_name, uses_pymc
from iprior_pymc.results.probit_selection import ProbitSelectionFit
from iprior_pymc.results.selection import SelectionFit
from iprior_pymc.specs.selection import SelectionSpec

if TYPE_CHECKING:
    import pymc as pm

    from iprior_pymc.graphs.selection_step import CollapsedGibbs


class Selection(SelectionSpec):
    """Linear or probit regression in which each term is in or out.

    ``y = intercept + X (gamma * beta) + e``, with ``X`` standardised, a flat prior on the intercept
    and on ``log(sigma)``, and an indicator ``gamma`` for each term. A response of two values
    is the sign of such a ``y`` with ``sigma = 1``, and the one that sorts last is the event.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ ."``. A factor is one term. ``poly(a, b, degree=2)`` stands for ``a``, ``b``,
        their squares and their product, and ``linear(a, b)`` ties columns into one term.
    data : pandas.DataFrame
    family : {"gaussian", "probit"}, optional
        By default a probit if the response has just two values: numbers, booleans or text.
    prior : {"iprior", "g", "independent"}
        The covariance of the coefficients that are in: ``kappa * sigma**2`` times ``X'X``, its
        inverse, or the identity.
    inclusion : float, sequence or mapping, optional
        The prior probability that a term is in: one for all, or one for each. By default it is
        learned, under Beta(1, 1).
    always : str or sequence of str, optional
        Terms that are in every model.
    hierarchy : bool
        Whether a product or power needs the lower-order terms that it contains.
    kappa : float, (float, float) or "vague", optional
        A fixed value, the shape and scale of an inverse gamma prior, or Gamma(0.001, 0.001). By
        default ``(1/2, 1/(2n))`` for the I-prior, ``n`` for the g-prior, and ``(1/2, 1/2)`` for
        independent normals. The priors of Jamil (2018) are ``inclusion=0.5, kappa="vague"``.
        A probit's defaults are ``(5/2, 5/(4n))``, ``n`` and ``(5/2, 5/4)``.
    multipliers : bool, optional
        Whether terms whose effects are far larger than the others' get an estimated multiple of
        the slab's scale, so that they do not push the others out. By default they do, unless
        `kappa` is given. The g-prior has none, nor has a probit.
    max_size : int, optional
        The most terms in a model, besides `always`. It matters only with far more terms than rows,
        where some large model fits any noise: with a learned `inclusion`, the default is the last
        size before there are ``exp(n)`` models of one size. For a probit it is also at most half
        the rows of the rarer class, or 5.
    centre_products : bool
        Whether the inputs of products and powers are centred, so that origins do not matter.

    Examples
    --------
    >>> fit = ip.Selection("oxygen ~ .", ip.datasets.load("aerobic")).fit(seed=1)
    >>> fit.inclusion.idxmax()
    'run_time'
    """

    def fit(
        self,
        method: str = "gibbs",
        *,
        seed: int | None = None,
        two_stage: bool = False,
        backend: str = "native",
        **options: Any,
    ) -> SelectionFit:
        """Compute the posterior.

        Parameters
        ----------
        method : {"gibbs", "exact", "fast"}
            The collapsed Gibbs sampler, or enumeration of up to 20 free terms of a linear model.
        seed : int, optional
        two_stage : bool
            Whether to keep the terms with an inclusion probability of at least 0.5, and fit them
            again with ``inclusion=0.5``. The results are then conditional on the first stage.
        backend : {"native", "pymc"}
            With "pymc", ``pm.sample`` runs `step_method` on `to_pymc`, and the options are its own.
        **options
            ``draws``, ``chains`` and ``progressbar``; for "gibbs" also ``tune``, ``cores`` and
            ``thin``, the sweeps to each draw, which by default grows until the checks pass.

        Returns
        -------
        SelectionFit
        """
        method = own_name(self, method, backend, options)
        require_choice("method", method, ("gibbs", "exact"))
        require_choice("two_stage", two_stage, (True, False))
        run = self._method(method, backend, options)
        rng = np.random.default_rng(seed)
        idata = run(self.problem(), seed=rng, **options)
        notes = [
            *idata.attrs["notes"].splitlines(),
            *posterior.cautions(self.predictors, self._space, self._slab, idata),
        ]
        if two_stage:
            first, converged = idata["averages"].to_dataset(), idata.attrs["converged"]
            del idata
            idata = run(self.problem(first["inclusion"].to_numpy()), seed=rng, **options)
            idata["first_stage"] = first
            idata.attrs["converged"] &= converged
            notes = [f"First stage: {note}" for note in notes] + idata.attrs["notes"].splitlines()
            notes.append("Probabilities and intervals are conditional on the first stage.")
        idata.attrs["notes"] = "\n".join(notes)
        return self._announce(idata)

    def _method(
        self, method: str, backend: str, options: dict[str, Any]
    ) -> Callable[..., xr.DataTree]:
        """Give the function from a problem to results, having checked its `options`."""
        if uses_pymc(backend, method, ("gibbs",)):
            from iprior_pymc.graphs.selection_backend import sample

            return partial(sample, observed=self.observed, rows=self._row_labels)
        run: Callable[..., xr.DataTree]
        if method == "gibbs":
            from iprior_pymc.engines.selection.gibbs import sample as run
        else:
            from iprior_pymc.engines.selection.exact import enumerate_models as run
        require_options(method, run, options)
        return run

    def to_pymc(self) -> "pm.Model":
        """Build the spike-and-slab model, with nothing integrated out.

        Returns
        -------
        pymc.Model
            Its ``gamma``, ``beta``, ``intercept``, ``sigma`` and ``kappa`` are those of a fit.
            A probit has no ``sigma``.
        """
        from iprior_pymc.graphs.selection import build

        return build(self.problem(), self.observed, self._row_labels)

    def step_method(self, model: "pm.Model | None" = None) -> "CollapsedGibbs":
        """Give the collapsed sampler as a PyMC step method, for ``pm.sample(step=...)``.

        Parameters
        ----------
        model : pymc.Model, optional
            What `to_pymc` returned, unchanged; by default the model of the ``with`` block.

        Returns
        -------
        CollapsedGibbs
        """
        from iprior_pymc.graphs.selection_step import step_for

        return step_for(self.problem(), model)

    def _make_fit(self, idata: xr.DataTree) -> SelectionFit:
        return (ProbitSelectionFit if self.family == "probit" else SelectionFit)(self, idata)
