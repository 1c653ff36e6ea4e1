"""A far value is named, and does not set the standardisation or the default priors."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from every_model import warned
from numpy.testing import assert_allclose

import iprior_pymc as ip
from iprior_pymc.parameters.amplitudes import ordinary_shares

pytestmark = pytest.mark.filterwarnings("ignore:.*far from its other values")


def surface(rows, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.random((rows, 2)), columns=["u", "v"])
    data["f"] = np.sin(2 * np.pi * data["u"]) + data["v"]
    return data.assign(y=data["f"] + 0.2 * rng.normal(size=rows), g=rng.choice(list("pqr"), rows))


def error_of(fit, new, **options):
    return np.sqrt(((fit.predict(new, **options)["mean"] - new["f"]) ** 2).mean())


def with_far(data, **values):
    data = data.copy()
    data.loc[7, list(values)] = list(values.values())
    return data


@pytest.mark.parametrize("terms", ["fbm(u, v)", "se(u, v)", "fbm(u) + v"])
def test_a_surface_keeps_the_column(terms):
    data, new = surface(200, 0), surface(300, 1)
    with warned(r"'u' holds 9999.0 in row\(s\) 7,"):
        model = ip.Regression(f"y ~ {terms}", with_far(data, u=9999))
    fits = model.fit("ml"), ip.Regression(f"y ~ {terms}", data.drop(7)).fit("ml")
    far, clean = (error_of(fit, new) for fit in fits)
    assert far < 1.2 * clean


@pytest.mark.parametrize("method", ["ep", "advi", "nuts"])
def test_a_probit_slope_is_that_of_the_other_rows(method):
    x, e = np.random.default_rng(0).normal(size=(2, 500))
    data = with_far(pd.DataFrame({"x": x, "y": 2 * x + e > 0}), x=99999, y=True)
    rest = data.drop(7)
    classical = sm.Probit(rest["y"], sm.add_constant(rest["x"])).fit(disp=0)
    fit = ip.Probit("y ~ x", data).fit(method, seed=1)
    assert fit.converged
    assert abs(fit.slopes().loc["x", "mean"] - classical.params["x"]) < classical.bse["x"] / 2


@pytest.mark.parametrize("method", ["ml", "advi", "nuts"])
def test_a_far_row_on_the_line_leaves_least_squares(method):
    data = surface(200, 0).eval("y = y - f + 1 + 2 * u")
    data = with_far(data, u=9999, y=19_999)
    fit, classical = ip.Regression("y ~ u", data).fit(method, seed=1), np.polyfit(data.u, data.y, 1)
    assert fit.converged
    assert_allclose(fit.predict()["mean"], np.polyval(classical, data["u"]), atol=0.02)
    assert fit.estimates["sigma"] == pytest.approx(0.2, rel=0.15)


def test_a_row_of_totals_is_named_and_leaves_sigma_honest():
    data = surface(60, 0).eval("y = y + 10")
    data.loc["Total"] = [0.5, 0.5, 0.0, data["y"].sum(), "p"]
    with warned(r"'y' holds .* in row\(s\) 'Total'"):
        model = ip.Regression("y ~ v", data)
    assert model.fit("advi", seed=1).estimates["sigma"] == pytest.approx(data["y"].std(), rel=0.1)
    intercepts = model.sample_prior_predictive(seed=1)["prior"]["intercept"]
    assert intercepts.std() == pytest.approx(2.5 * data["y"].iloc[:-1].std(), rel=0.1)


@pytest.mark.parametrize("terms", ["u", "fbm(u)", "fbm(u, v)", "se(u)", "g * u", "poly(u)"])
def test_a_terms_prior_on_the_other_rows_is_as_without_it(terms):
    def typical_sd(data):
        with pm.Model():
            f = ip.IPrior("f", terms, data, information=1.0).f
        draws = pm.draw(f, 300, random_seed=1, mode="FAST_COMPILE")[:, data.index != 7]
        return np.median(draws.std(axis=1))

    data = surface(60, 0)
    assert 0.5 < typical_sd(with_far(data, u=9999)) / typical_sd(data.drop(7)) < 2


def test_many_rows_are_sampled_for_the_amplitude():
    data = with_far(surface(20_000, 0), u=9999)
    x = data["u"] - data["u"].drop(7).mean()
    share = np.sqrt((x.drop(7) ** 2).mean() / (x**2).mean())
    assert_allclose(ordinary_shares(ip.Regression("y ~ u", data).design), share, rtol=0.01)


@pytest.mark.parametrize(
    ("terms", "code"),
    [("fbm(u, hurst=0.8) + v", 99_999), ("fbm(u)", 1e10), ("fbm(u) + v + (1 | g)", 99_999_999)],
)
def test_a_very_far_value_leaves_the_other_rows_their_curve(terms, code):
    data, new = surface(120, 0), surface(300, 1)
    fit = ip.Regression(f"y ~ {terms}", with_far(data, u=code)).fit("ml")
    clean = ip.Regression(f"y ~ {terms}", data.drop(7)).fit("ml")
    assert fit.converged
    assert error_of(fit, new) < 1.3 * error_of(clean, new)


@pytest.mark.parametrize("rows", [120, 500])
@pytest.mark.parametrize("terms", ["fbm(u) + v", "fbm(u, v)"])
def test_the_same_holds_under_a_link(terms, rows):
    data, new = surface(rows, 0), surface(300, 1)
    data["y"] = np.random.default_rng(0).poisson(np.exp(data["f"]))
    far, clean = (
        error_of(ip.GLM(f"y ~ {terms}", each, "poisson").fit("laplace"), new, kind="link")
        for each in (with_far(data, u=99_999_999), data.drop(7))
    )
    assert far < 1.3 * clean


def test_a_value_that_would_hide_the_others_is_refused_unless_the_kernel_is_bounded():
    data, new = with_far(surface(120, 0), u=9.97e36), surface(300, 1)
    with pytest.raises(ip.InputError, match=r"'u' has values in row\(s\) 7 so far"):
        ip.Regression("y ~ fbm(u) + v", data)
    assert error_of(ip.Regression("y ~ se(u) + v", data).fit("ml"), new) < 0.1


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_leaving_out_a_far_row_raises_no_warning_from_numpy():
    data = with_far(surface(200, 0), v=3e9)
    data["y"] = np.random.default_rng(0).gamma(5, np.exp(data["f"]) / 5)
    assert np.isfinite(ip.GLM("y ~ fbm(u) + v", data, "gamma").fit("laplace").loo().elpd)
