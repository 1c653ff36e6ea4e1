"""Does air pollution predict mortality, given climate and society?

Data: `pollution`, 60 US urban areas. Model: all 15 measures, under the thesis's priors and the
defaults. Reference: inclusion probabilities from R's ipriorBVS 0.1.1; the model from Jamil (2018).
"""

from pathlib import Path

import pandas as pd
from zoo import Row, chosen_terms, show

import iprior_pymc as ip

IN_R = [0.94, 0.74, 0.33, 0.26, 0.21, 0.56, 0.41, 0.49, 1.00, 0.32, 0.30, 0.32, 0.31, 0.98, 0.24]
BEST = ["precipitation", "jan_temp", "education", "non_white", "so2"]

data = ip.datasets.load("pollution")
thesis = ip.Selection("mortality ~ .", data, inclusion=0.5, kappa="vague")
fit = thesis.fit(seed=1)
exact = thesis.fit("exact").inclusion
defaults = ip.Selection("mortality ~ .", data).fit(seed=1).inclusion
inclusion = {"exact": exact, "gibbs": fit.inclusion, "default priors": defaults}
print(pd.DataFrame(inclusion).round(2), end="\n\n")

pairs = zip(exact.items(), IN_R, strict=True)
rows = [Row(f"inclusion of {term}", published, found) for (term, found), published in pairs]
best = thesis.fit(two_stage=True, seed=1).best_model
rows.append(chosen_terms("best model after two stages", BEST, best))
show(rows)

Path("output").mkdir(exist_ok=True)
for kind in ("inclusion", "models", "coef"):
    fit.plot(kind).figure.savefig(f"output/pollution_{kind}.png")
