"""The ordinary columns of flat terms and of bars, which have no kernel.

A block's *coded* columns are the products of its variables' centred inputs, or centred indicators
of all levels but the first. Being centred like a kernel's, they can be reported in the same way.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations, product
from math import prod

import numpy as np
import pandas as pd
from scipy import linalg

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.rows import distinct
from iprior_pymc.design.variables import Labels, Numbers, Variable
from iprior_pymc.kernels import Array, namespace

MAX_EFFECTS = 20  # of one bar, whose covariance then has 210 parameters
_DEPENDENT = 1e-10

type Members = tuple[int, ...]


def coded_width(variables: Sequence[Variable], members: Members) -> int:
    """Count the coded columns of a product of variables."""
    own = (variables[k].values for k in members)
    return prod(len(each) - 1 if each.ndim == 1 else each.shape[1] for each in own)


def coded(variables: Sequence[Variable], members: Members, inputs: Sequence[Array]) -> np.ndarray:
    """Give those columns at some inputs."""
    columns = np.ones((len(inputs[0]), 1))
    for k in members:
        variable, own = variables[k], inputs[k]
        if isinstance(variable, Labels):
            own = (own[:, None] == variable.values[1:]) - variable.shares[1:]
        shape = len(columns), columns.shape[1] * own.shape[1]
        columns = (columns[:, :, None] * own[:, None]).reshape(shape)
    return columns


def margins_of(members: Members) -> list[Members]:
    """List every product of some of these variables, from none to all."""
    return [each for size in range(len(members) + 1) for each in combinations(members, size)]


class RandomEffects:
    """One bar: each group has its own normal coefficients for some columns, coded as in R.

    The covariance of those is ``basis L L' basis'``. Row i of the triangle L is a standard
    deviation times a unit vector, which partial correlations give.

    Parameters
    ----------
    variables : sequence of Variable
    factor : int
        The variable whose levels are the groups.
    effects : list of tuple of int
        Products of variables; the empty one is the intercept.
    is_correlated : bool
    frame : pandas.DataFrame
        The training rows.
    has_intercept : bool
        Whether the groups have one, here or in an earlier bar that was written with this one.
    named : collection of str
        The parameters that the user has fixed or given priors.

    Attributes
    ----------
    names, pairs : list of str
        Such as ``time | id`` for each column, and ``1, time | id`` for each correlation.
    parts : list of tuple of int
        The effects and their margins, whose coded columns span the bar's own.
    loadings : ndarray of shape (coded columns, columns)
        What makes the bar's columns, times `basis`, of the coded ones.
    sizes : ndarray
        The root mean square of each of those.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        factor: int,
        effects: list[Members],
        is_correlated: bool,
        frame: pd.DataFrame,
        has_intercept: bool,
        named: Sequence[str] = (),
    ) -> None:
        self.effects, self.is_correlated = effects, is_correlated
        self.factor, group = factor, variables[factor].factor.name
        self.parts = sorted({m for each in effects for m in margins_of(each)}, key=_by_order)
        self.width = sum(coded_width(variables, each) for each in self.parts)
        if self.width > MAX_EFFECTS + 1:
            raise InputError(
                f"Each level of {group!r} has {self.width:,} random effects; the limit is "
                f"{MAX_EFFECTS}. For a factor of many levels, nest it, as in (1 | {group}/a)."
            )
        labels, columns, spanned = [], [], set[Members]([()] * has_intercept)
        for effect in effects:
            own = _as_in_r(variables, effect, spanned, frame)
            spanned |= {effect} | {m for m in margins_of(effect) if _is_full(variables, effect, m)}
            for choice in product(*own):
                labels.append(":".join(name for name, _ in choice) or "1")
                columns.append(self._in_coded(variables, effect, [each for _, each in choice]))
        self.names = [f"{label} | {group}" for label in labels]
        below = zip(*np.tril_indices(len(labels) * is_correlated, -1), strict=True)
        self.pairs = [f"{labels[j]}, {labels[i]} | {group}" for i, j in below]
        inputs = [each.values[each.codes] for each in variables]
        features = np.hstack([coded(variables, each, inputs) for each in self.parts])
        is_named = any(key.partition("[")[2][:-1] in self.names + self.pairs for key in named)
        self._standardise(features, np.transpose(columns), is_correlated and not is_named)

    def _in_coded(
        self, variables: Sequence[Variable], effect: Members, factors: list[np.ndarray]
    ) -> np.ndarray:
        """Expand a product, each of whose `factors` is a constant and then its coded columns."""
        pieces = []
        for part in self.parts:
            piece = np.zeros(coded_width(variables, part))
            if set(part) <= set(effect):
                piece = np.ones(1)
                for k, each in zip(effect, factors, strict=True):
                    piece = np.kron(piece, each[1:] if k in part else each[:1])
            pieces.append(piece)
        return np.concatenate(pieces)

    def _standardise(self, features: np.ndarray, columns: np.ndarray, may_turn: bool) -> None:
        """Choose orthonormal columns if that leaves the model alone, so that no origin matters."""
        upper = np.linalg.qr(features / np.sqrt(len(features)), mode="r")
        is_whole = columns.shape[0] == columns.shape[1]
        checked = upper if is_whole else np.linalg.qr(upper @ columns, mode="r")
        sizes = np.linalg.norm(checked, axis=0)
        if len(checked) < len(sizes) or (np.abs(checked.diagonal()) <= _DEPENDENT * sizes).any():
            raise InputError(
                f"The random effects {', '.join(self.names)} are collinear, so the data cannot "
                "tell their variances apart. Remove one."
            )
        self.loadings, self.basis = columns, np.eye(len(self.names))
        if is_whole and may_turn:
            self.loadings = linalg.inv(upper * np.sign(upper.diagonal())[:, None])
            self.basis = np.linalg.solve(columns, self.loadings)
        self.sizes = np.linalg.norm(upper @ self.loadings, axis=0)

    def columns(self, variables: Sequence[Variable], inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Give the columns that `triangle` turns into those of independent, standard effects."""
        return np.hstack([coded(variables, each, inputs) for each in self.parts]) @ self.loadings

    def triangle(self, logs: Array) -> Array:
        """Give L from the log sds and then the partial correlations, on the last axis."""
        xp, size = namespace(logs), len(self.names)
        sds = xp.exp(logs[..., :size, None])
        if not self.pairs:
            return sds * np.eye(size)
        places, earlier, identity = self._layout
        partial = xp.dot(logs[..., size:], places).reshape((*logs.shape[:-1], size, size))
        left = xp.dot(xp.log((1 - partial) * (1 + partial) + 1e-300), earlier)
        return sds * (partial + identity) * xp.exp(left)

    @cached_property
    def _layout(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What places the correlations, what sums half of each row's earlier entries, and I."""
        size = len(self.names)
        places = np.eye(size * size)[np.ravel_multi_index(self._below, (size, size))]
        return places, np.tri(size, k=-1).T / 2, np.eye(size)

    @cached_property
    def _below(self) -> tuple[np.ndarray, ...]:
        return np.tril_indices(len(self.names), -1)

    def pullback(self, logs: np.ndarray, triangle: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """Turn a gradient in the `triangle` into one in its `logs`."""
        size, scaled = len(self.names), slope * triangle
        if not self.pairs:
            return scaled.diagonal()
        below, partial, (_, earlier, identity) = self._below, logs[size:], self._layout
        later = 2 * (scaled @ earlier.T)[below]
        reach = np.sqrt(triangle**2 @ (2 * earlier.T + identity))[below]  # over its correlation
        shrinking = partial / np.maximum((1 - partial) * (1 + partial), 1e-300)
        return np.r_[scaled.sum(axis=1), slope[below] * reach - later * shrinking]

    def reported(self, logs: Array) -> tuple[Array, Array]:
        """Give the sds and correlations of the bar's own columns, on the last axis."""
        xp, root = namespace(logs), self.basis @ self.triangle(logs)
        sds = xp.sqrt((root**2).sum(axis=-1))
        rows, columns = np.tril_indices(len(self.names) * bool(self.pairs), -1)
        root = root / (sds[..., None] + 1e-300)
        return sds, (root[..., rows, :] * root[..., columns, :]).sum(axis=-1)

    def partial_correlations(self, correlations: np.ndarray) -> np.ndarray:
        """Invert the correlations of `reported`, where the `basis` is the identity."""
        matrix, below = np.eye(len(self.names)), np.tril_indices(len(self.names), -1)
        matrix[below] = correlations * (1 - 1e-12)
        try:
            root = linalg.cholesky(matrix, lower=True)
        except linalg.LinAlgError:
            raise InputError(f"The correlations {self.pairs} cannot hold together.") from None
        return root[below] / np.sqrt(root**2 @ np.tri(len(root)))[below]


def _by_order(members: Members) -> tuple[int, Members]:
    return len(members), members


def _is_full(variables: Sequence[Variable], effect: Members, margin: Members) -> bool:
    """Say whether an effect's levels add up to this margin of it."""
    return all(isinstance(variables[k], Labels) for k in effect if k not in margin)


def _as_in_r(
    variables: Sequence[Variable], effect: Members, spanned: set[Members], frame: pd.DataFrame
) -> list[list[tuple[str, np.ndarray]]]:
    """Name each variable's columns in an effect, each as a constant and then its coded columns.

    A factor drops its first level if the effect without that factor is already `spanned`.
    """
    found = []
    for k in effect:
        variable = variables[k]
        if isinstance(variable, Numbers):
            names = [each.name for each in variable.factor.inputs][int(variable.factor.curve) :]
            columns = np.column_stack([variable._mean, np.diag(variable._scale)])
        else:
            assert isinstance(variable, Labels)
            order = _declared_order(variable, frame)
            order = order[int(tuple(j for j in effect if j != k) in spanned) :]
            coding = np.vstack(
                [-np.ones(len(variable.values) - 1), np.eye(len(variable.values) - 1)]
            )
            names = [f"{variable.factor.name}[{variable.levels[at]}]" for at in order]
            columns = np.column_stack([variable.shares, coding])[order]
        found.append(list(zip(names, columns, strict=True)))
    return found


def _declared_order(variable: Labels, frame: pd.DataFrame) -> np.ndarray:
    column = variable.factor.inputs[0](frame)
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return variable.values
    return np.argsort(column.cat.codes.to_numpy()[distinct([variable.codes])[0]])
