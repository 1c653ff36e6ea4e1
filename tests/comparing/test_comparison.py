import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import iprior_pymc as ip


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, 60))
    y = 5 + np.sin(2 * x) + 0.4 * z + 0.3 * rng.normal(size=60)
    label = np.where(x + rng.normal(size=60) > 0, "yes", "no")
    return pd.DataFrame({"x": x, "z": z, "y": y, "label": label, "g": rng.choice(list("abc"), 60)})


def ml(formula, data, **options):
    return ip.Regression(formula, data, **options).fit("ml")


def ep(formula, data, **options):
    return ip.Probit(formula, data, **options).fit("ep")


@pytest.fixture(scope="module")
def fits(data):
    return {"line": ml("y ~ x", data), "both": ml("y ~ fbm(x) + z", data), "z": ml("y ~ z", data)}


def test_loo_agrees_with_arviz(fits):
    ours = ip.compare(fits)
    theirs = az.compare({name: fit.loo() for name, fit in fits.items()}, round_to="none")
    assert ours.index[0] == "both" and ours["converged"].all()
    pd.testing.assert_frame_equal(ours[theirs.columns], theirs, atol=1e-4)
    assert az.plot_compare(ours) is not None


def test_unnamed_fits_are_named_by_formula_and_method(fits):
    table = ip.compare(fits["line"], fits["both"], fits["line"], by="aic")
    assert table.index.tolist() == ["y ~ fbm(x) + z (ml)", "y ~ x (ml)", "y ~ x (ml) #2"]
    assert ip.compare(list(fits.values())).equals(ip.compare(*fits.values()))


def test_different_kinds_of_model_compare_by_loo(data, fits):
    shuffled = data.sample(frac=1, random_state=0, ignore_index=True)
    ridge = ip.Ridge.from_arrays(shuffled[["x", "z"]].to_numpy(), shuffled["y"].to_numpy()).fit()
    selection = ip.Selection("y ~ x + z", data).fit("exact", seed=1)
    table = ip.compare(fits["both"], ridge, selection)
    assert table.index[0] == "y ~ fbm(x) + z (Regression, ml)"
    gaps = ip.Ridge("y ~ x + z", data).fit().loo().elpd_i - fits["both"].loo().elpd_i
    found = table.loc["y ~ x0 + x1 (Ridge, cavi)"]
    assert np.allclose(found[["elpd_diff", "dse"]].tolist(), [gaps.sum(), 60**0.5 * gaps.std()])


def test_aic_and_bic_count_only_free_parameters(data, fits):
    held = ml("y ~ fbm(x) + z", data, fixed={"psi": 9.0, "hurst[x]": 0.7})
    chosen = fits | {"held": held, "se": ml("y ~ se(x)", data)}
    table = ip.compare(chosen, by="bic")
    assert table["parameters"].to_dict() == {"line": 3, "z": 3, "both": 4, "held": 3, "se": 4}
    likelihoods = pd.Series({name: fit.log_likelihood for name, fit in chosen.items()})[table.index]
    assert np.allclose(table["aic"], 2 * table["parameters"] - 2 * likelihoods)
    assert np.allclose(table["bic"], np.log(60) * table["parameters"] - 2 * likelihoods)
    assert table["bic"].is_monotonic_increasing and table["rank"].tolist() == [0, 1, 2, 3, 4]
    assert np.allclose(table["weight"] / table["weight"].iloc[0], np.exp(-table["bic_diff"] / 2))
    plain = ip.compare(chosen, by="likelihood")
    assert np.allclose(plain["log_likelihood_diff"], likelihoods[plain.index] - likelihoods.max())


def test_ridge_likelihoods_differ_as_the_dense_formula_says(data):
    def dense(columns):
        z = stats.zscore(data[columns].to_numpy())
        covariance = 0.5**2 * (np.eye(60) + 2**2 * z @ z.T) + 1e5
        return stats.multivariate_normal(np.full(60, 5.0), covariance).logpdf(data["y"])

    fits = {f: ip.Ridge(f"y ~ {f}", data, sigma_b=2, sigma=0.5).fit() for f in ("x", "x + z")}
    table = ip.compare(fits, by="bic")
    gap = table.loc["x + z", "log_likelihood"] - table.loc["x", "log_likelihood"]
    assert gap == pytest.approx(dense(["x", "z"]) - dense(["x"]), abs=1e-3)
    assert (table["parameters"] == 0).all()


