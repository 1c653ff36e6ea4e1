"""The families that `GLM` offers, by name."""

from iprior_pymc.families.base import Family
from iprior_pymc.families.beta import Beta
from iprior_pymc.families.beta_binomial import BetaBinomial
from iprior_pymc.families.binomial import Binomial
from iprior_pymc.families.gamma import Gamma
from iprior_pymc.families.negative_binomial import NegativeBinomial
from iprior_pymc.families.ordinal import Ordinal
from iprior_pymc.families.poisson import Poisson
from iprior_pymc.families.student_t import StudentT

FAMILIES: dict[str, type[Family]] = {
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "binomial": Binomial,
    "beta_binomial": BetaBinomial,
    "ordinal": Ordinal,
    "student_t": StudentT,
    "gamma": Gamma,
    "beta": Beta,
}
