"""Run the manual's examples, and write what each prints into the text block that follows it."""

import contextlib
import io
import re
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from matplotlib import pyplot as plt

import iprior_pymc as ip

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "models" / "README.md"]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n.*?^```\n)?", re.MULTILINE | re.DOTALL)


def with_outputs(text, name):
    """Give a page with the outputs of its examples, which run in order and must converge."""
    names = {"ip": ip, "__name__": "example"}

    def run(example):
        # The padding makes a traceback show the page's line numbers.
        code = "\n" * text.count("\n", 0, example.start(1)) + example[1]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, name, "exec"), names)
        lines = [line.rstrip() for line in printed.getvalue().splitlines()]
        shown = "\n".join(["", "```text", *lines, "```", ""]) if lines else ""
        return f"```python\n{example[1]}```\n{shown}"

    wide = pd.option_context("display.width", 100, "display.max_columns", 20)
    with wide, warnings.catch_warnings(action="error", category=ip.ConvergenceWarning):
        page = EXAMPLE.sub(run, text)
    plt.close("all")
    return page


if __name__ == "__main__":
    for path in [Path(each).resolve() for each in sys.argv[1:]] or PAGES:
        with TemporaryDirectory() as folder, contextlib.chdir(folder):
            path.write_text(with_outputs(path.read_text("utf-8"), str(path)), "utf-8")
            for picture in Path(folder).glob("*.png"):
                (ROOT / "docs" / "pictures" / picture.name).write_bytes(picture.read_bytes())
