"""Simulated trials: the coverage of contrasts and components, and the errors of random groups."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import ndtr
from validation.calibration import report

import iprior_pymc as ip

pytestmark = [pytest.mark.validation, pytest.mark.filterwarnings("ignore:.* did not converge")]

TIMES = np.linspace(0, 1, 8)
TRIALS = 400  # a coverage of 90% then has a standard error of 1.5%


def trial(rng, animals, curved):
    """Two arms of animals, each with its own level and slope, and a wander if `curved`."""
    animal, step = np.indices((2 * animals, len(TIMES))).reshape(2, -1)
    time, treated = TIMES[step], animal >= animals
    level, slope = rng.normal(size=(2, 2 * animals, 1))
    own = level + slope * TIMES + curved * 0.2 * rng.normal(size=(len(level), len(TIMES))).cumsum(1)
    gain = np.sin(2.5 * TIMES) if curved else 0.5 + TIMES
    y = 3 * time + treated * gain[step] + own.ravel() + 0.4 * rng.normal(size=len(time))
    arm = np.where(treated, "treated", "control")
    return pd.DataFrame({"y": y, "time": time, "arm": arm, "id": pd.Categorical(animal)}), gain


def holds(found, truth):
    return ((found["lower"] < truth) & (truth < found["upper"])).to_numpy()


@pytest.mark.parametrize("animals", [5, 50])
@pytest.mark.parametrize(
    "terms", ["arm * time + (time | id)", "(arm + id) * time", "(arm + id) * fbm(time)"]
)
def test_contrasts_cover(terms, animals):
    pointwise, whole = [], []
    for seed in range(TRIALS if animals == 5 else TRIALS // 2):
        data, gain = trial(np.random.default_rng(seed), animals, "fbm" in terms)
        fit = ip.Regression(f"y ~ {terms}", data).fit("ml")
        asked = "arm", "treated", "control", "time"
        pointwise.append(holds(fit.contrast(*asked), gain))
        whole.append(holds(fit.contrast(*asked, simultaneous=True), gain).all())
    by_time = np.mean(pointwise, axis=0)
    figures = {"pointwise": by_time.mean(), "least": by_time.min(), "simultaneous": np.mean(whole)}
    report(f"{terms}, {animals} animals an arm", figures)
    # The classical intervals cover only 87% of the 200 larger trials with lines.
    least = 0.9 - 3 * np.sqrt(0.9 * 0.1 / len(whole))
    assert least <= figures["pointwise"] <= 0.97 and figures["simultaneous"] >= least


def test_a_risk_difference_covers():
    found, truth = [], ndtr(0.6 / np.hypot(1, 0.7)) - 0.5
    for seed in range(TRIALS // 2):
        rng, clinic = np.random.default_rng(seed), np.repeat(range(30), 15)
        latent = 0.6 * (clinic % 2) + 0.7 * rng.normal(size=30)[clinic] + rng.normal(size=450)
        data = pd.DataFrame({"y": latent > 0, "treated": clinic % 2, "clinic": clinic})
        fit = ip.Probit("y ~ treated + (1 | clinic)", data).fit("ep")
        found.append(holds(fit.contrast("treated", 1, 0, scale="response"), truth))
    report("risk difference in a cluster trial", {"coverage": np.mean(found)})
    assert 0.85 <= np.mean(found) <= 0.95


def test_random_groups_have_a_mixed_models_errors_and_their_sd_is_covered():
    errors, covered, sizes = [], [], np.tile([2, 5, 15, 50], 10)
    for seed in range(TRIALS // 2):
        rng, codes = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
        effects = 0.5 * rng.normal(size=len(sizes))
        data = pd.DataFrame({"g": codes, "y": effects[codes] + rng.normal(size=len(codes))})
        fit = ip.Regression("y ~ (1 | g)", data).fit("ml")
        peer = (
            smf.mixedlm("y ~ 1", data, groups="g")
            .fit(method="powell")
            .fittedvalues.groupby(codes)
            .first()
        )
        errors.append([fit.group_effects()["mean"].to_numpy() - effects, peer - effects])
        covered.append(holds(fit.components()[:1], 0.5))
    squares = np.square(errors).mean(axis=0).reshape(2, -1, 4).mean(axis=1)
    ratios = np.sqrt(squares[0] / squares[1])
    by_size = {f"error ratio at {n} rows": r for n, r in zip(sizes, ratios, strict=False)}
    report("random groups against REML", by_size | {"coverage": np.mean(covered)})
    assert ratios.max() < 1.05
    assert 0.86 <= np.mean(covered) <= 0.95
