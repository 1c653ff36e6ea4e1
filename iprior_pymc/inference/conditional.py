"""The conditional maximisation step that EM and variational EM share."""

from collections.abc import Iterable

import numpy as np
from numpy.polynomial import polynomial

from iprior_pymc.parameters.definitions import Parameters, group_of


def maximise_monomials(
    parameters: Parameters,
    values: np.ndarray,
    linear: np.ndarray,
    quadratic: np.ndarray,
    free: Iterable[int] | None = None,
) -> np.ndarray:
    """Raise ``c @ linear - c @ quadratic @ c / 2`` in each scale, offset and tau in turn.

    Here c holds the coefficients of the blocks of H. With the other parameters held, the objective
    is a polynomial in one (in 1 / tau for tau), so its maximum is at a root of the derivative. For
    ``H = lambda R + S`` that root is the thesis's closed form.

    Parameters
    ----------
    parameters : Parameters
    values : ndarray
        The natural values, one for each of ``parameters.keys``.
    linear : ndarray of shape (blocks,)
    quadratic : ndarray of shape (blocks, blocks)
    free : iterable of int, optional
        The positions to update; by default every monomial parameter that is not fixed.

    Returns
    -------
    ndarray
        New values, at which the objective is no lower.
    """
    count, values = parameters.monomials, values.copy()
    exponents = parameters.exponents[:, :count]
    if free is None:
        free = (at for at in range(count) if parameters.keys[at] not in parameters.fixed)
    for at in free:
        if values[at] == 0:
            continue
        # The polynomial is in the ratio of new to old value, which is free of units.
        c = parameters.constants * (values[:count] ** exponents).prod(axis=1)
        degrees = np.abs(exponents[:, at])
        by_degree = c * (degrees == np.arange(degrees.max() + 1)[:, None])
        products = by_degree @ quadratic @ by_degree.T
        powers = np.add.outer(*2 * [np.arange(len(products))])
        objective = -np.bincount(powers.ravel(), products.ravel()) / 2
        objective[: len(products)] += by_degree @ linear
        objective[0] = 0
        ratios = polynomial.polyroots(objective[1:] * np.arange(1, len(objective))).real
        if group_of(parameters.keys[at]) != "lambda":
            ratios = np.append(ratios[ratios > 0], 0.5)  # the maximum may be at the edge, 0
        ratios = np.append(1.0, ratios[ratios != 0])
        best = ratios[polynomial.polyval(ratios, objective).argmax()]
        if abs(np.log(abs(values[at] * best))) < 200:
            values[at] *= 1 / best if parameters.keys[at] == "tau" else best
    return values
