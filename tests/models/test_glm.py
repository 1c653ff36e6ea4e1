"""The GLM as its users meet it, against lme4 and ordinal, PyMC and brute force."""

import warnings

import everyday
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from points import point_of
from scipy import special, stats

import iprior_pymc as ip
from iprior_pymc.engines.latent import evidence, whitening
from iprior_pymc.engines.latent.density import Posterior
from iprior_pymc.engines.latent.evidence import at_mode
from iprior_pymc.sklearn import IPriorClassifier, IPriorRegressor

PYTHON = {"mode": "FAST_COMPILE"}
RNG = np.random.default_rng(1)
DATA = pd.DataFrame(
    {
        "x": RNG.uniform(-1, 1, 80).round(2),
        "g": RNG.choice(list("abcde"), 80),
        "n": RNG.integers(3, 12, 80),
    }
)
F = np.sin(3 * DATA.x) + 0.4 * (DATA.g == "a")
DATA = DATA.assign(
    exposure=np.log(DATA.n),
    count=RNG.poisson(DATA.n * np.exp(F - 1)),
    wide=RNG.negative_binomial(2, 2 / (2 + np.exp(F + 1))),
    events=RNG.binomial(DATA.n, special.expit(F)),
    grade=np.digitize(F + RNG.normal(size=80), [-1, 0, 1.2]) + 1,
    size=50 + 10 * (F + 0.3 * RNG.standard_t(3, 80)),
)
DATA = DATA.assign(
    cost=RNG.gamma(4, np.exp(F + 3) / 4),
    share=RNG.beta(12 * special.expit(F), 12 * special.expit(-F)),
    litter=RNG.binomial(DATA.n, RNG.beta(8 * special.expit(F), 8 * special.expit(-F))),
    present=RNG.random(80) < 0.75,
)
DATA = DATA.assign(
    calls=DATA.present * RNG.poisson(np.exp(F + 1.5)), spent=DATA.present * DATA.cost
)
MODELS = {
    "poisson": ("count", "poisson", {"offset": "exposure"}),
    "negative_binomial": ("wide", "negative_binomial", {}),
    "binomial": ("events", "binomial", {"trials": "n"}),
    "probit": ("grade", "ordinal", {}),
    "logit": ("grade", "ordinal", {"link": "logit"}),
    "student_t": ("size", "student_t", {}),
    "gamma": ("cost", "gamma", {}),
    "beta": ("share", "beta", {}),
    "beta_binomial": ("litter", "beta_binomial", {"trials": "n"}),
    "inflated": ("calls", "poisson", {"zeros": "1"}),
    "hurdle": ("spent", "gamma", {"zeros": "x"}),
}
every_family = pytest.mark.parametrize("name", MODELS)


def build(name, terms="fbm(x) + (1 | g)", data=DATA, **more):
    response, family, options = MODELS[name]
    return ip.GLM(f"{response} ~ {terms}", data, family, **options | more)


def difference(fit, column, level, base):
    rows = fit.model.data.iloc[[0, 0]].assign(**{column: [level, base]})
    drawn = fit.sample_f(rows, 4000, seed=0).to_numpy()
    return (drawn[0] - drawn[1]).mean(), (drawn[0] - drawn[1]).std()


def assert_agrees(found, estimate, error):
    assert abs(found[0] - estimate) < error / 2
    assert found[1] == pytest.approx(error, rel=0.25)


@pytest.mark.parametrize("method", ["laplace", pytest.param("nuts", marks=pytest.mark.validation)])
def test_effects_are_those_of_lme4_and_ordinal(method):
    model = ip.GLM("y ~ lbase + trt + v4 + (1 | subject)", everyday.load("epil"), "poisson")
    with pytest.warns(ip.InputWarning, match="overdispersed"):
        epil = model.fit(method, seed=1)
    slopes = epil.slopes()[["mean", "sd"]]
    assert_agrees(slopes.loc["lbase"].to_numpy(), 1.011, 0.101)
    assert_agrees(slopes.loc["v4"].to_numpy(), -0.161, 0.054)
    found = epil.contrast("trt", "progabide", "placebo")
    assert_agrees(found[["mean", "sd"]].to_numpy()[0], -0.335, 0.151)

    model = ip.GLM(
        "incidence ~ C(period) + (1 | herd)", everyday.load("cbpp"), "binomial", trials="size"
    )
    cbpp = model.fit(method, seed=1)
    for period, peer in {2: (-0.99, 0.30), 3: (-1.13, 0.32), 4: (-1.58, 0.42)}.items():
        assert_agrees(difference(cbpp, "period", period, 1), *peer)

    model = ip.GLM("rating ~ temp + contact + (1 | judge)", everyday.load("wine"), "ordinal")
    wine = model.fit(method, seed=1)
    assert_agrees(difference(wine, "temp", "warm", "cold"), 1.80, 0.33)
    assert_agrees(difference(wine, "contact", "yes", "no"), 1.05, 0.29)


