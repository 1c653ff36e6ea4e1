"""Which weather measures predict ozone, with and without their squares and products?

Data: `ozone`, its 203 complete rows. Model: two-stage selection under the thesis's priors, from
12 terms and from 90. Reference: Jamil (2018).

From 12 terms, the published model comes second here, behind the same with `temp_sandberg`, which
is correlated with `temp_el_monte`. That choice turns on kappa: fixed at 1, it gives the published
model. From 90 terms no model has even 1% of the posterior, so only the fit can be compared.
"""

from pathlib import Path

from zoo import Row, chosen_terms, show

import iprior_pymc as ip

QUADRATIC = 'ozone ~ poly(cols("*"), degree=2)'
BEST = ["month", "humidity", "temp_el_monte"]
data = ip.datasets.load("ozone").dropna()


def r_squared(fit):
    return 1 - (data.ozone - fit.predict()["mean"]).var() / data.ozone.var()


def two_stages(formula, method, kappa="vague"):
    model = ip.Selection(formula, data, inclusion=0.5, kappa=kappa)
    return model.fit(method, two_stage=True, seed=1)


small, held = two_stages("ozone ~ .", "exact"), two_stages("ozone ~ .", "exact", kappa=1)
print(small.top_models(3).to_string(), end="\n\n")
quadratic = two_stages(QUADRATIC, "gibbs")
large = ip.Selection(QUADRATIC, data, hierarchy=True).fit(seed=1)

rows = [
    chosen_terms("12 terms: best model", BEST, small.best_model, "the choice turns on kappa"),
    chosen_terms("12 terms, kappa = 1: best model", BEST, held.best_model),
    Row("12 terms: R^2", 0.71, r_squared(small)),
]
for label, fit in {"90 terms": quadratic, "90 terms, defaults and hierarchy": large}.items():
    note = f"its probability is {fit.top_models(1).probability.iloc[0]:.3f}"
    rows.append(Row(f"{label}: best model", "10 terms", f"{len(fit.best_model)} terms", note=note))
    rows.append(Row(f"{label}: R^2", 0.81, r_squared(fit)))
show(rows)

Path("output").mkdir(exist_ok=True)
for kind in ("inclusion", "models", "coef"):
    large.plot(kind, n=15).figure.savefig(f"output/ozone_{kind}.png")
