"""Keeping saved weights right in a rebuilt basis.

Eigenvectors are fixed only up to sign and, for equal eigenvalues, up to rotation, so another
machine may build another basis of the same space. Results carry a sketch of theirs.
"""

import numpy as np
import xarray as xr
from scipy import linalg, sparse

from iprior_pymc.engines.latent.blocked import BlockedRows
from iprior_pymc.engines.latent.draws import with_weights
from iprior_pymc.engines.latent.space import Space

_SPARE, _HITS = 20, 4


def sketch(space: Space, rows: int) -> np.ndarray:
    """Give `rows` fixed random combinations of the rows of the basis's shared vectors."""
    vectors = space.vectors.shared if isinstance(space.vectors, BlockedRows) else space.vectors
    units = len(vectors)
    rng = np.random.RandomState(0)  # unlike a Generator's, its stream is the same in every NumPy
    buckets = rng.randint(rows, size=(units, _HITS))
    buckets[:, 0] = np.arange(units) % rows
    entries = rng.standard_normal(buckets.size), buckets.ravel(), _HITS * np.arange(units + 1)
    mixed = sparse.csc_array(entries, shape=(rows, units)) @ vectors
    if not space.diagonal:
        return mixed
    # Directions that are zero but for rounding differ between machines, and must count for nothing.
    eigenvalues = space.blocks(None)
    return mixed * np.sqrt((eigenvalues / np.maximum(space.norms, 1e-300)[:, None]).sum(axis=0))


def aligned(space: Space, idata: xr.DataTree) -> xr.DataTree:
    """Record the basis in new results, or turn loaded results' weights into this basis."""
    if "basis_sketch" not in idata:
        saved = now = sketch(space, space.size - space.own_size + _SPARE)
    else:
        saved = idata["basis_sketch"]["values"].to_numpy()
        now = sketch(space, len(saved))
    if saved.shape != now.shape or np.linalg.norm(saved - now) > 1e-10 * np.linalg.norm(now):
        turn = xr.DataArray(linalg.polar(saved.T @ now)[0], dims=("saved", "basis"))
        group = next(g for g in ("weights", "point_estimate", "posterior") if g in idata.children)
        posterior = idata[group].to_dataset()
        weights = posterior["w"].drop_vars("basis").rename(basis="saved")
        own = weights.isel(saved=slice(space.own_size)).rename(saved="basis")
        shared = xr.dot(weights.isel(saved=slice(space.own_size, None)), turn, optimize=True)
        weights = xr.concat([own, shared], "basis").transpose(*posterior["w"].dims)
        weights["basis"] = np.arange(space.size)
        idata[group] = with_weights(posterior, weights)
    idata["basis_sketch"] = xr.Dataset({"values": (("combination", "basis"), now)})
    return idata
