"""Responses, pooling, awkward data and invariance."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import special

import iprior_pymc as ip

FAST = ["ep", "vem"]
pytestmark = pytest.mark.filterwarnings("error")


def test_every_kind_of_label_gives_the_same_fit(toy):
    expected, event = ip.Probit("y ~ x", toy).fit("ep").predict()["yes"], toy.y == "yes"
    for labels, name in [
        (event, True),
        (event.astype("boolean"), True),
        (event.astype(float), 1),
        (event.map({False: 2, True: 10}), 10),
        (event.map({False: "2", True: "10"}), "10"),
        (" " + toy.y, "yes"),
        (pd.Categorical(toy.y, ["yes", "unused", "no"]), "yes"),
    ]:
        fit = ip.Probit("y ~ x", toy.assign(y=labels)).fit("ep")
        assert f"the event is {name}" in repr(fit)
        assert fit.predict()[name].to_numpy() == pytest.approx(expected.to_numpy())
        assert set(fit.classify()) == set(fit.model.classes)


def test_the_event_can_be_chosen(toy):
    usual, turned = (ip.Probit("y ~ x", toy, event=e).fit("ep") for e in (None, "no"))
    assert "the event is no" in repr(turned)
    assert turned.estimates["intercept"] == pytest.approx(-usual.estimates["intercept"])
    pd.testing.assert_frame_equal(turned.predict(), usual.predict(), check_like=True)


@pytest.mark.parametrize("method", FAST)
def test_counts_equal_their_rows_and_cost_what_the_cells_cost(method):
    table = ip.datasets.load("smoking")
    rows = table.loc[table.index.repeat(table.total)]
    rows = rows.assign(quit=(rows.groupby(level=0).cumcount() < rows.quit).astype(int))
    pooled = ip.Probit("quit ~ group * study", table, trials="total").fit(method)
    expanded = ip.Probit("quit ~ group * study", rows).fit(method)
    assert len(expanded.model.problem.space.units) == 54
    pd.testing.assert_frame_equal(expanded.predict(table), pooled.predict(), atol=1e-6)
    pd.testing.assert_series_equal(expanded.score(), pooled.score(), atol=1e-6)
    pd.testing.assert_frame_equal(expanded.confusion_matrix(), pooled.confusion_matrix())


@pytest.mark.parametrize("method", FAST)
@pytest.mark.parametrize("response", ["y", "c"])
def test_units_row_order_and_names_change_nothing(toy, method, response):
    other = toy.assign(x=1e6 * toy.x + 1e7, z=toy.z / -1e4, g=toy.g.map(dict(p="z", q="a", r="m")))
    other = other.assign(**{response: toy[response].replace({"no": "zero", "low": "under"})})
    formula = f"{response} ~ fbm(x) + z * g"
    first = ip.Probit(formula, toy).fit(method).predict()
    second = ip.Probit(formula, other.sample(frac=1, random_state=0)).fit(method).predict(other)
    second = second.rename(columns={"zero": "no", "under": "low"})
    assert (first - second).abs().max().max() < 2e-3


@pytest.mark.parametrize("method", FAST)
def test_an_offset_enters_the_latent_function(method):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": rng.choice(["a", "b"], 4000), "known": rng.normal(size=4000)})
    truth = special.ndtr(data.known + (data.g == "a") - 0.2)
    data["y"] = rng.random(4000) < truth
    fit = ip.Probit("y ~ g", data, offset="known").fit(method)
    assert (fit.predict(data)[True] - truth).abs().max() < 0.03


@pytest.mark.parametrize("method", FAST)
@pytest.mark.parametrize("term", ["x", "fbm(x)", "se(x)"])
@pytest.mark.parametrize("edges", [[0.0], [-1.0, 1.0]])
def test_perfect_separation_gives_a_finite_confident_fit(toy, method, term, edges):
    fit = ip.Probit(f"y ~ {term}", toy.assign(y=np.digitize(toy.x, edges))).fit(method)
    assert np.isfinite(fit.estimates).all()
    assert fit.score()["error_rate"] < 0.04
    assert fit.predict(pd.DataFrame({"x": [-2.2]}))[0].item() > 0.9


@pytest.mark.parametrize("method", FAST)
@pytest.mark.parametrize("others", ["c", "x"])
def test_a_class_with_one_row_keeps_a_small_probability(toy, method, others):
    labels = toy.c if others == "c" else pd.Series("usual", toy.index)
    fit = ip.Probit("c ~ fbm(x)", toy.assign(c=labels.mask(toy.index == 7, "rare"))).fit(method)
    assert 0.005 < fit.predict()["rare"].mean() < 0.05


@pytest.mark.parametrize("kernel", ["linear", "fbm", "se"])
def test_a_constant_column_in_a_kernel_changes_nothing(toy, kernel):
    plain = ip.Probit(f"c ~ {kernel}(x, z)", toy).fit("ep").predict()
    padded = ip.Probit(f"c ~ {kernel}(x, z, k)", toy.assign(k=3.0)).fit("ep").predict()
    pd.testing.assert_frame_equal(plain, padded, atol=1e-4)


@pytest.mark.parametrize("term", ["fbm(x, z)", "se(x, z)"])
def test_nystrom_is_close_to_the_exact_fit(term):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(-2, 2, (300, 2)), columns=["x", "z"])
    data["y"] = np.sin(2 * data.x) + data.z + rng.normal(size=300) > 0
    exact = ip.Probit(f"y ~ {term}", data).fit("ep")
    for nystrom in (150, True):
        fit = ip.Probit(f"y ~ {term}", data, nystrom=nystrom).fit("ep")
        assert ("leading eigenvectors" if nystrom is True else "Nystrom") in repr(fit)
        assert fit.log_evidence == pytest.approx(exact.log_evidence, abs=1.0)
        assert (fit.predict() - exact.predict()).abs().max().max() < 0.03


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": "yes"}, {}, "'y' has only one class, 'yes'"),
        ({"y": 0}, {"trials": 3}, "'y' has only one class, 0"),
        ({"y": np.linspace(0, 1, 60)}, {}, "'y' holds .* not distinct whole numbers"),
        ({"y": np.arange(60)}, {}, "'y' has 60 classes"),
        ({"y": ["yes", "no", "Yes"] * 20}, {}, "differ only in case.*make it categorical"),
        ({"y": ["yes", "no", "?"] * 20}, {}, "may mark a missing value"),
        ({"y": [0, 4] * 30}, {"trials": 3}, "'y' has a count that is not"),
        ({"y": [0.5, 1] * 30}, {"trials": 3}, "not a proportion"),
        ({"t": -1}, {"trials": "t"}, "'t' has a number of trials"),
        ({"y": [0, 1] * 30}, {"trials": "t"}, "'y' has more events than trials"),
        ({"y": ["a", "b", "c"] * 20}, {"offset": "z"}, "offset needs two classes"),
        ({}, {"event": "maybe"}, "the classes are 'no', 'yes'"),
        ({}, {"fixed": {"sigma": 1}}, "not a parameter"),
        ({"y": ["a", "b", "c"] * 20}, {"fixed": {"intercept[a]": 1}}, "name all of"),
    ],
)
def test_bad_input_is_named(toy, change, options, message):
    with pytest.raises(ValueError, match=message):
        ip.Probit("y ~ x", toy.assign(**change), **options)


def test_unknown_methods_and_options_are_refused(toy):
    with pytest.raises(ValueError, match="method must be one of"):
        ip.Probit("y ~ x", toy).fit("ml")
    with pytest.raises(TypeError, match="no option 'draws'"):
        ip.Probit("y ~ x", toy).fit("ep", draws=10)


def test_estimates_can_be_fed_back_as_fixed(toy):
    fit = ip.Probit("c ~ se(x) * g", toy).fit("vem")
    again = ip.Probit("c ~ se(x) * g", toy, fixed=fit.estimates.to_dict()).fit("vem")
    pd.testing.assert_frame_equal(fit.predict(), again.predict(), atol=1e-5)
    pd.testing.assert_series_equal(fit.estimates, again.estimates, check_like=True)


def test_ep_and_vem_import_neither_pymc_nor_pytensor():
    code = (
        "import sys, iprior_pymc as ip\n"
        "model = ip.Probit('vowel ~ x01', ip.datasets.load('vowel').head(55))\n"
        "[model.fit(method).predict(prob=0.9) for method in ('ep', 'vem')]\n"
        "sys.exit('pymc' in sys.modules or 'pytensor' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
