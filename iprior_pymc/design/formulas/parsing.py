"""Formulas: from text to a response and terms, without looking at any value."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Token

from iprior_pymc.common.errors import InputError, advise, is_rebuilding
from iprior_pymc.data import table
from iprior_pymc.design.formulas.expansion import expand, expand_bars
from iprior_pymc.design.formulas.expressions import (
    Combination,
    Expression,
    called,
    read_tree,
    with_pi,
)
from iprior_pymc.kernels import RADIAL

KERNEL_OPTIONS = {
    "linear": ("standardize",),
    **{name: (*kind.defaults(), "standardize") for name, kind in RADIAL.items()},
    "poly": ("degree", "offset", "standardize"),
    "pearson": (),
    "random": (),
    "periodic": ("period", "hurst"),
}
_SPELLINGS = {
    "s": "fbm({x}) for a smooth, g * fbm({x}) for one in each group, periodic({x}, period=...) "
    "for a cycle, or (1 | g) for a random effect",
    **dict.fromkeys(["te", "ti", "t2"], "{crossed} for a product of smooths, or fbm({x})"),
    **dict.fromkeys(["bs", "ns", "cr"], "fbm({x}) for a smooth"),
    **dict.fromkeys(["factor", "as.factor"], "C({x}) for labels, or (1 | {x}) for a random effect"),
}
_AUTO_OF_REST = re.compile(r"auto\(\s*\.\s*\)")
_UNNAMED = re.compile(r"(Unnamed: \d+)?")


@dataclass(frozen=True)
class Factor:
    """One variable of a formula: some inputs, and the kernel asked for.

    Attributes
    ----------
    inputs : tuple of Expression
    kernel : str or None
        A key of `KERNEL_OPTIONS`, or None to choose by the column's type.
    options : tuple of (str, value)
        The kernel's keyword arguments.
    curve : bool
        Whether the inputs are the grid of one functional covariate.
    name : str
        The inputs as written, such as ``time`` or ``band_*``.
    label : str
        The whole factor as written, such as ``fbm(time)``.
    parts : tuple of Factor
        The factors whose labels it combines, if it is a nested one.
    is_flat : bool
        Whether it was written in ``flat()``. A `Formula` moves that mark to its terms.
    """

    inputs: tuple[Expression, ...]
    kernel: str | None = None
    options: tuple[tuple[str, Any], ...] = ()
    curve: bool = False
    name: str = field(default="", compare=False)
    label: str = field(default="", compare=False)
    parts: tuple["Factor", ...] = field(default=(), compare=False)
    is_flat: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether it has the ordinary columns of a linear model: numbers, or levels."""
        return self.kernel in (None, "linear", "pearson")

    @classmethod
    def plain(cls, expression: Expression) -> "Factor":
        """Make the factor of one input with no kernel named."""
        return cls((expression,), name=expression.name, label=expression.name)

    @classmethod
    def random(cls, parts: Sequence["Factor"]) -> "Factor":
        """Make the exchangeable factor whose groups are the combinations of these labels."""
        for part in parts:
            if part.kernel not in (None, "pearson") or (part.inputs[0].tree and not part.kernel):
                raise InputError(f"{part.label} cannot be a group: give a column of labels.")
        inputs = [part.inputs[0] for part in parts]
        label = f"random({', '.join(each.name for each in inputs)})"
        if len(parts) == 1:
            return cls((inputs[0],), "random", name=inputs[0].name, label=label)
        labels = Combination.of(inputs)
        return cls((labels,), "random", name=labels.name, label=label, parts=tuple(parts))


type Term = tuple[Factor, ...]


class Bar(NamedTuple):
    """Effects that vary with a random `group`, as in lme4. An empty effect is the intercept."""

    group: Factor
    effects: tuple[Term, ...]
    is_correlated: bool


