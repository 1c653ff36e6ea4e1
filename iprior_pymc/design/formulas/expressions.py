"""Arithmetic on columns inside a formula. It is read as a syntax tree and never run as code."""

import ast
import keyword
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd

from iprior_pymc.common import revisions
from iprior_pymc.common.errors import InputError
from iprior_pymc.data import table

TRANSFORMS: dict[str, Callable[..., Any]] = {
    "I": np.positive,
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "cos": np.cos,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
# Python reads a + b + c as a tree as deep as it is long, and can only walk a few hundred levels.
_LONGEST_CHAIN = 64
# A level takes a few frames to print or pickle, and Python allows 1,000 frames by default.
MAX_DEPTH = 200
_CHAINS = {ast.Add: ast.Add, ast.Sub: ast.Add, ast.Mult: ast.Mult, ast.Div: ast.Mult}
_WORD = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`|(?<![\w.])([^\W\d][\w.]*)|(\^)""")


@dataclass(frozen=True)
class Expression:
    """A column, or a documented transform of columns.

    Attributes
    ----------
    name : str
        The column's name, or the expression as text.
    columns : tuple of str
        The columns that it reads.
    """

    name: str
    columns: tuple[str, ...]
    tree: ast.expr | None = field(default=None, compare=False, repr=False)

    @classmethod
    def column(cls, name: str) -> "Expression":
        """Stand for a column as it is."""
        return cls(name, (name,))

    @classmethod
    def from_tree(cls, tree: ast.expr) -> "Expression":
        """Check that a tree holds only columns, numbers, arithmetic and `TRANSFORMS`."""
        if isinstance(tree, ast.Name):
            return cls.column(tree.id)
        columns: dict[str, None] = {}
        with np.errstate(all="ignore"):
            _walk(tree, lambda name, *less: columns.update(dict.fromkeys([name, *less])) or 1.0)
        if not columns:
            raise InputError(f"{ast.unparse(tree)!r} in the formula uses no column.")
        return cls(ast.unparse(tree), tuple(columns), tree)

    def __call__(self, frame: pd.DataFrame) -> pd.Series:
        """Evaluate on the rows of `frame`."""
        if self.tree is None:
            return frame[self.name]
        with np.errstate(all="ignore"):
            values = _walk(self.tree, partial(_read, frame))
        result = pd.Series(values, index=frame.index, name=self.name)
        table.refuse_rows(result, ~np.isfinite(values), "no finite value", "Check the transform.")
        return result


@dataclass(frozen=True)
class Combination(Expression):
    """The labels of several `parts` joined into one, such as ``A:a`` for cask a of batch A."""

    parts: tuple[Expression, ...] = ()

    @classmethod
    def of(cls, parts: Sequence[Expression]) -> "Combination":
        """Combine these inputs."""
        columns = dict.fromkeys(name for part in parts for name in part.columns)
        return cls(":".join(part.name for part in parts), tuple(columns), parts=tuple(parts))

    def __call__(self, frame: pd.DataFrame) -> pd.Series:
        """Evaluate on the rows of `frame`."""
        return table.joined_labels([part(frame) for part in self.parts]).rename(self.name)


def read_tree(text: str) -> ast.expr:
    """Parse one call of a formula, whose names may be backticked, dotted or Python keywords."""
    names: dict[str, str] = {}

    def hide(match: re.Match[str]) -> str:
        string, quoted, word, caret = match.groups()
        if caret:
            return "**"
        if string or word in ("True", "False"):
            return match.group()
        if word and "." not in word and word.isascii() and not keyword.iskeyword(word):
            return word
        alias = f"_column_{len(names)}_"
        names[alias] = (word or quoted).strip()
        return alias

    too_deep = InputError(
        f"'{text[:40]}...' in the formula is too long to read: the limit is {MAX_DEPTH} nested "
        "operations. Compute it as a column."
    )
    try:
        tree = ast.parse(_WORD.sub(hide, text).strip(), mode="eval").body
        if revisions.in_force("long_sums") and _depth(tree := _Shallow().visit(tree)) > MAX_DEPTH:
            raise too_deep
    except SyntaxError:
        raise InputError(f"Cannot read {text!r} in the formula.") from None
    except (RecursionError, MemoryError):
        raise too_deep from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
    return tree


def _depth(tree: ast.expr) -> int:
    """Count the operations that nest, without recursion."""
    depth = -1
    level: list[ast.AST] = [tree]
    while level:
        children = (child for node in level for child in ast.iter_child_nodes(node))
        depth, level = depth + 1, [c for c in children if isinstance(c, ast.expr | ast.keyword)]
    return depth


class _Pi(float):
    def __repr__(self) -> str:
        return "pi"


def with_pi(tree: ast.expr) -> ast.expr:
    """Read the name ``pi`` as the number, which keeps that name in a term's label."""

    def number(node: Any) -> Any:
        is_pi = isinstance(node, ast.Name) and node.id == "pi"
        return ast.Constant(_Pi(np.pi)) if is_pi else node

    for node in ast.walk(tree):
        for name, child in ast.iter_fields(node):
            setattr(node, name, [*map(number, child)] if isinstance(child, list) else number(child))
    return tree


class _Shallow(ast.NodeTransformer):
    """Put brackets round runs of a long sum or product."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        join = _CHAINS.get(type(node.op))
        if join is None:
            return self.generic_visit(node)
        rest: ast.expr = node
        steps: list[tuple[ast.operator, ast.expr]] = []
        while isinstance(rest, ast.BinOp) and _CHAINS.get(type(rest.op)) is join:
            steps.append((rest.op, self.visit(rest.right)))
            rest = rest.left
        steps.append((join(), self.visit(rest)))
        runs = [_chained(run, join) for run in batched(reversed(steps), _LONGEST_CHAIN)]
        return _chained([(join(), run) for run in runs], join)


def _chained(steps: Sequence[tuple[ast.operator, ast.expr]], join: type) -> ast.expr:
    """Apply each operator and operand in turn, starting from 0 for a sum and 1 for a product."""
    operator, tree = steps[0]
    if not isinstance(operator, join):
        tree = ast.BinOp(ast.Constant(int(join is ast.Mult)), operator, tree)
    for operator, operand in steps[1:]:
        tree = ast.BinOp(tree, operator, operand)
    return tree


def called(tree: ast.expr) -> str | None:
    """Name the function that a tree calls, if it is a call."""
    return ast.unparse(tree.func) if isinstance(tree, ast.Call) else None


def _read(frame: pd.DataFrame, name: str, less: str | None = None) -> np.ndarray:
    """Read a column, or the difference of two, which keeps the nanoseconds between dates."""
    if less is None:
        return table.numbers(frame[name])
    pair = frame[name], frame[less]
    if len(frame) and all(map(table.holds_dates, pair)):
        return table.days_between(*pair)
    return table.numbers(pair[0]) - table.numbers(pair[1])


def _walk(tree: ast.expr, read: Callable[..., Any]) -> Any:
    match tree:
        case ast.BinOp(left=ast.Name(id=name), op=ast.Sub(), right=ast.Name(id=less)):
            return read(name, less)
        case ast.Name(id=name):
            return read(name)
        case ast.Constant(value=int() | float() as number):
            return float(number) if number < 1e308 else np.inf
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_walk(left, read), _walk(right, read))
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_walk(operand, read))
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in TRANSFORMS:
            return TRANSFORMS[name](_walk(argument, read))
    raise InputError(
        f"{ast.unparse(tree)!r} is not allowed there in a formula. A term is a column, a kernel "
        "(linear, fbm, se, poly, periodic, pearson, C, random) of columns, cols(...) or "
        f"curve(...), or a transform of one argument ({', '.join(TRANSFORMS)})."
    )