def test_pooling_trials_leaves_bic_alone(data):
    rows = data.assign(event=data["label"] == "yes", high=data["x"] > 0)
    pooled = rows.groupby(["high", "g"])["event"].agg(event="sum", n="size").reset_index()
    one, other = (
        ip.compare([ep(f"event ~ {f}", table, **options) for f in ("high", "high + g")], by="bic")
        for table, options in ((rows, {}), (pooled, {"trials": "n"}))
    )
    assert np.allclose(one["bic"], other["bic"], atol=0.01)


@pytest.mark.parametrize("reset", [False, True])
def test_rows_may_come_in_another_order(data, fits, reset):
    shuffled = data.sample(frac=1, random_state=0, ignore_index=reset)
    table = ip.compare(fits | {"z": ml("y ~ z", shuffled)})
    pd.testing.assert_frame_equal(table, ip.compare(fits), atol=1e-4)


def test_equal_classes_in_equal_places_are_not_taken_for_the_same_row(data):
    one = data.sort_values("label", ignore_index=True)
    other = data.sort_values(["label", "z"], ignore_index=True)
    first = ep("label ~ x", one)
    table = ip.compare(first, ep("label ~ x + z", other, event="no"))
    assert np.allclose(table["dse"], ip.compare(first, ep("label ~ x + z", one))["dse"], atol=0.01)
    with pytest.raises(ip.InputError, match="which row is which"):
        ip.compare(ep("label ~ x", data), ep("label ~ z", other))


def test_a_recoded_predictor_leaves_the_rows_the_same(data, fits):
    table = ip.compare(fits["line"], ml("y ~ x", data.assign(x=100 * data["x"])))
    assert np.allclose(table[["elpd_diff", "dse"]], 0, atol=1e-4)


def test_weights_survive_a_row_that_every_model_finds_impossible(data):
    wild = data.assign(y=data["y"].mask(data.index == 0, 30.0))
    table = ip.compare([ml(f, wild, fixed={"sigma": 0.3}) for f in ("y ~ x", "y ~ z", "y ~ g")])
    assert table["elpd"].max() < -800 and table["weight"].sum() == pytest.approx(1, abs=1e-4)


def test_different_rows_and_responses_are_refused(data, fits):
    counts = data.assign(k=np.arange(60) % 3)
    for pair, message in [
        ((fits["z"], ml("y ~ x", data.drop(index=[4, 7]))), r"60 and 58.*row\(s\) 4, 7"),
        ((ml("y ~ x", data[:30]), ml("y ~ x", data[30:])), "different rows"),
        ((fits["z"], ml("log(y) ~ x", data)), "different responses in 60 row"),
        ((fits["z"], ep("label ~ x", data)), "numbers, against the classes 'no', 'yes'"),
        ((ep("k ~ x", counts, trials=3), ep("k ~ x", counts, trials=4)), "different trials"),
    ]:
        for by in ("loo", "bic"):
            with pytest.raises(ip.InputError, match=message):
                ip.compare(*pair, by=by)


def test_rows_dropped_from_one_model_are_named(data, fits):
    with pytest.warns(ip.InputWarning):
        short = ml("y ~ x", data.assign(x=data["x"].mask(data.index == 9)))
    with pytest.raises(ip.InputError, match=r"row\(s\) 9\..*missing values in 'x'"):
        ip.compare(fits["z"], short)


def test_likelihoods_that_do_not_compare_are_refused(data, fits):
    with pytest.warns(ip.ConvergenceWarning):
        exact = ml("y ~ x + twice", data.assign(twice=2 * data["y"]))
    for pair, message in [
        ((fits["z"], exact), "interpolates"),
        ((fits["z"], ip.Ridge("y ~ x", data).fit()), "arbitrary constant"),
        ((fits["z"], ip.Selection("y ~ x + z", data).fit("exact")), "averages over models"),
        ((ep("label ~ x", data), ip.Probit("label ~ x", data).fit("vem")), "ELBO"),
    ]:
        with pytest.raises(ip.InputError, match=message):
            ip.compare(*pair, by="aic")
    with pytest.raises(ip.InputError, match="'exact' interpolates"):
        ip.compare({"z": fits["z"], "exact": exact})


def test_a_fit_that_did_not_converge_is_flagged(data):
    with pytest.warns(ip.ConvergenceWarning):
        early = ip.Probit("label ~ se(x) + z", data).fit("ep", max_iter=1)
    table = ip.compare({"early": early, "done": ep("label ~ x", data)})
    assert table["converged"].to_dict() == {"early": False, "done": True}


def test_bad_arguments_are_refused(data, fits):
    with pytest.raises(ip.InputError, match="at least two"):
        ip.compare(fits["z"])
    with pytest.raises(ip.InputError, match="by must be one of"):
        ip.compare(fits, by="waic")
    with pytest.raises(TypeError, match="not Regression"):
        ip.compare(fits["z"], fits["z"].model)
