"""Opening a saved fit, as the kind of model that wrote it."""

import os
from typing import Any

import iprior_pymc
from iprior_pymc.common import revisions
from iprior_pymc.common.errors import InputError
from iprior_pymc.inference.groups import row_labels
from iprior_pymc.io import storage

_MODELS = ("Regression", "Probit", "GLM", "Survival", "Selection", "Ridge")


def load(path: str | os.PathLike[str]) -> Any:
    """Open a fit that ``fit.save`` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Fit
        The same kind of fit as was saved, with its model and every group of its ``idata``.
    """
    return storage.read(path, _rebuild)


def _rebuild(saved: storage.Saved) -> Any:
    if saved.kind not in _MODELS:
        raise InputError(f"There is no kind of model {saved.kind!r}.")
    with revisions.only(saved.revisions):
        model = getattr(iprior_pymc, saved.kind)._from_state(saved.state)
    tree = saved.results
    for name, group in list(tree.children.items()):
        # Format 1 left the dimension ``row`` without the table's labels.
        if saved.version == 1 and group.sizes.get("row") == len(model.y):
            tree[name] = group.to_dataset().assign_coords(row=row_labels(model.index))
    if saved.version < 4 and saved.kind in ("Probit", "GLM"):
        from iprior_pymc.io.released_weights import migrated

        tree = migrated(model.problem.space, tree)
    fit = model._make_fit(tree)
    _ = fit.converged, fit.notes, fit._fitted  # a file without these fails now, and not in use
    return fit
