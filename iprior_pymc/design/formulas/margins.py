"""What a formula's interactions need beside them, to fit whatever the same formula fits in R.

Every kernel is centred, so a product of kernels holds the pure interaction and none of its margins.
R instead widens an interaction to cover the margins that the formula lacks. Here they become terms.
A factor that only ever appears with another is nested in it, and its labels mean nothing alone, so
the two become one factor of their combined labels.
"""

from collections.abc import Sequence
from itertools import combinations

from iprior_pymc.common.errors import InputError
from iprior_pymc.design.formulas.expressions import Combination
from iprior_pymc.design.formulas.parsing import Factor, Term

MAX_TERMS = 256  # each has a scale to estimate


def combine_nested(terms: Sequence[Term]) -> list[Term]:
    """Rewrite each term with its nested factors combined. Every factor's kernel must be named."""
    labels = [[factor for factor in term if factor.kernel == "pearson"] for term in terms]
    nests: dict[Factor, list[Factor]] = {}
    for together in labels:
        for factor in together:
            nests[factor] = [each for each in nests.get(factor, together) if each in together]

    def combined(term: Term) -> Term:
        sets = [set(nests.get(factor, [factor])) for factor in term]
        innermost = (f for f, own in zip(term, sets, strict=True) if not any(own < s for s in sets))
        return tuple(dict.fromkeys(_one_factor(nests.get(f, [f])) for f in innermost))

    return [combined(term) for term in terms]


def _one_factor(parts: list[Factor]) -> Factor:
    if len(parts) == 1:
        return parts[0]
    labels = Combination.of([part.inputs[0] for part in parts])
    label = ":".join(part.label for part in parts)
    return Factor((labels,), "pearson", name=labels.name, label=label, parts=tuple(parts))


def missing_margins(terms: Sequence[Term]) -> list[Term]:
    """List the products of fewer factors that the terms lack, lower orders first."""
    present = set(map(frozenset, terms))
    missing = []
    for term in terms:
        for margin in (m for size in range(1, len(term)) for m in combinations(term, size)):
            if frozenset(margin) not in present and not _is_optional(margin, term):
                present.add(frozenset(margin))
                missing.append(margin)
                require_few_terms(len(present), "with the margins of its interactions, at least ")
    return sorted(missing, key=len)


def _is_optional(margin: Term, term: Term) -> bool:
    """Say whether a margin is a random intercept under a random slope, as ``(0 + x | g)`` omits."""
    dropped = (factor.kernel for factor in term if factor not in margin)
    is_random = any(factor.kernel == "random" for factor in margin)
    return is_random and any(kernel not in ("pearson", "random") for kernel in dropped)


def require_few_terms(count: int, qualifier: str = "") -> None:
    """Refuse more terms than can be estimated."""
    if count > MAX_TERMS:
        raise InputError(
            f"The formula has {qualifier}{count:,} terms, each with a scale to estimate; the "
            f"limit is {MAX_TERMS}. Give many columns one kernel, as in linear(cols('x*'))."
        )
