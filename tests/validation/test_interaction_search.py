"""The search of interactions: the published likelihoods, and how often each criterion is right."""

import numpy as np
import pandas as pd
import pytest

import iprior_pymc as ip

pytestmark = pytest.mark.validation

CATTLE = {
    "fbm(time)": -2789.23,
    "group * fbm(time)": -2789.20,
    "id * fbm(time)": -2295.16,
    "id * fbm(time) + group * fbm(time)": -2270.85,
    "id * group * fbm(time)": -2248.72,
}


def test_cattle_has_the_reference_likelihoods():
    cattle = ip.datasets.load("cattle")
    table = ip.search_interactions(
        "weight ~ id * group * fbm(time)", cattle, interactions="product", progressbar=False
    ).table
    found = table["log_likelihood"][[f"weight ~ {terms}" for terms in CATTLE]]
    print(found.round(2))
    assert len(table) == 19 and table["converged"].all()
    assert np.allclose(found, list(CATTLE.values()), atol=0.01)


@pytest.mark.filterwarnings("ignore:Difference in performance", "ignore:All models have")
def test_bic_finds_the_true_terms_most_often():
    rng, right = np.random.default_rng(0), []
    for truth in ("1", "fbm(x)", "fbm(x) + g", "fbm(x) * g"):
        for _ in range(40):
            x, g = rng.uniform(-1, 1, 150), rng.integers(5, size=150)
            level, slope = rng.permuted(np.tile(np.linspace(-0.7, 0.7, 5), (2, 1)), axis=1)[:, g]
            f = (
                ("x" in truth) * np.sin(3 * x)
                + ("g" in truth) * level
                + ("*" in truth) * 2 * slope * x
            )
            data = pd.DataFrame({"x": x, "g": pd.Categorical(g), "y": rng.normal(f)})
            fits = ip.search_interactions("y ~ fbm(x) * g", data, progressbar=False).fits
            # Exact ties go to the smaller model, as in the search itself.
            fits = dict(sorted(fits.items(), key=lambda pair: (len(pair[0]), "*" in pair[0])))
            best = {
                by: ip.compare(fits, by=by).index[0] for by in ("bic", "aic", "likelihood", "loo")
            }
            right.append(
                {"truth": truth} | {by: name == f"y ~ {truth}" for by, name in best.items()}
            )
    shares = pd.DataFrame(right).groupby("truth", sort=False).mean()
    print(shares.round(2), shares.mean().round(2), sep="\n")
    assert shares.mean().idxmax() == "bic" and shares["bic"].mean() > 0.8
