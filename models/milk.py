"""Does a cow's diet change the protein in her milk?

Data: `milk`, weekly samples from 79 cows. Model: a smooth trend, a level for each cow, and errors
that are correlated from week to week. Reference: nlme's lme, with a spline and corAR1.
"""

from pathlib import Path

from zoo import Row, show

import iprior_pymc as ip

FORMULA = "protein ~ diet + fbm(time) + (1 | cow)"
milk = ip.datasets.load("milk")
independent = ip.Regression(FORMULA, milk).fit("ml")
fit = ip.Regression(FORMULA, milk, error_correlation=ip.AR1("time", by="cow")).fit("ml")

contrast = fit.contrast("diet", "lupins", "barley").iloc[0]
gain = fit.log_likelihood - independent.log_likelihood
rows = [
    Row("rho", 0.553, fit.estimates["rho"], 3),
    Row("lupins minus barley", -0.205, contrast["mean"], 3),
    Row("its se", 0.051, contrast["sd"], 3),
    Row("gain in log-likelihood over independent errors", None, gain, 1),
]
show(rows)

Path("output").mkdir(exist_ok=True)
fit.plot_means("diet", by="time").figure.savefig("output/milk.png")
