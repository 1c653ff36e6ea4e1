"""Which weather measures predict ozone, with and without their squares and products?

Data: `ozone`, its 203 complete rows. Model: two-stage selection under the thesis's priors, from
12 terms and from 90. Reference: Jamil (2018).

From 12 terms, the published model comes second here, behind the same with `temp_sandberg`, which
is correlated with `temp_el_monte`. That choice turns on kappa: fixed at 1, it gives the published
model. From 90 terms no model has even 1% of the posterior, so only the fit can be compared.
"""

from pathlib import Path

import iprior_pymc as ip

QUADRATIC = 'ozone ~ poly(cols("*"), degree=2)'
data = ip.datasets.load("ozone").dropna()


def show(label, fit):
    r_squared = 1 - (data.ozone - fit.predict()["mean"]).var() / data.ozone.var()
    print(f"  {label:<20}R^2 {r_squared:.2f}, {len(fit.best_model)} terms: {fit.best_model}")
    return fit


def two_stages(formula, method, kappa="vague"):
    model = ip.Selection(formula, data, inclusion=0.5, kappa=kappa)
    return model.fit(method, two_stage=True, seed=1)


print("From 12 terms")
print("  published           R^2 0.71, 3 terms: ['month', 'humidity', 'temp_el_monte']")
small = show("thesis's priors", two_stages("ozone ~ .", "exact"))
show("kappa = 1", two_stages("ozone ~ .", "exact", kappa=1))
print(small.top_models(3).to_string())

print("\nFrom 90 terms")
print("  published           R^2 0.81, 10 terms")
show("thesis's priors", two_stages(QUADRATIC, "gibbs"))
large = show("defaults, hierarchy", ip.Selection(QUADRATIC, data, hierarchy=True).fit(seed=1))

Path("output").mkdir(exist_ok=True)
for kind in ("inclusion", "models", "coef"):
    large.plot(kind, n=15).figure.savefig(f"output/ozone_{kind}.png")
