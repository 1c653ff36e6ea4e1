"""Frequencies, trials and exposures, and the checks of a family against its replicates."""

import numpy as np
import pandas as pd
import pytest
from every_model import silent
from numpy.testing import assert_allclose
from scipy import special

import iprior_pymc as ip

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=60), "g": RNG.choice(list("abcd"), 60)})
DATA = DATA.assign(
    times=RNG.integers(0, 5, 60),
    n=RNG.integers(10, 70, 60),
    t=RNG.uniform(0.5, 3, 60),
    size=RNG.gamma(5, np.exp(DATA.x / 2)),
    grade=np.digitize(DATA.x + RNG.normal(size=60), [-0.5, 0.7]),
)
DATA = DATA.assign(count=RNG.poisson(4 * DATA.t), k=RNG.binomial(DATA.n, special.expit(DATA.x)))


@pytest.mark.filterwarnings("ignore::iprior_pymc.InputWarning")
@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("count", {"family": "negative_binomial", "offset": np.log(2)}),
        ("count ~ offset(log(t)) +", {"family": "poisson"}),
        ("k", {"family": "binomial", "trials": "n"}),
        ("size", {"family": "student_t"}),
        ("I(size * grade)", {"family": "gamma", "zeros": "x"}),
        ("grade", {"family": "ordinal"}),
        ("grade", {}),
    ],
)
def test_frequencies_give_the_fit_of_the_expanded_table(response, options, tmp_path):
    kind, method = (ip.GLM, "laplace") if options else (ip.Probit, "ep")
    formula = f"{response} {'~' * ('~' not in response)} x + (1 | g)"
    expanded = kind(formula, DATA.loc[DATA.index.repeat(DATA.times)], **options).fit(method)
    kind(formula, DATA, weights="times", **options).fit(method).save(tmp_path / "fit.nc")
    fit = ip.load(tmp_path / "fit.nc")
    assert fit.log_evidence == pytest.approx(expanded.log_evidence)
    assert_allclose(fit.predict(DATA), expanded.predict(DATA), rtol=1e-4)
    assert_allclose(fit.loo().elpd_i, expanded.loo().elpd_i, rtol=1e-4)
    assert_allclose(
        *(each.means("x", scale="response")["mean"] for each in (fit, expanded)), rtol=0.01
    )
    assert_allclose(*(each.components()["edf"].sum() for each in (fit, expanded)), atol=0.1)
    assert (
        len(
            ip.compare(
                fit, kind(f"{formula} + n", DATA[::-1], weights="times", **options).fit(method)
            )
        )
        == 2
    )


def test_pymc_counts_each_occurrence():
    models = (
        ip.GLM("count ~ x", DATA, "poisson", weights="times"),
        ip.GLM("count ~ x", DATA.loc[DATA.index.repeat(DATA.times)], "poisson"),
    )
    graphs = [each.to_pymc() for each in models]
    point = {"lambda_standard__": np.zeros(1), "intercept_standard__": 0.2, "w": np.zeros(1)}
    assert_allclose(*(each.compile_logp(mode="FAST_COMPILE")(point) for each in graphs))
    with pytest.raises(ip.InputError, match="every occurrence"):
        ip.cross_validate(models[0])


@pytest.mark.parametrize("kind", ["GLM", "Probit"])
def test_cbind_is_trials_and_a_row_with_none_is_dropped(kind, tmp_path):
    options, method = ({"family": "binomial"}, "laplace") if kind == "GLM" else ({}, "ep")
    data = DATA.assign(n=DATA.n * (DATA.times > 0), k=DATA.k * (DATA.times > 0)).eval("f = n - k")
    expected = getattr(ip, kind)("k ~ x", data[data.n > 0], trials="n", **options).fit(method)
    for formula, trials in (("cbind(k, f) ~ x", None), ("k ~ x", "n")):
        getattr(ip, kind)(formula, data, trials=trials, **options).fit(method).save(
            tmp_path / "fit.nc"
        )
        fit = ip.load(tmp_path / "fit.nc")
        assert "dropped" in repr(fit)
        assert_allclose(fit.predict(), expected.predict())
        assert_allclose(
            fit.log_predictive(data)[data.n > 0], expected.log_predictive(data[data.n > 0])
        )
        assert_allclose(fit.log_predictive(data)[data.n == 0], 0, atol=1e-5)
        assert np.isfinite(ip.cross_validate(fit.model, 2).scores["elpd"])
    with pytest.raises(ip.InputError, match=r"cbind.*binomial"):
        ip.Regression("cbind(k, f) ~ x", data)


