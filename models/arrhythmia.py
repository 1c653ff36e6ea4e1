"""Diagnosing arrhythmia from 194 measurements of 451 patients.

Data: Guvenir et al. (1997). Model: binary I-probit with one kernel on the standardised columns.
Published figures: Jamil (2018), and its R package iprobit 0.1.0.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import iprior_pymc as ip

SPLITS, SIZES = 100, (50, 100, 200)
THESIS = {"fbm": (33.6, 28.1, 24.3), "linear": (35.5, 31.4, 29.5)}

patients = ip.datasets.load("arrhythmia")

formula = "diagnosis ~ fbm(cols('*'))"
fit = ip.Probit(formula, patients, event="arrhythmia").fit("vem")
at_r = {"intercept": -0.090, "lambda[*]": 0.041}
held = ip.Probit(formula, patients, event="arrhythmia", fixed=at_r).fit("vem")
both = {"vem": fit, "iprobit's estimates": held}
print(pd.DataFrame({k: {**f.estimates, "ELBO": f.elbo.iloc[-1]} for k, f in both.items()}).round(3))

errors = {}
for kernel, published in THESIS.items():
    for size, thesis in zip(SIZES, published, strict=True):
        found = []
        for split in range(SPLITS):
            train = patients.sample(size, random_state=split)
            model = ip.Probit(f"diagnosis ~ {kernel}(cols('*'))", train)
            found.append(100 * model.fit("ep").score(patients.drop(train.index))["error_rate"])
        errors[kernel, size] = np.mean(found), np.std(found) / np.sqrt(SPLITS), thesis
print(f"\nTest error (%) by kernel and training rows, over {SPLITS} random splits")
print(pd.DataFrame(errors, ["ep", "standard error", "thesis"]).T.round(2))

Path("output").mkdir(exist_ok=True)
fit.plot("elbo").figure.savefig("output/arrhythmia_elbo.png")
fit.model.fit("ep").plot("fitted").figure.savefig("output/arrhythmia.png")
