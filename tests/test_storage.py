import subprocess
import sys

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from textbook import autoregressive, table

import iprior_pymc as ip


@pytest.fixture
def path(tmp_path):
    ip.Regression("y ~ fbm(x) * g", table(0)).fit("ml").save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@pytest.mark.parametrize("method", ["ml", "em", "advi"])
def test_a_fit_comes_back_whole(method, tmp_path):
    data = table(0).rename(columns={"y": "mg/l", "x": "größe (cm)"})
    data["when"] = pd.date_range("2020", periods=60, tz="Asia/Tokyo")
    data["flag"], data["count"] = data["a"] > 0, pd.array(np.arange(60) % 7, "Int64")
    data.index = pd.MultiIndex.from_arrays([data["id"], np.arange(60)], names=["who", None])
    fit = ip.Regression(
        "`mg/l` ~ `größe (cm)` + g + when + flag + count",
        data,
        weights="w",
        offset=np.linspace(0, 1, 60),
        error_correlation=autoregressive(60),
        fixed={"lambda[count]": np.float32(0.01)},
    ).fit(method, seed=1)
    fit.sample_posterior_predictive(seed=1)
    fit.save(tmp_path / "fit.nc")
    loaded = ip.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(loaded.idata, fit.idata)
    pd.testing.assert_frame_equal(loaded.model.data, fit.model.data)
    pd.testing.assert_frame_equal(loaded.predict(kind="response"), fit.predict(kind="response"))
    assert repr(loaded) == repr(fit)


def test_a_saved_fit_predicts_in_a_new_process(path):
    script = f"import iprior_pymc as ip; print(ip.load({str(path)!r}).predict().iloc[3, 0])"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert_allclose(
        float(output), ip.Regression("y ~ fbm(x) * g", table(0)).fit("ml").predict().iloc[3, 0]
    )


def test_a_failed_save_keeps_the_old_file(path):
    fit, before = ip.load(path), path.read_bytes()
    fit.idata.attrs["unwritable"] = {"a": object()}
    with pytest.raises(TypeError):
        fit.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_an_edited_formula_runs_no_code(path):
    with h5netcdf.File(path, "a") as file:
        attrs = file["iprior_model"].attrs
        attrs["header"] = attrs["header"].replace("fbm(x)", f"open('{path.parent}/made', 'w')")
    with pytest.raises(ValueError, match="not allowed"):
        ip.load(path)
    assert not (path.parent / "made").exists()


def test_other_files_are_refused(path):
    with h5netcdf.File(path, "a") as file:
        file["iprior_model"].attrs["format_version"] = 99
    with pytest.raises(ValueError, match="format version 99"):
        ip.load(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(ValueError, match="damaged"):
        ip.load(path)
