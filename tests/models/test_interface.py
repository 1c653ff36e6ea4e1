"""What every model and fit promises, and that released files still open."""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import xarray as xr
from textbook import table

import iprior_pymc as ip

ROOT = Path(__file__).parents[2]
DATA = table(0).assign(high=lambda frame: frame["y"] > 3.5)
FITS = [
    (ip.Regression, "y ~ fbm(x) + g", ["ml", "em", "advi"]),
    (ip.Probit, "high ~ fbm(x) + g", ["ep", "vem"]),
    (ip.Selection, "y ~ x + a + g", ["exact"]),
    (ip.Ridge, "y ~ x + a + g", ["cavi", "exact", "nuts"]),
]


@pytest.mark.parametrize(
    ("model", "formula", "method"), [(m, f, each) for m, f, methods in FITS for each in methods]
)
def test_common_interface(model, formula, method, tmp_path, capsys):
    with warnings.catch_warnings(action="error", category=ip.ConvergenceWarning):
        fit = model(formula, DATA).fit(method, seed=1, progressbar=False)
    assert capsys.readouterr() == ("", "")
    assert fit.converged is True
    assert isinstance(fit.idata, xr.DataTree)
    assert "intercept" in fit.estimates
    assert set(fit.estimates.index) <= set(fit.summary().index)
    assert formula in repr(fit)
    assert method in fit._repr_html_()
    fit.plot().figure.canvas.draw()
    plt.close("all")

    new = DATA[:4].set_axis(list("wxyz"))
    fit.save(tmp_path / "fit.nc")
    assert fit.predict(new).index.equals(new.index)
    pd.testing.assert_frame_equal(ip.load(tmp_path / "fit.nc").predict(new), fit.predict(new))
    with pytest.raises(ValueError, match=f"'{method}'"):
        fit.model.fit("magic")
    with pytest.raises(TypeError, match="sweeps"):
        fit.model.fit(method, sweeps=3)


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/saved/*.nc")), ids=lambda path: path.stem)
def test_released_files_predict_as_they_did(path):
    """Only intervals may improve. At the training rows, the means are those that were saved."""
    fit, saved = ip.load(path), pd.read_csv(path.with_suffix(".csv"))
    options = {"augment": False} if hasattr(fit.model, "design") else {}
    if fit.method == "ep":  # the release held the scales at their estimates
        fit._function = fit._estimate
    found = fit.predict(**options)[:5]
    if fit.method == "laplace":  # and so did its mean on the link's scale
        assert ((found - saved).abs().max(axis=1) < 0.15 * saved["sd"]).all()
        return
    if isinstance(fit.model, ip.Regression) and fit.method in ("ml", "em"):
        found, saved = found["mean"], saved["mean"]
    assert found.to_numpy() == pytest.approx(saved.to_numpy(), rel=1e-6)
