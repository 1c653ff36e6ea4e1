"""An I-prior term in someone's own model, against the dense formula. Nothing here is compiled."""

import everyday
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import textbook
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import iprior_pymc as ip
from iprior_pymc.graphs.term import centring
from iprior_pymc.inference.output import scalars

DATA, NEW = textbook.table(1, 40), textbook.table(2, 40).query("g != 'u'").head(7)
CASES = {
    "fbm(x)": "fbm x",
    "x * g": "linear x + pearson g + linear x * pearson g",
    "fbm(x) + se(a)": "fbm x + se a",
    "arm * fbm(t, hurst='estimate')": "pearson arm + fbm t + pearson arm * fbm t",
    "poly(a, degree=2)": "poly2 a",
}


@pytest.fixture(autouse=True)
def uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def prior(model, draws=3):
    return pm.sample_prior_predictive(draws, model=model, random_seed=1).prior.to_dataset()


def at_weights(term, trace, weights):
    """Repeat the first draw's parameters with each of these weights."""
    one = trace.drop_vars(term.name).isel(draw=[0] * len(weights))
    one = one.assign_coords(draw=range(len(weights)))
    return one.assign({"f::w": one["f::w"].copy(data=weights[None])})


def first_values(trace):
    named = {name[3:]: trace[name] for name in trace if name.startswith("f::")}
    return {key: draws[0, 0] for key, draws in scalars(xr.Dataset(named))}


@pytest.mark.parametrize("formula", CASES)
def test_the_prior_is_the_textbooks_at_old_rows_and_new(formula):
    with pm.Model() as model:
        term = ip.IPrior("f", formula, DATA)
        term.at(NEW, "new")
    trace = prior(model)
    both = pd.concat([DATA, NEW])
    root = term.sample_f(at_weights(term, trace, np.eye(trace.sizes["f::basis"])), both)[0]
    h = textbook.kernel_matrix(CASES[formula], first_values(trace), both, DATA)
    assert_allclose(root.values.T @ root.values, h @ h.T, atol=1e-8 * (h @ h.T).max())

    drawn = term.sample_f(trace, both).values
    assert_allclose(np.dstack([trace["f"], trace["new"]]), drawn, atol=1e-8 * abs(drawn).max())
    parts = sum(term.sample_f(trace, NEW, term=each) for each in term.terms)
    assert_allclose(parts, trace["new"], atol=1e-8 * abs(drawn).max())


@pytest.mark.parametrize("formula", ["fbm(x)", "x * g", "fbm(x) + fbm(a)", "se(x)"])
def test_centring_is_invertible_with_the_right_jacobian(formula, monkeypatch):
    monkeypatch.setattr(centring, "HEAD", 16)
    with pm.Model() as model:
        term = ip.IPrior("f", formula, DATA, information=30)
        pm.Poisson("y", np.exp(term.f / 100), observed=np.ones(len(DATA)))
    point, name = model.initial_point(), "f::w_centred__"
    outputs = [*model.replace_rvs_by_values([model["f::w"]]), model.logp(model["f::w"])]
    evaluate = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")
    size = len(point[name])
    matrix = np.transpose([evaluate(point | {name: each})[0] for each in np.eye(size)])
    z = np.random.default_rng(0).normal(size=size)
    expected = stats.norm.logpdf(matrix @ z).sum() + np.linalg.slogdet(matrix)[1]
    assert evaluate(point | {name: z})[1] == pytest.approx(expected)
    model.set_initval(model["f::w"], matrix @ z)
    assert_allclose(model.initial_point()[name], z, atol=1e-8)


def strength(model, name):
    return model.rvs_to_transforms[model[f"{name}::w"]].current_strength()


def test_each_terms_information_is_measured_once_its_data_arrive():
    rng = np.random.default_rng(0)
    counts = rng.poisson(500 * np.exp(np.sin(DATA.x) / 3))
    with pm.Model() as model:
        rate, level = ip.IPrior("rate", "fbm(x)", DATA), ip.IPrior("level", "a", DATA, scale=1e4)
        assert strength(model, "rate") == 1
        pm.Poisson("counts", np.exp(pm.Normal("b", 0, 10) + rate.f), observed=counts)
        assert strength(model, "rate") ** 2 == pytest.approx(counts.mean(), rel=0.3)
        known = pm.Bernoulli("discrete", 0.9)
        pm.Normal("y", known * level.f, 200, observed=5e3 * DATA.a + rng.normal(0, 200, 40))
    assert strength(model, "level") == pytest.approx(1 / 200, rel=1e-3)
    assert np.isfinite(model.compile_logp()(model.initial_point()))


