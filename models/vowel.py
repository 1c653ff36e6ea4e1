"""Recognising 11 vowels from 10 speech features, tested on speakers not heard in training.

Data: Deterding (1989). Model: multiclass I-probit with one kernel on the columns as given.
Published figures: Jamil (2018), which fits by variational EM.
"""

from pathlib import Path

import pandas as pd

import iprior_pymc as ip

STUDIES = {
    "linear": ("linear(cols('x*'), standardize=False)", 54),
    "se": ("se(cols('x*'), lengthscale=1, standardize=False)", 34),
    "fbm": ("fbm(cols('x*'), standardize=False)", 40),
}

vowels = ip.datasets.load("vowel")
train, test = vowels.query("subset == 'train'"), vowels.query("subset == 'test'")

errors = {}
for name, (term, thesis) in STUDIES.items():
    model = ip.Probit(f"vowel ~ {term}", train)
    fits = {method: model.fit(method) for method in ("ep", "vem")}
    errors[name] = {method: 100 * fit.score(test).error_rate for method, fit in fits.items()}
    errors[name]["thesis"] = thesis
print("Test error (%)", pd.DataFrame(errors).T.round(1), sep="\n")
print("\nTest rows, with fBm by ep", fits["ep"].confusion_matrix(test), sep="\n")

Path("output").mkdir(exist_ok=True)
fits["ep"].plot("fitted").figure.savefig("output/vowel.png")