@dataclass(frozen=True)
class Formula:
    """A parsed formula.

    Attributes
    ----------
    terms : tuple of tuple of Factor
        Each is a product of factors, lower orders first. ``y ~ 1`` has none.
    offsets : tuple of Expression
        What each ``offset(z)`` adds to the function.
    removed : frozenset of frozenset of str
        The labels of the factors of each term that ``-`` took out.
    trials : Expression or None
        For the response ``cbind(events, others)``, their sum.
    flat : tuple of tuple of Factor
        Those of the `terms` that are not shrunk.
    bars : tuple of Bar
        Each effect of these, times its group, is also among the `terms`.
    """

    text: str
    response: Expression
    terms: tuple[tuple[Factor, ...], ...]
    offsets: tuple[Expression, ...] = ()
    removed: frozenset[frozenset[str]] = frozenset()
    trials: Expression | None = None
    flat: tuple[Term, ...] = ()
    bars: tuple[Bar, ...] = ()

    @property
    def offset_columns(self) -> list[str]:
        """The columns that the offsets read."""
        return list(dict.fromkeys(name for each in self.offsets for name in each.columns))

    def offset(self, frame: pd.DataFrame) -> pd.Series:
        """Add up the offsets of some rows."""
        total = sum(table.numbers(each(frame)) for each in self.offsets)
        return pd.Series(total, frame.index, float, "offset")

    def refuse_offsets(self, advice: str) -> None:
        """Refuse an offset, in a model that takes none."""
        if self.offsets:
            raise InputError(f"This model takes no offset({self.offsets[0].name}). {advice}")

    @cached_property
    def factors(self) -> list[Factor]:
        """The distinct factors, in order of first use."""
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    @cached_property
    def predictors(self) -> list[str]:
        """The columns that the terms read."""
        inputs = (expression for factor in self.factors for expression in factor.inputs)
        return list(dict.fromkeys(name for each in inputs for name in each.columns))


def parse(
    text: str, frame: pd.DataFrame, reserved: Collection[str] = (), has_trials: bool = False
) -> Formula:
    """Parse a formula against the columns of a `table.tidy` frame.

    Parameters
    ----------
    text : str
    frame : pandas.DataFrame
    reserved : collection of str
        Columns with another job, such as weights, which ``.`` and patterns leave out.
    has_trials : bool
        Whether the model can take ``cbind(events, others)``.

    Returns
    -------
    Formula
    """
    if not isinstance(text, str):
        raise TypeError(f"The formula must be text such as 'y ~ x', not {type(text).__name__}.")
    try:
        formula = _parse(text, frame, reserved)
    except FormulaicError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"Cannot read the formula {text!r}: {reason}") from None
    if formula.trials and not has_trials:
        raise InputError('cbind() counts events and others. Fit a GLM with family="binomial".')
    table.require_columns([*formula.response.columns, *formula.predictors], frame.columns)
    name, *others = formula.response.columns
    if not others and name in formula.predictors:
        advise(f"Column {name!r} is both response and predictor.", refuse=True)
    return formula


def _response(tree: ast.expr) -> tuple[Expression, Expression | None]:
    """Read a response, and the trials if it is ``cbind(events, others)``."""
    match tree:
        case ast.Call(func=ast.Name(id="cbind"), args=[events, others], keywords=[]):
            trials = Expression.from_tree(ast.BinOp(events, ast.Add(), others))
            return replace(Expression.from_tree(events), columns=trials.columns), trials
    return Expression.from_tree(tree), None


