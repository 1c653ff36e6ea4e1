import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from textbook import table

import iprior_pymc as ip
from iprior_pymc.design.formulas.parsing import parse

NAMES = ["y", "a", "b", "a b", "a.b", "class", "s_10", "s_2", "s_1"]
FRAME = pd.DataFrame(np.arange(1.0, 28).reshape(3, 9), columns=NAMES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a * b", "a + b + a:b"),
        ("a / b", "a + a:b"),
        ("(a + b + class) ** 2 - a:b", "a + b + class + a:class + b:class"),
        (". - cols('s_*') - a - b", "a b + a.b + class"),
        ("`a b` + a.b + log(`a b` + a.b)", "a b + a.b + log(a b + a.b)"),
        ("a:cols('s_1*')", "a:s_10 + a:s_1"),
        ("1 + I(a^2)", "I(a ** 2)"),
    ],
)
def test_operators(text, expected):
    terms = parse(f"y ~ {text}", FRAME).terms
    assert " + ".join(":".join(factor.label for factor in term) for term in terms) == expected


def test_a_curve_runs_in_the_order_of_its_grid():
    assert parse("y ~ curve('s_*')", FRAME).predictors == ["s_1", "s_2", "s_10"]


def test_similar_names_are_not_confused():
    factor = parse("y ~ sqrt(`a b` * 2 - a.b)", FRAME).factors[0]
    assert_allclose(factor.inputs[0](FRAME), np.sqrt(FRAME["a b"] * 2 - FRAME["a.b"]))


@pytest.mark.parametrize(
    "text",
    [
        "open({path!r}, 'w')",
        "I(open({path!r}, 'w'))",
        "fbm(a, hurst=open({path!r}, 'w'))",
        "{{a.to_csv({path!r})}}",
        "log([open({path!r}, 'w') for a in b])",
        "__import__('pathlib').Path({path!r}).touch()",
    ],
)
def test_formulas_run_no_code(text, tmp_path):
    with pytest.raises(ValueError, match=r"formula|option"):
        parse("y ~ " + text.format(path=str(tmp_path / "made")), FRAME)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y", "one response"),
        ("y ~ X", "'X' is not in the data. Did you mean 'x'"),
        ("y ~ x - 1", "intercept"),
        ("y ~ x - x", "needs terms"),
        ("y ~ x | g", r"x \* g"),
        ("y ~ 0 + x", "intercept"),
        ("y ~ 0", "intercept"),
        ("y ~ (x - x) / g", "comes to nothing"),
        ("y ~ y + x", "'y' is both"),
        ("log(w) ~ x + w", "'w' is both"),
        ("y ~ x + x:x", r"crosses 'x' with 'x'.*I\(x\*\*2\)"),
        ("y ~ g * x * x", "adds nothing"),
        ("y ~ fbm(x, hurst=0.3, hurst=0.4)", "hurst twice"),
        ("y ~ fbm(x, hurst=-'a')", "plain number"),
        ("y ~ fbm(x, hurst=1.2)", r"hurst\[x\] must be a number between 0 and 1"),
        ("y ~ se(x, lengthscale=-1)", "positive"),
        ("y ~ se(x, hurst=0.5)", "no option 'hurst'"),
        ("y ~ poly(x, degree=2.5)", "whole number"),
        ("y ~ fbm(g)", "'g' must hold real numbers"),
        ("y ~ log(x)", r"'log\(x\)' has no finite value in row"),
        ("y ~ poly(x, 3)", "degree="),
        ("y ~ x + x^2", r"I\(x\*\*2\)"),
        ("y ~ cols('z*')", "matches 0"),
        ("y ~ (.) ** 9", "expand past"),
    ],
)
def test_errors_name_the_cause(formula, message):
    with pytest.raises(ValueError, match=message):
        ip.Regression(formula, table(0))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x + a - x:a", "removes 'x:a'"),
        ("fbm(x) + a - x", "removes 'x'"),
        ("linear(x, a) - a", "removes 'a'"),
        ("-a + x + a", "removes 'a'"),
        ("x + g:C(g)", "one variable twice"),
        ("se(x, standardize=True)", "standardize has no effect"),
    ],
)
def test_parts_that_come_to_nothing_are_reported(terms, message):
    with pytest.warns(ip.InputWarning, match=message):
        ip.Regression(f"y ~ {terms}", table(0))


@pytest.mark.filterwarnings("error::iprior_pymc.InputWarning")
@pytest.mark.parametrize("terms", [". - y - w", "x * .", "(x + g) * (x + a) - x:a", "1 + x"])
def test_usual_idioms_are_not(terms):
    assert "x" in ip.Regression(f"y ~ {terms}", table(0)[[*"yxagw"]], weights="w").terms


@pytest.mark.parametrize(
    ("terms", "keys"),
    [
        ("x * C(g) + g:linear(x)", "lambda[x] lambda[g] tau"),
        ("x + fbm(x) + fbm(x, hurst=0.5)", "lambda[x] lambda[fbm(x)]"),
        ("g / x", "lambda[g] lambda[x] lambda[g:x]"),
        ("se(x) + poly(a)", "lambda[x] lambda[a] offset[a] lengthscale[x]"),
    ],
)
def test_parameter_names(terms, keys):
    assert ip.Regression(f"y ~ {terms}", table(0)).parameters.keys[:-2] == keys.split()


def test_dot_leaves_out_the_weights():
    model = ip.Regression("y ~ .", table(0)[["y", "x", "w"]], weights="w")
    assert model.formula.predictors == ["x"]
