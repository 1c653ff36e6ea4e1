"""Our side of every row in "Coming from R" runs, as the page has it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

import iprior_pymc as ip

PAGE = (Path(__file__).parents[1] / "docs" / "from_r.md").read_text(encoding="utf-8")
SECTIONS = dict(each.split("\n", 1) for each in PAGE.split("\n## ")[1:])


def table(groups=6, times=12):
    """Simulate the columns that the page names."""
    rng, rows = np.random.default_rng(0), groups * times
    g, time = np.divmod(np.arange(rows), times)
    x, x2, z = rng.uniform(-1, 1, (3, rows))
    is_b = x + rng.normal(size=rows) > 0
    f = x + 0.5 * is_b + rng.normal(0, 0.5, groups)[g]
    y, k = f + z + rng.normal(0, 0.5, rows), rng.poisson(np.exp(1 + f + z))
    numbers = {
        "days": np.exp(-y),
        "status": 1 * (x2 < 0.6),
        "x": x,
        "x2": x2,
        "z": z,
        "time": time,
        "y": y,
        "k": k,
        "n": k.max() + 5,
    }
    labels = {"g": pd.Categorical(g), "a": np.where(is_b, "B", "A")}
    return pd.DataFrame(numbers | labels | {"rating": np.digitize(y, [-0.5, 0.5])})


def statements(section):
    """Give the code in the last column, with a lone term or option put into a regression."""
    for cell in re.findall(r"^\| .* \| (.*) \|$", section, re.MULTILINE):
        for code in re.findall(r"`(.*?)`", cell.replace(r"\|", "|")):
            if re.match(r"\w+=", code):
                yield f"ip.Regression('y ~ x', data, {code}).fit('ml')"
            elif re.search(r"\b(ip|model|fit)\.", code):
                yield code
            else:
                yield f"ip.Regression({'y ~ ' + code!r}, data).fit('ml')"


@pytest.mark.parametrize("title", SECTIONS)
def test_our_side_of_each_row_runs(title):
    data = table()
    names = {"ip": ip, "data": data, "new": data.head(5)}
    found = list(statements(SECTIONS[title]))
    assert found
    for code in found:
        exec(compile(code, code, "exec"), names)
    plt.close("all")
