"""Random formulas on random tables, with the faults that people's have."""

import numpy as np
import pandas as pd
from every_model import means, run
from numpy.testing import assert_allclose

import iprior_pymc as ip

NUMBERS = ["x", "a", "`b c`", "k"]
FUNCTIONS = ["linear({})", "poly({})", "poly({}, a, degree=3)", "log({})", "I({} ** 2)", "C({})"]
KERNELS = ["fbm({})", "se({})", "fbm({}, a, hurst=0.7)", "se({}, lengthscale=2)", "curve('[ax]')"]
SLIPS = ["1", "0", "2", ".", "y", "X", "cols('?')", "(x", "fbm(g)", "poly(x, 2)", "x a", "'x'", ""]
CHANGES = [
    lambda column, rng: column.mask(rng.random(len(column)) < 0.2),
    lambda column, rng: column.astype(object).mask(rng.random(len(column)) < 0.1, " "),
    lambda column, rng: column.astype(object).mask(rng.random(len(column)) < 0.05, "n/a"),
    lambda column, rng: column.astype(object).mask(rng.random(len(column)) < 0.05, np.inf),
    lambda column, rng: column.iloc[[0] * len(column)].set_axis(column.index),
    lambda column, rng: column.astype("category"),
    lambda column, rng: column.astype(object),
    lambda column, rng: column.astype(str),
    lambda column, rng: column.convert_dtypes(),
    lambda column, rng: column.convert_dtypes(dtype_backend="pyarrow"),
    lambda column, rng: pd.Series(rng.normal(size=len(column)) * 10.0 ** rng.choice([-9, 9])),
    lambda column, rng: pd.Series(pd.to_datetime(rng.integers(10**18, size=len(column)))),
    lambda column, rng: pd.Series(pd.to_timedelta(rng.integers(9, size=len(column)), "h")),
]


def random_table(rng):
    rows = rng.choice([2, 3, 6, 15, 30], p=[0.05, 0.05, 0.1, 0.3, 0.5])
    x, level = rng.normal(size=rows), rng.integers(3, size=rows)
    y = x + level + rng.normal(size=rows)
    columns = {"y": y, "x": x, "a": rng.random(rows), "b c": rng.integers(1, 4, rows) / 2}
    columns |= {"k": rng.integers(1, 6, rows), "g": np.array([*"pqr"])[level], "h": x > y - 1}
    data = pd.DataFrame(columns | {"c": np.digitize(y, [0.5, rng.choice([1.5, 99])])})
    for name in rng.choice(data.columns, rng.integers(4), replace=False):
        data[name] = CHANGES[rng.integers(len(CHANGES))](data[name], rng)
    return data.set_axis(rng.integers(9, size=rows)) if rng.random() < 0.3 else data


def random_terms(rng, functions, depth=2):
    if depth and rng.random() < 0.6:
        left, right = (random_terms(rng, functions, depth - 1) for _ in range(2))
        operator = rng.choice([*"++++**:/-"])
        return rng.choice(["{} {} {}", "({} {} {})"]).format(left, operator, right)
    forms = [[*NUMBERS, "g", "h"], functions, SLIPS][rng.choice(3, p=[0.6, 0.35, 0.05])]
    return rng.choice(forms).format(rng.choice(NUMBERS))


def exercise(kind, seed, path):
    """Fit a random case and check the result, or return False if it is refused."""
    rng = np.random.default_rng(seed)
    data, has_kernels = random_table(rng), kind in ("Regression", "Probit")
    terms = random_terms(rng, FUNCTIONS + KERNELS * has_kernels)
    before = data.copy()
    try:
        fitted = run(getattr(ip, kind)(f"{'c' if kind == 'Probit' else 'y'} ~ {terms}", data))
    except ip.InputError:
        return False
    finally:
        pd.testing.assert_frame_equal(data, before)
    expected = means(fitted)
    assert np.isfinite(expected).all()
    assert terms in repr(fitted)
    fitted.save(path)
    rows = fitted.model._filled if has_kernels else fitted.model.predictors.filled
    assert_allclose(means(ip.load(path), data[rows]), expected, atol=1e-6 * np.abs(expected).max())
    return True
