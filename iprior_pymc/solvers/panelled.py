"""The likelihood of several terms with estimated lengthscales, in their numerical range.

Within a panel of log lengthscales, a squared exponential block is ``U C(shape) U'``: U has few
columns, and the core C is a polynomial in the shape. Both are found once, when first needed. The
kernel is bounded and analytic within pi / 4 of the real log lengthscales, so twelve Chebyshev nodes
on a panel of width 0.5 give each entry to 1e-9.
"""

from functools import cache, lru_cache
from typing import NamedTuple, override

import numpy as np
from numpy.polynomial import chebyshev
from scipy.linalg import lapack

from iprior_pymc.common.factorisations import triangle
from iprior_pymc.solvers.base import Point, Solver, Terms
from iprior_pymc.solvers.dense import Dense, numerical_range
from iprior_pymc.solvers.surrogate import REACH, Surrogate

_WIDTH = 0.5
_NODES = chebyshev.chebpts1(12)
_POWERS = np.arange(len(_NODES))
_LAGRANGE = np.linalg.inv(_NODES[:, None] ** _POWERS)
_MIN_SIZE = 60
_MAX_RANK = 400


class _Piece(NamedTuple):
    """One block on one panel: U, and its core at each node, or its one fixed core."""

    axes: np.ndarray
    cores: np.ndarray


class Panelled(Surrogate):
    """A surrogate for a solver in which no block has more than one estimated lengthscale."""

    def __init__(self, exact: Dense) -> None:
        super().__init__(exact)
        shaped = self.design.shaped
        self.shape_of = [
            next((at for at, k in enumerate(shaped) if k in block.members), None)
            for block in self.design.blocks
        ]
        self._pieces, self._joint = cache(self._factorise), lru_cache(512)(self._join)

    @staticmethod
    def suits(solver: Dense) -> bool:
        """Say whether a solver's shapes are lengthscales, one to a block, and it is large."""
        design = solver.design
        return (
            solver.size >= _MIN_SIZE
            and all(design.smooth(k).kernel.is_analytic for k in design.shaped)
            and all(len(set(design.shaped) & set(b.members)) < 2 for b in design.blocks)
        )

    def _factorise(self, panel: int | None) -> dict[int, _Piece | None]:
        """Factorise the shaped blocks on a panel, or else the others; None if one is not small."""
        reference = self.design.reference_shape
        offsets = [0.0] if panel is None else _WIDTH * (panel + (1 + _NODES) / 2)
        blocks = [b for b, at in enumerate(self.shape_of) if (at is None) == (panel is None)]
        ends = [self.exact.blocks(reference + at) for at in offsets[:: len(_NODES) // 2 - 1]]
        ranges = {b: numerical_range(np.array([each[b] for each in ends])) for b in blocks}
        small = {b: u for b, u in ranges.items() if u is not None and u.shape[1] <= _MAX_RANK}
        cores: dict[int, list[np.ndarray]] = {b: [] for b in small}
        for offset in offsets if small else []:
            matrices = self.exact.basis.matrices(reference + offset)
            for b, axes in small.items():
                cores[b].append((axes.T @ matrices[b] @ axes).ravel())
        return {b: _Piece(small[b], np.array(cores[b])) if b in small else None for b in blocks}

    def _join(self, panels: tuple[int, ...]) -> Solver:
        found = (
            self._pieces(None if at is None else panels[at])[b]
            for b, at in enumerate(self.shape_of)
        )
        pieces = [piece for piece in found if piece is not None]
        rank = sum(piece.axes.shape[1] for piece in pieces)
        if len(pieces) < len(self.shape_of) or rank > min(self.size, _MAX_RANK):
            return self.exact
        middles = self.design.reference_shape + _WIDTH * (np.array(panels) + 0.5)
        return _Joint(self, pieces, middles)

    @override
    def evaluate(self, point: Point) -> Terms:
        offsets = point.shape - self.design.reference_shape
        if not np.abs(offsets).max() < REACH:
            return self.exact.evaluate(point)
        return self._joint(tuple(np.floor(offsets / _WIDTH).astype(int).tolist())).evaluate(point)


class _Joint(Surrogate):
    """The solver for one panel of each lengthscale, along axes that span all its pieces."""

    def __init__(self, parent: Panelled, pieces: list[_Piece], middles: np.ndarray) -> None:
        super().__init__(parent.exact)
        self.shape_of, self.middles = parent.shape_of, middles
        self.cores = [piece.cores for piece in pieces]
        ends = np.cumsum([piece.axes.shape[1] for piece in pieces])
        upper = triangle(np.hstack([*(piece.axes for piece in pieces), self.targets]))
        self.size = size = int(ends[-1])
        self.maps = [each.copy() for each in np.split(upper[:size, :size], ends[:-1], axis=1)]
        self.targets = upper[:size, size:].copy()
        self.outside = np.vstack([upper[size:, size:], self.outside])

    @override
    def evaluate(self, point: Point) -> Terms:
        powers = ((point.shape - self.middles) * (2 / _WIDTH))[:, None] ** _POWERS
        weights = powers @ _LAGRANGE
        slopes = (2 / _WIDTH) * (_POWERS[1:] * powers[:, :-1]) @ _LAGRANGE[1:]
        parts = list(zip(point.coefficients, self.maps, self.cores, self.shape_of, strict=True))
        shifted = 1j * np.eye(self.size)
        for c, t, cores, at in parts:
            core = cores if at is None else weights[at] @ cores
            shifted.real += t @ (c * core).reshape(t.shape[1], -1) @ t.T
        lu, pivots, _ = lapack.zgetrf(shifted.T, overwrite_a=True)
        point, solved = self.solved(point, lambda each: lapack.zgetrs(lu, pivots, each)[0])
        real = np.ascontiguousarray(lapack.zgetri(lu, pivots, lwork=64 * self.size)[0].T.real)

        # The trace and the form of each derivative of A, as `_terms` takes them.
        both = np.zeros((len(parts) + len(point.shape), 2))
        for b, (c, t, cores, at) in enumerate(parts):
            pair = np.array([t.T @ real @ t, 2 * np.outer(solved.real @ t, solved.imag @ t)])
            at_nodes = cores @ pair.reshape(2, -1).T
            both[b] = at_nodes[0] if at is None else weights[at] @ at_nodes
            if at is not None:
                both[len(parts) + at] += c * slopes[at] @ at_nodes
        log_det = 2 * np.log(np.abs(lu.diagonal())).sum()
        return self._terms(point, solved, log_det, both[:, 0], 1j * both[:, 1])