@every_family
def test_the_gradient_is_that_of_the_evidence(name, monkeypatch):
    monkeypatch.setattr(evidence, "TOLERANCE", 1e-7)
    function = evidence.Evidence(build(name).problem, None, lambda: None)

    def exact(free):
        function.steepness = 0.0
        return function(free)

    at = function.hyperprior.start - 0.3
    differences = [(exact(at + h)[0] - exact(at - h)[0]) / 2e-3 for h in 1e-3 * np.eye(len(at))]
    assert exact(at)[1] == pytest.approx(differences, abs=2e-3)


@every_family
def test_the_samplers_density_is_the_pymc_model(name, monkeypatch):
    monkeypatch.setattr(whitening, "HEAD", 4)  # so that there is a tail too
    model = build(name, data=DATA.head(30))
    posterior, rng = Posterior(*at_mode(model.problem)), np.random.default_rng(0)
    quick, defined = (model.to_pymc(dense=dense) for dense in (False, True))
    logps, free, gaps = (
        [each.compile_logp(**PYTHON) for each in (quick, defined)],
        len(posterior.centre),
        [],
    )
    for position in rng.normal(size=(2, posterior.size)):
        value, gradient = posterior.logp(position)
        steps = 1e-5 * np.eye(posterior.size)
        slopes = [posterior.logp(position + h)[0] - posterior.logp(position - h)[0] for h in steps]
        assert gradient == pytest.approx(np.array(slopes) / 2e-5, abs=1e-4)

        # The weights are linear in z, so unit steps give the Jacobian exactly.
        moved = position + np.vstack([np.zeros(posterior.size), np.eye(posterior.size)[free:]])
        weights = np.array([posterior.place(each)[1].ravel() for each in moved])
        point = point_of(quick, posterior.expand(position[None, None]))
        assert logps[0](point) == pytest.approx(logps[1](point))
        gaps.append(value - np.linalg.slogdet(weights[1:] - weights[0])[1] - logps[0](point))
    assert np.ptp(gaps) < 1e-6


def test_laplace_matches_importance_sampling_from_the_definition():
    """The reference draws f = H w with w ~ N(0, exposure), on kernels centred by the exposures."""
    data, scale = DATA.head(10), 0.15
    model = build("poisson", "x", data, fixed={"lambda[x]": scale, "intercept": -1})
    fit, weights = model.fit("laplace"), (data.n / data.n.mean()).to_numpy()
    x = data.x.to_numpy() - np.average(data.x, weights=weights)
    w = np.random.default_rng(0).normal(size=(400_000, 10)) * np.sqrt(weights)
    means = np.exp(data.exposure.to_numpy() - 1 + w @ (scale * np.outer(x, x)))
    likelihoods = stats.poisson.pmf(data["count"], means).prod(axis=1)
    assert fit.log_evidence == pytest.approx(np.log(likelihoods.mean()), abs=0.02)
    expected = np.average(means, axis=0, weights=likelihoods)
    assert fit.predict()["mean"].to_numpy() == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize(
    "name",
    [n if n == "poisson" else pytest.param(n, marks=pytest.mark.validation) for n in MODELS],
)
def test_laplace_is_close_to_nuts(name):
    model = build(name)
    quick, sampled = model.fit("laplace"), model.fit(seed=1)
    assert quick.converged
    assert sampled.converged
    found, expected = (fit.predict(kind="link") for fit in (quick, sampled))
    assert ((found["mean"] - expected["mean"]).abs() / expected["sd"]).max() < 0.3
    assert (found["sd"] / expected["sd"]).to_numpy() == pytest.approx(1, abs=0.2)
    assert quick.loo().elpd == pytest.approx(sampled.loo().elpd, abs=1 + (name == "student_t") / 2)


@every_family
def test_loo_is_close_to_refitting(name):
    data = DATA.assign(x=DATA.x.round())
    held = (
        build(name, "x + g", data)
        .fit("laplace")
        .estimates.filter(regex="^(lambda|gap|alpha|nu|sigma|phi|zero_weight)")
    )
    scores = build(name, "x + g", data, fixed=held).fit("laplace").loo().elpd_i[:6]
    refits = [
        build(name, "x + g", data.drop(row), fixed=held)
        .fit("laplace")
        .log_predictive(data.loc[[row]])
        for row in range(6)
    ]
    assert scores.to_numpy() == pytest.approx(np.ravel(refits), abs=0.1)


