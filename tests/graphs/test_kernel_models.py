"""What PyMC and ArviZ can do with every kernel model, and the two back ends against each other."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from points import point_of
from textbook import table

import iprior_pymc as ip

PYTHON = {"mode": "FAST_COMPILE"}
DATA = table(0, 60).assign(
    up=lambda d: d.y > d.y.median(),
    third=lambda d: np.array(list("pqr"))[(d.y.rank() // 21).astype(int)],
    count=lambda d: np.round(np.exp((d.y - d.y.mean()) / d.y.std() / 2 + 1)),
    many=[f"m{each % 36}" for each in range(60)],
)
MODELS = {
    "regression": lambda: ip.Regression("y ~ fbm(x) + g", DATA),
    "weighted": lambda: ip.Regression("y ~ x + g", DATA, weights="w"),
    "probit": lambda: ip.Probit("up ~ a + g", DATA),
    "classes": lambda: ip.Probit("third ~ a", DATA),
    "counts": lambda: ip.GLM("count ~ a + (1 | many)", DATA, "negative_binomial"),
}
every_model = pytest.mark.parametrize("name", MODELS)


@every_model
def test_pymc_draws_the_graph(name):
    model = MODELS[name]()
    built = model.to_pymc()
    assert model.observed in pm.model_to_graphviz(built).source
    assert model.observed in pm.model_to_mermaid(built)


@pytest.mark.validation
@every_model
def test_pymc_differentiates_the_graph_twice(name):
    built = MODELS[name]().to_pymc()
    point, gradient = built.initial_point(0), built.compile_dlogp(**PYTHON)
    curvature = built.compile_d2logp(negate_output=False, **PYTHON)(point)
    steps = {key: np.full(np.shape(each), 1e-5) for key, each in point.items()}
    up, down = (gradient({k: point[k] + sign * steps[k] for k in point}) for sign in (1, -1))
    assert curvature.sum(axis=1) == pytest.approx((up - down) / 2e-5, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("name", ["probit", "counts"])
def test_the_graph_in_a_basis_is_the_definition(name):
    model, rng = MODELS[name](), np.random.default_rng(0)
    fast, defined = model.to_pymc(), model.to_pymc(dense=True)
    point = {k: v + rng.normal(0, 0.5, v.shape) for k, v in fast.initial_point(0).items()}
    assert fast.compile_logp(**PYTHON)(point) == pytest.approx(
        defined.compile_logp(**PYTHON)(point)
    )


@every_model
def test_the_log_prior_is_pymcs_and_serves_power_scaling(name):
    model = MODELS[name]()
    fit = model.fit("advi", draws=400, seed=0)
    ours = fit.add_log_likelihood(joint=True)["log_prior"].to_dataset()
    built, drawn = (
        model.to_pymc(),
        getattr(fit, "idata_with_weights", lambda: fit.idata)()["posterior"].to_dataset(),
    )
    # The default priors are stated, and scaled, on the unconstrained coordinates.
    logp = built.compile_logp([each for each in built.free_RVs if each.name != "w"], **PYTHON)
    theirs = [logp(point_of(built, drawn.isel(draw=[at]))) for at in range(4)]
    assert np.ptp(sum(ours.data_vars.values())[0, :4].to_numpy() - theirs) < 1e-6
    assert np.isfinite(az.psense_summary(fit.idata, var_names=["lambda"])["prior"]).all()


@pytest.mark.validation
@pytest.mark.parametrize("method", ["nuts", "advi"])
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning")
def test_the_back_ends_agree(name, method, tmp_path):
    model = MODELS[name]()
    options = {"draws": 500, "tune": 400, "target_accept": 0.9} if method == "nuts" else {}
    theirs = model.fit(method, backend="pymc", seed=1, progressbar=False, **options)
    ours = model.fit(seed=1)
    assert type(theirs) is type(ours)
    # The sd of a probability near 0 or 1 is noisy, so the reference takes every draw.
    found, expected = theirs.predict(prob=0.9), ours.predict(prob=0.9, draws=4000)
    shifts = np.abs((found["mean"] - expected["mean"]) / expected["sd"]).to_numpy()
    assert shifts.max() < (0.25 if method == "nuts" else 0.8)
    if method == "nuts":
        assert (found["sd"] / expected["sd"]).to_numpy() == pytest.approx(1, abs=0.2)
    theirs.save(tmp_path / "fit.nc")
    assert ip.load(tmp_path / "fit.nc").estimates.equals(theirs.estimates)


def test_only_samplers_have_another_back_end():
    with pytest.raises(ip.InputError, match="backend='pymc', method must be"):
        MODELS["regression"]().fit("ml", backend="pymc")
    with pytest.raises(ip.InputError, match="backend must be"):
        MODELS["probit"]().fit(backend="stan")


@pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning")
def test_pymcs_own_options_pass_through(tmp_path):
    model, quiet = MODELS["weighted"](), {"backend": "pymc", "seed": 1, "progressbar": False}
    with pytest.raises(ip.InputError, match="takes no var_names="):
        model.fit(var_names=["sigma"], **quiet)
    asked = {"discard_tuned_samples": False, "idata_kwargs": {"log_likelihood": True}}
    fit = model.fit(draws=20, tune=30, chains=1, **asked, **quiet)
    fit.save(tmp_path / "fit.nc")
    idata = ip.load(tmp_path / "fit.nc").idata
    assert idata["warmup_posterior"].sizes["draw"] == 30
    assert idata["log_likelihood"]["y"].shape == (1, 20, len(DATA))


@pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning")
@pytest.mark.parametrize("kind", [ip.Regression, ip.Probit, ip.Ridge])
def test_full_rank_advi_reaches_pymc(kind, monkeypatch):
    def stop(**options):
        raise StopIteration(options["method"])

    monkeypatch.setattr(pm, "fit", stop)
    with pytest.raises(StopIteration, match="fullrank_advi"):
        kind("up ~ a" if kind is ip.Probit else "y ~ a", DATA).fit("fullrank_advi", backend="pymc")
