"""Effects of terms that overlap are functionals of f, and groups count as a sample."""

import everyday
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx
from textbook import table

import iprior_pymc as ip

RATS = everyday.load("bodyweight")


def schools(groups=30, each=10, seed=0):
    rng = np.random.default_rng(seed)
    codes = np.repeat(range(groups), each)
    z, effects = rng.normal(size=(2, groups))[:, codes]
    data = pd.DataFrame({"id": pd.Categorical(codes), "z": z, "x": rng.normal(size=len(z))})
    return data.assign(y=0.5 * z + effects + data["x"] + rng.normal(size=len(z)))


@pytest.mark.parametrize("method", ["ml", "advi"])
def test_a_diet_is_the_average_of_its_rats(method):
    """The standard errors are lme4's, for ``weight ~ diet * time + (time | rat)``."""
    fit = ip.Regression("weight ~ (diet + rat) * time", RATS).fit(method, seed=0)
    diets, rats = fit.group_effects("diet"), fit.group_effects("rat")
    diet_of = RATS.groupby("rat")["diet"].first()
    for name in ("intercept", "time"):
        average = rats.loc[name, "mean"].groupby(diet_of).mean()
        assert_allclose(diets.loc[name, "mean"], average)
    assert_allclose(diets.loc["intercept", "mean"], [251.7, 452.3, 503.7], atol=0.5)
    differences = np.hypot(*diets["sd"].unstack().iloc[:, :2].T.to_numpy())
    assert_allclose(differences, [22.7, 0.158], rtol=0.1)


@pytest.mark.parametrize("method", ["ml", "nuts"])
def test_a_group_level_slope_is_the_mixed_model_s(method):
    data = schools()
    found = ip.Regression("y ~ x + z + id", data).fit(method, seed=0).slopes().loc["z"]
    peer = smf.mixedlm("y ~ x + z", data, groups="id").fit()
    assert found["mean"] == approx(peer.params["z"], abs=0.5 * peer.bse["z"])
    assert found["sd"] == approx(peer.bse["z"], rel=0.12)


@pytest.mark.parametrize("method", ["ep", "vem", "advi"])
def test_a_probit_s_group_level_slope_has_the_groups_error(method):
    data = schools(each=30)
    on_latent_scale = smf.ols("y ~ x + z", data).fit().params["z"]
    data["y"] = data["y"] > 0
    found = ip.Probit("y ~ x + z + id", data).fit(method, seed=0).slopes().loc["z"]
    assert found["sd"] == approx(1 / np.sqrt(30), rel=0.4)
    assert found["mean"] == approx(on_latent_scale, abs=0.5 * found["sd"])


def test_a_line_within_a_smooth_curve_is_its_least_squares_line():
    co2 = everyday.load("co2").assign(month=lambda frame: frame.index % 12)
    fit = ip.Regression("co2 ~ year + fbm(year) + C(month)", co2).fit("ml")
    expected = smf.ols("co2 ~ year + C(month)", co2).fit().params["year"]
    assert fit.slopes().loc["year", "mean"] == approx(expected, abs=0.002)
    assert np.polyfit(co2["year"], fit.effect("fbm(year)", co2)["mean"], 1)[0] == approx(
        0, abs=1e-3
    )


@pytest.mark.parametrize(
    "terms",
    [
        "(diet + rat) * time",
        "(diet + rat) * (time + fbm(time))",
        "diet * rat * fbm(time)",
        "fbm(start) + rat + time + poly(time)",
        "diet + pair + rat + time",
    ],
)
def test_effects_add_up_and_ignore_the_order_of_levels(terms):
    start = RATS.groupby("rat")["weight"].transform("first")
    pair = (RATS.groupby("rat", sort=False).ngroup() // 2).astype("category")
    data = RATS.assign(start=start, pair=pair).drop(index=[3, 20, 21, 100])
    fit, new = ip.Regression(f"weight ~ {terms}", data).fit("ml"), data[::9].eval("time = time + 2")
    effects = [fit.effect(term, new) for term in fit.model.terms]
    total = fit.estimates["intercept"] + sum(each["mean"] for each in effects)
    assert_allclose(total, fit.predict(new)["mean"])

    def renamed(frame):
        return frame.assign(rat=frame["rat"].cat.rename_categories(lambda level: 99 - level))

    fixed = fit.estimates.drop("psi").to_dict()
    first, second = (
        ip.Regression(f"weight ~ {terms}", d, fixed=fixed) for d in (data, renamed(data))
    )
    term = fit.model.terms[0]
    expected, found = first.fit("ml").effect(term, new), second.fit("ml").effect(term, renamed(new))
    assert_allclose(found, expected, rtol=0.02, atol=1e-6)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("x + twice + a", "'x', 'twice'|'twice', 'x'"),
        ("linear(x, twice)", "'x', 'twice'|'twice', 'x'"),
        ("twice + fbm(x)", "'x', 'twice'|'twice', 'x'"),
        ("id + day + age", "'day', 'age'|'age', 'day'"),
        ("arm + dose", "'dose' from that of 'arm'"),
        ("id + born + double", "'born' from that of 'double'"),
    ],
)
def test_effects_that_the_data_cannot_separate_are_refused(terms, names):
    data = table(0).assign(
        born=lambda frame: frame.index % 5 * 1.3, dose=lambda f: f.arm == "control"
    )
    data = data.eval("twice = 2 * x + 1\nage = born + day\ndouble = 2 * born\ndose = dose * 1.0")
    fit = ip.Regression(f"y ~ {terms}", data).fit("ml")
    assert fit.predict().notna().all(axis=None)
    with pytest.raises(ip.InputError, match=names):
        fit.slopes()