@every_family
@pytest.mark.parametrize("method", ["laplace", "advi"])
def test_the_workflow(name, method, tmp_path):
    model = build(name, "x + (1 | g)")
    fit, new = model.fit(method, seed=1), DATA.head(5).assign(g=["a", "b", "c", "new", "new"])
    replicates = fit.sample_posterior_predictive(0)["posterior_predictive"][model.observed]
    predicted = fit.predict(kind="response", prob=0.8)
    assert (replicates.median(("chain", "draw")) - predicted["mean"]).std() < 0.5 * predicted[
        "sd"
    ].mean()
    for end, p in (("lower", 0.1), ("upper", 0.9)):
        drawn = replicates.quantile(p, ("chain", "draw")).to_numpy()
        assert np.abs((drawn - predicted[end]) / predicted["sd"]).mean() < 0.15

    pointwise = fit.add_log_likelihood()["log_likelihood"][model.observed].to_numpy()
    averaged = special.logsumexp(pointwise, axis=(0, 1)) - np.log(pointwise[..., 0].size)
    assert fit.log_predictive(DATA).to_numpy() == pytest.approx(averaged, abs=0.15)
    assert stats.kstest(fit.residuals(), "norm").pvalue > 0.01
    assert np.isfinite(fit.sample_prior_predictive(0)["prior_predictive"][model.observed]).all()

    fit.save(tmp_path / "fit.nc")
    loaded = ip.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    expected = fit.predict(new, prob=0.9, new_groups="average")
    pd.testing.assert_frame_equal(loaded.predict(new, prob=0.9, new_groups="average"), expected)
    assert len(fit.predict(new.head(0))) == 0
    far = DATA.head(2).assign(x=[-1e6, 1e6])
    with warnings.catch_warnings(action="error"):
        assert fit.predict(far, "response").notna().all(axis=None)
        assert fit.log_predictive(far).notna().all()


@every_family
def test_pymc_draws_and_scores_the_same_rows(name):
    model = build(name, "x")
    fit = model.fit("laplace")
    with model.to_pymc():
        common = {"progressbar": False, "compile_kwargs": PYTHON}
        few = fit.idata_with_weights().isel(draw=slice(20))
        theirs = pm.compute_log_likelihood(few, extend_inferencedata=False, **common)
    ours = fit.add_log_likelihood()["log_likelihood"].isel(draw=slice(20))
    assert ours[model.observed].to_numpy() == pytest.approx(
        theirs[model.observed].to_numpy(), abs=1e-6
    )


@every_family
def test_comparison_and_cross_validation_prefer_the_true_curve(name):
    models = {terms: build(name, terms) for terms in ("g", "fbm(x)")}
    fits = {terms: model.fit("laplace") for terms, model in models.items()}
    scores = {terms: ip.cross_validate(model, np.arange(80) % 3) for terms, model in models.items()}
    for table in (ip.compare(fits), ip.compare(fits, by="bic"), ip.compare(scores)):
        assert table.index[0] == "fbm(x)"


def test_links_can_be_compared():
    fits = {
        "logit": build("binomial").fit("laplace"),
        "probit": ip.Probit("events ~ fbm(x) + (1 | g)", DATA, trials="n").fit("ep"),
    }
    assert np.ptp(ip.compare(fits)["elpd"]) < 1


@pytest.mark.parametrize(
    ("name", "change", "columns"),
    [
        ("student_t", lambda d: d.assign(size=d["size"] * 1e6 - 3e9, x=d.x / 1e4), (1e6, -3e9)),
        ("poisson", lambda d: d.assign(exposure=d.exposure + 9).iloc[::-1], (1, 0)),
    ],
)
def test_units_and_row_order_change_nothing(name, change, columns):
    expected = build(name).fit("laplace").predict()["upper"]
    found = build(name, data=change(DATA)).fit("laplace").predict()["upper"].sort_index()
    assert ((found - columns[1]) / columns[0]).to_numpy() == pytest.approx(expected, rel=2e-3)


def test_ordered_labels_keep_their_order_and_reverse_cleanly():
    names = np.array(["poor", "fair", "good", "best"])
    expected = build("probit").fit("laplace").predict().to_numpy()
    for order in (names, names[::-1]):
        data = DATA.assign(grade=pd.Categorical(names[DATA.grade - 1], order, ordered=True))
        predicted = build("probit", data=data).fit("laplace").predict()
        assert list(predicted) == list(order)
        assert predicted[names].to_numpy() == pytest.approx(expected, abs=0.005)


