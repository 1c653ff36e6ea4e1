"""Expanding a formula's operators into products, and noticing the parts that come to nothing."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import formulaic
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode

from iprior_pymc import table
from iprior_pymc.errors import InputError, advise

MAX_EXPANSION = 1_000_000


def expand(
    expression: str, labels: Mapping[str, str], never_terms: Collection[str]
) -> list[list[str]]:
    """List the products of an expression in the aliases v0, v1, ..., lower orders first.

    Parameters
    ----------
    expression : str
    labels : mapping of str to str
        What the user wrote for each alias.
    never_terms : collection of str
        Labels that ``.`` leaves out, so that removing them is no mistake.
    """
    _refuse_huge(expression)
    expanded = formulaic.Formula(expression)
    assert isinstance(expanded, formulaic.SimpleFormula)
    products = [[factor.expr for factor in term.factors] for term in expanded]
    if ["1"] not in products:
        raise InputError("Every model has an intercept: remove '- 1' or '+ 0' from the formula.")
    products.remove(["1"])
    if re.search(r"[-:*/]", expression):
        for symbol, *parts in _steps(DefaultFormulaParser().get_ast(expression)):
            if symbol in "-:*/":
                _review(symbol, [_named(each, labels) for each in parts], never_terms)
    return products


def _steps(root: Any) -> Iterator[tuple[Any, ...]]:
    """Yield each operator with its operands' terms and its own, without recursion."""
    nodes = [root]
    for node in nodes:
        nodes += [each for each in node.args if isinstance(each, ASTNode)]
    found: dict[int, Any] = {}
    for node in reversed(nodes):
        operands = [found.pop(id(a)) if isinstance(a, ASTNode) else a.to_terms() for a in node.args]
        found[id(node)] = node.operator.to_terms(*operands)
        yield node.operator.symbol, *operands, found[id(node)]


def _named(terms: Iterable[Any], labels: Mapping[str, str]) -> dict[Any, str]:
    return {term: ":".join(labels.get(f.expr, f.expr) for f in term.factors) for term in terms}


def _review(symbol: str, parts: list[dict[Any, str]], never_terms: Collection[str]) -> None:
    *operands, result = parts
    left, right = operands if len(operands) == 2 else ({}, *operands)
    if symbol == "-":
        idle = [name for term, name in right.items() if not (term in left or name in never_terms)]
        if idle:
            advise(f"The formula removes {table.listing(idle)}, which it has not added by then.")
    elif result.keys() in (left.keys(), right.keys()):
        a, b = (table.listing(list(each.values())) for each in operands)
        advise(
            f"The formula crosses {a} with {b}, which adds nothing: a variable counts once in a "
            "term. For a power, write it as in I(x**2).",
            refuse=True,
        )


def _refuse_huge(expression: str) -> None:
    """Bound the work of expanding ``**`` and ``*``, which grows exponentially."""
    powers = re.findall(r"(?:\*\*|\^) (\d+)", expression)
    size = max(expression.count("v"), 2) ** min(max(map(int, powers), default=1), 64)
    crossed = max(part.count(") * (") for part in expression.split(") + ("))
    if max(size, 4**crossed) > MAX_EXPANSION:
        raise InputError(f"The formula's interactions expand past {MAX_EXPANSION:,} products.")
