"""Every pair of family, term, option, method and call, in a seeded covering design.

A call must work, or be refused in words that the manual states. Point estimates of a regression or
of counts are also held to the dense formula.
"""

import re
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from plans import book_at
from scipy import optimize, special, stats
from textbook import Textbook, autoregressive, table

import iprior_pymc as ip
from iprior_pymc.inference.output import scalars

pytestmark = pytest.mark.filterwarnings(
    "ignore::iprior_pymc.ConvergenceWarning", "ignore::iprior_pymc.InputWarning", "ignore:.*Pareto"
)
MANUAL = " ".join(
    " ".join(page.read_text(encoding="utf-8").split())
    for page in (Path(__file__).parents[1] / "docs").glob("*.md")
)
ROWS = 60
REFUSALS = {  # what the error says, and what the manual says
    "em cannot estimate": "`em` can estimate neither structure",
    "no prior to draw from": "no prior predictive draws",
    "no finite estimate": "has no finite estimate, and is refused",
    "evidence has no maximum": "the evidence has no maximum, and the fit is refused",
    "This fit interpolates": "A fit that interpolates is refused",
}
TERMS = {  # and for the textbook, the I-prior, the flat terms and the bars
    "x + arm": ("linear x + pearson arm", None, ()),
    "fbm(x)": ("fbm x", None, ()),
    "se(x) + arm": ("se x + pearson arm", None, ()),
    "matern(x, a)": ("matern1.5 x a", None, ()),
    "poly(x) * arm": ("poly2 x + pearson arm + poly2 x * pearson arm", None, ()),
    "x + periodic(t, period=5)": None,
    "arm * fbm(x, hurst='estimate')": ("pearson arm + fbm x + pearson arm * fbm x", None, ()),
    "x * g": ("linear x + pearson g + linear x * pearson g", None, ()),
    "x + (x | g)": ("linear x", "1", [("1 + x", "g")]),
    "fbm(x) + (1 | g/arm)": ("fbm x", "1", [("1", "g:arm"), ("1", "g")]),
    "x + (fbm(t) | g)": None,
    "flat(x * arm)": ("", "x * arm", ()),
    "flat(x) + (arm || g) + (1 | id)": ("", "x", [("1 + arm", "g"), ("1", "id")]),
}
GLMS = ["poisson", "negative_binomial", "binomial", "beta_binomial", "ordinal", "student_t"]
GLMS += ["gamma", "beta"]
FAMILIES = ["gaussian", "two classes", "three classes", "survival", *GLMS]
OPTIONS = {  # and the families that take each
    "plain": ({}, FAMILIES),
    "weights": ({"weights": "times"}, [each for each in FAMILIES if each != "survival"]),
    "offset": ({"offset": "b"}, ["gaussian", "two classes", *GLMS]),
    "exact": ({"nystrom": False}, FAMILIES),
    "landmarks": ({"nystrom": 8}, FAMILIES),
    "product": ({"interactions": "product"}, FAMILIES),
    "fixed": ({"fixed": {"intercept": 0}}, ["gaussian", "two classes", "three classes", "poisson"]),
    "zeros": ({"zeros": "arm"}, ["poisson", "negative_binomial"]),
    "AR1": ({"error_correlation": ip.AR1("step", by="g")}, ["gaussian"]),
    "correlated": ({"error_correlation": autoregressive(ROWS)}, ["gaussian"]),
    "log_sigma": ({"log_sigma": "arm + b", "weights": "w"}, ["gaussian"]),
    "weighted prior": ({"weights": "w", "weighted_prior": True}, ["gaussian"]),
}
METHODS = {
    "ml": ["gaussian"],
    "em": ["gaussian"],
    "laplace": ["gaussian", "survival", *GLMS],
    "ep": FAMILIES[1:3],
    "vem": FAMILIES[1:3],
    "advi": FAMILIES,
    "nuts": FAMILIES,
}
QUICK = {"nuts": {"draws": 30, "tune": 30, "chains": 1}, "advi": {"draws": 40, "max_iter": 15}}


