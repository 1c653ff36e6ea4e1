"""Run the notebooks, and fail on an error, a warning or an unconverged fit."""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat

NOTEBOOKS = sorted(Path(__file__).parent.glob("*.ipynb"))
CELL_SECONDS = 1200
IN_SOURCE = {"hides warnings": r"filterwarnings|simplefilter|catch_warnings|%%capture"}
ARVIZ_DEPRECATIONS = 'warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")'
# Catching a warning hides nothing if the cell prints every one.
SHOWN_WARNING = re.compile(
    r"catch_warnings\(record=True\) as caught:"
    r"(?=\n    .*\nfor warning in caught:\n    print\(warning\.message\))"
)
IN_OUTPUT = {
    "shows a warning": r"\w*Warning: .*",
    "shows an unconverged fit": r"NOT converged",
    "shows a machine's path": r"(?<![\w.])/(?:home|Users|root|tmp|work|opt|var)/\S*|site-packages",
    "shows a progress bar": r"\d+%\|",
}


def faults(notebook):
    """Say what is wrong with a notebook that has been run."""
    cells = [(at, cell) for at, cell in enumerate(notebook.cells, 1) if cell.cell_type == "code"]
    if not any(cell.outputs for _, cell in cells):
        yield "it has no outputs"
    for at, cell in cells:
        if cell.source and cell.execution_count is None:
            yield f"cell {at} was not run"
        shown = []
        for output in cell.outputs:
            if output.output_type == "error":
                yield f"cell {at} raises {output.ename}: {output.evalue}"
            shown += [output.get("text", ""), output.get("data", {}).get("text/plain", "")]
        source = SHOWN_WARNING.sub("", cell.source.replace(ARVIZ_DEPRECATIONS, ""))
        for patterns, text in ((IN_SOURCE, source), (IN_OUTPUT, "\n".join(shown))):
            for fault, pattern in patterns.items():
                if found := re.search(pattern, text):
                    yield f"cell {at} {fault}: {found[0]}"


def run(path, save):
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        nbclient.execute(
            notebook,
            cwd=folder,
            kernel_name="python3",
            timeout=CELL_SECONDS,
            allow_errors=True,
            record_timing=False,
        )
    found = list(faults(notebook))
    print(f"{path.name}: {'FAILED' if found else 'ok'}", *found, sep="\n  ", flush=True)
    if save and not found:
        nbformat.write(notebook, path)
    return not found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebook", nargs="*", type=Path, default=NOTEBOOKS, help="by default all")
    parser.add_argument("--save", action="store_true", help="keep the outputs of those that pass")
    options = parser.parse_args()
    os.environ.pop("MPLBACKEND", None)  # it would keep the plots out of the outputs
    os.environ["TQDM_DISABLE"] = "1"  # or bars would appear, on a slow machine only
    passed = [run(path, options.save) for path in options.notebook]
    sys.exit(0 if all(passed) else 1)
