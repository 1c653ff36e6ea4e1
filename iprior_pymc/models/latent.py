"""Fitting a probit model or a GLM: the choice of method and back end."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, override

import xarray as xr

from iprior_pymc.common import progress
from iprior_pymc.common.options import require_choice, require_options
from iprior_pymc.engines.latent import evidence, sampling, vem
from iprior_pymc.engines.latent.alignment import aligned
from iprior_pymc.engines.latent.draws import set_weights_apart
from iprior_pymc.inference import advi, nuts
from iprior_pymc.inference.density import Density
from iprior_pymc.models.backends import own_name, uses_pymc
from iprior_pymc.results.latent import LatentFit
from iprior_pymc.specs.latent import LatentModel

if TYPE_CHECKING:
    import pymc as pm

SAMPLERS: dict[str, Callable[..., xr.DataTree]] = {"nuts": nuts.sample, "advi": advi.approximate}


class LatentMethods(LatentModel):
    """The methods of a `LatentModel`."""

    _METHODS: ClassVar[Mapping[str, Callable[..., xr.DataTree]]]

    def to_pymc(self, *, dense: bool = False) -> "pm.Model":
        """Build the model as a plain PyMC model.

        Parameters
        ----------
        dense : bool
            Whether to build the kernel matrix H among the training rows, as the model is defined.
            By default the same function is computed in the smallest basis, which is faster.

        Returns
        -------
        pymc.Model
            With independent normal weights ``w``: those of the groups, of that basis and of any
            flat columns. The observed
            variable has one entry for each row: its response, or its class's position in
            ``classes``.
        """
        from iprior_pymc.graphs.latent import build

        return build(self.problem, self._observed_data()[self.observed], dense)

    def _run(self, method: str, backend: str, options: dict[str, Any]) -> Any:
        method = own_name(self, method, backend, options)
        require_choice("method", method, self._METHODS)
        if not (in_pymc := uses_pymc(backend, method)):
            require_options(method, self._METHODS[method], options)
        with progress.allowed(options.get("progressbar", True)), self._threads():
            problem = self.problem  # first, since growing a Nystrom rank leaves a start
            if method in SAMPLERS:
                idata = self._sample(method, in_pymc, options)
            elif method == "vem":
                idata = vem.estimate(problem, **options)
            else:
                idata = evidence.estimate(problem, self._start, **options)
        solver = f"{problem.space.name}, basis of {problem.space.size:,}"
        return self._completed(idata, solver)

    def _sample(self, method: str, in_pymc: bool, options: dict[str, Any]) -> xr.DataTree:
        checked = sampling.checked_variables(self.problem)
        if in_pymc:
            from iprior_pymc.graphs import backend

            return backend.fit(self.to_pymc(), method, options, checked)
        if not sampling.needs_graph(self.problem):
            return sampling.sample(self.problem, self._start, method, options)
        if method == "advi":
            return advi.approximate(Density.from_pymc(self.to_pymc()), **options)
        return nuts.sample(self.to_pymc(), checked, **options)

    @abstractmethod
    def _wrap(self, idata: xr.DataTree) -> LatentFit:
        """Give results this model's kind of fit."""

    @override
    def _make_fit(self, idata: xr.DataTree) -> Any:
        idata = aligned(self.problem.space, idata)
        is_sampled = idata.attrs["method"] in SAMPLERS
        return self._wrap(set_weights_apart(self.problem, idata) if is_sampled else idata)