def simulated():
    data, rng = table(3, ROWS), np.random.default_rng(0)
    f = stats.zscore(data["y"].to_numpy()) * 0.7
    share, noisy = special.expit(f), f + rng.normal(size=ROWS)
    return data.assign(
        gaussian=data["y"],
        student_t=data["y"],
        two_classes=noisy > 0,
        three_classes=np.array([*"abc"])[np.digitize(noisy, [-0.5, 0.5])],
        ordinal=np.digitize(noisy, [-0.5, 0.5]),
        poisson=rng.poisson(np.exp(1 + f)),
        negative_binomial=rng.negative_binomial(3, 3 / (3 + np.exp(1 + f))),
        binomial=rng.binomial(6, share),
        beta_binomial=rng.binomial(6, rng.beta(5 * share, 5 - 5 * share)),
        gamma=rng.gamma(4, np.exp(f) / 4),
        beta=rng.beta(9 * share, 9 - 9 * share),
        n=6,
        times=rng.integers(1, 3, ROWS),
        step=data.groupby("g").cumcount(),
        survival=rng.exponential(np.exp(-f)),
        died=rng.random(ROWS) < 0.8,
    )


DATA = simulated()
NEW = DATA.head(6).assign(x=np.linspace(-2.5, 2.5, 6), step=99)


def saved(fit, folder):
    fit.save(folder / "fit.nc")
    again = ip.load(folder / "fit.nc")
    assert_allclose(again.predict(NEW), fit.predict(NEW), 1e-6, 1e-9)


CALLS = {
    "predict": lambda fit, _: (
        fit.predict(NEW),
        fit.predict(NEW.assign(g="unseen"), new_groups="average"),
        fit.log_predictive(NEW),
        fit.sample_f(NEW.assign(g=[*"aabbpq"]), 5, 0, new_groups="average"),
    ),
    "report": lambda fit, _: (
        repr(fit),
        fit.summary()["mean"],
        fit.contrast("x", 1, 0),
        fit.means("x"),
        fit.effect(fit.model.terms[0])[["mean", "sd"]],
        fit.residuals(),
    ),
    "check": lambda fit, _: (
        fit.loo().elpd,
        fit.sample_posterior_predictive(0, draws=8)["posterior_predictive"].to_dataset().to_array(),
        fit.sample_prior_predictive(0, draws=8)["prior"].sizes["draw"],
    ),
    "plot and save": lambda fit, folder: (
        repr(fit.plot() if isinstance(fit.model, ip.Survival) else fit.plot(x="x")),
        saved(fit, folder),
    ),
}


def covering():
    """Choose cases greedily, until each pair that can occur together has."""
    cases = [
        case
        for case in product(FAMILIES, TERMS, OPTIONS, METHODS, CALLS)
        if case[0] in OPTIONS[case[2]][1] and case[0] in METHODS[case[3]]
    ]
    names = {}
    pairs = np.array(
        [[names.setdefault(pair, len(names)) for pair in combinations(case, 2)] for case in cases]
    )
    is_left, chosen = np.ones(len(names)), []
    # Ties go to the quick methods, and otherwise by a seeded draw.
    ties = np.random.default_rng(0).uniform(0, 0.4, len(cases)) - [
        0.5 * (c[3] in QUICK) for c in cases
    ]
    while is_left.any():
        chosen.append(np.argmax(is_left[pairs].sum(axis=1) + ties))
        is_left[pairs[chosen[-1]]] = 0
    return [cases[at] for at in chosen]


def build(family, terms, options):
    formula = f"{family.replace(' ', '_')} ~ {terms}"
    if family == "survival":
        return ip.Survival(formula, DATA, event="died", **options)
    if family in GLMS:
        trials = {"trials": "n"} if family in ("binomial", "beta_binomial") else {}
        return ip.GLM(formula, DATA, family, **trials, **options)
    return (ip.Regression if family == "gaussian" else ip.Probit)(formula, DATA, **options)


def check_regression(fit, terms, options):
    data = DATA.assign(y=DATA["y"] - fit.model.offset, w=DATA[options.get("weights", "w")])
    book = Textbook("", data, {"sigma": 1, "intercept": 0}, weighted="weighted_prior" in options)
    book.terms, book.flat, book.bars = terms
    book = book_at(fit.model, fit._draws[0], book)
    assert fit.log_likelihood == pytest.approx(book.log_likelihood(), abs=1e-3)
    found = fit.predict(NEW, augment=False, offset=0.0)["mean"]
    assert_allclose(found, book.posterior(NEW)[0], atol=1e-4)


