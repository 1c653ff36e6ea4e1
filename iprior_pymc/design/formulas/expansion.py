"""Expanding a formula's operators into products, and noticing the parts that come to nothing."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Operator, OrderedSet, Term

from iprior_pymc.common.errors import InputError, advise
from iprior_pymc.data import table

MAX_EXPANSION = 1_000_000


def expand(
    expression: str, labels: Mapping[str, str], never_terms: Collection[str]
) -> tuple[list[list[str]], list[list[str]]]:
    """List an expression's products of the aliases v0, v1, ..., and those that it removes.

    Parameters
    ----------
    expression : str
    labels : mapping of str to str
        What the user wrote for each alias.
    never_terms : collection of str
        Labels that ``.`` leaves out, so that removing them is no mistake.
    """
    products, removed = _products(expression, labels, never_terms)
    if ["1"] not in products:
        raise InputError("Every model has an intercept: remove '- 1' or '+ 0' from the formula.")
    products.remove(["1"])
    return products, removed


class Bar(NamedTuple):
    """One grouping of lme4's ``(x | g)``, in aliases. An empty effect is the intercept."""

    group: str
    effects: list[list[str]]
    is_correlated: bool


def expand_bars(
    pieces: list[str], labels: Mapping[str, str], alias_of_groups: Callable[[list[str]], str]
) -> tuple[list[str], list[Bar]]:
    """Rewrite each bar among an expression's pieces as a sum of products, and list the bars.

    `alias_of_groups` names the random factor of some aliases' combined labels.
    """
    done: list[str] = []
    opened: list[int] = []
    bars: list[Bar] = []
    for piece in pieces:
        done.append(piece)
        if piece == "(":
            opened.append(len(done) - 1)
        elif piece == ")" and opened:
            start = opened.pop()
            sides = re.split(r"(\|\|?)", " ".join(done[start + 1 : -1]))
            if len(sides) == 3:
                effects, groups = _sides(sides[::2], labels)
                own = [Bar(alias_of_groups(each), effects, sides[1] == "|") for each in groups]
                terms = (":".join([*effect, bar.group]) for bar in own for effect in effects)
                done[start:], bars = [f"({' + '.join(terms)})"], bars + own
    return done, bars


def _sides(sides: list[str], labels: Mapping[str, str]) -> tuple[list[list[str]], list[list[str]]]:
    effects, groups = (_products(side, labels, ())[0] if side.strip() else [] for side in sides)
    effects = [[] if each == ["1"] else each for each in effects]
    groups = [each for each in groups if each != ["1"]]
    if not (effects and groups and all(a in labels for each in effects + groups for a in each)):
        raise InputError(
            "A random effect needs terms before its bar and groups after it, as in (1 | g) or "
            "(x | a/b)."
        )
    return sorted(effects, key=len), groups


def _products(
    expression: str, labels: Mapping[str, str], never_terms: Collection[str]
) -> tuple[list[list[str]], list[list[str]]]:
    _refuse_huge(expression)
    root = DefaultFormulaParser().get_ast(expression)
    nodes = [root] if isinstance(root, ASTNode) else []
    for node in nodes:  # a walk without recursion, as a sum can be thousands deep
        nodes += [each for each in node.args if isinstance(each, ASTNode)]
    found: dict[int, dict[Term, None]] = {}

    def terms_of(part: Any) -> dict[Term, None]:
        return found.pop(id(part)) if isinstance(part, ASTNode) else dict.fromkeys(part.to_terms())

    def listed(terms: Iterable[Term]) -> list[list[str]]:
        return sorted(([factor.expr for factor in term.factors] for term in terms), key=len)

    removed: dict[Term, None] = {}
    for node in reversed(nodes):
        operands = list(map(terms_of, node.args))
        if node.operator.symbol == "-":
            removed |= operands[-1]
        found[id(node)] = _apply(node.operator, operands, labels, never_terms)
    return listed(terms_of(root)), listed(removed)


def _apply(
    operator: Operator,
    operands: list[dict[Term, None]],
    labels: Mapping[str, str],
    never_terms: Collection[str],
) -> dict[Term, None]:
    if operator.symbol == "+":  # in place, or a long sum would take quadratic time
        operands[0].update(operands[-1])
        return operands[0]
    if operator.symbol in ("/", "in") and not all(operands):
        raise InputError("The formula nests terms in a part that comes to nothing.")
    result = dict.fromkeys(operator.to_terms(*map(OrderedSet, operands)))
    if operator.symbol in ("**", "^") and len(operands[0]) == 1:
        _review("*", 3 * [_named(operands[0], labels)], never_terms)
    if operator.symbol in ("-", ":", "*", "/", "in"):
        _review(
            operator.symbol, [_named(each, labels) for each in (*operands, result)], never_terms
        )
    return result


def _named(terms: Iterable[Term], labels: Mapping[str, str]) -> dict[Term, str]:
    return {term: ":".join(labels.get(f.expr, f.expr) for f in term.factors) for term in terms}


def _review(symbol: str, parts: list[dict[Term, str]], never_terms: Collection[str]) -> None:
    *operands, result = parts
    left, right = operands if len(operands) == 2 else ({}, *operands)
    if symbol == "-":
        idle = [name for term, name in right.items() if not (term in left or name in never_terms)]
        if idle:
            advise(f"The formula removes {table.listing(idle)}, which it has not added by then.")
    elif result.keys() in (left.keys(), right.keys()):
        a, b = (table.listing(list(each.values())) or "nothing" for each in operands)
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
