"""The coverage of 90% intervals for the mean, for slopes and for effects at the level of groups."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import ndtri
from validation.calibration import report

import iprior_pymc as ip

pytestmark = [pytest.mark.validation, pytest.mark.filterwarnings("ignore:.* did not converge")]

SHORT = {"nuts": {"chains": 1, "tune": 100, "draws": 200}, "advi": {"draws": 400}}
# Each method's share of the replicates: samplers are slow, and em ends with the search of ml.
METHODS = {
    ip.Regression: {"ml": 1, "em": 0.25, "advi": 0.5, "nuts": 0.5},
    ip.Probit: {"ep": 1, "vem": 0.5, "advi": 0.25, "nuts": 0.25},
}
both_models = pytest.mark.parametrize("kind", METHODS, ids=["Regression", "Probit"])


def observe(kind, f, rng, sigma=1.0):
    y = f + sigma * rng.normal(size=len(f))
    return y > 0 if kind is ip.Probit else y


def band(fit, new):
    """Give the ends of the band for f."""
    if isinstance(fit.model, ip.Probit):
        return [ndtri(fit.predict(new, prob=0.9)[end, True]) for end in ("lower", "upper")]
    return fit.predict(new)[["lower", "upper"]].to_numpy().T


def holds(ends, truth):
    return np.asarray((ends[0] < truth) & (truth < ends[1]))


def check(label, kind, simulate, replicates, least):
    """Score `simulate(rng) -> (model, score)`, where ``score(fit)`` gives named figures.

    A coverage fails if it is below its entry in `least` by more than two standard errors.
    """
    rows = {method: [] for method in METHODS[kind]}
    for seed in range(replicates):
        model, score = simulate(np.random.default_rng(2000 + seed))
        for method in (each for each, share in METHODS[kind].items() if seed < share * replicates):
            fit = model.fit(method, seed=seed, progressbar=False, **SHORT.get(method, {}))
            rows[method].append(score(fit))
    tables = {method: pd.DataFrame(each, dtype=float) for method, each in rows.items()}
    means = pd.DataFrame({method: each.mean() for method, each in tables.items()})
    errors = pd.DataFrame({method: each.sem() for method, each in tables.items()})
    report(
        f"{kind.__name__}, {label}", f"\n{means.round(3)}\nlargest se {errors.max(axis=None):.3f}"
    )
    for name, floor in least.items():
        assert (means.loc[name] + 2 * errors.loc[name] >= floor).all()
    if "width" in means.index:
        assert means.loc["width"].between(0.7, 1.3).all()


@both_models
@pytest.mark.parametrize("slope", [0, 0.1, 0.25, 1])
def test_lines(kind, slope):
    def simulate(rng):
        data = pd.DataFrame({"x": rng.normal(size=100)})
        data["y"] = observe(kind, slope * data["x"], rng)
        peer = (sm.Probit if kind is ip.Probit else sm.OLS)(
            data["y"] * 1.0, sm.add_constant(data["x"])
        )
        width = np.ptp(peer.fit(**{"disp": 0} if kind is ip.Probit else {}).conf_int(0.1).loc["x"])

        def score(fit):
            ends = fit.slopes().loc["x", ["lower", "upper"]].to_numpy()
            inside = holds(band(fit, data), slope * data["x"]).mean()
            return {"band": inside, "slope": holds(ends, slope), "width": np.ptp(ends) / width}

        return kind("y ~ x", data), score

    check(f"y ~ x, slope {slope}", kind, simulate, 240, {"band": 0.85, "slope": 0.85})


@both_models
@pytest.mark.parametrize("spread", [0.2, 1])
def test_a_covariate_of_groups(kind, spread):
    def simulate(rng):
        codes, (z, effects) = np.repeat(range(30), 10), rng.normal(size=(2, 30))
        data = pd.DataFrame({"id": pd.Categorical(codes), "z": z[codes]})
        data["y"] = observe(kind, (0.4 * z + spread * effects)[codes], rng)
        # The standard error that a mixed model has if its variances are known.
        noise = 1 / (10 * (0.55 if kind is ip.Probit else 1))
        width = 2 * ndtri(0.95) * np.sqrt((spread**2 + noise) / (30 * z.var()))

        def score(fit):
            ends = fit.slopes().loc["z", ["lower", "upper"]].to_numpy()
            return {"slope": holds(ends, 0.4), "width": np.ptp(ends) / width}

        return kind("y ~ z + id", data), score

    check(f"y ~ z + id, groups' sd {spread}", kind, simulate, 160, {"slope": 0.85})


CURVES = {
    "5x": (lambda x, _: 5 * x - 2.5, 1.0, False),
    "strong wave": (lambda x, phase: np.sin(7 * x + phase), 0.3, False),
    "weak wave": (lambda x, phase: np.sin(7 * x + phase), 3.0, False),
    "wave with a gap": (lambda x, phase: np.sin(7 * x + phase), 0.3, True),
}


@pytest.mark.parametrize(
    ("kind", "name"), [*((ip.Regression, name) for name in CURVES), (ip.Probit, "wave with a gap")]
)
def test_curves(kind, name):
    curve, sigma, has_gap = CURVES[name]

    def simulate(rng):
        x, phase = rng.uniform(size=400), rng.uniform(0, 6)
        x = x[(np.abs(x - 0.5) > 0.15) | (not has_gap)][:100]
        y = observe(kind, curve(x, phase), rng, 1.0 if kind is ip.Probit else sigma)
        ends = np.array([x.min(), x.max()])
        places = {"band": x, "ends": ends, "past the ends": np.add(ends, [-0.05, 0.05])}
        places |= {"gap": np.array([0.42, 0.5, 0.58])} if has_gap else {}

        def score(fit):
            return {
                place: holds(band(fit, pd.DataFrame({"x": at})), curve(at, phase)).mean()
                for place, at in places.items()
            }

        return kind("y ~ fbm(x)", pd.DataFrame({"x": x, "y": y})), score

    least = {"band": 0.85, "ends": 0.8, "past the ends": 0.8} | ({"gap": 0.8} if has_gap else {})
    check(f"y ~ fbm(x), {name}", kind, simulate, 80, least)
