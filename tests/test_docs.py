"""Every example in the README, the manual and the docstrings runs, and gives any output shown."""

import ast
import doctest
import re
import textwrap
import warnings
from pathlib import Path

import pytest

import iprior_pymc as ip

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "models" / "README.md"]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def page_examples(path):
    """Give the code of each block, padded so that a traceback shows the page's line numbers."""
    text = path.read_text(encoding="utf-8")
    blocks = BLOCK.finditer(text)
    return ["\n" * text.count("\n", 0, each.start(2)) + textwrap.dedent(each[2]) for each in blocks]


def docstring_examples():
    for path in sorted(ROOT.glob("iprior_pymc/**/*.py")):
        if ">>>" not in (source := path.read_text(encoding="utf-8")):
            continue
        for node in ast.walk(ast.parse(source)):
            documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
            text = (documented and ast.get_docstring(node)) or ""
            if doctest.DocTestParser().get_examples(text):
                name = f"{path.relative_to(ROOT / 'iprior_pymc')}:{getattr(node, 'name', '')}"
                yield pytest.param(name, text, id=name)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(name, examples):
    """Run examples in order, and give the warnings of a fit that did not converge."""
    names = {"ip": ip, "__name__": "example"}
    with warnings.catch_warnings(record=True) as caught:
        for example in examples:
            exec(compile(example, name, "exec"), names)
    return [str(each.message) for each in caught if each.category is ip.ConvergenceWarning]


@pytest.mark.parametrize("path", list(filter(page_examples, PAGES)), ids=lambda path: path.name)
def test_a_pages_examples_run_in_order(path):
    assert run(str(path), page_examples(path)) == []


@pytest.mark.parametrize(("name", "text"), list(docstring_examples()))
def test_a_docstrings_example_gives_its_output(name, text):
    example = doctest.DocTestParser().get_doctest(text, {"ip": ip}, name, None, 0)
    runner, report = (
        doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE),
        [],
    )
    with warnings.catch_warnings(action="error", category=ip.ConvergenceWarning):
        assert not runner.run(example, out=report.append).failed, "".join(report)
