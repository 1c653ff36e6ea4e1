"""Diagnosing arrhythmia from 194 measurements of 451 patients.

Data: Guvenir et al. (1997). Model: binary I-probit with one kernel on the standardised columns.
Published figures: Jamil (2018), and its R package iprobit 0.1.0.
"""

import warnings
from pathlib import Path

import numpy as np
from zoo import Row, show

import iprior_pymc as ip

SPLITS, SIZES = 100, (50, 100, 200)
THESIS = {"fbm": (33.6, 28.1, 24.3), "linear": (35.5, 31.4, 29.5)}

patients = ip.datasets.load("arrhythmia")

formula = "diagnosis ~ fbm(cols('*'))"
fit = ip.Probit(formula, patients, event="arrhythmia").fit("vem")
at_r = {"intercept": -0.090, "lambda[*]": 0.041}
held = ip.Probit(formula, patients, event="arrhythmia", fixed=at_r, nystrom=False).fit("vem")
rows = [
    Row(f"vem: {key}", at_r[key], fit.estimates[key], 3, "iprobit stops after 13 iterations")
    for key in at_r
]
note = f"{held.elbo.iloc[-1]:.2f} at iprobit's estimates"
rows.append(Row("vem: ELBO", None, fit.elbo.iloc[-1], 2, note))

# Small samples expose wild values, such as a height of 780 cm. We leave them as published.
warnings.filterwarnings("ignore", ".*far from its other values", ip.InputWarning)
for kernel, published in THESIS.items():
    for size, thesis in zip(SIZES, published, strict=True):
        found = []
        for split in range(SPLITS):
            train = patients.sample(size, random_state=split)
            model = ip.Probit(f"diagnosis ~ {kernel}(cols('*'))", train)
            found.append(100 * model.fit("ep").score(patients.drop(train.index))["error_rate"])
        note = f"by ep; standard error {np.std(found) / np.sqrt(SPLITS):.1f} over {SPLITS} splits"
        rows.append(Row(f"{kernel}, {size} rows: test error (%)", thesis, np.mean(found), 1, note))
show(rows)

Path("output").mkdir(exist_ok=True)
fit.plot("elbo").figure.savefig("output/arrhythmia_elbo.png")
fit.model.fit("ep").plot("fitted").figure.savefig("output/arrhythmia.png")
