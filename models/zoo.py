"""Run every study in this folder, and print one table of published against measured figures.

A study is a script that leaves its figures in a list called `rows`, and passes them to `show`.
"""

import argparse
import contextlib
import io
import runpy
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

from joblib import Parallel, delayed
from matplotlib import pyplot as plt

HERE = Path(__file__).parent
LONGEST_FIRST = ["selection_simulation", "vowel", "btb", "arrhythmia"]
SIMULATION_RUNS = 25
FAILED = "FAILED"


class Row(NamedTuple):
    """One figure: numbers, shown to `digits` decimals, or text. None means none was published."""

    figure: str
    published: float | str | None
    measured: float | str
    digits: int = 2
    note: str = ""

    def cells(self):
        values = ("-" if self.published is None else self.published, self.measured)
        shown = (v if isinstance(v, str) else f"{v:.{self.digits}f}" for v in values)
        return [self.figure, *shown, self.note]


def print_table(lines):
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in [lines[0], ["-" * width for width in widths], *lines[1:]]:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def as_in_thesis(response):
    """Give the options of the thesis's regression: a product of scales, and a mean intercept."""
    return {"interactions": "product", "fixed": {"intercept": response.mean()}}


def show(rows):
    print_table([["figure", "published", "measured", "note"], *(row.cells() for row in rows)])


def chosen_terms(label, published, measured, note=""):
    """Compare two sets of terms, naming only those in which they differ."""
    changes = [f"+{term}" for term in measured if term not in published]
    changes += [f"-{term}" for term in published if term not in measured]
    note = "; ".join(filter(None, [" ".join(changes) or "the same terms", note]))
    return Row(label, f"{len(published)} terms", f"{len(measured)} terms", note=note)


def studies():
    return sorted({path.stem for path in HERE.glob("*.py")} - {"demo", "zoo"})


def run(study, full):
    """Run a study without its own printing, and give its lines of the table."""
    sys.argv, start = [study], time.process_time()
    if study == "selection_simulation":
        sys.argv += ["--published-only", *([] if full else [str(SIMULATION_RUNS)])]
    with (
        warnings.catch_warnings(record=True) as caught,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        try:
            rows = runpy.run_path(str(HERE / f"{study}.py"), run_name="__main__")["rows"]
        except Exception as error:  # the other studies' minutes are not thrown away
            rows = [Row(FAILED, None, "-", note=repr(error))]
    plt.close("all")
    rows += [Row(each.category.__name__, None, "raised", note=str(each.message)) for each in caught]
    print(f"{study} took {time.process_time() - start:.0f} s of CPU", file=sys.stderr)
    return [[study, *row.cells()] for row in rows]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="*", help="by default all")
    parser.add_argument("--full", action="store_true", help="use every published replicate")
    options = parser.parse_args()
    wanted = options.study or studies()
    if unknown := set(wanted) - set(studies()):
        parser.error(f"no study is called {', '.join(unknown)}. There are {', '.join(studies())}.")
    order = [each for each in dict.fromkeys(LONGEST_FIRST + wanted) if each in wanted]
    pool = Parallel(n_jobs=-1, batch_size=1)
    found = dict(zip(order, pool(delayed(run)(each, options.full) for each in order), strict=True))
    header = ["study", "figure", "published", "measured", "note"]
    lines = [line for study in wanted for line in found[study]]
    print_table([header, *lines])
    sys.exit(any(figure == FAILED for _, figure, *_ in lines))
