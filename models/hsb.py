"""How does a pupil's mathematics score depend on socio-economic status, school by school?

Data: `hsb`, 7,185 pupils in 160 schools. Model: intercepts and slopes that vary by school.
Reference: the maximum of the dense likelihood under the thesis's product of scales. The thesis
itself does not analyse these data.
"""

from pathlib import Path

import pandas as pd
from zoo import Row, as_in_thesis, show

import iprior_pymc as ip

hsb = ip.datasets.load("hsb")
point = ip.Regression("mathach ~ ses * school", hsb, **as_in_thesis(hsb["mathach"])).fit("ml")
reference = {"lambda[ses]": -0.0622, "lambda[school]": -0.01232, "psi": 0.02703}
rows = [Row("log-likelihood", -23317.74, point.log_likelihood, 2, "against the dense formula")]
for key, value in reference.items():  # H and -H are the same model
    rows.append(Row(f"size of {key}", abs(value), abs(point.estimates[key]), 5))
show(rows)
print()

fit = ip.Regression("mathach ~ ses * school", hsb).fit(seed=1)
print(fit, "\n\nThe mean score in a school that is not among the 160:")
new = pd.DataFrame({"ses": [-1.0, 0.0, 1.0], "school": "new"})
print(new.join(fit.predict(new, new_groups="average").round(2)))

Path("output").mkdir(exist_ok=True)
fit.plot().figure.savefig("output/hsb.png")
