"""A fit that will take minutes says so in its first seconds."""

import warnings
from itertools import count
from types import SimpleNamespace

import pytest
from textbook import table

import iprior_pymc as ip
from iprior_pymc.common import progress


@pytest.mark.parametrize(("total", "expected"), [(55, []), (607, ["10 min or more. Hurry."])])
def test_the_forecast_follows_the_pace_and_warns_once(total, expected, monkeypatch):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=count().__next__))
    steps = []
    advance = progress.forecasting(steps.append, total, "Work", "Hurry.")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(50):
            advance()
    assert [str(each.message).removeprefix("Work may take another ") for each in caught] == expected
    assert len(steps) == 50


def test_growing_ranks_names_the_quicker_way(monkeypatch):
    monkeypatch.setattr(progress, "SLOW_SECONDS", -1)
    with pytest.warns(ip.SlowFitWarning, match="nystrom="):
        ip.Regression("y ~ fbm(x) * fbm(a) + g", table(0, 1000)).fit("ml")
