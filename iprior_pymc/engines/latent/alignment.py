"""Keeping saved weights right in a rebuilt basis.

The I-prior's shared weights are fixed only up to a rotation, so another machine may build another
basis of the same space. Results carry a sketch of theirs.
"""

import numpy as np
import xarray as xr
from scipy import linalg, sparse

from iprior_pymc.engines.latent.draws import with_weights
from iprior_pymc.engines.latent.space import Space

SPARE, _HITS = 20, 4


def combinations(rows: int, units: int) -> sparse.csc_array:
    """Give so many fixed random combinations of the units."""
    rng = np.random.RandomState(0)  # unlike a Generator's, its stream is the same in every NumPy
    buckets = rng.randint(rows, size=(units, _HITS))
    buckets[:, 0] = np.arange(units) % rows
    entries = rng.standard_normal(buckets.size), buckets.ravel(), _HITS * np.arange(units + 1)
    return sparse.csc_array(entries, shape=(rows, units))


def sketch(space: Space, rows: int) -> np.ndarray:
    """Give `combinations` of the rows of the orthonormal vectors that those weights go with."""
    units, picks = space.units, np.zeros((space.columns.width, space.root.rank))
    picks[space.columns.iprior] = space.root.inverse
    mixing, picks = (
        combinations(rows, len(units)),
        picks if units.mix is None else units.mix @ picks,
    )
    return np.hstack([mixing @ units.dense, (mixing @ units.slots.matrix()).toarray()]) @ picks


def saved_group(idata: xr.DataTree) -> str:
    """Name the group that holds all of the weights."""
    return next(g for g in ("weights", "point_estimate", "posterior") if g in idata.children)


def aligned(space: Space, idata: xr.DataTree) -> xr.DataTree:
    """Record the basis in new results, or turn loaded results' weights into this basis."""
    if space.columns.plan.on_cells or not space.root.rank:  # no axes were then chosen
        return idata
    if "basis_sketch" not in idata:
        saved = now = sketch(space, space.root.rank + SPARE)
    else:
        saved = idata["basis_sketch"]["values"].to_numpy()
        now = sketch(space, len(saved))
    if saved.shape != now.shape or np.linalg.norm(saved - now) > 1e-10 * np.linalg.norm(now):
        posterior, first = idata[group := saved_group(idata)].to_dataset(), space.iprior.start
        parts = np.split(posterior["w"].to_numpy(), [first, first + saved.shape[1]], axis=2)
        parts[1] = np.moveaxis(np.tensordot(linalg.polar(now.T @ saved)[0], parts[1], (1, 2)), 0, 2)
        weights = np.concatenate(parts, axis=2)
        found = xr.DataArray(weights, {"basis": np.arange(space.size)}, posterior["w"].dims)
        idata[group] = with_weights(posterior, found)
    idata["basis_sketch"] = xr.Dataset({"values": (("combination", "shared_weight"), now)})
    return idata
