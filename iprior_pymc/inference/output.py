"""What every method returns: ArviZ groups, and whether it converged."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import xarray as xr


def results(
    datasets: Mapping[str, xr.Dataset],
    method: str,
    converged: bool,
    notes: Sequence[str] = (),
    **attrs: float | str,
) -> xr.DataTree:
    """Gather a method's output as the DataTree that a `Fit` holds.

    Parameters
    ----------
    datasets : mapping of str to xarray.Dataset
        ArviZ groups. A point estimate is a ``posterior`` of one chain and one draw.
    method : str
    converged : bool
    notes : sequence of str
        Sentences for the display, such as why the method did not converge.
    **attrs
        Further numbers or text to keep.

    Returns
    -------
    xarray.DataTree
    """
    tree = xr.DataTree.from_dict(dict(datasets))
    tree.attrs = {"method": method, "converged": int(converged), "notes": "\n".join(notes), **attrs}
    return tree


def scalars(draws: xr.Dataset) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each scalar of a posterior, keyed as in ``estimates``, with its (chain, draw) array."""
    for name, variable in draws.data_vars.items():
        values = variable.transpose("chain", "draw", ...).to_numpy()
        labels = [variable[dim].to_numpy() for dim in variable.dims if dim not in ("chain", "draw")]
        for at in np.ndindex(values.shape[2:]):
            inside = ", ".join(str(each[i]) for each, i in zip(labels, at, strict=True))
            yield f"{name}[{inside}]" if at else str(name), values[:, :, *at]
