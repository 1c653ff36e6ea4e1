"""Large options, long formulas, failing densities and unwritable folders end well."""

import io
import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from every_model import build, every_model, fit, means
from numpy.testing import assert_allclose

import iprior_pymc as ip
from iprior_pymc.common import progress
from iprior_pymc.inference import advi, nuts
from iprior_pymc.inference.density import Density

SAMPLERS = [
    *((kind, method) for kind in ("Regression", "Probit", "Ridge") for method in ("nuts", "advi")),
    ("Selection", "gibbs"),
    ("Selection", "exact"),
]
SIZES = {
    "nuts": ["draws", "tune", "chains"],
    "advi": ["draws", "points"],
    "gibbs": ["draws", "tune", "chains", "thin"],
    "exact": ["draws", "chains"],
}


@every_model
@pytest.mark.parametrize("signs", ["+", "+-", "*/"])
def test_a_transform_takes_hundreds_of_columns(kind, signs, tmp_path):
    rng = np.random.default_rng(0)
    values, chosen = rng.uniform(0.95, 1.05, (40, 700)), rng.choice(list(signs), 699)
    powers = np.r_[1, np.where(np.isin(chosen, ["+", "*"]), 1, -1)]
    total = np.prod(values**powers, axis=1) if "*" in signs else values @ powers
    y = total / total.std() + rng.normal(size=40)
    data = pd.DataFrame(values).add_prefix("x").assign(total=total, y=y, c=y > np.median(y))
    text = "x0" + "".join(f" {sign} x{at}" for at, sign in enumerate(chosen, 1))
    pickle.loads(pickle.dumps(build(kind, f"I({text})", data)))
    fit(kind, f"I({text})", data).save(tmp_path / "fit.nc")
    found = means(ip.load(tmp_path / "fit.nc"), data)
    assert_allclose(found, means(fit(kind, "total", data), data), rtol=1e-5)


def test_a_transform_too_deep_to_read_is_refused():
    with pytest.raises(ip.InputError, match="too long"):
        build("Regression", f"I({'**'.join(['x'] * 900)})")
    with pytest.raises(ip.InputError, match="limit is 200 nested"):
        build("Regression", f"I({'-' * 200}x)")
    assert build("Regression", f"I({'-' * 199}x)").terms


@pytest.mark.parametrize(("kind", "method"), SAMPLERS)
def test_a_fit_too_large_for_memory_is_refused(kind, method):
    for option in SIZES[method]:
        for count in (10**10, 10**30):
            with pytest.raises(ip.InputError, match=r"past the limit|at most"):
                build(kind, "x").fit(method, **{option: count})


@every_model
def test_too_many_draws_from_a_fit_are_refused(kind):
    fitted = fit(kind, "x")
    calls = [fitted.sample_f, fitted.sample_prior_predictive]
    calls += [fitted.sample_probabilities] if kind == "Probit" else []
    for call in calls:
        for count in (10**8, 10**30):
            with pytest.raises(ip.InputError, match="past the limit"):
                call(draws=count)
    assert "log_likelihood" in fitted.add_log_likelihood(draws=10**30)  # all that there are


@pytest.mark.filterwarnings("ignore::iprior_pymc.ConvergenceWarning")
@pytest.mark.parametrize(("kind", "method"), [("Regression", "nuts"), ("Selection", "gibbs")])
def test_cores_count_back_from_all(kind, method):
    model = build(kind, "x")
    fits = [model.fit(method, draws=50, tune=50, cores=n, seed=1) for n in (1, -1, -99, 10**30)]
    assert all(each.estimates.equals(fits[0].estimates) for each in fits)
    for cores in (0, 1.5, "2", True):
        with pytest.raises(ip.InputError, match="cores must be"):
            model.fit(method, cores=cores)


@pytest.mark.parametrize("sample", [nuts.sample, advi.approximate])
@pytest.mark.parametrize("good_calls", [0, 100])
def test_an_error_in_a_density_is_raised_as_it_is(sample, good_calls, capfd):
    calls = iter(range(good_calls))

    def logp(position):
        if next(calls, None) is None:
            raise ZeroDivisionError("in the density")
        return -0.5 * position @ position, -position

    with pytest.raises(ZeroDivisionError, match="in the density"):
        sample(Density(logp, np.zeros(2), lambda _: xr.Dataset()), draws=100_000, seed=1)
    assert "panic" not in capfd.readouterr().err


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_shown_on_a_terminal_and_not_in_a_log(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    with progress.progress("Work", 2) as advance:
        time.sleep(0.01)
        advance()
    assert bool(stream.getvalue()) == is_terminal


@pytest.mark.validation
def test_the_default_fit_needs_no_writable_install_or_home(tmp_path):
    # A file in a folder's place stops even an administrator from writing there.
    package = tmp_path / "site" / "iprior_pymc"
    shutil.copytree(Path(ip.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    settings = ("NUMBA", "PYTENSOR", "MPLCONFIG", "XDG")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(settings)}
    environment |= {"HOME": f"{tmp_path}/home", "TMPDIR": str(tmp_path)}
    script = (
        "import numba, iprior_pymc as ip\n"
        "fit = ip.Regression('weight ~ time', ip.datasets.load('cattle')).fit(seed=1)\n"
        "fit.plot(), fit.loo(), fit.model.to_pymc(), print(fit.converged, ip.__file__)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=package.parent,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith(f"True {package}"), done.stderr
    assert not done.stderr