def test_a_declared_class_with_no_rows_is_kept(tmp_path):
    data = DATA.assign(grade=pd.Categorical(2 * DATA.grade, range(6), ordered=True))
    with pytest.warns(ip.InputWarning, match="no rows in the class.*1.*3.*5"):
        ip.GLM("grade ~ x", data, "ordinal").fit("laplace").save(tmp_path / "fit.nc")
    fit = ip.load(tmp_path / "fit.nc")
    assert_allclose(fit.predict().mean(), data.grade.value_counts(True, False), atol=0.05)
    assert -9 < fit.log_predictive(data[:1].assign(grade=3)).item() < -2


def test_only_an_exposure_without_its_log_is_questioned():
    with pytest.warns(ip.InputWarning, match=r"'t' looks like an exposure.*offset\(log\(t\)\)"):
        ip.GLM("count ~ x + offset(t)", DATA, "poisson")
    with silent():
        ip.GLM("count ~ x", DATA.assign(e=np.log(DATA.t) + 2), "poisson", offset="e")
        ip.GLM("count ~ x", DATA.assign(e=np.log(DATA.n)), "poisson", offset="e")


def test_replicates_show_overdispersion_and_zeros_and_their_remedies_pass():
    rng = np.random.default_rng(1)
    data = pd.concat([DATA] * 3, ignore_index=True)
    data["wide"] = rng.binomial(data.n, rng.beta(3, 3, 180))
    data["gappy"] = rng.poisson(12, 180) * (rng.random(180) < 0.8)
    with pytest.warns(ip.InputWarning, match="'wide'.*overdispersed.*beta_binomial"):
        ip.GLM("wide ~ x", data, "binomial", trials="n").fit("laplace")
    with pytest.warns(ip.InputWarning, match="'wide'.*overdispersed.*beta_binomial"):
        ip.Probit("wide ~ x", data, trials="n").fit("ep")
    with pytest.warns(ip.InputWarning, match="'gappy'.*too many zeros.*zeros="):
        ip.GLM("gappy ~ x", data, "negative_binomial").fit("laplace")
    with silent():
        ip.GLM("wide ~ x", data, "beta_binomial", trials="n").fit("laplace")
        ip.GLM("gappy ~ x", data, "poisson", zeros="1").fit("laplace")
        for level in np.linspace(-3, 3, 20):
            ip.GLM("y ~ x", data.assign(y=rng.poisson(np.exp(level + data.x))), "poisson").fit(
                "laplace"
            )


@pytest.mark.parametrize("terms", ["x", "flat(x)"])
def test_laplace_converges_on_small_groups_where_the_information_is_estimated(terms):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=1000), "g": rng.integers(0, 300, 1000)})
    f = data.x / 2 + rng.normal(0, 0.5, 300)[data.g]
    data["share"] = rng.beta(12 * special.expit(f), 12 * special.expit(-f))
    data["count"] = rng.poisson(np.exp(f + 1)) * (rng.random(1000) < 0.75)
    assert ip.GLM(f"share ~ {terms} + (1 | g)", data, "beta").fit("laplace").converged
    assert ip.GLM(f"count ~ {terms} + (1 | g)", data, "poisson", zeros="1").fit("laplace").converged