def _parse(text: str, frame: pd.DataFrame, reserved: Collection[str]) -> Formula:
    tokens, in_flat = zip(*_marked(tokenize(text)), strict=True) if text.strip() else ((), ())
    if len(tokens) < 3 or not tokens[1].token.startswith("~") or not _is_operand(tokens[0]):
        raise InputError(
            f"Cannot read the formula {text!r}: write one response, then ~, then the terms. "
            "Put a name that holds spaces or symbols in backticks."
            + " For k events out of n, write k ~ and give trials=, or write cbind(k, n - k) ~."
            * ("/" in text.partition("~")[0])
        )
    response, trials = _response(_tree(tokens[0], frame))
    calls = (_tree(token, frame) for token in tokens if token.token.startswith("offset("))
    offsets = [_offset(each).inputs[0] for each in calls if called(each) == "offset"]
    taken = {*response.columns, *reserved, *(name for each in offsets for name in each.columns)}
    free = [name for name in frame.columns if name not in taken]

    # formulaic sees only aliases and operators, so it expands terms and evaluates nothing.
    aliases: dict[Factor, str] = {}
    pieces = [tokens[1].token[1:]]
    for (before, token), is_flat in zip(pairwise(tokens[1:]), in_flat[2:], strict=True):
        if token.token in ("**", "^") and _is_operand(before) and " + " not in pieces[-1]:
            name = before.token
            raise InputError(
                f"{name}{token.token} crosses {name} with itself. For a power, write I({name}**2)."
            )
        if not _is_operand(token) and token.token != ".":
            pieces.append("%in%" if token.token == "in" else token.token)
            continue
        if _is_operand(before):
            raise InputError(
                f"The formula has no operator between {before.token!r} and {token.token!r}. "
                "Put a name that holds spaces in backticks."
            )
        if _AUTO_OF_REST.fullmatch(token.token):
            factors = [_auto_of_rest(tokens[2:], frame, free)]
            taken |= set(free)  # removing one of them is then no mistake
        else:
            factors = (
                _factors(_tree(token, frame), free) if _is_operand(token) else _dot(frame, free)
            )
        factors = [_flat(factor) if is_flat else factor for factor in factors]
        names = [aliases.setdefault(factor, f"v{len(aliases)}") for factor in factors]
        pieces.append(f"({' + '.join(names)})")
    if not is_rebuilding():  # a model keeps no column that its formula only removes
        named = (name for f in aliases for each in f.inputs for name in each.columns)
        table.require_columns(named, frame.columns)

    def alias_of_groups(names: list[str]) -> str:
        factor_of = {alias: factor for factor, alias in aliases.items()}
        groups = Factor.random([factor_of[name] for name in names])
        return aliases.setdefault(groups, f"v{len(aliases)}")

    labels = {alias: factor.label for factor, alias in aliases.items()}
    pieces, bars = expand_bars(pieces, labels, alias_of_groups)
    expression = " ".join(pieces)
    if "|" in expression or "~" in expression or "[" in expression:
        raise InputError(
            f"The formula {text!r} has more than one part. For an effect of x that varies by "
            "group g, write x * g, or (x | g) with its brackets."
        )
    factor_of = {alias: factor for factor, alias in aliases.items()}
    labels = {alias: factor.label for alias, factor in factor_of.items()}
    products, removed = expand(expression, labels, never_terms=taken)
    if any(alias not in factor_of for each in products for alias in each):
        raise InputError(f"The formula {text!r} needs terms, each made of columns.")

    def term_of(names: list[str]) -> Term:
        return tuple(replace(factor_of[alias], is_flat=False) for alias in names)

    terms, present = list(dict.fromkeys(map(term_of, products))), set(map(frozenset, products))
    flat = [each for each in products if all(factor_of[alias].is_flat for alias in each)]
    kept = [[e for e in bar.effects if frozenset([*e, bar.group]) in present] for bar in bars]
    apart = [term for term in terms if any(factor.kernel == "offset" for factor in term)]
    if any(len(term) > 1 for term in apart):
        raise InputError("An offset cannot be in an interaction. Write offset(a * b) instead.")
    if not terms and removed:
        raise InputError(f"The formula {text!r} needs terms. For the intercept alone, write ~ 1.")
    return Formula(
        text,
        response,
        tuple(term for term in terms if term not in apart),
        tuple(term[0].inputs[0] for term in apart),
        frozenset(frozenset(labels.get(alias, alias) for alias in each) for each in removed),
        trials,
        tuple(map(term_of, flat)),
        tuple(
            Bar(factor_of[bar.group], tuple(map(term_of, effects)), bar.is_correlated)
            for bar, effects in zip(bars, kept, strict=True)
        ),
    )


def _marked(tokens: Iterable[Token], in_flat: bool = False) -> Iterator[tuple[Token, bool]]:
    """Turn each ``flat(...)`` into brackets, and say of each token whether it lies in one."""
    for token in tokens:
        if token.kind is Token.Kind.PYTHON and token.token.startswith("flat("):
            yield from _marked(tokenize(token.token.removeprefix("flat")), True)
        elif in_flat and "|" in token.token and not _is_operand(token):
            raise InputError("A random effect is shrunk by its nature. Write it outside flat().")
        else:
            yield token, in_flat