def test_a_term_can_be_added_to_a_copy_of_a_model_that_has_one():
    with pm.Model() as model:
        ip.IPrior("f", "x", DATA)
    with model.copy() as copied:
        pm.Normal("y", copied["f"] + ip.IPrior("other", "a", DATA).f, 0.5, observed=DATA.y - 3)
    assert strength(copied, "other") == pytest.approx(2, rel=1e-3)


def test_a_likelihood_with_no_gradient_is_still_evaluated():
    black_box = pytensor.wrap_py([pt.dvector], [pt.dscalar])(
        lambda f: np.array(-((f - 1) @ (f - 1)))
    )
    with pm.Model() as model:
        pm.Potential("score", black_box(ip.IPrior("f", "x", DATA).f))
    assert model.compile_logp(model["score"])(model.initial_point()) == -len(DATA)


def test_terms_in_one_model_keep_their_own_names_and_labels():
    data = DATA.set_axis([f"case {at}" for at in range(40)])
    with pm.Model(coords={"obs": range(40)}) as model:
        ip.IPrior("x", "x * g", data, priors={"tau": pm.LogNormal.dist()})
        with pm.Model("inner"):
            other = ip.IPrior("x", "y ~ fbm(a)", data, dims="obs", fixed={"lambda[a]": -2})
    trace = prior(model)
    assert list(trace["x::lambda"]["x::scale"]) == ["x", "g"]
    assert list(trace["x"]["x::row"]) == list(data.index)
    assert trace["inner::x"].dims[-1] == "obs"
    assert_allclose(trace["inner::x::lambda"], -2)
    assert_allclose(other.predict(trace)["mean"], trace["inner::x"].mean(["chain", "draw"]))
    assert_allclose(other.predict(trace.stack(sample=["chain", "draw"])), other.predict(trace))
    assert "fBm" in repr(other)


def test_the_default_prior_follows_the_scale_and_no_inputs_unit():
    traces = []
    for unit, scale in ((1, 1), (1e6, 50)):
        with pm.Model() as model:
            ip.IPrior("f", "fbm(x)", DATA.assign(x=DATA.x * unit), scale=scale)
        traces.append(prior(model, 2000))
    logs = [np.log(t["f::lambda"]) for t in traces]
    amplitudes = [np.exp(each - each.mean()) for each in logs]  # as shares of the median, `scale`
    sizes = [(t["f"] ** 2).mean("f::row") / a**2 for t, a in zip(traces, amplitudes, strict=True)]
    assert sizes[0].mean() == pytest.approx(1, abs=0.1)
    assert_allclose(sizes[1], 50**2 * sizes[0], rtol=1e-6)


def test_posterior_predictive_draws_use_the_traces_function():
    with pm.Model() as model:
        term = ip.IPrior("f", "x * g", DATA)
    trace = xr.DataTree.from_dict({"posterior": prior(model, 600)})
    new = pd.DataFrame({"x": [1, np.nan, 1], "g": ["p", "p", "unseen"]}, index=[5, 5, 2])
    with model:
        term.at(new.dropna(), "new", new_groups="average")
        drawn = pm.sample_posterior_predictive(trace, var_names=["new"], progressbar=False)
    known, average = drawn.posterior_predictive["new"][0].values.T
    table = term.predict(trace, new, prob=0.5, new_groups="average")
    assert list(table.index) == [5, 5, 2] and table.iloc[1].isna().all()
    assert_allclose(table.iloc[0], [known.mean(), known.std(), *np.quantile(known, [0.25, 0.75])])

    seen = term.sample_f(trace, DATA.assign(x=1))[0].values
    assert_allclose(average, seen.mean(axis=1))
    stand_in = term.sample_f(trace, new, new_groups="average")[0, :, 2].values
    shares = np.isclose(seen, stand_in[:, None], rtol=1e-9, atol=0).mean(axis=0)
    assert_allclose(shares, DATA.g.map(DATA.g.value_counts(normalize=True)), atol=0.005)


