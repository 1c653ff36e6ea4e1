"""Which measures of fitness predict oxygen uptake?

Data: `aerobic`, 30 people. Model: all six measures, under the thesis's priors and the defaults.
Reference: Jamil (2018).
"""

from pathlib import Path

import pandas as pd
from zoo import Row, chosen_terms, show

import iprior_pymc as ip

PUBLISHED = [0.69, 0.21, 1.00, 0.17, 0.66, 0.28]

data = ip.datasets.load("aerobic")
thesis = ip.Selection("oxygen ~ .", data, inclusion=0.5, kappa="vague")
exact = thesis.fit("exact", seed=1)
inclusion = {
    "exact": exact.inclusion,
    "gibbs": thesis.fit(seed=1).inclusion,
    "default priors": ip.Selection("oxygen ~ .", data).fit("exact").inclusion,
}
print(pd.DataFrame(inclusion).round(2), end="\n\n")

best = thesis.fit("exact", two_stage=True).top_models(1).iloc[0]
pairs = zip(exact.inclusion.items(), PUBLISHED, strict=True)
rows = [Row(f"inclusion of {term}", published, found) for (term, found), published in pairs]
rows += [
    chosen_terms("best model after two stages", ["age", "run_time", "run_pulse"], best["terms"]),
    Row("its probability", 0.56, best["probability"], note="exact here, sampled in the thesis"),
]
show(rows)

Path("output").mkdir(exist_ok=True)
for kind in ("inclusion", "models", "coef"):
    exact.plot(kind).figure.savefig(f"output/aerobic_{kind}.png")
