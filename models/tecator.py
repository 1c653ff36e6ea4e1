"""Predicting the fat in meat from its near-infrared spectrum.

Data: `tecator`, recorded on a Tecator Infratec analyser; rows 1-172 train and the other 43 test.
Models: six kernels of the spectrum, as a functional covariate.
Reference: Jamil (2018), as R's iprior 0.7.4 fits it.

The linear and polynomial kernels have higher maxima than the published ones. With fBm the
likelihood has no maximum, whether or not the Hurst index is estimated, so those fits interpolate.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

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
warnings.simplefilter("ignore", ip.ConvergenceWarning)  # the table has a column for it
rows = {}
for kernel, (log_likelihood, error) in PUBLISHED.items():
    fit = ip.Regression("fat ~ " + kernel.format("curve('absorbance_*')"), train).fit("ml")
    rows[kernel.format("curve")] = {
        "published": log_likelihood,
        "log-likelihood": fit.log_likelihood,
        "published RMSE": error,
        "RMSE": np.sqrt(np.mean((fit.predict(test)["mean"] - test["fat"]) ** 2)),
        "interpolates": fit.interpolates,
    }
print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string())

Path("output").mkdir(exist_ok=True)
fit.plot(kind="response").figure.savefig("output/tecator.png")