def _flat(factor: Factor) -> Factor:
    if not factor.is_plain:
        raise InputError(
            f"{factor.label} cannot be in flat(), which takes numbers and labels. For a curve "
            "that is not shrunk, write its columns, as in flat(x + I(x**2))."
        )
    return replace(factor, is_flat=True)


def _is_operand(token: Token) -> bool:
    return token.kind in (Token.Kind.NAME, Token.Kind.PYTHON)


def _tree(token: Token, frame: pd.DataFrame) -> ast.expr:
    if token.kind is Token.Kind.NAME:
        return ast.Name(token.token.strip())
    tree = read_tree(token.token)
    return tree if "pi" in frame.columns else with_pi(tree)


def _offset(tree: ast.expr) -> Factor:
    match tree:
        case ast.Call(args=[argument], keywords=[]):
            return Factor((Expression.from_tree(argument),), "offset", label=ast.unparse(tree))
    raise InputError(f"{ast.unparse(tree)}: an offset is one column, or one transform.")


def _refuse_foreign(tree: ast.Call) -> None:
    """Give our spelling of a term from R or patsy."""
    if spelling := _SPELLINGS.get(str(called(tree))):
        columns = [ast.unparse(each) for each in tree.args if not isinstance(each, ast.Constant)]
        advice = spelling.format(
            x=", ".join(columns) or "x", crossed=" * ".join(f"fbm({x})" for x in columns or "ab")
        )
        raise InputError(f"{ast.unparse(tree)} is not a term here. Write {advice}.")


def _dot(frame: pd.DataFrame, free: Sequence[str]) -> list[Factor]:
    for name in filter(_UNNAMED.fullmatch, free):
        if frame[name].notna().to_numpy().any():
            raise InputError(
                f"'.' would use column {name!r}, which has no name and may be a saved row index. "
                "Drop it or rename it."
            )
    named = [name for name in free if not _UNNAMED.fullmatch(name)]
    if not named:
        raise InputError("'.' stands for the other columns, and the data have none.")
    return [Factor.plain(Expression.column(name)) for name in named]


def _auto_of_rest(tokens: Sequence[Token], frame: pd.DataFrame, free: Sequence[str]) -> Factor:
    """Make ``auto(.)``, of the columns that the formula names nowhere else, even to remove them."""
    others = (t for t in tokens if _is_operand(t) and not _AUTO_OF_REST.fullmatch(t.token))
    factors = (factor for token in others for factor in _factors(_tree(token, frame), free))
    named = {name for factor in factors for each in factor.inputs for name in each.columns}
    rest = _dot(frame, [name for name in free if name not in named])
    return Factor(tuple(each.inputs[0] for each in rest), "auto", name=".", label="auto(.)")


def _auto(tree: ast.Call, free: Sequence[str]) -> Factor:
    """Read ``auto(a, C(g), cols('x*'))``. The inputs that C() marks are its one option."""
    inputs: list[Expression] = []
    label, names, labels = ast.unparse(tree), [], []
    if tree.keywords or not tree.args or any(called(each) == "curve" for each in tree.args):
        raise InputError(f"{label}: auto takes columns, or a dot for all the rest, and no options.")
    for argument in tree.args:
        match argument:
            case ast.Call(func=ast.Name(id="C"), args=[inner], keywords=[]):
                own, name = _inputs(inner, free)
                labels += [each.name for each in own]
            case _:
                own, name = _inputs(argument, free)
        inputs += own
        names.append(name)
    options = (("labels", tuple(labels)),) * bool(labels)
    return Factor(tuple(dict.fromkeys(inputs)), "auto", options, False, ", ".join(names), label)


