"""How does a pupil's mathematics score depend on socio-economic status, school by school?

Data: `hsb`, 7,185 pupils in 160 schools. Model: intercepts and slopes that vary by school.
Reference: the maximum of the dense likelihood under the thesis's product of scales. The thesis
itself does not analyse these data.
"""

from pathlib import Path

import pandas as pd

import iprior_pymc as ip

hsb = ip.datasets.load("hsb")
point = ip.Regression("mathach ~ ses * school", hsb, interactions="product").fit("ml")
keys = ["lambda[ses]", "lambda[school]", "psi"]
columns = {
    "reference": [-23317.74, -0.0622, -0.01232, 0.02703],
    "ml": [point.log_likelihood, *point.estimates[keys]],
}
print(pd.DataFrame(columns, ["log-likelihood", *keys]).round(5), end="\n\n")

fit = ip.Regression("mathach ~ ses * school", hsb).fit(seed=1)
print(fit, "\n\nThe mean score in a school that is not among the 160:")
new = pd.DataFrame({"ses": [-1.0, 0.0, 1.0], "school": "new"})
print(new.join(fit.predict(new, new_groups="average").round(2)))

Path("output").mkdir(exist_ok=True)
fit.plot().figure.savefig("output/hsb.png")
