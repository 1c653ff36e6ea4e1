import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def toy():
    """Sixty rows with a response of two classes, `y`, and one of three, `c`."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.uniform(-3, 3, 60),
            "z": rng.normal(size=60),
            "t": rng.integers(0, 6, 60),
            "g": rng.choice(["p", "q", "r"], 60),
        }
    )
    signal = 1.5 * np.sin(frame.x) + 0.5 * frame.z
    frame["y"] = np.where(signal + rng.normal(size=60) > 0, "yes", "no")
    frame["c"] = np.array(["low", "mid", "top"])[np.digitize(signal + rng.normal(size=60), [-1, 1])]
    return frame
