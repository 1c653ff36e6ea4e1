"""Local clocks, calendars and visits, against the same readings numbered by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy.signal import lfilter

import iprior_pymc as ip

RNG = np.random.default_rng(4)
STEPS = np.delete(np.arange(62), [7, 30])  # with readings missed, and then two to forecast
SERIES = pd.DataFrame({"step": STEPS, "x": RNG.normal(size=60)})
SERIES["y"] = 0.3 * SERIES["x"] + lfilter([1], [1, 0.7], RNG.normal(size=62))[STEPS]
VISITS = [f"visit {at}" for at in range(62)]
TIMES = {
    "1 month": pd.date_range("2010-01-01", periods=62, freq="MS"),
    "3 months": pd.date_range("2010-01-01", periods=62, freq="QE", tz="Asia/Tokyo"),
    "12 months": pd.date_range("1950-01-01", periods=62, freq="YS").date,
    "1 month in": pd.period_range("2010-01", periods=62, freq="M"),
    "1 local day": pd.date_range("2023-03-01", periods=62, tz="Europe/Paris"),
    "7 local days": pd.date_range("2023-01-01 09:00", periods=62, freq="7D", tz="Europe/Paris"),
    "0.0416667 days": pd.date_range("2023-10-28", periods=62, freq="h", tz="Europe/Paris"),
    "1 level": pd.Categorical(VISITS, VISITS, ordered=True),
}


@pytest.mark.parametrize("gap", TIMES)
def test_regular_readings_are_regular_steps(gap, tmp_path):
    data = SERIES.assign(time=TIMES[gap][STEPS])
    train = data[:58].sample(frac=1, random_state=0)
    fit, numbered = (
        ip.Regression("y ~ x", train, error_correlation=ip.AR1(time)).fit("ml")
        for time in ("time", "step")
    )
    assert fit.estimates["rho"] == approx(numbered.estimates["rho"]) == approx(-0.7, abs=0.2)
    assert f"a gap of {gap}" in " ".join(repr(fit.model).split())
    fit.save(tmp_path / "fit.nc")
    forecast = ip.load(tmp_path / "fit.nc").predict(data[58:], "response")
    assert_allclose(forecast, numbered.predict(data[58:], "response"), rtol=1e-5)


def test_each_series_may_keep_to_its_own_day_of_the_month():
    days = pd.to_timedelta(np.where(STEPS % 2, 3, 17), "D")
    data = SERIES.assign(id=STEPS % 2, time=TIMES["1 month"][STEPS // 2] + days)
    series = ip.Regression("y ~ x", data, error_correlation=ip.AR1("time", "id")).noise.series
    assert (series.unit, series.group.bounds) == ("month", (-1, 1))


def test_visits_need_an_order_and_numbered_ones_keep_their_numbers():
    errors = ip.AR1("time")
    with pytest.raises(ip.InputError, match="'time' holds labels, whose order"):
        ip.Regression(
            "y ~ x", SERIES.assign(time=pd.Categorical(VISITS)[STEPS]), error_correlation=errors
        )
    weeks = SERIES.assign(time=pd.Categorical(4 * STEPS, ordered=True))
    assert ip.Regression("y ~ x", weeks, error_correlation=errors).noise.series.gap == 4


@pytest.mark.parametrize("zone", ["America/New_York", "dateutil/America/New_York"])
def test_a_daily_cycle_follows_the_local_clock(zone, tmp_path):
    times = pd.Series(pd.date_range("2023-01-01", periods=500, freq="17h", tz=zone))
    peak = 10 * np.exp(-0.5 * ((times.dt.hour - 8) / 0.8) ** 2)
    data = pd.DataFrame({"t": times, "y": peak + np.random.default_rng(0).normal(0, 0.5, 500)})
    ip.Regression("y ~ periodic(t, period='day')", data).fit("ml").save(tmp_path / "fit.nc")
    mornings = pd.to_datetime(["2023-01-15 08:00", "2023-07-15 08:00"]).tz_localize(zone)
    for new in (mornings, mornings.tz_convert("Asia/Tokyo")):
        found = ip.load(tmp_path / "fit.nc").predict(pd.DataFrame({"t": new}))["mean"]
        assert found.to_numpy() == approx(10, abs=0.4)


def test_a_tide_follows_elapsed_time_and_bare_offsets_are_questioned():
    times = pd.Series(pd.date_range("2023-01-01", periods=60, freq="101h", tz="Europe/Paris"))
    zoned, utc = (
        ip.Regression("y ~ periodic(t, period=0.5175)", SERIES.assign(t=each)).design.inputs[0]
        for each in (times, times.dt.tz_convert("UTC"))
    )
    assert_allclose(zoned, utc)
    offsets = pd.Series([pd.Timestamp(each.isoformat()) for each in times], dtype=object)
    with pytest.warns(ip.InputWarning, match="no one named zone"):
        ip.Regression("y ~ periodic(t, period='day')", SERIES.assign(t=offsets))
