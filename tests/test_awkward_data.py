"""On awkward tables, each report against brute force on `sample_f`, and fast methods against NUTS.

Every model has a factor ``a`` of levels p, q and r, and a number ``x``.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special

import iprior_pymc as ip

pytestmark = pytest.mark.filterwarnings(
    "ignore::iprior_pymc.ConvergenceWarning", "ignore::iprior_pymc.InputWarning"
)
DRAWS = 3000
FAMILIES = {  # the inverse link, and the methods
    "gaussian": (lambda f: f, ["nuts", "laplace", "ml"]),
    "poisson": (np.exp, ["nuts", "laplace"]),
    "binomial": (special.expit, ["nuts", "laplace"]),
    "probit": (special.ndtr, ["nuts", "ep"]),
}
TABLES = {  # the terms, and the number of rows
    "an empty cell": ("a * b + x", 90),
    "no events": ("a + x", 90),
    "a skewed column": ("a + x", 150),
    "a skewed curve": ("a + fbm(x)", 90),
    "four groups": ("a + x + (1 | g)", 96),
    "many rows": ("a + x", 2400),
}
NEEDS_EVERY_CELL = {"mean", "mean response", "contrast", "difference of responses"}


def table(name, family):
    rows, rng = TABLES[name][1], np.random.default_rng(1)
    at = np.arange(rows)
    data = pd.DataFrame({"a": np.array([*"pqr"])[at % 3], "b": np.array([*"uv"])[at % 2]})
    data["g"] = np.array([*"klmn"])[at * 4 // rows]
    is_skewed = "skewed" in name or name == "many rows"
    data["x"] = rng.lognormal(0, 1.5, rows) if is_skewed else rng.normal(size=rows)
    f = 0.6 * (data["a"] == "q") + 0.4 * data["x"].clip(upper=10) / data["x"].clip(upper=10).std()
    f += (name == "four groups") * np.array([-0.8, 0.1, 0.2, 0.7])[at * 4 // rows] - 0.5
    if name == "no events":
        f -= (2 if family == "gaussian" else 30) * (data["a"] == "r")
    mean = FAMILIES[family][0](f)
    drawn = {"gaussian": rng.normal, "poisson": rng.poisson}.get(family)
    data["y"] = drawn(mean) if drawn else rng.binomial(1, mean)
    return data[(data["a"] != "r") | (data["b"] == "u") | (name != "an empty cell")]


@cache
def fitted(name, family, method):
    formula, data = f"y ~ {TABLES[name][0]}", table(name, family)
    if family in ("gaussian", "probit"):
        model = (ip.Regression if family == "gaussian" else ip.Probit)(formula, data)
    else:
        model = ip.GLM(formula, data, family)
    return model.fit(method, seed=0, progressbar=False)


def reports(fit):
    """Give one row of each report."""
    found = {
        "mean": fit.means("a").loc["r"],
        "mean response": fit.means("a", scale="response").loc["r"],
        "contrast": fit.contrast("a", "r", "p").iloc[0],
        "difference of responses": fit.contrast("a", "r", "p", scale="response").iloc[0],
        "contrast of numbers": fit.contrast("x", 2, 1).iloc[0],
        "coefficient": fit.coef.loc["a[q]"],
        "effect": fit.effect("a", fit.model.data.head(3)).iloc[2],
    }
    if "fbm" not in fit.model.formula.text:
        found["slope"] = fit.slopes().loc["x"]
    if not isinstance(fit.model, ip.Probit):
        found["prediction"] = fit.predict(fit.model.data.head(3)).iloc[2]
    return pd.DataFrame(found).T[["mean", "sd", "lower", "upper"]].astype(float)


def by_brute_force(fit, inverse, is_population):
    """Draw each report from whole functions, at copies of the table with one column set."""
    data = fit.model.data
    copies = [{"a": "p"}, {"a": "q"}, {"a": "r"}, {"x": 1.0}, {"x": 2.0}]
    grid = pd.concat([*(data.assign(**each) for each in copies), data.head(3)], ignore_index=True)
    if is_population:  # every row is in a new group
        grid["g"] = [*np.tile(np.arange(len(data)).astype(str), 5), *data["g"][:3]]
    # An average over the training rows' own x has none of the widening for new inputs.
    plain, drawn = (
        fit.sample_f(grid, DRAWS, 0, new_groups="average", augment=each).to_numpy()
        for each in (False, True)
    )
    (p, q, r), (one, two) = (
        each[:-3].reshape(5, len(data), -1)[at]
        for each, at in ((plain, [0, 1, 2]), (drawn, [3, 4]))
    )
    first = drawn[-3:]
    shares = data["a"].value_counts(normalize=True).sort_index().to_numpy()
    return {
        "mean": r.mean(axis=0),
        "mean response": inverse(r).mean(axis=0),
        "contrast": (r - p).mean(axis=0),
        "difference of responses": (inverse(r) - inverse(p)).mean(axis=0),
        "contrast of numbers": (two - one).mean(axis=0),
        "slope": (two - one).mean(axis=0),
        "coefficient": (q - p)[0],
        "effect": (r - np.tensordot(shares, [p, q, r], 1)).mean(axis=0),
        "prediction": inverse(first[2]),
    }


# Each table has one family in the quick tests, and the others in the long ones.
QUICK = dict(
    zip(TABLES, ["probit", "poisson", "gaussian", "binomial", "poisson", "poisson"], strict=True)
)
CASES = [
    pytest.param(name, family, method, marks=[pytest.mark.validation] * (QUICK[name] != family))
    for name in TABLES
    for family, (_, methods) in FAMILIES.items()
    for method in methods
]


@pytest.mark.parametrize(("name", "family", "method"), CASES)
def test_each_report_is_a_summary_of_the_drawn_functions(name, family, method):
    fit, inverse = fitted(name, family, method), FAMILIES[family][0]
    drawn = by_brute_force(fit, inverse, False)
    of_population = by_brute_force(fit, inverse, True) if "groups" in name else drawn
    table = reports(fit)
    lacking = table.index[table["mean"].isna()]
    assert {*lacking} == (NEEDS_EVERY_CELL if name == "an empty cell" else set())
    for report, found in table.drop(lacking).iterrows():
        own = (drawn if "response" in report else of_population)[report]
        assert found["mean"] == pytest.approx(own.mean(), abs=0.15 * own.std()), report
        tails, least = (np.mean(own < found["lower"]), np.mean(own > found["upper"])), 0.023
        if "groups" in name and "response" in report:
            least = -1  # the interval has the groups' sampling error, and these draws do not
        elif "groups" in name and family == "gaussian" and method != "nuts":
            least = 0.01  # likewise the error in the groups' sd
        assert least < min(tails) <= max(tails) < 0.077, report


@pytest.mark.parametrize(
    ("name", "family", "method"), [c for c in CASES if c.values[2] in ("laplace", "ep")]
)
def test_a_fast_method_is_near_nuts(name, family, method, request):
    """With no events one tail is the prior's, and normals have only part of its skew."""
    if (name, method) == ("no events", "ep"):
        reason = "The risk's upper end is 0.064, and 0.050 by a long run of NUTS."
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    quick, sampled = fitted(name, family, method), fitted(name, family, "nuts")
    assert sampled.converged and quick.converged
    found, expected = reports(quick), reports(sampled)
    gaps = (found - expected).abs().div(expected["upper"] - expected["lower"], axis=0)
    assert gaps["mean"].max() < 0.06
    assert gaps[["lower", "upper"]].max(axis=None) < (0.25 if name == "no events" else 0.125)
