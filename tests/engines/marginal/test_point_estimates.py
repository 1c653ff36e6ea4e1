import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import optimize, stats
from textbook import Textbook, autoregressive, table

import iprior_pymc as ip

CROSSED = "linear x + pearson g + linear x * pearson g"


@pytest.mark.parametrize("seed", range(3))
def test_ml_is_no_lower_than_many_random_starts_on_the_dense_formula(seed):
    data = table(seed, 30)
    fit = ip.Regression("y ~ x * a", data, interactions="product").fit("ml")
    x, a, r = (data[name].to_numpy() - data[name].mean() for name in "xay")

    def loss(p):
        h = p[0] * np.outer(x, x) + p[1] * np.outer(a, a) + p[0] * p[1] * np.outer(x * a, x * a)
        v = np.exp(p[2]) * h @ h + np.exp(-p[2]) * np.eye(30)
        return 0.5 * (np.linalg.slogdet(2 * np.pi * v)[1] + r @ np.linalg.solve(v, r))

    starts = np.random.default_rng(seed).normal(0, 0.3, (12, 3))
    best = min(optimize.minimize(loss, start, method="Nelder-Mead").fun for start in starts)
    assert fit.log_likelihood > -best - 1e-4


@pytest.mark.parametrize("correlated", [False, True])
def test_general_model_against_the_dense_formula(correlated):
    data = table(0).assign(prior=lambda frame: frame["a"] * 0.3)
    correlation = autoregressive(60) if correlated else np.eye(60)
    root = np.diag(np.sqrt(data["w"]))
    options = {"error_correlation": correlation} if correlated else {}
    fit = ip.Regression("y ~ x * g", data, weights="w", offset="prior", **options).fit("ml")
    less = data.assign(y=data["y"] - data["prior"])
    book = Textbook(
        CROSSED, less, fit.estimates.to_dict(), root @ np.linalg.inv(correlation) @ root
    )
    weights = np.linalg.solve(book.v, np.ones(60))
    assert fit.estimates["intercept"] == approx(weights @ less["y"] / weights.sum())
    assert fit.log_likelihood == approx(book.log_likelihood(), abs=1e-8)

    options["fixed"] = fit.estimates.drop("psi").to_dict()
    fit = ip.Regression("y ~ x * g", data, weights="w", offset="prior", **options).fit("ml")
    new = table(1, 8).assign(prior=1.5, g="p")
    mean, covariance = book.posterior(new)
    predicted = fit.predict(new, kind="response", prob=0.95)
    sd = np.sqrt(covariance.diagonal() + fit.estimates["sigma"] ** 2 / new["w"])
    assert_allclose(predicted["mean"], mean + 1.5)
    assert_allclose(predicted["sd"], sd)
    assert_allclose(predicted["upper"] - predicted["mean"], stats.norm.ppf(0.975) * sd)
    expected = np.array([book.left_out(row) for row in range(60)])
    assert_allclose(fit.loo_predictions()["mean"], expected[:, 0] + data["prior"])
    squares = (less["y"] - expected[:, 0]) ** 2 / expected[:, 1]
    assert fit.loo().elpd == approx(-0.5 * np.sum(np.log(2 * np.pi * expected[:, 1]) + squares))


def test_standard_errors_match_the_dense_hessian():
    data = table(2)
    fit = ip.Regression("y ~ se(x)", data).fit("ml")
    keys = ["lambda[x]", "lengthscale[x]", "sigma"]
    top = fit.estimates

    def height(step):
        return Textbook("se x", data, top.to_dict() | dict(top[keys] + step)).log_likelihood()

    steps = 1e-3 * np.diag(top[keys])
    hessian = [
        [height(u + v) - height(u - v) - height(v - u) + height(-u - v) for u in steps]
        for v in steps
    ] / (4 * np.outer(steps.diagonal(), steps.diagonal()))
    errors = np.sqrt(np.linalg.inv(-hessian).diagonal())
    assert_allclose(fit.summary()["sd"][keys], errors, rtol=1e-3)
    assert fit.standard_errors["intercept"] == approx(top["sigma"] / np.sqrt(60), rel=1e-5)


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize(
    "terms", ["fbm(x)", "x * g * arm", "poly(x, degree=3)", "se(x) + a", "fbm(x) + a", "x:g"]
)
def test_em_never_falls(terms, accelerate):
    model = ip.Regression(f"y ~ {terms}", table(3), weights="w")
    fit = model.fit("em", max_iter=40, accelerate=accelerate)
    assert len(fit.trace) > 3
    assert np.diff(fit.trace).min() > -1e-9
    assert fit.log_likelihood >= model.fit("ml").log_likelihood - 1e-4


def test_em_step_is_the_thesis_update():
    from iprior_pymc.engines.marginal.em import step

    data = table(4)
    model = ip.Regression("y ~ fbm(x)", data)
    values = {"lambda[x]": 0.4, "intercept": data["y"].mean(), "sigma": 0.8}
    book = Textbook("fbm x", data, values)
    w = book.psi @ book.h @ np.linalg.solve(book.v, book.r)
    second, k, r = np.linalg.inv(book.v) + np.outer(w, w), book.h / 0.4, book.r
    scale = r @ k @ w / np.trace(k @ k @ second)
    h = scale * k
    psi = np.sqrt(np.trace(second) / (r @ r + np.trace(h @ h @ second) - 2 * r @ h @ w))
    assert_allclose(
        step(model.problem, np.array(list(values.values())))[[0, 2]], [scale, psi**-0.5]
    )


