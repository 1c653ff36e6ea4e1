"""Predicting the fat in meat from its near-infrared spectrum.

Data: `tecator`, recorded on a Tecator Infratec analyser; rows 1-172 train and the other 43 test.
Models: six kernels of the spectrum, as a functional covariate.
Reference: Jamil (2018). Its squared exponential kernel is centred, as ours is. R's iprior has left
that kernel uncentred since 2021, so its `se` fit is of another model.

The linear and polynomial kernels have higher maxima than the published ones. With fBm the
likelihood has no maximum, whether or not the Hurst index is estimated, so those fits interpolate.
"""

import warnings
from pathlib import Path

import numpy as np
from zoo import Row, as_in_thesis, show

import iprior_pymc as ip

PUBLISHED = {
    "linear({})": (-445.284, 2.890),
    "poly({}, degree=2)": (-269.865, 0.974),
    "poly({}, degree=3)": (-241.321, 0.584),
    "fbm({})": (-204.459, 0.676),
    "fbm({}, hurst='estimate')": (-231.292, 0.629),
    "se({})": (-231.544, 0.572),
}
tecator = ip.datasets.load("tecator")
train, test = tecator[:172], tecator[172:]
warnings.simplefilter("ignore", ip.ConvergenceWarning)  # the table's notes say so
rows = []
for kernel, (log_likelihood, error) in PUBLISHED.items():
    formula = "fat ~ " + kernel.format("curve('absorbance_*')")
    fit = ip.Regression(formula, train, **as_in_thesis(train["fat"])).fit("ml")
    note = "a higher maximum" * (fit.log_likelihood > log_likelihood + 0.01)
    if not fit.converged:
        note = "no maximum: it interpolates" if fit.interpolates else "did not converge"
    name = kernel.format("curve")
    rmse = np.sqrt(np.mean((fit.predict(test, augment=False)["mean"] - test["fat"]) ** 2))
    rows.append(Row(f"{name}: log-likelihood", log_likelihood, fit.log_likelihood, 3, note))
    rows.append(Row(f"{name}: test RMSE", error, rmse, 3))
show(rows)

Path("output").mkdir(exist_ok=True)
fit.plot(kind="response").figure.savefig("output/tecator.png")
