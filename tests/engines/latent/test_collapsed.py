"""Sampling the parameters alone, against quadrature and against NUTS on the weights too."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import iprior_pymc as ip
from iprior_pymc.engines.latent import collapsed as module
from iprior_pymc.engines.latent import sampling
from iprior_pymc.engines.latent.collapsed import Collapsed
from iprior_pymc.engines.latent.evidence import at_mode
from iprior_pymc.engines.latent.function import Sampled
from iprior_pymc.inference import diagnostics, weighing


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(size=rows), rng.uniform(size=rows), rng.integers(20, size=rows)
    f = 0.5 * x + 0.5 * np.sin(5 * z) + 0.4 * rng.normal(size=20)[g]
    noisy = f + rng.normal(size=rows)
    responses = {
        "count": rng.poisson(np.exp(0.5 + f)),
        "spread": rng.poisson(np.exp(0.5 + (f + noisy) / 2)),
        "two": noisy > 0,
        "three": np.array([*"abc"])[np.digitize(noisy, [-0.5, 0.5])],
        "grade": np.digitize(noisy, [-1, 0, 1]),
    }
    return pd.DataFrame({"x": x, "z": z, "g": [f"g{at}" for at in g], **responses})


def collapsed(model):
    evidence, centre = at_mode(model.problem)
    return Collapsed(evidence, centre, np.random.default_rng(0)), centre


MODELS = {
    "counts": lambda data: ip.GLM("count ~ x + se(z) + (x | g)", data, "poisson"),
    "two classes": lambda data: ip.Probit("two ~ flat(x) + fbm(z) + (1 | g)", data),
    "three classes": lambda data: ip.Probit("three ~ g * x", data),
    "cutpoints": lambda data: ip.GLM("grade ~ x + (1 | g)", data, "ordinal"),
    "dispersion": lambda data: ip.GLM("spread ~ x + fbm(z)", data, "negative_binomial"),
}


@pytest.mark.parametrize("name", [*MODELS][:3])
def test_the_gradient_is_that_of_the_value(name):
    density, centre = collapsed(MODELS[name](table(300)))
    at, steps = centre + 0.3, 1e-5 * np.eye(len(centre))
    slopes = [(density.logp(at + e)[0] - density.logp(at - e)[0]) / 2e-5 for e in steps]
    assert density.logp(at)[1] == pytest.approx(slopes, abs=1e-4)


@pytest.mark.parametrize("family", ["gamma", "beta"])
def test_the_sites_follow_a_dispersion_on_few_rows(family):
    rng, data = np.random.default_rng(0), table(100)
    mean = special.expit(np.sin(9 * data["z"]))
    model = ip.GLM(
        "y ~ se(z) + (1 | g)", data.assign(y=rng.beta(20 * mean, 20 - 20 * mean)), family
    )
    density, centre = collapsed(model)
    at, steps = centre + 0.3, 1e-5 * np.eye(len(centre))
    slopes = [(density.logp(at + e)[0] - density.logp(at - e)[0]) / 2e-5 for e in steps]
    assert density.logp(at)[1] == pytest.approx(slopes, abs=0.1, rel=0.02)
    places = centre + np.outer([-1, 0, 1], np.eye(len(centre))[-1])
    assert np.ptp(density.estimates(places) - [density.logp(each)[0] for each in places]) < 0.5


def test_the_estimates_average_to_the_true_density_where_the_sites_do_not():
    data = table(20, 3)
    model = ip.GLM("count ~ x", data, "negative_binomial", fixed={"intercept": 0.5})
    (density, centre), problem = collapsed(model), model.problem
    hyperprior, w = problem.hyperprior(), np.linspace(-8, 8, 4001)

    def by_quadrature(free):
        logs = hyperprior.coordinates.logs(free)
        column = problem.space.at(logs, hyperprior.signs).design(0.0).array[:, 0]
        means, alpha = np.exp(0.5 + w[:, None] * column[problem.unit_of_row]), np.exp(logs[-1])
        rows = stats.nbinom.logpmf(data["count"].to_numpy(), alpha, alpha / (alpha + means))
        return special.logsumexp(rows.sum(axis=1) - w**2 / 2) + hyperprior.logp(free)[0]

    places = centre + np.array([[0, 0], [1, 0], [-1, 1], [0.5, -1.5], [2, 1], [1, 3]])
    nudges = 1e-12 * np.arange(600)[:, None]  # a position is estimated only once
    right = np.array([*map(by_quadrature, places)])
    found = [special.logsumexp(density.estimates(each + nudges)) for each in places]
    assert np.ptp(found - right) < 0.08
    assert np.ptp([density.logp(each)[0] for each in places] - right) > 0.16


@pytest.mark.parametrize("family", ["gamma", "student_t"])
def test_the_density_has_no_false_peak_at_a_far_dispersion(family):
    data = table(200).assign(size=lambda rows: np.exp(rows["x"] + rows["grade"] / 3))
    density, centre = collapsed(ip.GLM("size ~ x + se(z) + (1 | g)", data, family))
    steps = np.multiply.outer([-6, -3, 3, 6], np.eye(len(centre))[-2:]).reshape(-1, len(centre))
    assert max(density.logp(centre + each)[0] for each in steps) < density.logp(centre)[0]


def test_the_density_has_no_false_peak_where_a_group_had_an_event_in_next_to_no_time():
    data = table(300).assign(time=0.0)
    data.loc[0, ["g", "time", "count"]] = "brief", -12.0, 1
    density, centre = collapsed(ip.GLM("count ~ x + (1 | g)", data, "poisson", offset="time"))
    steps = np.outer(range(1, 7), np.eye(len(centre))[-1])
    assert max(density.logp(centre + each)[0] for each in steps) < density.logp(centre)[0]


def sampled(fit):
    posterior, problem = fit.idata["posterior"].to_dataset(), fit.model.problem
    return Sampled(problem, posterior.drop_dims("basis").assign(w=fit.idata["weights"]["w"]))


def draws(fit):
    found = sampled(fit)
    latent = found.at_units(np.arange(len(found.logs)))[:, ::400]
    return np.hstack([found.logs, latent.reshape(len(latent), -1)])


@pytest.mark.parametrize(
    "name",
    [pytest.param(e, marks=[pytest.mark.validation] * (e != "dispersion")) for e in MODELS],
)
def test_the_draws_are_those_of_nuts_on_the_weights(name, monkeypatch):
    model = MODELS[name](table(2500))
    quick = model.fit(seed=0, draws=1000)
    monkeypatch.setattr(sampling, "_tries_that_repay", lambda _: 0)
    whole = model.fit(seed=0, draws=1500)
    assert "guide_efficiency" in quick.idata.attrs
    assert "guide_efficiency" not in whole.idata.attrs
    found, right = draws(quick), draws(whole)
    for share, tolerance in ((0.025, 0.017), (0.5, 0.055), (0.975, 0.017)):
        below = (found < np.quantile(right, share, axis=0)).mean(axis=0)
        assert below == pytest.approx(share, abs=tolerance)


def without_events(rows):
    data = table(3000).assign(h=np.repeat([*"abcd"], [1200, 900, 900 - rows, rows]))
    return data.assign(count=data["count"] * (data["h"] != "d"))


@pytest.mark.parametrize("terms", ["x + h", "x + (1 | h)"])
def test_the_weights_are_sampled_too_if_the_tries_would_miss_a_tail(terms, monkeypatch):
    monkeypatch.setattr(module, "_STRETCHES", (0.3,))
    data = without_events(30)
    with_events = data.assign(count=table(3000)["count"])
    assert not collapsed(ip.GLM(f"count ~ {terms}", with_events, "poisson"))[0].has_long_tail
    model = ip.GLM(f"count ~ {terms}", data, "poisson")
    assert collapsed(model)[0].has_long_tail
    assert "guide_efficiency" not in model.fit(seed=0, draws=100, tune=100).idata.attrs


@pytest.mark.parametrize("rows", [3, pytest.param(30, marks=pytest.mark.validation)])
def test_a_level_without_events_gets_the_long_tail_that_quadrature_gives_it(rows, monkeypatch):
    monkeypatch.setattr(sampling, "_tries_that_repay", lambda _: np.inf)
    data = without_events(rows)
    model = ip.GLM("count ~ (1 | h)", data, "poisson", fixed={"intercept": 0.7})
    fit, prior = model.fit(seed=0, draws=4000), model.problem.hyperprior()
    assert "guide_efficiency" in fit.idata.attrs
    last = sampled(fit).at_units(np.arange(16_000))[:, model.problem.unit_of_row[-1], 0]

    free, f = np.linspace(-6, 5, 200)[:, None], 0.7 + np.sinh(np.linspace(-7, 2, 6000)) / 2
    normal = stats.norm.logpdf(f, 0.7, np.exp(prior.coordinates.logs(free))) + np.log(
        np.gradient(f)
    )
    each = [y.sum() * f - len(y) * np.exp(f) + normal for _, y in data.groupby("h")["count"]]
    others = special.logsumexp(each[:-1], axis=2).sum(axis=0) + [prior.logp(e)[0] for e in free]
    below = special.softmax(each[-1] + others[:, None]).sum(axis=0).cumsum()
    for share in (0.005, 0.025, 0.5, 0.975):
        found = (last < f[np.searchsorted(below, share)]).mean()
        assert found == pytest.approx(share, abs=0.05 * (share - share**2) ** 0.5)


@pytest.mark.parametrize("name", ["counts", "three classes"])
def test_stretched_tries_estimate_the_same_density(name, monkeypatch):
    model, found = MODELS[name](table(1000)), []
    for least in (np.inf, -np.inf):
        monkeypatch.setattr(module, "_STRETCHED_FROM", least)
        monkeypatch.setattr(module, "_TAILS", 2)
        density, centre = collapsed(model)
        density.tries = 20
        found.append(special.logsumexp(density.estimates(centre + 1e-12 * np.arange(100)[:, None])))
    assert found[0] != found[1]
    assert found[0] == pytest.approx(found[1], abs=0.1)


@pytest.mark.validation
def test_a_group_of_one_row_gets_the_long_tail_that_quadrature_gives_it(monkeypatch):
    monkeypatch.setattr(sampling, "_tries_that_repay", lambda _: np.inf)
    rng, groups = np.random.default_rng(0), np.r_[np.arange(2500) % 10, 10]
    y = rng.gamma(1.0, np.exp(1.5 * rng.normal(size=11))[groups])
    data = pd.DataFrame({"y": np.r_[y[:-1], 0.2], "g": groups.astype(str)})
    model = ip.GLM("y ~ (1 | g)", data, "gamma", fixed={"intercept": 0.0, "sd[1 | g]": 2.5})
    fit = model.fit(seed=0, draws=2000)
    assert "guide_efficiency" in fit.idata.attrs
    lone = sampled(fit).at_units(np.arange(8000))[:, model.problem.unit_of_row[-1], 0]
    f, alpha = np.linspace(-8, 12, 4001), float(fit.idata["posterior"]["alpha"].mean())
    odds = stats.gamma.pdf(0.2, alpha, scale=np.exp(f) / alpha) * stats.norm.pdf(f, 0, 2.5)
    for share in (0.025, 0.5, 0.975, 0.995):
        right = f[np.searchsorted(np.cumsum(odds) / odds.sum(), share)]
        assert (lone < right).mean() == pytest.approx(share, abs=0.06 * (share - share**2) ** 0.5)


def test_the_weights_are_sampled_too_if_no_guide_is_found(monkeypatch):
    model = ip.GLM("count ~ x", table(2500), "poisson")
    quick = model.fit(seed=0)
    monkeypatch.setattr(weighing, "guides", lambda *_: iter(()))
    whole = model.fit(seed=0)
    assert "guide_efficiency" in quick.idata.attrs
    assert whole.converged
    assert draws(whole).mean(axis=0) == pytest.approx(draws(quick).mean(axis=0), abs=0.06)


def test_the_parameters_are_sampled_alone_if_chains_on_the_weights_keep_failing(monkeypatch):
    model = ip.GLM("count ~ x + (1 | g)", table(300), "poisson")
    whole, check = model.fit(seed=0), diagnostics.mixing_problems
    complaints = iter([["slow"], ["slow"]])
    monkeypatch.setattr(
        diagnostics, "mixing_problems", lambda e: next(complaints, None) or check(e)
    )
    alone = model.fit(seed=0)
    assert "guide_efficiency" not in whole.idata.attrs
    assert alone.converged and "guide_efficiency" in alone.idata.attrs
    assert draws(alone).mean(axis=0) == pytest.approx(draws(whole).mean(axis=0), abs=0.12)


def test_a_skewed_level_does_not_keep_the_ranks_growing():
    rng, rows = np.random.default_rng(0), 3000
    x, z = rng.normal(size=rows), rng.uniform(size=rows)
    g = rng.choice([*"abcd"], rows, p=[0.4, 0.3, 0.29, 0.01])
    y = (rng.random(rows) < 0.02 * np.exp(0.5 * x)) & (g != "d")
    model = ip.GLM("y ~ x + fbm(z) + g", pd.DataFrame({"x": x, "z": z, "g": g, "y": y}), "binomial")
    assert max(model.features.ranks.values()) <= 30


@pytest.mark.parametrize(("groups", "is_collapsed"), [(10, True), (200, False)])
def test_many_small_groups_are_sampled_with_their_weights(groups, is_collapsed):
    rng, g = np.random.default_rng(0), np.arange(3000) % groups
    x = rng.normal(size=len(g))
    y = x / 2 + 1.2 * rng.normal(size=groups)[g] > rng.normal(size=len(g))
    fit = ip.Probit("y ~ x + (1 | g)", pd.DataFrame({"x": x, "g": g, "y": y})).fit(seed=0)
    assert fit.converged and ("guide_efficiency" in fit.idata.attrs) == is_collapsed
    assert fit.coefficients().loc["x", "mean"] == pytest.approx(0.5, abs=0.1)


def test_many_responses_in_a_few_cells_count_as_many_rows():
    data = table(3000).assign(size=lambda rows: np.exp(rows["x"]))
    for response, family, repays in (("size", "gamma", True), ("count", "poisson", False)):
        problem = ip.GLM(f"{response} ~ (1 | g)", data, family).problem
        assert (sampling._tries_that_repay(at_mode(problem)[0]) > 0) == repays