def test_nystrom_is_close_to_the_exact_prior_and_says_when_it_is_too_coarse():
    data = pd.DataFrame({"x": np.random.default_rng(0).uniform(size=900)})
    with pm.Model() as model:
        term = ip.IPrior("f", "fbm(x)", data, fixed={"lambda[x]": 1})
    trace = prior(model)
    root = term.sample_f(at_weights(term, trace, np.eye(trace.sizes["f::basis"])))[0].values
    h = textbook.kernel_matrix("fbm x", {}, data, data)
    assert "leading eigenvectors" in repr(term) and len(root) < 450
    assert_allclose(root.T @ root, h @ h, atol=1e-3 * (h @ h).max())
    with pm.Model() as model:
        term = ip.IPrior("f", "fbm(x)", data, nystrom=10)
        pm.Normal("y", term.f, 0.1, observed=np.sin(30 * data.x))
    with pytest.warns(ip.ConvergenceWarning, match="10 Nystrom landmarks"):
        model.logp()


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("fbm(x)", DATA.assign(x=DATA.x.mask(DATA.index == 3)), {}, r"'x' has missing.*\) 3"),
        ("g", DATA.reindex(range(41)), {}, r"'g' has missing.*40"),
        ("g", DATA.assign(g=DATA.g.mask(DATA.index == 3, " ")), {}, r"'g' has missing.*\) 3"),
        (".", DATA, {}, "Name the response"),
        ("fbm(xx)", DATA, {}, "'xx' is not in the data"),
        ("x", DATA.head(1), {}, "at least 2"),
        ("x", DATA, {"scale": 0}, "scale must be a positive"),
        ("x", DATA, {"information": -1}, "information must be a positive"),
        ("x", DATA, {"nystrom": 1}, "nystrom must be"),
        ("x", DATA, {"fixed": {"sigma": 1}}, "not a parameter"),
        ("x", DATA, {"dims": "short"}, "length 3; the data have 40"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_model_as_it_was(formula, data, options, message):
    with pm.Model(coords={"short": range(3)}) as model, pytest.raises(ip.InputError, match=message):
        ip.IPrior("f", formula, data, **options)
    assert not model.named_vars and list(model.coords) == ["short"]


def test_another_terms_trace_and_unusable_rows_are_refused():
    with pm.Model() as model:
        term = ip.IPrior("f", "x + g", DATA)
        with pytest.raises(ip.InputError, match="name"):
            ip.IPrior("f", "a", DATA)
    with pm.Model():
        other = ip.IPrior("f", "~ x + g", DATA.assign(x=DATA.a))
    trace = prior(model)
    with pytest.raises(ip.InputError, match="not this term"):
        other.predict(trace)
    with pytest.raises(ip.InputError, match="lacks f::w"):
        term.predict(trace.drop_vars("f::w"))
    with pytest.raises(ip.InputError, match="new_groups"):
        term.predict(trace, NEW.assign(g="z"))
    with pytest.raises(ip.InputError, match="missing"):
        term.at(NEW.assign(x=np.nan))
    assert term.predict(trace, NEW.head(0)).shape == (0, 4)


def test_reports_are_functionals_of_f_where_terms_overlap():
    rats = everyday.load("bodyweight")
    with pm.Model():
        term = ip.IPrior("f", "(diet + rat) * time", rats)
        prior = pm.sample_prior_predictive(
            40, random_seed=0, compile_kwargs={"mode": "FAST_COMPILE"}
        ).prior
        with pytest.warns(ip.InputWarning, match="overlaps another term"):
            term.at(rats, term="diet")
    f = prior["f"].to_numpy()[0]
    diets = pd.DataFrame(f.T).groupby(rats["diet"]).mean()
    found = term.sample_f(prior, pd.DataFrame({"diet": [1, 2, 3]}), term="diet")
    assert_allclose(found[0].T, diets, atol=1e-9)
    assert_allclose(term.effect(prior, "diet")["mean"], diets.mean(axis=1))
    contrast = term.contrast(prior, "diet", 2, 1)
    assert_allclose(contrast["mean"], (diets.loc[2] - diets.loc[1]).mean())
    assert contrast["sd"].item() > (diets.loc[2] - diets.loc[1]).std(ddof=0)
    assert_allclose(term.slopes(prior)["mean"], np.polyfit(rats["time"], f.mean(axis=0), 1)[0])
    new = term.predict(prior, pd.DataFrame(index=[0]), term="rat", new_groups="average")
    assert new["sd"].item() > abs(new["mean"].item())


def test_the_default_prior_keeps_counts_plausible():
    epil = everyday.load("epil")
    with pm.Model():
        ip.IPrior("f", "lbase + trt + v4 + (1 | subject)", epil)
        prior = pm.sample_prior_predictive(
            200, random_seed=0, compile_kwargs={"mode": "FAST_COMPILE"}
        ).prior
    largest = epil["y"].mean() * np.exp(prior["f"].max("f::row"))
    assert epil["y"].max() / 10 < largest.median() < 10 * epil["y"].max()
