"""Every example in the README, the manual and the docstrings runs, and gives any output shown."""

import ast
import doctest
import re
import runpy
import warnings
from pathlib import Path

import pytest

import iprior_pymc as ip

ROOT = Path(__file__).parents[1]
EXAMPLES = runpy.run_path(str(ROOT / "docs" / "examples.py"))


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


@pytest.mark.parametrize("path", EXAMPLES["PAGES"], ids=lambda path: path.stem)
def test_a_pages_examples_print_what_it_shows(path):
    text = path.read_text(encoding="utf-8")
    assert EXAMPLES["with_outputs"](text, str(path)).split() == text.split()


def test_a_wrong_or_missing_output_is_noticed():
    right = "```python\nprint(1 + 1)\n```\n\n```text\n2\n```\n"
    for page in (right, right.replace("\n2\n", "\n3\n"), right.partition("\n```text")[0]):
        assert EXAMPLES["with_outputs"](page, "page") == right


def test_every_link_leads_somewhere():
    pages = [ROOT / "CHANGELOG.md", *ROOT.glob("notebooks/*.ipynb"), *EXAMPLES["PAGES"]]
    for page in pages:
        for target in re.findall(r"\]\((?!https?:|#)([^)\s]+)\)", page.read_text(encoding="utf-8")):
            file, _, anchor = target.partition("#")
            assert (page.parent / file).exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text("utf-8"), re.M)
                anchors = [
                    re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
                ]
                assert anchor in anchors, f"{page.name} links to {target}"


@pytest.mark.parametrize(("name", "text"), list(docstring_examples()))
def test_a_docstrings_example_gives_its_output(name, text):
    example = doctest.DocTestParser().get_doctest(text, {"ip": ip}, name, None, 0)
    runner, report = (
        doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE),
        [],
    )
    with warnings.catch_warnings(action="error", category=ip.ConvergenceWarning):
        assert not runner.run(example, out=report.append).failed, "".join(report)