def check_counts(fit, terms):
    """Laplace's evidence, with a matrix of every pair of rows."""
    book = Textbook(terms[0], DATA, {**fit.estimates, "sigma": 1.0}, bars=terms[2])
    prior, y = fit.model.problem.intercept, DATA["poisson"].to_numpy()
    values, axes = np.linalg.eigh(book.prior(DATA, DATA) + prior.sd**2)
    root = axes * np.sqrt(values.clip(0))

    def loss(w):
        f = prior.mean + root @ w
        return w @ w / 2 - stats.poisson.logpmf(y, np.exp(f)).sum(), w - root.T @ (y - np.exp(f))

    def curvature(w):
        return np.eye(ROWS) + root.T * np.exp(prior.mean + root @ w) @ root

    mode = optimize.minimize(loss, np.zeros(ROWS), jac=True, hess=curvature, method="trust-exact")
    expected = -mode.fun - np.linalg.slogdet(curvature(mode.x))[1] / 2
    assert fit.log_evidence == pytest.approx(expected, abs=0.01)


def check_contrast(fit):
    """A contrast is the average over the rows of the differences in the drawn functions."""
    both = pd.concat([DATA.assign(x=1.0), DATA.assign(x=0.0)], ignore_index=True)
    drawn = fit.sample_f(both, 400, 0, offset=0.0).to_numpy().reshape(2, len(DATA), -1)
    drawn, found = (drawn[0] - drawn[1]).mean(axis=0), fit.contrast("x", 1, 0).iloc[0]
    assert np.mean(drawn < found["mean"]) == pytest.approx(0.5, abs=0.2)
    least = 0.65 if fit.method in QUICK else 0.8  # those have only a few dozen draws
    assert least < np.mean((found["lower"] <= drawn) & (drawn <= found["upper"])) < 0.97


@pytest.mark.parametrize("case", covering(), ids=" | ".join)
def test_each_pair_works_or_is_refused_as_the_manual_says(case, tmp_path):
    family, terms, option, method, call = case
    options, written = OPTIONS[option][0], TERMS[terms]
    try:
        fit = build(family, terms, options).fit(
            method, seed=0, progressbar=False, **QUICK.get(method, {})
        )
        results = CALLS[call](fit, tmp_path)
    except ip.InputError as error:
        (stated,) = [text for said, text in REFUSALS.items() if re.search(said, str(error))] or [
            error
        ]
        assert str(stated) in MANUAL
        return
    for each in results:
        assert isinstance(each, str | None) or np.isfinite(np.asarray(each, dtype=float)).all()
    # Groups that are a sample add their own error to a contrast, and classes have one each.
    is_plain = not re.search(r"\bg\b", terms) and option not in ("weights", "weighted prior")
    if call == "report" and is_plain and family in ("gaussian", "two classes", *GLMS):
        check_contrast(fit)
    if written is None or option in ("landmarks", "fixed"):
        return
    if method in ("ml", "em") and not fit.interpolates:
        check_regression(fit, written, options)
    is_plain = "flat" not in terms and option in ("plain", "exact", "product")
    if (family, method) == ("poisson", "laplace") and is_plain:
        check_counts(fit, written)


@pytest.mark.parametrize("option", ["plain", "exact", "landmarks", "product"])
@pytest.mark.parametrize("terms", TERMS)
def test_each_term_and_option_works_in_a_users_own_model(terms, option):
    """Draws from the prior stand for a trace, and their f is linear in the weights."""
    with pm.Model():
        term = ip.IPrior("f", terms, DATA, **OPTIONS[option][0])
        quick = {"random_seed": 0, "compile_kwargs": {"mode": "FAST_COMPILE"}}
        trace = pm.sample_prior_predictive(3, **quick)["prior"].to_dataset()
    drawn = trace["f"].to_numpy()[0]
    assert_allclose(term.predict(trace, DATA)["mean"], drawn.mean(axis=0), 1e-5, 1e-5 * drawn.std())
    calls = term.predict(trace, NEW), term.sample_f(trace, NEW), term.contrast(trace, "x", 1, 0)
    assert all(np.isfinite(each.to_numpy()).all() for each in calls)
    if TERMS[terms] is None or "flat" in terms or "poly" in terms or option == "landmarks":
        return
    size, first = trace["f::w"].shape[-1], trace.drop_vars("f").isel(draw=[0])
    units = first.isel(draw=[0] * size).assign_coords(draw=range(size))
    units["f::w"] = units["f::w"].copy(data=np.eye(size)[None])
    root = term.sample_f(units, DATA).to_numpy()[0].T
    named = first.drop_vars("f::w")
    named = named.rename({name: name.removeprefix("f::") for name in named})
    values = {key: each.item() for key, each in scalars(named)}
    book = Textbook(
        TERMS[terms][0], DATA, values | {"sigma": 1, "intercept": 0}, bars=TERMS[terms][2]
    )
    expected = book.prior(DATA, DATA)
    assert_allclose(root @ root.T, expected, atol=1e-3 * expected.max())
