"""One quick fit of each kind of model, for the promises that all four make about tables."""

import warnings
from contextlib import contextmanager

import pytest
from textbook import table

import iprior_pymc as ip

METHODS = {"Regression": "ml", "Probit": "ep", "Selection": "exact", "Ridge": "exact"}
CLEAN = table(0)[["y", "x", "a", "g", "w"]].round(3)
CLEAN["c"] = (CLEAN["y"] > CLEAN["y"].median()).map({True: "yes", False: "no"})

every_model = pytest.mark.parametrize("kind", METHODS)


def response(kind):
    return "c" if kind == "Probit" else "y"


def build(kind, terms, data=CLEAN, **options):
    return getattr(ip, kind)(f"{response(kind)} ~ {terms}", data, **options)


def run(model):
    return model.fit(METHODS[type(model).__name__], seed=1, progressbar=False)


def fit(kind, terms, data=CLEAN, **options):
    return run(build(kind, terms, data, **options))


def means(fitted, new=None, **options):
    """The predicted mean, or the probability of the last class."""
    predicted = fitted.predict(new, **options)
    return predicted["mean" if "mean" in predicted else predicted.columns[-1]].to_numpy()


@contextmanager
def warned(pattern):
    """Expect exactly one InputWarning, pointing outside the package."""
    with pytest.warns(ip.InputWarning, match=pattern) as caught:
        yield
    (only,) = (each for each in caught if each.category is ip.InputWarning)
    assert "tests" in only.filename.replace("\\", "/").split("/")[-4:]


def silent():
    return warnings.catch_warnings(action="error", category=ip.InputWarning)
