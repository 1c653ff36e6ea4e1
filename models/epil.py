"""Does progabide reduce epileptic seizures?

Data: `epil`, four counts for each of 59 patients. Model: counts, with a level for each patient.
Reference: lme4's glmer with the Poisson family.
"""

import warnings
from pathlib import Path

from zoo import Row, show

import iprior_pymc as ip

FORMULA = "y ~ lbase + trt + v4 + (1 | subject)"
epil = ip.datasets.load("epil")
with warnings.catch_warnings(action="ignore", category=ip.InputWarning):  # it is overdispersed
    poisson = ip.GLM(FORMULA, epil, "poisson").fit("laplace")
dispersed = ip.GLM(FORMULA, epil, "negative_binomial").fit("laplace")

effects = {
    "lbase": (1.011, 0.101, poisson.slopes().loc["lbase"]),
    "progabide": (-0.335, 0.151, poisson.contrast("trt", "progabide", "placebo").iloc[0]),
}
rows = []
for name, (mean, sd, found) in effects.items():
    rows += [Row(name, mean, found["mean"], 3), Row(f"{name}: its se", sd, found["sd"], 3)]
gain = dispersed.loo().elpd - poisson.loo().elpd
rows.append(Row("gain in LOO from the negative binomial", None, gain, 1))
show(rows)
print("\nThe log of the ratio of seizure rates, under the negative binomial:")
print(dispersed.contrast("trt", "progabide", "placebo"))

Path("output").mkdir(exist_ok=True)
dispersed.plot("lbase", by="trt").figure.savefig("output/epil.png")
