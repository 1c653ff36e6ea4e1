"""The prior of every model's function, as a linear map from standard normal weights.

    f = X beta + Z b + F C u,        b_g ~ N(0, Sigma),        u = F'w ~ N(0, G),        G = F'W0 F

Here ``H = F C F'``. A root of G, found once, carries orthonormal coordinates of w to u, and a root
of Sigma carries each group's weights to its b. Only C and that root depend on the parameters.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from iprior_pymc.common.rows import chunks
from iprior_pymc.design.features import Slots
from iprior_pymc.design.neighbours import Neighbours
from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.design.unshrunk import coded_width
from iprior_pymc.solvers.columns import Columns, Strip
from iprior_pymc.solvers.loadings import Loadings, Matrix, Part, Ties, by_level
from iprior_pymc.solvers.root import RESOLVED, Root
from iprior_pymc.solvers.rows import Coefficients, Products, Rows, flat

_UNIDENTIFIED_SD = 30.0  # of a combination of flat columns that is zero in every training row


class Cores(NamedTuple):
    """The `local` roots times their cores, and the cores of the `shared` strips by position.

    On cells, `shared` is instead a stack of the I-prior's blocks.
    """

    local: np.ndarray
    shared: Any


class Space:
    """A design's columns, and the roots of their prior.

    Parameters
    ----------
    columns : Columns
    cells : Rows
        The `Columns.at_cells`.
    gram : Products
        Their cross-products under the I-prior's own weights of the rows.
    flat_sd : float
        The prior sd of each orthonormal combination of the flat columns. It may be infinite.

    Attributes
    ----------
    size : int
        The number of weights, without the intercept's.
    own_size : int
        How many of the first belong to single levels.
    iprior, flat : slice
        Where the shared weights of those kinds lie. Any flat ones that no row informs are left out.
    root : Root
        That of the I-prior's shared part of G.
    flat_columns : ndarray
        The positions among the flat columns of those that do not depend on earlier ones.
    flat_log_det : float
        That of the flat columns' mean cross-products, about their means.
    """

    def __init__(self, columns: Columns, cells: Rows, gram: Products, flat_sd: float) -> None:
        self.columns, self.cells, self._gram = columns, cells, gram
        self.features, self.design, self.flat_sd = columns.features, columns.design, flat_sd
        self._cores: dict[int | None, tuple[bytes, Cores]] = {}
        self.root = Root(gram.shared[columns.iprior, columns.iprior])
        self._flat, self.flat_columns, self.flat_log_det = _flat_loadings(gram.shared, columns.flat)
        rank = len(self.flat_columns)
        self._flat[:, :rank] *= flat_sd if np.isfinite(flat_sd) else 1.0
        self.codings = {k: self._coding(k) for k in columns.by_factor}
        own = self.codings.get(columns.plan.factor, np.empty((0, 0)))  # type: ignore[arg-type]
        size = columns.local_iprior
        self._local_shape = columns.plan.levels, size + len(own), size + own.shape[1]
        self.own_size = self._local_shape[0] * self._local_shape[2]
        others = {k: each for k, each in self.codings.items() if k != columns.plan.factor}
        first = self.own_size + sum(self._levels(k) * each.shape[1] for k, each in others.items())
        self.iprior = slice(first, first + self.root.rank)
        self.size = self.iprior.stop + self._flat.shape[1]
        self.flat = slice(self.iprior.stop, self.iprior.stop + rank)
        self.local_root, self._local_inverse, self.ties = self._local_roots()

    def _levels(self, k: int) -> int:
        return self.columns.by_factor[k][1][0].levels

    def _coding(self, k: int) -> np.ndarray:
        """Give the map from a factor's bars' standardised effects to one level's columns."""
        at = {strip.members: strip.at for strip in self.columns.by_factor[k][1]}
        parts = []
        for bar in (bar for bar in self.design.bars if bar.factor == k):
            parts.append(np.zeros((max(each.stop for each in at.values()), len(bar.names))))
            widths = [coded_width(self.design.variables, each) for each in bar.parts]
            for members, rows in zip(
                bar.parts, np.split(bar.loadings, np.cumsum(widths)), strict=False
            ):
                parts[-1][at[members]] = rows
        return np.hstack(parts)

    def _local_roots(self) -> tuple[np.ndarray, np.ndarray, Ties | None]:
        """Take each level's symmetric root, which is the same on every machine."""
        columns, gram, size = self.columns, self._gram, self.columns.local_iprior
        if not size:
            return (none := np.empty((columns.plan.levels, 0, 0))), none, None
        blocks = gram.local[:, :size, :size]
        lengths = np.sqrt(np.einsum("gii->i", blocks))
        lengths[lengths == 0] = 1
        squares, axes = np.linalg.eigh(blocks / np.outer(lengths, lengths))
        is_spanned = squares > RESOLVED * squares[:, -1:]
        roots = np.sqrt(np.where(is_spanned, squares, 1.0))
        inverses = (axes * (is_spanned / roots)[:, None]) @ axes.mT / lengths
        unit = np.zeros((len(gram.shared), self.root.rank))
        unit[columns.iprior] = self.root.inverse
        shares = np.zeros((len(blocks), self._local_shape[2], unit.shape[1]))
        shares[:, :size] = inverses @ gram.by_level(unit)[:, :size]
        at = slice(self.iprior.start - self.own_size, self.iprior.stop - self.own_size)
        root = lengths[:, None] * (axes * (is_spanned * roots)[:, None]) @ axes.mT
        return root, inverses, Ties.of(shares, at)

    def coordinates(self, sums: np.ndarray) -> np.ndarray:
        """Give the weights that stand for the rows' own, from their `sums` in each cell."""
        u, size = self.cells.project(sums), self.columns.local_iprior
        weights = np.zeros((self.size, sums.shape[1]))
        weights[self.iprior] = q = self.root.inverse.T @ u.shared[self.columns.iprior]
        if ties := self.ties:
            z = np.zeros((*self._local_shape[::2], sums.shape[1]))
            z[:, :size] = self._local_inverse @ u.local[:, :size]
            z -= ties.spread(q)
            z += ties.spread(linalg.pinvh(ties.root, 1e-7) @ ties.damping @ ties.project(z))
            weights[: self.own_size] = z.reshape(self.own_size, -1)
        return weights

    @property
    def name(self) -> str:
        """The kind of structure."""
        plan = self.columns.plan
        if plan.factor is not None:
            return f"sparse, eliminating {self.design.variables[plan.factor].name}"
        return "dense" if plan.on_cells else f"low rank ({self.size:,})"

    @cached_property
    def neighbours(self) -> list[Neighbours]:
        """The training inputs of each smooth term."""
        return Neighbours.of(self.design)

    @cached_property
    def norms(self) -> np.ndarray:
        """Each block's Frobenius norm under G's weights, at the reference shape; 1 outside H."""
        columns, gram, shape = self.columns, self._gram, self.design.reference_shape
        squares = 1.0 * ~self.design.is_iprior
        if columns.plan.on_cells:
            products = self.cored(shape)[1] @ gram.shared[columns.iprior, columns.iprior]
            squares[self.design.is_iprior] = np.einsum("bij,bji->b", products, products)
            return np.sqrt(squares)
        for b in self.own_blocks:
            strips = [strip for strip in columns.shared if strip.block == b]
            at = np.r_[*(strip.at for strip in strips)]

            def cored(matrix: np.ndarray, own: list[Strip] = strips) -> np.ndarray:
                return np.vstack([s.sign * _cored(s, shape, matrix[s.at]) for s in own])

            product = cored(gram.shared[:, at])
            squares[b] = np.vdot(product, product.T)
            for strip in (strip for strip in columns.local if strip.block == b):
                product = _cored(strip, shape, gram.local[:, strip.at, strip.at])
                border = gram.by_level(np.eye(columns.width))[:, strip.at]
                squares[b] += np.vdot(product, product.mT)
                own = _cored(strip, shape, border[..., at])
                squares[b] += 2 * np.vdot(own, cored(flat(border).T).T)
        return np.sqrt(np.abs(squares))

    def cored(self, shape: np.ndarray, slope_of: int | None = None) -> Cores:
        """Give the blocks' cores, or their slopes in a shape."""
        # A search holds the shapes for many steps, and most models have none.
        key = shape[: len(self.design.shaped)].tobytes()
        if (last := self._cores.get(slope_of)) is None or last[0] != key:
            last = self._cores[slope_of] = key, self._cored(shape, slope_of)
        return last[1]

    def _cored(self, shape: np.ndarray, slope_of: int | None) -> Cores:
        columns, local = self.columns, self.local_root.copy()
        if columns.plan.on_cells:
            grams, none = self.design.gram(shape, slope_of), np.zeros(2 * [self.design.cells])
            own = (grams[b] for b in self.own_blocks)
            return Cores(local, np.array([none if each is None else each for each in own]))
        for strip in columns.local:
            local[:, strip.at] = _cored(strip, shape, local[:, strip.at], slope_of)
        cores = {at: _core(s, shape, slope_of) for at, s in enumerate(columns.shared) if s.part}
        return Cores(local, {at: core for at, core in cores.items() if core is not None})

    @cached_property
    def owners(self) -> tuple[np.ndarray, np.ndarray, dict[int, np.ndarray]]:
        """Matrices from the blocks' coefficients to signed sizes of the columns.

        They are for a level's I-prior columns, the shared columns before the bars', and a level's
        columns of each factor's bars.
        """

        def marks(strips: list[Strip], width: int) -> np.ndarray:
            found = np.zeros((width, len(self.design.blocks)))
            for strip in strips:
                found[strip.at, strip.block] = strip.sign
            return found

        columns = self.columns
        bars = {k: marks(own, own[-1].at.stop) for k, (_, own) in columns.by_factor.items()}
        local, shared = columns.local_iprior, columns.iprior.stop
        return marks(columns.local, local), marks(columns.shared, shared), bars

    def triangles(self, shape: np.ndarray) -> list[np.ndarray]:
        """Give each bar's triangle, from its part of a `shape`."""
        return [
            bar.triangle(shape[at])
            for bar, at in zip(self.design.bars, self.bar_shapes, strict=True)
        ]

    @cached_property
    def bar_shapes(self) -> list[slice]:
        """Where each bar's parameters lie in a shape."""
        sizes = [len(bar.names) + len(bar.pairs) for bar in self.design.bars]
        ends = len(self.design.shaped) + np.cumsum([0, *sizes])
        return [slice(*ends[at : at + 2]) for at in range(len(sizes))]

    @cached_property
    def bar_effects(self) -> list[slice]:
        """Where each bar's effects lie among those of its factor."""
        found, used = [], dict.fromkeys(self.codings, 0)
        for bar in self.design.bars:
            found.append(slice(used[bar.factor], used[bar.factor] + len(bar.names)))
            used[bar.factor] = found[-1].stop
        return found

    def loadings(
        self,
        coefficients: np.ndarray,
        triangles: list[np.ndarray],
        intercept: float,
        cores: Cores | None = None,
    ) -> Loadings:
        """Scale any `cores` of the I-prior and the bars' `triangles`, and add an intercept."""
        columns, (of_local, of_shared, of_bars) = self.columns, self.owners
        size, (roots, shared) = columns.local_iprior, cores or (self.local_root, {})
        sizes, at = of_shared @ coefficients, columns.iprior
        shift = self.iprior.start - self.own_size - at.start  # from a column to its sum

        def part(matrix: np.ndarray, own: slice) -> Part:
            return Part(matrix, own, slice(own.start + shift, own.stop + shift))

        unshrunk = np.zeros((at.start, self._flat.shape[1] + 1))
        if self._flat.size:
            sizes[0] = sizes[columns.flat].min()
            unshrunk[:, :-1] = sizes[: at.start, None] * self._flat
        unshrunk[0, -1], last = intercept, at.stop + shift
        parts = [Part(unshrunk, slice(0, at.start), slice(last, last + unshrunk.shape[1]))]
        if isinstance(shared, np.ndarray):
            parts.append(part(np.tensordot(coefficients[self.own_blocks], shared, 1), at))
        else:
            sizes[at] += columns.plan.on_cells
            parts.append(part(sizes[at], at))
            for strip, core in ((columns.shared[k], core) for k, core in shared.items()):
                parts.append(part(sizes[strip.at.start] * core, strip.at))
                sizes[strip.at] = 0
        bars = {k: (of_bars[k] @ coefficients)[:, None] * each for k, each in self.codings.items()}
        for bar, at, triangle in zip(self.design.bars, self.bar_effects, triangles, strict=True):
            bars[bar.factor][:, at] = bars[bar.factor][:, at] @ triangle
        local = np.zeros(self._local_shape)
        if size:
            local[:, :size, :size] = (of_local @ coefficients)[:, None] * roots
        if columns.plan.factor in bars:
            local[:, size:, size:] = bars.pop(columns.plan.factor)  # type: ignore[arg-type]
        others, first = [], 0
        for k, matrix in bars.items():
            sums = slice(first, first := first + self._levels(k) * matrix.shape[1])
            others.append(Part(matrix, columns.by_factor[k][0], sums))
        return Loadings(local, parts, others, self.ties, self.root)

    @cached_property
    def own_blocks(self) -> np.ndarray:
        """The positions of the I-prior's blocks."""
        return np.flatnonzero(self.design.is_iprior)

    def rows(
        self, inputs: Inputs, coefficients: np.ndarray, shape: np.ndarray, intercept: float
    ) -> Matrix:
        """Give the matrix that carries the weights to f at any inputs."""
        cross = None
        if self.columns.plan.on_cells:
            pairs = zip(
                coefficients * self.design.is_iprior, self._cross(inputs, shape), strict=True
            )
            cross = sum(
                (c * each for c, each in pairs if c),
                np.zeros((len(inputs[0]), len(self.root.matrix))),
            )
        rows = self._rows(inputs, shape, coefficients != 0, cross)
        return Matrix(rows, self.loadings(coefficients, self.triangles(shape), intercept))

    _last: tuple[Any, bytes, dict[Any, Any]] = (None, b"", {})

    def _kept(self, inputs: Inputs, shape: np.ndarray) -> dict[Any, Any]:
        """Give what was built for the last inputs, since each draw asks for the same again."""
        key = np.asarray(shape[: len(self.design.shaped)]).tobytes()
        if self._last[0] is not inputs or self._last[1] != key:
            self._last = inputs, key, {}
        return self._last[2]

    def _cross(self, inputs: Inputs, shape: np.ndarray) -> list[np.ndarray]:
        if "cross" not in (kept := self._kept(inputs, shape)):
            kept["cross"] = self.design.cross(inputs, shape)
        return kept["cross"]

    def _rows(self, inputs: Inputs, shape: np.ndarray, shown: np.ndarray, cross: Any) -> Rows:
        kept = self._kept(inputs, shape)
        if cross is not None or shown.tobytes() not in kept:
            kept[shown.tobytes()] = self.columns.at(inputs, shape, shown, cross)
        return kept[shown.tobytes()]

    def values(
        self, inputs: Inputs, coefficients: np.ndarray, shapes: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Evaluate (draws, size, functions) of the weights, each with its own parameters."""
        draws, _, functions = weights.shape
        weights = np.pad(weights, ((0, 0), (0, 1), (0, 0)))
        values = np.empty((len(inputs[0]), draws, functions))
        kernels = shapes[:, : len(self.design.shaped)]
        edges = [0, *(1 + np.flatnonzero(np.diff(kernels, axis=0).any(axis=1))), draws]
        runs, at, plan = [], self.columns.iprior, self.columns.plan
        for some in map(slice, edges, edges[1:]):
            sizes = np.repeat(coefficients[some], functions, axis=0).T
            runs.append((some, sizes, self._coefficients(sizes, shapes[some], weights[some])))
        width = plan.held(self.design) + (at.stop - at.start - plan.dense) // 2
        width *= 20 if plan.on_cells and runs[1:] else 1  # each shape's kernel stays in the cache
        for rows in chunks(len(values), width, 1000):
            own, cross = take(inputs, rows), None  # what is built for them serves every shape
            if plan.on_cells:
                none = np.empty((len(own[0]), 0))
                cross = Slots(none.astype(int), none, len(self.root.matrix))
            for some, sizes, vectors in runs:
                shape = shapes[some.start]
                found = self._rows(own, shape, sizes.any(axis=1), cross).times(vectors)
                for b in (b for b in self.own_blocks if plan.on_cells and sizes[b].any()):
                    found += self._cross(own, shape)[b] @ (sizes[b] * vectors.shared[at])
                values[rows, some] = found.reshape(len(found), -1, functions)
        return values

    def unit_loadings(self) -> Loadings:
        """Give those before any coefficient, core or triangle."""
        units = [np.eye(len(bar.names)) for bar in self.design.bars]
        ones = np.ones(len(self.design.blocks))
        return self.loadings(ones, units, 0.0)

    def _coefficients(
        self, sizes: np.ndarray, shapes: np.ndarray, weights: np.ndarray
    ) -> Coefficients:
        """Give those of many draws at once. On cells, the I-prior's still lack their `sizes`."""
        columns, (of_local, of_shared, of_bars) = self.columns, self.owners
        for bar, own, at in zip(self.design.bars, self.bar_shapes, self.bar_weights, strict=True):
            weights[:, at] = np.einsum(
                "dij,dgjf->dgif", bar.triangle(shapes[:, own]), weights[:, at]
            )
        local, shared = self.unit_loadings().times(
            weights.swapaxes(0, 1).reshape(self.size + 1, -1)
        )
        scales = np.abs(of_shared) @ sizes
        scales[0] = scales[columns.flat].min(axis=0, initial=1.0)
        scales[columns.iprior] += columns.plan.on_cells
        shared[: len(scales)] *= scales
        local[:, : len(of_local)] *= np.abs(of_local) @ sizes
        for k, (place, _) in columns.by_factor.items():
            if k == columns.plan.factor:
                local[:, place] *= of_bars[k] @ sizes
            else:
                shared[place] *= np.tile(of_bars[k] @ sizes, (self._levels(k), 1))
        return Coefficients(local, shared)

    @cached_property
    def bar_weights(self) -> list[np.ndarray]:
        """The positions of each bar's weights, as (levels, effects)."""
        local = np.arange(self.own_size).reshape(self._local_shape[::2])
        places, start = (
            {self.columns.plan.factor: local[:, self.columns.local_iprior :]},
            self.own_size,
        )
        for k in (k for k in self.codings if k not in places):
            places[k] = start + np.arange(self._levels(k) * self.codings[k].shape[1]).reshape(
                self._levels(k), -1
            )
            start += places[k].size
        return [
            places[bar.factor][:, at]
            for bar, at in zip(self.design.bars, self.bar_effects, strict=True)
        ]

    def redraw_bars(self, weights: np.ndarray, sd: float, rng: np.random.Generator) -> None:
        """Give the seen groups new weights from their prior, and an unseen group none."""
        for at in self.bar_weights:
            weights[at] = rng.normal(0, sd, weights[at].shape)
            weights[at[-1]] = 0

    @cached_property
    def is_iprior(self) -> np.ndarray:
        """Which weights, the intercept's included, are the I-prior's."""
        marks = np.arange(self.size + 1) < self.iprior.stop
        for at in self.bar_weights:
            marks[at] = False
        return marks

    def kernel_sizes(self, coefficients: np.ndarray) -> Coefficients:
        """Give what turns the columns of `rows` into the kernel with the training rows."""
        columns, (of_local, of_shared, _) = self.columns, self.owners
        local, shared = np.zeros((1, self._local_shape[1], 1)), np.zeros((columns.width, 1))
        local[0, : len(of_local), 0] = of_local @ coefficients
        own = (of_shared @ coefficients)[columns.iprior]
        shared[columns.iprior, 0] = 1.0 if columns.plan.on_cells else own
        return Coefficients(local, shared)

    def diagonal(self, inputs: Inputs, coefficients: np.ndarray, shape: np.ndarray) -> np.ndarray:
        """Give the I-prior's kernel between each input and itself."""
        shown, kept = (coefficients != 0) & self.design.is_iprior, self._kept(inputs, shape)
        if not shown.any():
            return np.zeros(len(inputs[0]))
        if (key := ("diagonal", shown.tobytes())) not in kept:
            kept[key] = self.features.diagonals(inputs, shape, shown)
        return coefficients[shown] @ kept[key]


def _core(strip: Strip, shape: np.ndarray, slope_of: int | None = None) -> Any:
    """Give a strip's core or that core's slope; None for the identity, or for its slope."""
    assert strip.part is not None
    return strip.part.core(shape, slope_of) if slope_of in (None, *strip.members) else None


def _cored(strip: Strip, shape: np.ndarray, rows: np.ndarray, slope_of: int | None = None) -> Any:
    """Multiply a strip's rows of a matrix, or of a stack, by `_core`."""
    if (core := _core(strip, shape, slope_of)) is None:
        return rows * (slope_of is None)
    return core @ rows if rows.ndim == 3 else by_level(core, rows)


def _flat_loadings(shared: np.ndarray, at: slice) -> tuple[np.ndarray, np.ndarray, float]:
    """Make the flat columns orthonormal in turn, over the constant's row and their own.

    One that depends on those before it comes last, as the combination that is zero in every row.
    """
    gram = shared[: at.stop, : at.stop] / shared[0, 0]
    basis, kept, nulls, log_det = np.eye(len(gram), 1), [], [], 0.0
    for j in range(1, len(gram)):
        vector = np.eye(1, len(gram), j)[0]
        for _ in range(2):  # once leaves rounding errors that are not orthogonal
            vector -= basis @ (basis.T @ (gram @ vector))
        if (square := vector @ gram @ vector) > RESOLVED * gram[j, j]:
            basis, log_det = (
                np.column_stack([basis, vector / square**0.5]),
                log_det + np.log(square),
            )
            kept.append(j - 1)
        else:
            nulls.append(vector * _UNIDENTIFIED_SD / np.sqrt(gram[j, j] or 1.0))
    basis[0] = 0  # the intercept stays that of the centred columns
    return np.column_stack([basis[:, 1:], *nulls]), np.array(kept, dtype=int), log_det
