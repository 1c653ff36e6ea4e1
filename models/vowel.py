"""Recognising 11 vowels from 10 speech features, tested on speakers not heard in training.

Data: Deterding (1989). Model: multiclass I-probit with one kernel on the columns as given.
Published figures: Jamil (2018), which fits by variational EM.
"""

from pathlib import Path

from zoo import Row, show

import iprior_pymc as ip

STUDIES = {
    "linear": ("linear(cols('x*'), standardize=False)", 54),
    "se": ("se(cols('x*'), lengthscale=1, standardize=False)", 34),
    "fbm": ("fbm(cols('x*'), standardize=False)", 40),
}

vowels = ip.datasets.load("vowel")
train, test = vowels.query("subset == 'train'"), vowels.query("subset == 'test'")

rows = []
for name, (term, thesis) in STUDIES.items():
    model = ip.Probit(f"vowel ~ {term}", train)
    fits = {method: model.fit(method) for method in ("vem", "ep")}
    for method, fit in fits.items():
        error = 100 * fit.score(test).error_rate
        rows.append(Row(f"{name} by {method}: test error (%)", thesis, error, 1))
show(rows)
print("\nTest rows, with fBm by ep", fits["ep"].confusion_matrix(test), sep="\n")

Path("output").mkdir(exist_ok=True)
fits["ep"].plot("fitted").figure.savefig("output/vowel.png")
