import numpy as np
import pandas as pd
import pytest


def correlated_table(n, p, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    frame = pd.DataFrame(X * rng.uniform(0.2, 5, p) + rng.normal(0, 3, p)).add_prefix("x")
    return frame.assign(y=10 + X[:, 0] - 0.7 * X[:, 1] + 0.3 * X[:, 2] + rng.normal(size=n))


@pytest.fixture
def plain():
    return correlated_table(30, 5, 0)


@pytest.fixture
def wide():
    return correlated_table(9, 12, 1)


@pytest.fixture
def labelled():
    frame = correlated_table(36, 3, 2)
    frame["g"] = np.random.default_rng(3).choice(list("abcd"), 36, p=[0.4, 0.3, 0.15, 0.15])
    frame["h"] = np.tile(["left", "middle", "right"], 12)
    return frame.assign(y=frame.y + 1.2 * (frame.g == "b"))
