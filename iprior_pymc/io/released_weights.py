"""The weights of a latent model saved in formats 1 to 3, in today's coordinates.

They were coordinates along orthonormal vectors over the cells, which are rebuilt here.
"""

import numpy as np
import xarray as xr
from scipy import linalg, sparse

from iprior_pymc.design.pooled import Pooled
from iprior_pymc.engines.latent.alignment import combinations, saved_group
from iprior_pymc.engines.latent.draws import with_weights
from iprior_pymc.engines.latent.space import Space
from iprior_pymc.solvers.basis import smallest_basis

_SPANNED = 1e-10


def migrated(space: Space, tree: xr.DataTree) -> xr.DataTree:
    """Replace the saved weights."""
    design, solver = space.design, str(tree.attrs.get("solver", ""))
    counts = np.bincount(design.cell_of_row, design.counts)
    build = _grouped if solver.startswith("grouped by") else _whole
    own, shared, scales = build(space, counts)
    if "basis_sketch" in tree:  # the machine that saved them may have chosen other axes
        saved = tree["basis_sketch"]["values"].to_numpy()
        now = combinations(len(saved), len(space.units)) @ shared[space.cell_of_unit] * scales
        if saved.shape != now.shape or np.linalg.norm(saved - now) > 1e-10 * np.linalg.norm(now):
            shared = shared @ linalg.polar(now.T @ saved)[0]
        del tree["basis_sketch"]
    draws = tree[group := saved_group(tree)].to_dataset()
    old = np.moveaxis(draws["w"].to_numpy(), 2, 0)
    first, rest = np.split(old.reshape(len(old), -1), [own.shape[1]])
    new = space.coordinates(counts[:, None] * (own @ first + shared @ rest))
    new = np.moveaxis(new.reshape(-1, *old.shape[1:]), 0, 2)
    tree[group] = with_weights(
        draws, xr.DataArray(new, {"basis": np.arange(space.size)}, draws["w"].dims)
    )
    return tree


def _whole(space: Space, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give no groups' vectors, the shared ones, and what the sketch multiplied those by."""
    basis, none = smallest_basis(space.features, Pooled.counted(counts)), np.empty((len(counts), 0))
    diagonal = None if space.design.shaped else basis.diagonalised(space.design.reference_shape)
    if diagonal is None or diagonal.eigenvalues is None:
        return none, basis.vectors(counts, slice(None)), np.ones(1)
    kept = np.flatnonzero(diagonal.eigenvalues.any(axis=0))
    values = diagonal.eigenvalues[:, kept]
    norms = np.linalg.norm(values, axis=1, keepdims=True) / (
        np.sqrt(counts.sum()) * space.parameters.unit
    )
    return (
        none,
        diagonal.vectors(counts, kept),
        np.sqrt((values / np.maximum(norms, 1e-300)).sum(axis=0)),
    )


def _grouped(space: Space, counts: np.ndarray) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """Give the same by Gram-Schmidt, within each level of the largest factor."""
    design, cells = space.design, np.arange(space.design.cells)
    levels = [len(v.values) * (v.values.ndim == 1) for v in design.variables]
    factor, members = int(np.argmax(levels)), [block.members for block in design.blocks]
    crossed = {tuple(k for k in each if k != factor): 0 for each in members if factor in each}
    parts = crossed | {each: 0 for each in members if factor not in each}
    columns = np.hstack([space.features[each].right(slice(0, len(cells))) for each in parts])
    size, groups = sum(space.features[each].width for each in crossed), design.cell_codes[factor]
    sums, own = sparse.csr_array((counts, (groups, cells))), np.zeros((len(cells), size))
    least, lengths = _SPANNED**2 * (sums @ columns**2), np.sqrt(counts @ columns[:, size:] ** 2)
    for j in range(size):
        squares = sums @ columns[:, j] ** 2
        own[:, j] = columns[:, j] / np.where(squares > least[:, j], squares, np.inf)[groups] ** 0.5
        for _ in range(2):
            columns[:, j:] -= own[:, j, None] * (sums @ (own[:, j, None] * columns[:, j:]))[groups]
    rest = columns[:, size:] / np.where(lengths > 0, lengths, 1)
    _, values, axes = np.linalg.svd(rest * np.sqrt(counts)[:, None], full_matrices=False)
    values, axes = values[values > _SPANNED], axes[values > _SPANNED]
    places = cells.repeat(size), (size * groups[:, None] + np.arange(size)).ravel()
    return sparse.csr_array((own.ravel(), places)), rest @ (axes.T / values @ axes), np.ones(1)
