"""ArviZ's groups that hold a value for every draw and row, kept to a size that memory allows."""

import numpy as np
import pandas as pd
import xarray as xr

from iprior_pymc.common.errors import InputError

APPROXIMATE_SHAPE = (4, 250)  # independent draws, in chains so that ArviZ's diagnostics accept them
PRIOR_DRAWS = 500
USUAL_VALUES = 10_000_000
_USUAL_OPERATIONS = 1.6e10  # as many as 1,000 draws take with 250 rows
MAX_VALUES = 400_000_000
_FEWEST_DRAWS = 100
_DRAW_OVERHEAD = 64  # the values' worth of statistics and Python objects that come with a draw


def row_labels(index: pd.Index) -> np.ndarray:
    """Give the coordinate ``row``: the index if it is distinct numbers or text, else positions."""
    if index.inferred_type in ("integer", "string") and index.is_unique and not index.hasnans:
        return index.to_numpy(dtype=np.int64 if index.inferred_type == "integer" else str)
    return np.arange(len(index))


def count_draws(wanted: int | None, usual: int, rows: int, operations: float) -> int:
    """Give the draws `wanted`, or as many of the `usual` as their `operations` allow."""
    cheap = min(USUAL_VALUES // rows, int(_USUAL_OPERATIONS / max(operations, 1)))
    draws = wanted or min(usual, max(cheap, _FEWEST_DRAWS))
    require_room(draws, rows)
    return draws


def require_room(draws: int, size: int, options: str = "draws=") -> None:
    """Refuse so many draws, of `size` values each, that memory could run out."""
    if int(draws) * (int(size) + _DRAW_OVERHEAD) > MAX_VALUES:
        raise InputError(
            f"{draws:,} draws of size {size:,} would take memory past the limit of "
            f"{MAX_VALUES:,} values. Ask for fewer, with {options}."
        )


def thinned(posterior: xr.Dataset, wanted: int | None, rows: int, operations: float) -> xr.Dataset:
    """Keep evenly spaced draws of every chain, the same ones for each group."""
    chains, length = posterior.sizes["chain"], posterior.sizes["draw"]
    total = count_draws(wanted and min(wanted, chains * length), chains * length, rows, operations)
    kept = max(total // chains, 1)
    return posterior if kept == length else posterior.isel(draw=np.arange(kept) * length // kept)


def by_draw(name: str, values: np.ndarray, draws: xr.Dataset, rows: np.ndarray) -> xr.Dataset:
    """Lay values of shape (draws, rows) out on the chains and draws that they came from."""
    coords = {"chain": draws["chain"], "draw": draws["draw"], "row": rows}
    values = values.reshape(draws.sizes["chain"], draws.sizes["draw"], len(rows))
    label = {key: text for key, text in draws.attrs.items() if key == "approximation"}
    return xr.Dataset({name: (("chain", "draw", "row"), values)}, coords, label)
