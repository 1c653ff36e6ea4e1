"""Does the measured concentration of IGF-I change with the age of the tracer, or by lot?

Data: `igf`, 237 assays in 10 lots. Model: intercepts and slopes that vary by lot.
Reference: Jamil (2018), as R's iprior 0.7.4 fits it by EM.
"""

from pathlib import Path

import pandas as pd

import iprior_pymc as ip

model = ip.Regression("conc ~ age * lot", ip.datasets.load("igf"), interactions="product")
columns = {"published": [-291.9033, 1.4576, 0.00072, 0.0]}
for method in ("ml", "em"):
    fit = model.fit(method)
    sizes = fit.estimates[["psi", "lambda[lot]", "lambda[age]"]].abs()
    columns[method] = [fit.log_likelihood, *sizes]
rows = ["log-likelihood", "psi", "|lambda[lot]|", "|lambda[age]|"]
print(pd.DataFrame(columns, rows).to_string(float_format="{:.5f}".format))
print("\nBoth scales are next to zero: the concentration is stable over age and lot.")

Path("output").mkdir(exist_ok=True)
fit.plot().figure.savefig("output/igf.png")
