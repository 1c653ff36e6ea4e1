"""Terms that lie within a factor's columns, as a treatment does within its subjects.

The data fix only the sum of two such terms, and the prior splits it. So reports give the outer
term the least-squares regression of the groups' coefficients on it, and leave the rest to the
groups. That moves no fitted value.
"""

from typing import NamedTuple

import numpy as np

# As a share of a sum of squares, anything smaller is rounding error.
_NEGLIGIBLE = 1e-10


class Nesting(NamedTuple):
    """The `outer` columns, which equal the `inner` columns times `combination`.

    Attributes
    ----------
    outer, inner : ndarray
        Positions of columns.
    combination : ndarray of shape (inner, outer)
    regression : ndarray of shape (outer, inner)
        What takes the inner coefficients to their regression on the outer columns.
    contrasts : ndarray of shape (degrees of freedom, inner)
        Orthonormal contrasts of the inner coefficients, which that regression leaves alone.
    """

    outer: np.ndarray
    inner: np.ndarray
    combination: np.ndarray
    regression: np.ndarray
    contrasts: np.ndarray


class Redundancy(NamedTuple):
    """A term's `columns`, and the `shifts` of their coefficients that move no fitted value.

    Raising all of a factor's levels together is one. They are orthonormal in standard units.
    """

    columns: np.ndarray
    shifts: np.ndarray


def _principal_axes(Z: np.ndarray, real: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Give the eigenvalues of ``Z'Z`` that are `real`, or else those that are 0, and their axes."""
    sizes, axes = np.linalg.eigh(Z.T @ Z)
    kept = (sizes > _NEGLIGIBLE * sizes[-1]) == real
    return sizes[kept], axes[:, kept]


def redundancy(centred: np.ndarray, scales: np.ndarray, columns: np.ndarray) -> Redundancy:
    """Find the shifts of these columns."""
    return Redundancy(columns, _principal_axes(centred[:, columns] / scales[columns], False)[1])


def find(
    centred: np.ndarray, scales: np.ndarray, inner: slice, candidates: list[slice]
) -> Nesting | None:
    """Relate a term's columns to those of the `candidates` that they span, with some to spare."""
    Z = centred[:, inner] / scales[inner]
    (sizes, axes), spanned, parts = _principal_axes(Z), [], []
    for own in candidates:
        W = centred[:, own] / scales[own]
        along = (W.T @ Z @ axes).T / np.sqrt(sizes)[:, None]
        smaller = 0 < np.linalg.matrix_rank(along, rtol=_NEGLIGIBLE**0.5) < len(sizes)
        if smaller and np.sum(along**2) > (1 - _NEGLIGIBLE) * np.sum(W**2):
            spanned.append(np.arange(own.start, own.stop))
            parts.append(axes / np.sqrt(sizes) @ along / scales[inner, None])
    if not spanned:
        return None
    outer, combination = np.concatenate(spanned), np.hstack(parts)
    # Every group counts once. A shift of all their coefficients changes nothing, so is left out.
    basis = np.linalg.qr(axes * scales[inner, None])[0]
    left, singular, right = np.linalg.svd(basis.T @ combination)
    rank = np.count_nonzero(singular > _NEGLIGIBLE**0.5 * singular[0])
    if rank == len(sizes):
        return None
    regression = right[:rank].T / singular[:rank] @ (basis @ left[:, :rank]).T
    return Nesting(
        outer,
        np.arange(inner.start, inner.stop),
        combination * scales[outer],
        regression / scales[outer, None],
        (basis @ left[:, rank:]).T,
    )
