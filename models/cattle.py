"""Do cattle grow differently under two treatments?

Data: `cattle`, 60 animals weighed 11 times. Models: five smooth growth curves, under the thesis's
product of scales and under the default, which also estimates tau.
Reference: Jamil (2018), as R's iprior 0.7.4 fits it. The thesis's table swaps the second and third
rows, and its figure for the last is a local maximum.
"""

from pathlib import Path

from zoo import Row, as_in_thesis, show

import iprior_pymc as ip

PUBLISHED = {
    "fbm(time)": (-2789.23, 16.33),
    "group * fbm(time)": (-2789.20, 16.32),
    "id * fbm(time)": (-2295.16, 3.68),
    "(id + group) * fbm(time)": (-2270.85, 3.39),
    "id * group * fbm(time)": (-2249.26, None),
}
cattle = ip.datasets.load("cattle")
rows = []
for terms, (log_likelihood, sigma) in PUBLISHED.items():
    product = ip.Regression(f"weight ~ {terms}", cattle, **as_in_thesis(cattle["weight"])).fit("ml")
    scaled = ip.Regression(f"weight ~ {terms}", cattle).fit("ml")
    note = "a higher maximum; " * (product.log_likelihood > log_likelihood + 0.01)
    note += f"{scaled.log_likelihood:.2f} with tau estimated"
    rows.append(Row(f"{terms}: log-likelihood", log_likelihood, product.log_likelihood, 2, note))
    rows.append(Row(f"{terms}: sigma", sigma, product.estimates["sigma"]))

fit = ip.Regression("weight ~ (id + group) * fbm(time)", cattle).fit("ml")
question = "group", "B", "A", "time"
answer = fit.contrast(*question, simultaneous=True)
for day in (answer["mean"].idxmin(), answer["mean"].idxmax(), answer.index[-1]):
    mean, _, lower, upper = answer.loc[day]
    note = f"90% simultaneous interval {lower:.1f} to {upper:.1f}"
    rows.append(Row(f"B minus A on day {day}, in kg", None, mean, 1, note))
show(rows)

Path("output").mkdir(exist_ok=True)
scaled.plot(by="group").figure.savefig("output/cattle_treatments.png")
scaled.plot(by="id").figure.savefig("output/cattle_animals.png")
fit.plot_contrast(*question, simultaneous=True).figure.savefig("output/cattle_contrast.png")
