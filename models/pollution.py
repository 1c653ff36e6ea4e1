"""Does air pollution predict mortality, given climate and society?

Data: `pollution`, 60 US urban areas. Model: all 15 measures, under the thesis's priors and the
defaults. Reference: inclusion probabilities from R's ipriorBVS 0.1.1; the model from Jamil (2018).
"""

from pathlib import Path

import pandas as pd

import iprior_pymc as ip

IN_R = [0.94, 0.74, 0.33, 0.26, 0.21, 0.56, 0.41, 0.49, 1.00, 0.32, 0.30, 0.32, 0.31, 0.98, 0.24]

data = ip.datasets.load("pollution")
thesis = ip.Selection("mortality ~ .", data, inclusion=0.5, kappa="vague")
fit = thesis.fit(seed=1)
inclusion = {
    "ipriorBVS": IN_R,
    "exact": thesis.fit("exact").inclusion,
    "gibbs": fit.inclusion,
    "default priors": ip.Selection("mortality ~ .", data).fit(seed=1).inclusion,
}
print(pd.DataFrame(inclusion).round(2))

print("\nAfter two stages")
print("published: ['precipitation', 'jan_temp', 'education', 'non_white', 'so2']")
print(f"here:      {thesis.fit(two_stage=True, seed=1).best_model}")

Path("output").mkdir(exist_ok=True)
for kind in ("inclusion", "models", "coef"):
    fit.plot(kind).figure.savefig(f"output/pollution_{kind}.png")
