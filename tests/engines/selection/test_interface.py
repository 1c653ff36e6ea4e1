"""What users see: options, results, invariances, plots and files."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import iprior_pymc as ip

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("prior", ["iprior", "g", "independent"])
def test_units_origins_row_order_and_level_names_do_not_matter(labelled, prior):
    other = labelled.assign(
        y=1e5 * labelled.y - 7,
        x0=1e-6 * labelled.x0 + 1,
        g=labelled.g.map(dict(zip("abcd", "zwyx", strict=True))),
    ).iloc[::-1]
    first, second = (
        ip.Selection("y ~ poly(x0, x1) + x0 * g", frame, prior=prior).fit("exact")
        for frame in (labelled, other)
    )
    assert_allclose(first.inclusion, second.inclusion, atol=1e-7)
    assert_allclose(1e5 * first.predict()["mean"] - 7, second.predict()["mean"][::-1], rtol=1e-7)
    assert_allclose(1e11 * first.coef["mean"]["x0"], second.coef["mean"]["x0"], rtol=1e-6)


def test_a_constant_column_changes_nothing(plain):
    clean = ip.Selection("y ~ .", plain).fit("exact")
    fit = ip.Selection("y ~ .", plain.assign(k=0.1, one="level")).fit("exact")
    assert_allclose(fit.inclusion, [*clean.inclusion, 0, 0])
    assert "'k', 'one'" in fit.notes[0]


def test_always_leaves_the_prior_on_the_rest_alone(plain):
    fit = ip.Selection("y ~ .", plain, always=["x0", "x1", "x2"], kappa=1e-20).fit("exact")
    assert_allclose(fit.inclusion, [1, 1, 1, 0.5, 0.5])


def test_always_brings_parents_and_takes_any_spelling(labelled):
    model = ip.Selection("y ~ x0 * C(g) + x1", labelled, always="C(g) : x0", hierarchy=True)
    assert model.fit("exact").inclusion[["x0", "g", "x0:g"]].tolist() == [1, 1, 1]


def test_inclusion_by_name(plain):
    chances = pd.Series([0.1, 0.2, 0.3, 0.4, 1.0], plain.columns[:5])
    for given in (chances[::-1], chances.to_dict(), chances.tolist()):
        fit = ip.Selection("y ~ .", plain, inclusion=given, kappa=1e-20).fit("exact")
        assert_allclose(fit.inclusion, chances)


@pytest.mark.parametrize("method", ["gibbs", "exact"])
def test_two_stages_are_a_fit_to_the_median_model(plain, method):
    fit = ip.Selection("y ~ .", plain, always="x4").fit(method, two_stage=True, seed=1)
    kept = fit.first_stage_inclusion.loc[lambda each: each >= 0.5].index
    again = ip.Selection("y ~ " + "+".join(kept), plain, inclusion=0.5, always="x4").fit("exact")
    assert 1 < len(kept) < 5
    assert_allclose(fit.inclusion[kept], again.inclusion, atol=0.02)
    assert not fit.inclusion.drop(kept).any()
    assert_allclose(fit.top_models()["probability"], again.top_models()["probability"], atol=0.01)


@pytest.mark.parametrize("method", ["gibbs", "exact"])
def test_two_stages_when_nothing_is_kept(method):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(50, 6)), rng.normal(size=50)
    fit = ip.Selection.from_arrays(X, y).fit(method, two_stage=True, seed=1)
    assert fit.best_model == fit.median_model == []
    assert fit.top_models()["probability"].tolist() == [1]
    assert_allclose(fit.predict(X[:2])["mean"], y.mean())
    assert "the intercept alone" in repr(fit)


def test_results_fit_together(labelled):
    fit = ip.Selection("y ~ .", labelled).fit(seed=1)
    design = pd.get_dummies(labelled.drop(columns="y")).to_numpy(float)
    line = fit.estimates["intercept"] + design @ fit.coef["mean"]
    assert_allclose(fit.predict()["mean"], line)
    assert_series_equal(fit.summary()["mean"], fit.estimates, check_names=False)
    draws = fit.idata.posterior
    assert ((draws["beta"].sel(column="g[a]") != 0) == draws["gamma"].sel(term="g")).all()
    assert_allclose(draws["intercept"].mean(), fit.estimates["intercept"], atol=0.05)
    assert_allclose(fit.coef["upper"], draws["beta"].quantile(0.95, ("chain", "draw")), atol=0.01)


def test_a_row_predicts_the_same_alone(labelled):
    fit = ip.Selection("y ~ x0 * g", labelled).fit("exact", seed=1)
    new = labelled.set_axis([f"row {i}" for i in range(36)])
    for kind in ("mean", "response"):
        assert_frame_equal(fit.predict(new[7:8], kind), fit.predict(new, kind)[7:8])
    assert fit.predict(new[:0]).empty


@pytest.mark.parametrize("method", ["gibbs", "exact"])
def test_save_and_load(labelled, plain, tmp_path, method):
    X = plain.to_numpy()[:, :5]
    for model, new in (
        (
            ip.Selection("y ~ . + x0:g", labelled, hierarchy=True, always="h", kappa=(1, 0.1)),
            labelled,
        ),
        (ip.Selection.from_arrays(X, plain.y, prior="g", inclusion=[0.5, 0.5, 0.2, 0, 1]), X),
    ):
        fit = model.fit(method, seed=1, two_stage=True)
        fit.save(tmp_path / "fit.nc")
        loaded = ip.load(tmp_path / "fit.nc")
        assert repr(loaded) == repr(fit)
        assert_frame_equal(loaded.predict(new), fit.predict(new))
        assert_frame_equal(loaded.top_models(), fit.top_models())
        assert_series_equal(
            loaded.model.fit(method, seed=1, two_stage=True).inclusion, fit.inclusion
        )


@pytest.mark.parametrize("kind", ["inclusion", "models", "coef"])
def test_plots_keep_names_as_text(plain, kind):
    fit = ip.Selection("y ~ .", plain.rename(columns={"x0": "$a^$ <b>"})).fit("exact", seed=1)
    ax = fit.plot(kind, n=3)
    ax.figure.canvas.draw()
    assert r"\$a^\$ <b>" in [label.get_text() for label in ax.get_yticklabels()]
    assert len(ax.get_yticks()) == 3
    assert "<b>" not in fit._repr_html_()
    if kind == "inclusion":
        assert_allclose([bar.get_width() for bar in ax.patches], fit.inclusion.nlargest(3))
    plt.close(ax.figure)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "lasso"}, "prior must be one of"),
        ({"inclusion": 1.5}, "from 0 to 1"),
        ({"inclusion": np.nan}, "from 0 to 1"),
        ({"inclusion": "half"}, "from 0 to 1"),
        ({"inclusion": [0.5, 0.5]}, "2 values, and the model has 6 terms"),
        ({"inclusion": {"x0": 0.5}}, "no probability for 'x1'"),
        ({"always": "x9"}, "'x9', which is not a term"),
        ({"always": "x0", "inclusion": 0}, "'x0' must always be in"),
        ({"kappa": -1}, "kappa must be a positive number"),
        ({"kappa": 1e30}, "kappa must lie"),
        ({"kappa": "vague", "prior": "g"}, "kappa is g"),
        ({"max_size": 0}, "whole number"),
        ({"always": ["x0", "twin"], "prior": "g"}, "collinear"),
    ],
)
def test_bad_options(plain, options, message):
    with pytest.raises(ValueError, match=message):
        ip.Selection("y ~ .", plain.assign(twin=plain.x0), **options).fit("exact")


def test_bad_calls(plain):
    model = ip.Selection("y ~ .", plain)
    with pytest.raises(TypeError, match="no option 'tune'"):
        model.fit("exact", tune=10)
    with pytest.raises(ValueError, match="fewer draws"):
        model.fit(draws=10**9)
    with pytest.raises(ValueError, match="expects 5,000 terms"):
        ip.Selection.from_arrays(np.eye(3).repeat(3334, 1)[:, 2:], [1, 2, 4], inclusion=0.5)


def test_enumeration_needs_no_compiler():
    code = (
        "import sys, iprior_pymc as ip; "
        "repr(ip.Selection('oxygen ~ .', ip.datasets.load('aerobic')).fit('exact')); "
        "assert not {'numba', 'pymc', 'pytensor', 'matplotlib'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
