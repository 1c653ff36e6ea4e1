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
    advance = progress.Forecast("Work", "Hurry.").stage(steps.append, total)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(50):
            advance()
    assert [str(each.message).removeprefix("Work may take another ") for each in caught] == expected
    assert len(steps) == 50


@pytest.mark.parametrize("totals", [[15, 15], [10]], ids=["starts again", "overruns"])
def test_work_that_outlasts_its_forecast_warns_within_half_a_minute(totals, monkeypatch):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=count().__next__))
    forecast = progress.Forecast("Work", "Hurry.")
    with pytest.warns(ip.SlowFitWarning, match="1 min") as caught:
        for total in totals:
            advance = forecast.stage(lambda _: None, total)
            for _ in range(28 // len(totals)):
                advance()
    assert len(caught) == 1


def test_growing_ranks_names_the_quicker_way(monkeypatch):
    monkeypatch.setattr(progress, "SLOW_SECONDS", -1)
    with pytest.warns(ip.SlowFitWarning, match="nystrom=") as caught:
        ip.Regression("y ~ fbm(x) * fbm(a) + g", table(0, 1000)).fit("ml")
    assert caught[0].filename == __file__