def test_the_default_prior_gives_plausible_counts():
    model = ip.GLM("y ~ lbase + trt + v4 + (1 | subject)", everyday.load("epil"), "poisson")
    largest = model.sample_prior_predictive(0)["prior_predictive"]["y"].max("row")
    assert 30 < largest.median() < 3000


@pytest.mark.parametrize("method", ["nuts", "laplace"])
def test_student_t_refuses_to_collapse_onto_tied_responses(method):
    tied = DATA.assign(size=DATA["size"].mask(DATA.index % 5 < 3, 52.0))
    with pytest.raises(ip.InputError, match="passes exactly through some values of 'size'"):
        ip.GLM("size ~ x", tied, "student_t").fit(method)
    assert ip.GLM("size ~ x", tied, "student_t", fixed={"nu": 4}).fit(method, seed=0).converged


@pytest.mark.parametrize(
    ("family", "options"), [("gamma", {}), ("beta", {}), ("gamma", {"zeros": "1"})]
)
def test_a_response_that_is_constant_within_groups_is_refused(family, options):
    rng = np.random.default_rng(0)
    g, kept = np.repeat(np.arange(30), 6), np.arange(180) % 7 >= len(options)
    data = pd.DataFrame({"g": g, "share": rng.uniform(0.2, 0.8, 30)[g] * kept})
    with pytest.raises(ip.InputError, match=r"give 'share' exactly|through every response"):
        ip.GLM("share ~ (1 | g)", data, family, **options).fit()
    data["share"] *= rng.lognormal(0, 1e-4, 180)
    assert ip.GLM("share ~ (1 | g)", data, family, **options).fit("laplace").converged


def test_student_t_ignores_a_wild_response():
    clean = build("student_t").fit("laplace").predict()
    wild = build("student_t", data=DATA.assign(size=DATA["size"].mask(DATA.index == 3, 1e6))).fit(
        "laplace"
    )
    assert wild.converged
    assert ((wild.predict()["mean"] - clean["mean"]).abs() / clean["sd"]).max() < 1


def test_a_wild_response_does_not_narrow_its_group_s_interval():
    data = DATA.drop(DATA.index[DATA.g == "a"][3:])
    fixed = build("student_t", "(1 | g)", data).fit("laplace").estimates.drop("intercept").to_dict()
    wild = pd.concat([data, *[data[data.g == "a"][:1].assign(size=1e4)] * 2], ignore_index=True)
    fits = (build("student_t", "(1 | g)", d, fixed=fixed).fit("laplace") for d in (data, wild))
    clean, found = (fit.predict(pd.DataFrame({"g": ["a"]}))["sd"].item() for fit in fits)
    assert found == pytest.approx(clean, rel=0.05)


def test_laplace_says_when_the_tails_are_too_heavy_for_it():
    x, errors = np.random.default_rng(0).standard_t([[100], [1]], (2, 60))
    data = pd.DataFrame({"x": x, "size": np.sin(2 * x) + 0.1 * errors})
    with pytest.warns(ip.ConvergenceWarning, match="tails are too heavy.*nuts"):
        assert not build("student_t", "fbm(x)", data).fit("laplace").converged


def test_an_ordinal_fit_names_the_most_probable_class():
    fit = build("probit", "x").fit("laplace")
    found = fit.classify(pd.DataFrame({"x": [-30, np.nan, 30]}))
    assert found.dropna().tolist() == [1, 4]
    assert found.isna().tolist() == [False, True, False]
    with pytest.raises(ip.InputError, match="needs an ordinal response"):
        build("poisson", "x").fit("laplace").classify()


def test_only_overdispersed_counts_are_said_to_be():
    assert build("poisson").fit("laplace").notes == []
    with pytest.warns(ip.InputWarning, match="'wide'.*overdispersed.*negative_binomial"):
        fit = ip.GLM("wide ~ fbm(x)", DATA, "poisson").fit("laplace")
    assert "overdispersed" in repr(fit)


