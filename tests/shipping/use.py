"""Fit, plot, save and reload each model, as someone who has just installed the package would."""

import platform
import sys
import warnings
from importlib.metadata import files, version
from pathlib import Path

import pandas as pd
import pymc as pm

import iprior_pymc as ip

assert Path(ip.__file__).is_relative_to(sys.prefix), f"{ip.__file__} is not the installed package"
assert ip.__version__ == version("iprior_pymc")
for name in ("ConvergenceWarning", "InputWarning"):
    warnings.simplefilter("error", getattr(ip, name))

cattle, smoking, epil, aerobic = map(ip.datasets.load, ["cattle", "smoking", "epil", "aerobic"])
FITS = [
    (ip.Regression("weight ~ id * fbm(time)", cattle), ["nuts", "ml"]),
    (ip.Probit("quit ~ group + study", smoking, trials="total"), ["nuts", "ep"]),
    (ip.GLM("y ~ trt + (1 | subject)", epil, "negative_binomial"), ["nuts", "laplace"]),
    (ip.Selection("oxygen ~ .", aerobic), ["gibbs", "exact"]),
    (ip.Ridge("oxygen ~ .", aerobic), ["cavi", "nuts"]),
]
for model, methods in FITS:
    for method in methods:
        fit = model.fit(method, seed=1, progressbar=False)
        fit.plot().figure.savefig("plot.png")
        fit.save("fit.nc")
        pd.testing.assert_frame_equal(ip.load("fit.nc").predict(), fit.predict())
        assert fit.converged and Path("plot.png").stat().st_size > 5000
        print(f"Python {platform.python_version()}: {type(model).__name__} by {method} works")

with pm.Model():
    assert ip.IPrior("f", "group * study", smoking).f.type.shape == (len(smoking),)
assert "Tecator" in ip.datasets.describe("tecator")
licences = {each.name for each in files("iprior_pymc") if "licenses" in each.parts}
assert {"LICENSE", "GPL-2.0.txt", "GPL-3.0.txt", "CC-BY-4.0.txt", "tecator.NOTICE"} <= licences
