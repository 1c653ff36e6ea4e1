"""How single slopes fare when five columns are correlated, under one scale and under others."""

import numpy as np
import pandas as pd
import pytest
from validation.calibration import report

import iprior_pymc as ip

ROWS, REPLICATES = 100, 100
NAMES = list("abcde")
TRUTHS = {
    "alike": np.full(5, 0.4),
    "one alone": np.eye(5)[0],
    "opposed": np.array([1, -1, 0.5, 0, 0.5]),
}


def slopes(fit):
    return fit.slopes()[["lower", "upper"]]


def coefficients(fit):
    return fit.summary().filter(regex="^(coef|beta)", axis=0)[["lower", "upper"]]


MODELS = {
    "one linear(...)": (lambda d: ip.Regression("y ~ linear(a, b, c, d, e)", d).fit("ml"), slopes),
    "a + b + ...": (lambda d: ip.Regression("y ~ a + b + c + d + e", d).fit("ml"), slopes),
    "Selection": (lambda d: ip.Selection("y ~ .", d).fit("exact", seed=0), coefficients),
    "Ridge": (lambda d: ip.Ridge("y ~ .", d).fit("exact"), coefficients),
}


def table(rng, truth, rows):
    x = np.sqrt(0.9) * rng.normal(size=(rows, 1)) + np.sqrt(0.1) * rng.normal(size=(rows, 5))
    return pd.DataFrame(x, columns=NAMES).assign(y=x @ truth + rng.normal(size=rows))


@pytest.mark.validation
@pytest.mark.parametrize("name", MODELS)
def test_predictions_cover_whatever_the_slopes_do(name):
    (fitted, intervals), rng = MODELS[name], np.random.default_rng(0)
    for label, truth in TRUTHS.items():
        hits, responses, errors = [], [], []
        for _ in range(REPLICATES):
            fit, new = fitted(table(rng, truth, ROWS)), table(rng, truth, 200)
            lower, upper = intervals(fit).to_numpy().T
            hits.append((lower <= truth) & (truth <= upper))
            predicted = fit.predict(new, kind="response")
            responses.append(new.y.between(predicted["lower"], predicted["upper"]).mean())
            errors.append(np.mean((predicted["mean"] - new[NAMES] @ truth) ** 2))
        each = np.mean(hits, axis=0)
        report(
            f"{name}, slopes {label}",
            f"slopes cover {each.min():.0%} to {each.max():.0%}, "
            f"responses {np.mean(responses):.0%}, error of the mean {np.sqrt(np.mean(errors)):.2f}",
        )
        assert 0.87 < np.mean(responses) < 0.93