@pytest.mark.parametrize(
    ("terms", "name"), [("mathach ~ ses * school", "hsb"), ("weight ~ fbm(time)", "cattle")]
)
def test_em_alone_reaches_the_maximum(terms, name):
    model = ip.Regression(terms, ip.datasets.load(name))
    alone = model.fit("em", handover=False)
    assert alone.converged
    assert alone.log_likelihood == approx(model.fit("ml").log_likelihood, abs=5e-3)
    with pytest.warns(ip.ConvergenceWarning, match="still rising"):
        assert not model.fit("em", handover=False, max_iter=1).converged


@pytest.mark.parametrize(
    "terms",
    [
        "x * g",
        "fbm(x, hurst='estimate') + a",
        "se(x, a)",
        "poly(x) * arm",
        "x * g * arm",
        "x:g + b",
    ],
)
def test_units_row_order_and_level_order_change_nothing(terms):
    data = table(5)
    other = data.assign(
        y=data["y"] * 1e4 - 3e5,
        x=data["x"] * 1e-3 + 7,
        a=data["a"] * 500 - 20,
        w=data["w"] * 1e3,
        g=pd.Categorical(data["g"].map(dict(zip("pqrstu", "zyxwvu", strict=True))), list("wzuvxy")),
    ).sample(frac=1, random_state=0)
    first, second = (ip.Regression(f"y ~ {terms}", d, weights="w").fit("ml") for d in (data, other))
    expected, found = first.predict(kind="response"), second.predict(kind="response").sort_index()
    assert_allclose((found["mean"] + 3e5) / 1e4, expected["mean"], atol=1e-4)
    assert_allclose(found["sd"] / 1e4, expected["sd"], rtol=1e-4)
    assert second.log_likelihood + 60 * np.log(1e4) == approx(first.log_likelihood, abs=1e-5)


@pytest.mark.parametrize(
    "fixed",
    [{"psi": 2.0}, {"lambda[x]": -0.2}, {"tau": 1.0, "intercept": 0.0}, {"lambda[g]": 0.0}],
)
@pytest.mark.parametrize("method", ["ml", "em"])
def test_fixed_parameters_stay_and_the_rest_are_maximised(fixed, method):
    data = table(6)
    fit = ip.Regression("y ~ x * g", data, fixed=fixed).fit(method)
    values = fit.estimates.to_dict()
    assert {key: values[key] for key in fixed} == fixed
    assert fit.log_likelihood == approx(Textbook(CROSSED, data, values).log_likelihood())
    for key in {"lambda[x]", "lambda[g]", "tau"} - set(fixed):
        for ratio in (0.97, 1.03):
            moved = Textbook(CROSSED, data, values | {key: values[key] * ratio})
            assert moved.log_likelihood() < fit.log_likelihood + 1e-6
    assert fit.summary()["sd"][list(fixed)].isna().all()


def test_noise_gives_a_flat_fit_and_exact_data_interpolate():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.linspace(0, 1, 80), "y": rng.normal(size=80)})
    assert ip.Regression("y ~ fbm(x)", data).fit("ml").predict()["mean"].std() < 0.2
    for formula, y in (("y ~ x", 2 * data["x"]), ("y ~ fbm(x)", np.sin(60 * data["x"]))):
        with pytest.warns(ip.ConvergenceWarning, match="interpolates"):
            fit = ip.Regression(formula, data.assign(y=y)).fit("ml")
        assert_allclose(fit.predict()["mean"], y, atol=1e-3)
    precise = data.assign(y=data["x"] + 1e-6 * data["y"])
    assert ip.Regression("y ~ x", precise).fit("ml").estimates["sigma"] == approx(1e-6, rel=0.15)


def test_point_estimates_import_neither_pymc_nor_pytensor():
    script = (
        "import sys, iprior_pymc as ip\n"
        "model = ip.Regression('conc ~ age * lot', ip.datasets.load('igf'))\n"
        "for method in ('ml', 'em'): repr(fit := model.fit(method)), fit.predict()\n"
        "print(sorted({'pymc', 'pytensor', 'numba', 'arviz', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_laplace_takes_the_mode_that_holds_the_posterior_and_not_the_likelihoods():
    rng = np.random.default_rng(9)
    x = rng.uniform(size=30)
    model = ip.Regression("y ~ se(x)", pd.DataFrame({"x": x, "y": x + 0.5 * rng.normal(size=30)}))
    assert model.fit("ml").estimates["lengthscale[x]"] < 0.03
    drawn = model.fit(seed=0).idata["posterior"]["lengthscale"].to_numpy()
    assert 0.2 < (drawn < model.fit("laplace").estimates["lengthscale[x]"]).mean() < 0.8
