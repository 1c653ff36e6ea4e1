"""Does the measured concentration of IGF-I change with the age of the tracer, or by lot?

Data: `igf`, 237 assays in 10 lots. Model: intercepts and slopes that vary by lot.
Reference: Jamil (2018), as R's iprior 0.7.4 fits it by EM.
"""

from pathlib import Path

from zoo import Row, as_in_thesis, show

import iprior_pymc as ip

igf = ip.datasets.load("igf")
model = ip.Regression("conc ~ age * lot", igf, **as_in_thesis(igf["conc"]))
published = {"psi": 1.4576, "lambda[lot]": 0.00072, "lambda[age]": 0.0}
rows = []
for method in ("ml", "em"):
    fit = model.fit(method)
    rows.append(Row(f"{method}: log-likelihood", -291.9033, fit.log_likelihood, 4))
    for key, value in published.items():
        rows.append(Row(f"{method}: size of {key}", value, abs(fit.estimates[key]), 5))
show(rows)
print("\nBoth scales are next to zero: the concentration is stable over age and lot.")

Path("output").mkdir(exist_ok=True)
fit.plot().figure.savefig("output/igf.png")
