"""How to code products whose lower-order terms the formula leaves out, as in ``g / x``.

A product of centred inputs holds only what its lower-order terms, its margins, do not. So each
missing margin must be supplied. A factor is then coded by plain indicators, as in R, which gives
``g / x`` a slope for each group. R leaves numbers uncentred, so its span moves with their origins.
Here the margins that any origin would bring are added to the term, and the span holds R's.
"""

from collections import Counter
from collections.abc import Collection
from itertools import combinations
from typing import NamedTuple

from iprior_pymc.design.formulas.parsing import Factor

type Factors = tuple[Factor, ...]


class Coding(NamedTuple):
    """A product of `factors`, taken `within` each combination of levels of some of them."""

    factors: Factors
    within: Factors = ()


def complete(
    terms: list[Factors], labels: Collection[Factor], centred: Collection[Factor]
) -> list[list[Coding]]:
    """List the products that make up each term.

    Parameters
    ----------
    terms : list of tuple of Factor
        Lower orders first.
    labels, centred : collection of Factor
        The factors that have levels, and all those that are centred in a product.
    """
    spanned = {_key(term) for term in [(), *terms]}
    codings = []
    for term in terms:
        products, own = [term], []
        for factors in products:  # which grows
            margins = {f: _without(factors, [f]) for f in factors if f in centred}
            within = tuple(f for f in margins if f in labels and _key(margins[f]) not in spanned)
            own.append(Coding(factors, within))
            for count in range(1, len(within) + 1):
                spanned |= {_key(_without(factors, some)) for some in combinations(within, count)}
            for margin in margins.values():
                if _key(margin) not in spanned:
                    spanned.add(_key(margin))
                    products.append(margin)
        codings.append(own)
    return codings


def _key(factors: Factors) -> frozenset[tuple[Factor, int]]:
    return frozenset(Counter(factors).items())


def _without(factors: Factors, dropped: Collection[Factor]) -> Factors:
    rest = list(factors)
    for factor in dropped:
        rest.remove(factor)
    return tuple(rest)
