import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from every_model import CLEAN, build, every_model, means, run, silent
from numpy.testing import assert_allclose
from textbook import autoregressive, table

import iprior_pymc as ip
from iprior_pymc.io import checksum

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture
def path(tmp_path):
    ip.Regression("y ~ fbm(x) * g", table(0)).fit("ml").save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@contextmanager
def edited(path):
    """Give the model's attributes to change, and then write a checksum that matches."""
    path.write_bytes(path.read_bytes()[: -len(checksum.trailer(b""))])
    with h5netcdf.File(path, "a") as file:
        yield file["iprior_model"].attrs
    path.write_bytes(path.read_bytes() + checksum.trailer(path.read_bytes()))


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


def test_a_full_disk_keeps_the_old_file(path):
    resource = pytest.importorskip("resource")
    fit, before, limits = (
        ip.load(path),
        path.read_bytes(),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            fit.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_an_edited_formula_runs_no_code(path):
    with edited(path) as attrs:
        attrs["header"] = attrs["header"].replace("fbm(x)", f"open('{path.parent}/made', 'w')")
    with pytest.raises(ValueError, match="not allowed"):
        ip.load(path)
    assert not (path.parent / "made").exists()


def test_other_files_are_refused(path):
    with edited(path) as attrs:
        attrs["format_version"] = 99
    with pytest.raises(ValueError, match="format version 99"):
        ip.load(path)
    xr.Dataset({"a": ("row", [1.0])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ip.InputError, match="not a fit saved by"):
        ip.load(path)
    path.write_text("y,x\n1,2\n")
    with pytest.raises(ip.InputError, match="not a fit saved by"):
        ip.load(path)


def test_a_file_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for length in np.linspace(0, len(whole) - 1, 40).astype(int):
        path.write_bytes(whole[:length])
        with pytest.raises(ip.InputError, match="damaged"):
            ip.load(path)


def test_damage_anywhere_is_refused_before_hdf5_reads_it(path, monkeypatch):
    whole = path.read_bytes()
    monkeypatch.setattr(xr, "load_datatree", lambda *_, **__: pytest.fail("HDF5 was asked"))
    blocks = [(at, bytes(len(whole[at : at + 4096]))) for at in range(0, len(whole), 2048)]
    places = [*range(64), *range(64, len(whole), 499), *range(len(whole) - 100, len(whole))]
    for at, patch in [*blocks, *((at, bytes([whole[at] ^ 1])) for at in places)]:
        if (damaged := whole[:at] + patch + whole[at + len(patch) :]) != whole:
            path.write_bytes(damaged)
            with pytest.raises(ip.InputError, match="checksum"):
                ip.load(path)


def test_a_file_without_its_checksum_is_refused(path):
    path.write_bytes(path.read_bytes()[: -len(checksum.trailer(b""))])
    with pytest.raises(ip.InputError, match="checksum"):
        ip.load(path)


def test_xarray_reads_a_saved_file_unaided(path):
    assert "iprior_model" in xr.load_datatree(path)


def test_a_damaged_header_is_refused(path):
    with h5netcdf.File(path) as file:
        text = file["iprior_model"].attrs["header"]
    header = json.loads(text)
    others = [[], header | {"model": "load"}, header | {"options": {}}, header | {"data": []}]
    for damaged in (text[:50], *map(json.dumps, others)):
        with edited(path) as attrs:
            attrs["header"] = damaged
        with pytest.raises(ip.InputError, match="is damaged"):
            ip.load(path)


def test_saving_keeps_a_link_and_the_files_permissions(path):
    path.chmod(0o600)
    (link := path.with_name("link.nc")).symlink_to(path)
    ip.load(path).save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600


@every_model
def test_loading_is_quiet_and_needs_no_removed_column(kind, tmp_path):
    data = CLEAN.assign(id=np.arange(60) // 5, s_1=0.0, g=CLEAN["g"].mask(CLEAN["a"] > 1, " p"))
    with pytest.warns(ip.InputWarning):
        fit = run(build(kind, ". - y - c - w - cols('s_*') - x:a", data))
    fit.save(tmp_path / "fit.nc")
    with silent():
        assert_allclose(means(ip.load(tmp_path / "fit.nc")), means(fit))


def test_any_index_survives(tmp_path):
    days = pd.date_range("2020", periods=60)
    for index in (
        pd.Index(["é/1", "", None] * 20, name="a/b"),
        pd.Index([1, "1", 2.5] * 20, name=7),
        pd.Index([None, *range(59)], dtype="Int64"),
        pd.CategoricalIndex(pd.cut(np.arange(60), 3)),
        pd.interval_range(0, 60),
        days.to_period("D"),
        days.tz_localize("+05:30"),
        pd.Index(days.date),
        days - days[0],
        pd.MultiIndex.from_arrays([days, [np.nan, 1.5] * 30], names=[("a", 1), None]),
    ):
        run(build("Ridge", "x", CLEAN.set_axis(index))).save(tmp_path / "fit.nc")
        found = ip.load(tmp_path / "fit.nc").predict().index
        assert found.equals(index)
        assert found.names == index.names


@pytest.mark.parametrize("old", sorted(SAVED.glob("v1_*_groups.nc")), ids=lambda old: old.stem)
def test_version_1_keeps_every_group_and_gains_row_labels(old, tmp_path):
    with silent():
        ip.load(old).save(tmp_path / "again.nc")
    written = xr.load_datatree(old, engine="h5netcdf")
    for fit in (ip.load(old), ip.load(tmp_path / "again.nc")):
        now, then = fit.idata["point_estimate"].to_dataset(), written["posterior"].to_dataset()
        xr.testing.assert_equal(*(each.drop_dims("basis", errors="ignore") for each in (now, then)))
        assert fit.idata["posterior"].sizes["draw"] > 1
        for group in ("log_likelihood", "posterior_predictive"):
            found = fit.idata[group].to_dataset()
            assert found["row"].to_numpy().tolist() == fit.model.index.tolist()
            xr.testing.assert_equal(found.drop_vars("row"), written[group].to_dataset())


def test_an_earlier_meaning_survives_saving_again_and_refitting(tmp_path):
    old = ip.load(SAVED / "v2_regression_nested.nc")
    old.save(tmp_path / "again.nc")
    for model in (ip.load(tmp_path / "again.nc").model, old.model._on_rows(np.arange(40))):
        assert model.terms == ["a", "a:x", "a:b"]
        assert [variable.name for variable in model.design.variables] == ["a", "x", "b"]
    assert "x" in ip.Regression(old.model.formula.text, old.model.data).terms


@pytest.mark.parametrize("old", sorted(SAVED.glob("v3_*.nc")), ids=lambda old: old.stem)
def test_version_3_keeps_its_terms_and_estimates(old):
    """Their predictions are held in tests/models/test_interface.py, with those of other formats."""
    fit, released = ip.load(old), json.loads(old.with_suffix(".json").read_text())
    assert fit.model.terms == released["terms"]
    assert fit.estimates.to_dict() == pytest.approx(released["estimates"], rel=1e-9)


@pytest.mark.parametrize(("name", "is_new"), [("v2_ridge_nested", False), ("v3_ridge_cavi", True)])
def test_a_linear_model_keeps_its_revisions_when_saved_again_or_refitted(name, is_new, tmp_path):
    old = ip.load(SAVED / f"{name}.nc")
    old.save(tmp_path / "again.nc")
    for model in (
        ip.load(tmp_path / "again.nc").model,
        old.model._on_rows(np.arange(len(old.model.y))),
    ):
        assert ("column_margins" in model.revisions) == is_new
        assert model.predictors.columns == old.model.predictors.columns
