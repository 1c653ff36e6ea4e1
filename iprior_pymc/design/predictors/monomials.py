"""A formula's terms as products and powers of single columns."""

import ast
from collections import Counter
from collections.abc import Sequence
from itertools import combinations_with_replacement, product
from math import comb, prod
from typing import Any

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_count
from iprior_pymc.design.formulas.expressions import Expression
from iprior_pymc.design.formulas.parsing import Factor, Formula

MAX_TERMS = 100_000


def expand(formula: Formula) -> list[tuple[Factor, ...]]:
    """List the terms, lower orders first, with each ``poly`` written out."""
    formula.refuse_offsets("Subtract it from the response, as in I(y - z) ~ x.")
    if not formula.terms:
        raise InputError(f"The formula {formula.text!r} needs terms, each made of columns.")
    terms: dict[frozenset[Any], tuple[Factor, ...]] = {}
    for term in formula.terms:
        choices = [_monomials(factor) for factor in term]
        if len(terms) + prod(map(len, choices)) > MAX_TERMS:
            raise InputError(f"The formula expands past {MAX_TERMS:,} terms.")
        for pieces in product(*choices):
            factors = sum(pieces, ())
            terms.setdefault(frozenset(Counter(factors).items()), factors)
    return sorted(terms.values(), key=len)


def _monomials(factor: Factor) -> list[tuple[Factor, ...]]:
    options = dict(factor.options)
    degree = options.pop("degree", 2)
    if factor.kernel == "random":
        raise InputError(
            f"{factor.label}, or (... | {factor.name}), is a random effect, which this model "
            f"lacks. Write C({factor.name}) for a coefficient for each group, or use Regression."
        )
    if factor.kernel not in (None, "linear", "poly", "pearson") or factor.curve or options:
        raise InputError(
            f"{factor.label} is for Regression and Probit. This model has one coefficient for each "
            "column, so it takes columns, transforms, products, C(g), cols(...), linear(a, b) "
            "and poly(a, b, degree=2)."
        )
    if factor.kernel != "poly":
        alone = factor.kernel == "linear" and len(factor.inputs) == 1
        return [(Factor.plain(factor.inputs[0]) if alone else factor,)]
    require_count(f"The degree of {factor.label}", degree)
    if degree > 20 or comb(len(factor.inputs) + degree, degree) > MAX_TERMS:
        raise InputError(f"{factor.label} goes past degree 20 or {MAX_TERMS:,} terms.")
    plain = [Factor.plain(each) for each in factor.inputs]
    return [m for k in range(1, degree + 1) for m in combinations_with_replacement(plain, k)]


def product_name(names: Sequence[str]) -> str:
    """Name a product, with a repeated input as a power."""
    return ":".join(name if k == 1 else f"{name}^{k}" for name, k in Counter(names).items())


def find_parents(terms: list[tuple[Factor, ...]]) -> dict[int, list[int]]:
    """List, for each product or power, the lower-order terms that it contains."""
    powers = [Counter(part for factor in term for part in _parts(factor)) for term in terms]
    position = {frozenset(power.items()): at for at, power in enumerate(powers)}
    parents = {}
    for at, power in enumerate(powers):
        if prod(k + 1 for k in power.values()) > len(terms):  # a long product has too many to list
            if found := sorted(each for each in position.values() if powers[each] < power):
                parents[at] = found
            continue
        lower = product(*(range(k + 1) for k in power.values()))
        keys = (frozenset((f, k) for f, k in zip(power, ks, strict=True) if k) for ks in lower)
        if found := sorted({position[key] for key in list(keys)[:-1] if key in position}):
            parents[at] = found
    return parents


def _parts(factor: Factor) -> list[Any]:
    """See through ``I(x**2)`` and ``I(a*b)``, so that they too have main effects."""

    def split(tree: ast.expr) -> list[Any]:
        match tree:
            case ast.Call(func=ast.Name(id="I"), args=[inner]):
                return split(inner)
            case ast.BinOp(left=left, op=ast.Mult(), right=right):
                return split(left) + split(right)
            case ast.BinOp(left=left, op=ast.Pow(), right=ast.Constant(value=int(k))) if k <= 20:
                return split(left) * k
        return [tree.id if isinstance(tree, ast.Name) else ast.unparse(tree)]

    only: Expression = factor.inputs[0]
    if len(factor.inputs) > 1:
        return [factor]
    return [only.name] if only.tree is None else split(only.tree)
