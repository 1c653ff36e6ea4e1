"""How far new inputs lie from the training inputs of a smooth term, and from their ends."""

from typing import NamedTuple

import numpy as np

from iprior_pymc.common.rows import chunks, count_below, distinct
from iprior_pymc.design.auto import Auto
from iprior_pymc.design.nesting import determined_by
from iprior_pymc.design.terms import Design, Inputs, take
from iprior_pymc.design.variables import Labels, Smooth

_SAMPLED = 2000  # training inputs, which settle the usual distance well enough
_BLENDED = 3  # neighbours whose random numbers a new input mixes
_APART = 1e12  # radii between groups, which no distance within one approaches


class Position(NamedTuple):
    """Where new rows lie among a term's training rows, in their own group.

    Attributes
    ----------
    missing_rows : ndarray
        The training rows that would fill the distance to the nearest input, at the usual density.
    rows_beyond : ndarray
        The training rows on the way to the nearer end; infinite for a kernel with no ends.
    neighbours, shares : ndarray of shape (rows, few)
        Numbers that nearby rows have in common, and weights of unit length that vary smoothly.
    ends : ndarray
        A number for the nearer end.
    """

    missing_rows: np.ndarray
    rows_beyond: np.ndarray
    neighbours: np.ndarray
    shares: np.ndarray
    ends: np.ndarray


