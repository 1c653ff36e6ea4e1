"""The zoo's runner, on its quickest study. `make zoo` runs them all."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

MODELS = Path(__file__).parents[1] / "models"


def test_the_readme_lists_every_study():
    listed = re.findall(r"^\| \[\w+\]\((\w+\.py)\)", (MODELS / "README.md").read_text(), re.M)
    assert {*listed, "demo.py", "zoo.py"} == {path.name for path in MODELS.glob("*.py")}


def test_the_table_sets_a_measured_figure_beside_the_published_one(tmp_path):
    command = [sys.executable, MODELS / "zoo.py", "igf"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    header, _, first, *_ = (re.split(r"  +", line) for line in printed)
    assert header[:4] == ["study", "figure", "published", "measured"]
    assert first[:3] == ["igf", "ml: log-likelihood", "-291.9033"]
    assert float(first[3]) == pytest.approx(-291.9033, abs=1e-3)