@pytest.mark.parametrize(
    ("response", "family", "options", "message"),
    [
        ("I(count - 1)", "poisson", {}, r"count - 1.*negative count \(-1\)"),
        ("size", "negative_binomial", {}, r"'size'.*not a whole number \(\d"),
        ("events", "binomial", {}, r"'events'.*more events than trials \(\d"),
        ("events", "binomial", {"trials": "x"}, "'x'.*negative or not whole"),
        ("g", "binomial", {}, "'g'.*not two classes"),
        ("g", "ordinal", {}, "'g'.*order is not known"),
        ("g", "poisson", {}, "'g'"),
        ("I(0 * count)", "poisson", {}, "nothing to fit"),
        ("count", "poisson", {"trials": "n"}, "trials needs"),
        ("count", "poisson", {"link": "logit"}, "link must be"),
        ("count", "poisson", {"offset": "size"}, "log of each row's exposure"),
        ("spent", "gamma", {}, "'spent'.*a zero.*zeros="),
        ("I(cost - 20)", "gamma", {}, "cost - 20.*negative"),
        ("cost", "beta", {}, "'cost'.*outside 0 to 1"),
        ("present", "beta_binomial", {}, "one trial"),
        ("size", "student_t", {"zeros": "1"}, "zeros needs counts"),
        ("count", "poisson", {"zeros": "fbm(size)"}, "zeros can hold factors"),
        ("count", "poisson", {"zeros": True}, "zeros must be a formula"),
        ("count", "poisson", {"weights": "cost"}, "'cost'.*not a whole number.*frequencies"),
        ("events / n", "binomial", {}, "trials="),
        ("I(events / n)", "binomial", {}, "trials="),
        ("cbind(events, n)", "binomial", {"trials": "n"}, "leave out trials="),
        ("cbind(events, n)", "poisson", {}, "trials needs"),
        ("count", "gaussian", {}, "use Regression"),
        ("count", "Poisson", {}, "family must be"),
    ],
)
def test_a_response_that_the_family_cannot_have_is_refused(response, family, options, message):
    with pytest.raises(ip.InputError, match=message):
        ip.GLM(f"{response} ~ x", DATA, family, **options)


def test_probit_names_the_family_of_ordered_classes_and_counts():
    with pytest.warns(ip.InputWarning, match="'grade' is ordered.*ordinal"):
        ip.Probit("grade ~ x", DATA.assign(grade=pd.Categorical(DATA.grade, ordered=True)))
    with pytest.warns(ip.InputWarning, match="'count' looks like counts.*poisson"):
        ip.Probit("count ~ x", DATA)


def test_the_estimators_take_a_family():
    counts = IPriorRegressor("fbm", family="negative_binomial").fit(DATA[["x"]], DATA.wide)
    expected = build("negative_binomial", "fbm(x)").fit("laplace").predict()["mean"]
    assert counts.predict(DATA[["x"]]) == pytest.approx(expected.to_numpy())
    grades = IPriorClassifier("linear", family="ordinal").fit(DATA[["x"]], DATA.grade)
    expected = build("probit", "x").fit("laplace").predict()
    assert grades.predict_proba(DATA[["x"]]) == pytest.approx(expected.to_numpy())
    assert (
        IPriorClassifier(family="binomial")
        .fit(DATA[["x"]], DATA.x > 0)
        .score(DATA[["x"]], DATA.x > 0)
        > 0.9
    )


def test_laplace_says_when_it_should_not_be_trusted():
    with pytest.warns(ip.ConvergenceWarning, match="too skewed.*nuts"):
        fit = ip.GLM("y ~ fbm(x)", DATA.assign(y=DATA.x.abs() > 0.5), "binomial").fit("laplace")
    assert not fit.converged


@pytest.mark.parametrize("method", ["laplace", "nuts"])
def test_class_probabilities_allow_for_the_cutpoints(method):
    counts = np.array([300, 150, 40, 10])
    data = pd.DataFrame({"y": np.repeat(range(4), counts), "x": np.tile([-1.0, 1.0], 250)})
    fit = ip.GLM("y ~ x", data, "ordinal").fit(method, **{"seed": 1} if method == "nuts" else {})
    sds = stats.dirichlet(counts).var() ** 0.5
    assert fit.means(scale="response")["sd"].to_numpy() == pytest.approx(sds, rel=0.15)
    predicted = fit.predict(pd.DataFrame({"x": [0.0]}), prob=0.9)
    assert predicted["sd"].to_numpy()[0] == pytest.approx(sds, rel=0.15)


def test_means_hold_the_offset_at_its_mean_over_the_rows():
    fit = build("poisson", "x + g").fit("laplace")
    shift = fit.means("g")["mean"] - fit.means("g", offset=0)["mean"]
    assert shift.to_numpy() == pytest.approx(DATA.exposure.mean())


def test_an_inexact_evidence_does_not_stall_the_ascent():
    epil = ip.datasets.load("epil")
    assert ip.GLM("y ~ trt + (1 | subject)", epil, "negative_binomial").fit("laplace").converged
