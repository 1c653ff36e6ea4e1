"""A ridge regression as its methods see it, with the factorisations that they share."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from iprior_pymc.design.predictors import Predictors
from iprior_pymc.engines.ridge.exact import FromCholesky, FromSpectrum, Posterior
from iprior_pymc.engines.ridge.scales import ScalePosterior, estimate_sigma_b
from iprior_pymc.engines.ridge.spectrum import Spectrum
from iprior_pymc.engines.ridge.system import System


class Problem:
    """The columns, and the two scales: each as it was given, or None if it is to be estimated."""

    def __init__(
        self, predictors: Predictors, standardize: bool, sigma_b: float | None, sigma: float | None
    ) -> None:
        self.predictors, self.standardize = predictors, standardize
        self.sigma_b, self.sigma = sigma_b, sigma
        read = predictors
        divisors = read.scales if standardize else np.ones(len(read.sds))
        self.system = System(read.centred, read.sds, read.spreads, divisors, read.y)

    def scales(self) -> tuple[float, float]:
        """Give sigma_b and sigma, as given or estimated."""
        sigma_b, system = self.chosen_sigma_b[0], self.system
        sigma = self.sigma or system.best_sigma(system.misfit(self.posterior.mean, sigma_b))
        return sigma_b, sigma

    def at_scales(self) -> "Problem":
        """Give the same problem with both `scales` given, and nothing yet factorised."""
        return Problem(self.predictors, self.standardize, *self.scales())

    @cached_property
    def spectrum(self) -> Spectrum:
        """The eigendecomposition, which serves every value of sigma_b."""
        return Spectrum(self.system)

    @cached_property
    def chosen_sigma_b(self) -> tuple[float, list[str]]:
        """The value given or estimated, and any notes on the estimate."""
        if self.sigma_b is not None:
            return self.sigma_b, []
        return estimate_sigma_b(self.system, self.spectrum, self.sigma)

    @cached_property
    def scale_posterior(self) -> ScalePosterior:
        """The posterior of the scales that were not given."""
        return ScalePosterior(self.system, self.spectrum, self.sigma_b, self.sigma)

    @cached_property
    def posterior(self) -> Posterior:
        """The exact posterior of the coefficients at `chosen_sigma_b`."""
        if self.sigma_b is not None and not self.system.wide:
            with suppress(np.linalg.LinAlgError):
                return FromCholesky(self.system, self.sigma_b)
        return FromSpectrum(self.spectrum, self.chosen_sigma_b[0])