class Neighbours:
    """The distinct training inputs of one term with a smooth kernel.

    Attributes
    ----------
    term : int
        Its place among the design's terms.
    blocks, shared_blocks : ndarray of bool
        The term's blocks, and all the blocks that read nothing but what its inputs determine.
    rows_each : float
        The training rows for each distinct input.
    """

    def __init__(self, design: Design, at: int) -> None:
        term, variables = design.terms[at], design.variables
        known = {*term, *(j for k in term for j in determined_by(design, k))}
        self.term, self.blocks = at, np.equal(design.term_of_block, at)
        self.shared_blocks = np.array([known.issuperset(each.members) for each in design.blocks])
        self._smooth = {k: design.smooth(k) for k in term if isinstance(variables[k], Smooth)}
        self._levels = {
            k: len(variables[k].values) for k in term if isinstance(variables[k], Labels)
        }
        levels = [design.cell_codes[k] for k in self._levels]
        tied = [each.tied_codes[design.cell_codes[k]] for k, each in self._smooth.items()]
        examples, codes = distinct(levels + tied)
        self._counts = np.bincount(codes[design.cell_of_row], design.counts)
        self.rows_each = float(self._counts.mean())
        self._learn(take(design.inputs, examples))

    @staticmethod
    def of(design: Design) -> list["Neighbours"]:
        """Give those of each term that has a smooth kernel."""
        found: dict[bytes, Neighbours] = {}
        for at, term in enumerate(design.terms):
            smooth = [each for k in term if isinstance(each := design.variables[k], Smooth)]
            if width := sum(each.values.shape[1] for each in smooth):
                kind = _OnLine if width == 1 else Neighbours
                own = (_InMetric if isinstance(smooth[0], Auto) else kind)(design, at)
                found.setdefault(own.shared_blocks.tobytes(), own)  # one weight for the same inputs
        return list(found.values())

    def _groups(self, inputs: Inputs) -> np.ndarray:
        groups = np.zeros(len(inputs[0]), dtype=np.int64)
        for k, levels in self._levels.items():
            groups = groups * levels + inputs[k]
        return groups

    def _points(self, inputs: Inputs) -> np.ndarray:
        scaled = [inputs[k] / each.radius for k, each in self._smooth.items()]
        return np.column_stack([*scaled, _APART * self._groups(inputs)])

    def _learn(self, inputs: Inputs) -> None:
        from scipy.spatial import KDTree

        points = self._points(inputs)
        self._tree = KDTree(points, balanced_tree=False)
        nearest = self._tree.query(points[:: 1 + len(points) // _SAMPLED], k=[2])[0]
        self._set_density(nearest[nearest < _APART / 2])

    def _set_density(self, distances: np.ndarray, radius: float = 1.0) -> None:
        usual = float(np.median(distances[distances > 0])) if distances.any() else radius
        self._density = self.rows_each / usual

    def _nearest(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Give the distances to a few training inputs, the nearest first, and which they are."""
        return self._tree.query(self._points(inputs), k=min(_BLENDED + 1, self._tree.n))

    def locate(self, inputs: Inputs) -> Position:
        """Place new rows."""
        distances, neighbours = self._nearest(inputs)
        # A neighbour's share falls to 0 as the next one takes its place.
        closeness = 1 / np.maximum(distances, 1e-100)
        shares = closeness[:, :-1] - closeness[:, -1:] * (1 - 1e-9)
        shares /= np.linalg.norm(shares, axis=1, keepdims=True)
        endless, missing = np.full(len(shares), np.inf), self._density * distances[:, 0]
        return Position(missing, endless, neighbours[:, :-1], shares, 0 * neighbours[:, 0])


class _InMetric(Neighbours):
    """The same for ``auto()``, whose distance no tree can search. A sample stands for them all."""

    def _learn(self, inputs: Inputs) -> None:
        ((self._k, self._variable),) = self._smooth.items()
        values = inputs[self._k]
        self._seen, self._sample = set(map(bytes, values)), values[:: 1 + len(values) // _SAMPLED]
        self._set_density(self._among_sample(self._sample)[0][:, 1])

    def _among_sample(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count = min(_BLENDED + 1, len(self._sample))
        distances, nearest = np.empty((len(points), count)), np.empty((len(points), count), int)
        for rows in chunks(len(points), 40 * len(self._sample)):
            every = self._variable.squared_between(points[rows], self._sample)
            each = np.arange(len(every))
            for at in range(count):  # so few passes are quicker than a partition
                nearest[rows, at] = found = every.argmin(axis=1)
                distances[rows, at], every[each, found] = every[each, found], np.inf
        return distances, nearest

    def _nearest(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        distances, nearest = self._among_sample(points := inputs[self._k])
        distances[[bytes(row) in self._seen for row in points], 0] = 0
        return distances, nearest


class _OnLine(Neighbours):
    """The same for one column, whose inputs are sorted within each group."""

    def _learn(self, inputs: Inputs) -> None:
        ((self._k, self._variable),) = self._smooth.items()
        x, groups = inputs[self._k][:, 0], self._groups(inputs)
        self._keys = self._key(x, groups)
        first = np.diff(groups, prepend=-1) != 0
        gaps = np.where(first, np.inf, np.diff(x, prepend=x[0]))
        nearest = np.minimum(gaps, np.append(gaps[1:], np.inf))[:: 1 + len(x) // _SAMPLED]
        self._set_density(nearest[np.isfinite(nearest)], self._variable.radius)
        through, run = np.cumsum(self._counts), np.cumsum(first) - 1
        starts = np.append((through - self._counts)[first], through[-1])
        before, after = through - self._counts - starts[run], starts[run + 1] - through
        # An entry of no group stands before the first input and after the last.
        self._x, self._before, self._after = (np.pad(each, 1) for each in (x, before, after))
        self._group = np.pad(groups, 1, constant_values=-1)

    def _key(self, x: np.ndarray, groups: np.ndarray) -> np.ndarray:
        values = self._variable.values[:, 0]
        return groups * (len(values) + 1) + count_below(values, x)

    def locate(self, inputs: Inputs) -> Position:
        """Place new rows."""
        x, groups = inputs[self._k][:, 0], self._groups(inputs)
        left = self._key(x, groups)
        if self._levels or len(self._keys) < len(self._variable.values):
            left = np.searchsorted(self._keys, left)
        right = left + 1
        below = np.where(self._group[left] == groups, x - self._x[left], np.inf)
        above = np.where(self._group[right] == groups, self._x[right] - x, np.inf)
        inside = np.isfinite(below + above)
        way = np.divide(below, below + above, out=np.zeros(len(x)), where=inside)
        before, after = (
            each[left] + way * (each[right] - each[left]) for each in (self._before, self._after)
        )
        is_flat = self._variable.kernel.has_flat_ends
        beyond = np.minimum(before, after) * inside + (0 if is_flat else np.inf)
        upper = np.where(inside, after < before, below < above)
        missing, gap = self._density * np.minimum(below, above), (left + groups)[:, None]
        return Position(missing, beyond, gap, np.ones(gap.shape), 2 * groups + upper)