def _factors(tree: ast.expr, free: Sequence[str]) -> list[Factor]:
    function = called(tree)
    if isinstance(tree, ast.Call):
        _refuse_foreign(tree)
        if function == "auto":
            return [_auto(tree, free)]
    if function == "offset":
        return [_offset(tree)]
    if function == "cols":
        return [Factor.plain(each) for each in _inputs(tree, free)[0]]
    if function == "curve":
        inputs, name = _inputs(tree, free)
        return [Factor(tuple(inputs), "linear", (), True, name, ast.unparse(tree))]
    kernel = "pearson" if function == "C" else function
    if not isinstance(tree, ast.Call) or kernel not in KERNEL_OPTIONS:
        return [Factor.plain(Expression.from_tree(tree))]

    label = ast.unparse(tree)
    if KERNEL_OPTIONS[kernel] and any(isinstance(each, ast.Constant) for each in tree.args):
        option = KERNEL_OPTIONS[kernel][0]
        raise InputError(
            f"{label}: columns take no quotes, and options are named, as in {option}=."
        )
    curve = any(called(argument) == "curve" for argument in tree.args)
    parts = [_inputs(argument, free) for argument in tree.args]
    inputs = list(dict.fromkeys(each for part, _ in parts for each in part))
    if not inputs or (curve and len(parts) > 1) or (kernel == "pearson" and len(inputs) > 1):
        raise InputError(f"{label}: a kernel takes columns or one curve, and pearson one column.")
    if kernel == "periodic" and (curve or len(inputs) > 1):
        raise InputError(f"{label}: a periodic kernel takes one column.")
    if kernel == "random" and not tree.keywords:
        return [
            Factor.random(
                [Factor((each,), "pearson", name=each.name, label=each.name) for each in inputs]
            )
        ]
    options = {}
    for keyword in tree.keywords:
        if keyword.arg is None or keyword.arg not in KERNEL_OPTIONS[kernel]:
            known = ", ".join(KERNEL_OPTIONS[kernel]) or "none"
            raise InputError(f"{label}: there is no option {keyword.arg!r}. Options: {known}.")
        if keyword.arg in options:
            advise(f"{label} gives {keyword.arg} twice.", refuse=True)
        options[keyword.arg] = _literal(keyword.value, label)
    if options.get("standardize") is True and (curve or len(inputs) == 1):
        advise(f"{label}: standardize has no effect, as one column or a curve keeps its unit.")
    name = ", ".join(name for _, name in parts)
    return [Factor(tuple(inputs), kernel, tuple(sorted(options.items())), curve, name, label)]


def _literal(tree: ast.expr, label: str) -> Any:
    if isinstance(tree, ast.Constant | ast.UnaryOp):
        with suppress(ValueError):
            return ast.literal_eval(tree)
    raise InputError(f"{label}: an option must be a plain number, True, False or quoted text.")


def _inputs(tree: ast.expr, free: Sequence[str]) -> tuple[list[Expression], str]:
    """Resolve one argument of a kernel into its inputs and its name."""
    if not isinstance(tree, ast.Call) or called(tree) not in ("cols", "curve"):
        expression = Expression.from_tree(tree)
        return [expression], expression.name
    match tree:
        case ast.Call(args=[ast.Constant(value=str() as pattern)], keywords=[]):
            names = [name for name in free if fnmatchcase(name, pattern)]
        case _:
            raise InputError(f"{ast.unparse(tree)}: give one quoted pattern, such as 'band_*'.")
    least = 2 if called(tree) == "curve" else 1
    if len(names) < least and is_rebuilding():  # the formula only removes them
        return [Expression.column(pattern)], pattern
    if len(names) < least:
        raise InputError(f"{ast.unparse(tree)} matches {len(names)} column(s); it needs {least}.")
    if called(tree) == "curve":
        names = _grid_order(names, pattern)
    return [Expression.column(name) for name in names], pattern


def _grid_order(names: list[str], pattern: str) -> list[str]:
    """Order a curve's columns by the number in their names, if each has one."""
    stem = pattern.split("*")[0]
    ends = [re.search(r"((?:^-)?\d+(?:\.\d+)?)\D*$", name.removeprefix(stem)) for name in names]
    grid = [float(end[1]) for end in ends if end]
    if len(set(grid)) < len(names):
        return names
    return [name for _, name in sorted(zip(grid, names, strict=True))]
