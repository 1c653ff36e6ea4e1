"""The notebooks as they are saved. `make notebooks` runs them."""

import runpy
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

RUNNER = runpy.run_path(str(Path(__file__).parents[1] / "notebooks" / "run.py"))


@pytest.mark.parametrize("path", RUNNER["NOTEBOOKS"], ids=lambda path: path.stem)
def test_saved_outputs_are_clean(path):
    assert list(RUNNER["faults"](nbformat.read(path, as_version=4))) == []


@pytest.mark.parametrize(
    ("source", "output", "fault"),
    [
        ("fit", None, "no outputs"),
        ("1 / 0", new_output("error", ename="E", evalue="", traceback=[]), "raises E"),
        ("fit", new_output("stream", text="a.py:1: InputWarning: 3 rows"), "a warning"),
        ("fit", new_output("display_data", {"text/plain": "ml, NOT converged"}), "unconverged"),
        ("fit", new_output("stream", text="wrote /home/me/fit.nc"), "path"),
        ("warnings.simplefilter('ignore')", new_output("stream", text="fine"), "hides"),
        ("with catch_warnings(record=True) as caught:", new_output("stream", text="a"), "hides"),
    ],
)
def test_each_fault_is_found(source, output, fault):
    cell = new_code_cell(source, execution_count=1, outputs=[output] if output else [])
    (found,) = RUNNER["faults"](new_notebook(cells=[cell]))
    assert fault in found
