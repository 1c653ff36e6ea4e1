"""The blocks as signed columns, ``A = Z diag(sign * coefficient) Z'``, sparse for large factors.

A factor's centred kernel is dense, but with ``v = variances * shares`` and ``m = shares @ v`` it is

    diag(variances) + (m - v)(m - v)' / m - v v' / m:

an indicator for each level, and two dense columns of opposite sign.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from iprior_pymc.common.factorisations import eigenvectors
from iprior_pymc.design.features import Features, FeatureSet, Slots
from iprior_pymc.design.terms import Design, Inputs
from iprior_pymc.design.variables import Labels

FEW_LEVELS = 16  # a factor of no more has dense columns, like any other variable


def large_factors(design: Design) -> dict[int, int]:
    """Count the levels of each factor that has many."""
    levels = {k: len(v.values) for k, v in enumerate(design.variables) if isinstance(v, Labels)}
    return {k: count for k, count in levels.items() if count > FEW_LEVELS}


@dataclass(frozen=True)
class Strip:
    """Some columns of one `block`: the features of a `part`, with its core taken into them.

    Attributes
    ----------
    maps : tuple of ndarray, or None
        What takes the part's `right` and `left` to those columns, if it has a core.
    key : hashable
        The part's `FeatureSet.sparse_key`.
    factor : int or None
        A large factor, whose levels each multiply the columns by one of the `scales`.
    by_level : bool
        Whether each of its levels has a copy of the columns, that is zero in other rows.
    """

    block: int
    part: Features
    maps: tuple[np.ndarray, np.ndarray] | None
    key: Hashable
    factor: int | None = None
    scales: np.ndarray | None = None
    by_level: bool = False
    sign: float = 1.0

    @property
    def each(self) -> int:
        """How many of the columns can be nonzero in one row."""
        return self.part.width if self.maps is None else self.maps[0].shape[1]

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.each * (len(self.scales) if self.by_level and self.scales is not None else 1)

    def _finished(self, features: np.ndarray, side: int, inputs: Inputs) -> np.ndarray:
        if self.maps is not None:
            features = features @ self.maps[side]
        if self.factor is None or self.scales is None:
            return features
        return features * self.scales[inputs[self.factor], None]

    def at(self, inputs: Inputs) -> np.ndarray:
        """Give the `each` values of any rows."""
        return self._finished(self.part.left(inputs, np.empty(0)), 1, inputs)

    def at_cells(self) -> np.ndarray:
        """Give those of the cells."""
        return self._finished(self.part.right(slice(None)), 0, self.part.design.inputs)

    def sparse(self) -> tuple[Slots, np.ndarray] | None:
        """Give `at_cells` as `Features.sparse` does."""
        found = self.part.sparse() if self.factor is None else None
        return found if found is None or self.maps is None else (found[0], found[1] @ self.maps[0])

    def placed(self, values: np.ndarray, inputs: Inputs) -> Slots:
        """Put rows of values in the columns of their own levels."""
        assert self.factor is not None
        first = values.shape[1] * inputs[self.factor][:, None]
        return Slots(
            first + np.arange(values.shape[1]), values, self.width // self.each * values.shape[1]
        )


def strips(features: FeatureSet) -> Iterator[Strip]:
    """Split a design of fixed shape, in which no block has two large factors."""
    design, large = features.design, large_factors(features.design)
    for b, block in enumerate(design.blocks):
        members = tuple(k for k in block.members if k not in large)
        plain = Strip(b, features[members], _maps(features[members]), features.sparse_key(members))
        factor = next((k for k in block.members if k in large), None)
        if factor is None:
            yield plain
            continue
        variable = design.variables[factor]
        assert isinstance(variable, Labels)
        yield replace(plain, factor=factor, scales=np.sqrt(variable.variances), by_level=True)
        means = variable.variances * variable.shares
        overall = variable.shares @ means
        yield replace(plain, factor=factor, scales=means / np.sqrt(overall), sign=-1.0)
        if variable.is_random:  # under Pearson's kernel every mean is 1
            yield replace(plain, factor=factor, scales=(overall - means) / np.sqrt(overall))


def _maps(part: Features) -> tuple[np.ndarray, np.ndarray] | None:
    core = part.core(np.empty(0))
    if core is None:
        return None
    values, axes = eigenvectors(core)
    roots, axes = np.sqrt(values[values > 0]), axes[:, values > 0]
    return axes * roots, axes / roots
