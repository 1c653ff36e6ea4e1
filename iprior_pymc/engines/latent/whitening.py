"""Coordinates in which the weights are nearly standard normal, whatever the parameters.

If the likelihood of some weights w were that of observing ``p ~ N(N w, I)``, they would be::

    w = inv(Q) N'p + inv(L)' z,        Q = I + N'N = L L',        z ~ N(0, I)

Sampling z removes the funnel between scales and weights, whether the data are weak or strong. The
Gaussian approximation supplies p and N, which is linear in the design's terms. They affect only the
efficiency. The formula is applied to each level of a factor, to a *head* of the weights that the
blocks share most, and to each of the rest alone. A fixed mixing of z then allows for the strongest
correlations between those groups.

Separable classes say less as the scales grow. So N is multiplied by an *attenuation*, whose inverse
square is a constant plus a part that grows with each scale squared.
"""

import numpy as np
from scipy import linalg

from iprior_pymc.engines.latent import approximation
from iprior_pymc.engines.latent.compiled import Map
from iprior_pymc.engines.latent.evidence import Evidence
from iprior_pymc.engines.latent.linear_form import Batch, LinearForm, total
from iprior_pymc.engines.latent.shapes import Terms
from iprior_pymc.parameters.definitions import group_of
from iprior_pymc.solvers.loadings import Loadings
from iprior_pymc.solvers.rows import Coefficients, flat

HEAD, _LARGEST_HEAD = 24, 80
_MIXED = 512  # the most entries of z that are mixed together
_UNIT = 0.3  # a typical posterior sd of a working coordinate
_NEGLIGIBLE = 0.05  # a correlation that is not worth mixing for


def growth(evidence: Evidence, centre: np.ndarray) -> np.ndarray:
    """Measure the share of the sites' variance that grows with each free parameter.

    It is near 0 for noisy classes. For separable ones, whose data fix only the function's signs, it
    is near 1 for the scale, and the whitening then comes close to the non-centred form.
    """
    problem, state, shares = evidence.problem, evidence.state, np.zeros(len(centre))
    covariances = state.gaussian.covariances(state.gaussian.design)
    for at, nudge in enumerate(np.eye(len(centre))):
        is_scale = group_of(evidence.hyperprior.coordinates.keys[at]) in ("lambda", "tau")
        if is_scale and evidence.hyperprior.widths[at] >= 1:
            operator = evidence.operator(centre + nudge)
            nudged = approximation.approximate(problem, operator, state.sites, 0.05).gaussian
            before, after = (np.vdot(g.precisions, covariances) for g in (state.gaussian, nudged))
            shares[at] = (before / (after + 1e-300) - 1) / np.expm1(2)
    shares[shares < 0.25] = 0  # such growth soon stops
    return shares / max(1, 1.001 * shares.sum())


def _roots(grams: np.ndarray, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Give R with ``R R' = gram`` and the transpose of its pseudo-inverse, for a stack too."""
    squares, axes = (each[..., ::-1][..., :most] for each in np.linalg.eigh(grams))
    is_spanned = squares > 1e-14 * squares[..., :1]
    roots = np.sqrt(np.where(is_spanned, squares, 1.0))
    return axes * (is_spanned * roots)[..., None, :], axes * (is_spanned / roots)[..., None, :]


class Whitening:
    """The `map` about the `centre` at which an evidence was last evaluated.

    With estimated shapes, the map leaves the design out unless that `is_interpolated`.

    Attributes
    ----------
    form : LinearForm
    map : Map
    """

    def __init__(self, evidence: Evidence, centre: np.ndarray, is_interpolated: bool) -> None:
        problem, hyperprior, gaussian = (
            evidence.problem,
            evidence.hyperprior,
            evidence.state.gaussian,
        )
        self._space = space = problem.space
        shape = evidence.operator(centre).shape
        # A shape turns the weights toward one another, which only the head follows. So it then
        # takes as many as cost a part of what the rows do.
        row_cost = len(problem.base) * (space.width + 100)
        affordable = np.cbrt(row_cost / 8) if space.design.shaped else 0
        self._head_size = min(max(HEAD, int(affordable)), _LARGEST_HEAD)
        self.form = form = LinearForm(space, hyperprior.signs, problem.intercept.sd, shape)
        table = Terms(form, shape, is_interpolated)
        self._terms, self._is_spaced, monomials = table.loadings, table.is_spaced, table.sources
        self._is_central = np.arange(len(monomials)) < len(form.factors)
        self._precisions, functions = gaussian.precisions, problem.link.functions
        self._products = space.units.cross_products(
            np.einsum("iaa->i", gaussian.precisions) / functions
        )
        self._scores, self._mean = (
            space.units.project(gaussian.residuals()),
            form.turned(gaussian.mean),
        )
        coordinates, units = hyperprior.coordinates, np.minimum(_UNIT, hyperprior.widths)
        free = centre, units, hyperprior.means, hyperprior.precisions, coordinates.is_bounded
        fields = table.fields() | {
            "free": np.array([*free, growth(evidence, centre)]),
            "to_logs": np.column_stack([coordinates.matrix, coordinates.shift]),
            "base": problem.base,
        }
        logs = coordinates.logs(centre)
        values = (
            form.factors * np.exp(form.powers[0] @ logs) * np.prod(logs ** form.powers[2], axis=1)
        )
        values *= np.prod(np.abs(1 - logs**2) ** (form.powers[1] / 2), axis=1)
        self._values = values[monomials]
        self._now = self._values * self._is_central
        self._central = total(self._terms, self._now)
        batches = [*self._batches()]
        fields |= self._packed(batches) | self._mixing(batches, self._central)
        self.map = Map(**{name: np.ascontiguousarray(each) for name, each in fields.items()})

    def _batch(self, members: np.ndarray, matrices: np.ndarray, residuals: np.ndarray) -> Batch:
        """Complete a batch, whose pull is N times the mean plus the whitened `residuals`."""
        used = np.flatnonzero(matrices.any(axis=(1, 2, 3)))
        fitted = self._mean[members].mT @ np.tensordot(self._now, matrices, 1)
        return Batch(members, used, matrices[used], fitted + residuals.mT)

    def _batches(self) -> "list[Batch]":
        space, terms, products, scores = self._space, self._terms, self._products, self._scores
        found, (levels, _, size) = [], terms[0].local.shape
        loose = [np.arange(space.size, space.iprior.stop - 1, -1)]
        by_level = [(0, [e.local for e in terms], products.local, scores.local)] * bool(levels)
        for at, bar in enumerate(terms[0].bars):
            own = np.r_[bar.columns].reshape(bar.levels, -1)
            shape, first = (bar.levels, *bar.matrix.shape), space.own_size + bar.sums.start
            stacks = [np.broadcast_to(e.bars[at].matrix, shape) for e in terms]
            by_level.append(
                (first, stacks, products.shared[own[..., None], own[:, None]], scores.shared[own])
            )
        for start, stacks, grams, pulls in by_level:
            count, _, size = stacks[0].shape
            members = start + np.arange(count * size).reshape(count, size)
            # A few groups share so much with the intercept that they join it in the head.
            if sum(map(len, loose)) + members.size <= self._head_size * 3 // 4:
                loose.append(members.ravel())
            else:
                lengths = np.sqrt(np.einsum("gii->i", grams)).clip(1e-300)
                roots, inverses = _roots(grams / lengths / lengths[:, None])
                matrices = np.array(stacks).mT @ (lengths[:, None] * roots)
                found.append(
                    self._batch(members, matrices, (inverses / lengths[:, None]).mT @ pulls)
                )
        order = np.concatenate([*loose, np.arange(space.iprior.start, space.iprior.stop)])
        tail = [self._tail(order[self._head_size :])] if len(order) > self._head_size else []
        return [self._head(order[: self._head_size]), *found, *tail]

    def _picks(self, members: np.ndarray) -> np.ndarray:
        picks = np.zeros((self._space.size + 1, len(members)))
        picks[members, np.arange(len(members))] = 1
        return picks

    def _head(self, members: np.ndarray) -> Batch:
        """Project the weights' images under every term on the few directions that hold most."""
        picks, sizes = self._picks(members), np.abs(self._values)
        sizes = np.where(self._is_central, sizes, sizes.clip(1e-3 * sizes.max())).clip(1e-100)
        spaced = [self._terms[t].times(picks) for t in np.flatnonzero(self._is_spaced)]
        images = Coefficients(*(np.concatenate(e, axis=-1) for e in zip(*spaced, strict=True)))
        gram = images.dot(self._products.times(images))
        scales = np.repeat(sizes[self._is_spaced], len(members))
        lengths = np.sqrt(gram.diagonal().clip(0)) * scales
        used = np.flatnonzero(lengths)
        scales = scales[used] / np.sqrt(1 + lengths[used] ** 2)
        _, inverses = _roots(
            gram[np.ix_(used, used)] * np.outer(scales, scales), 2 * self._head_size
        )
        mixes = scales[:, None] * inverses[:, : max(int(inverses.any(axis=0).sum()), 1)]
        basis = Coefficients(*(each[..., used] @ mixes for each in images))
        weighted = self._products.times(basis)
        matrices = np.array([each.times(picks).dot(weighted) for each in self._terms])
        return self._batch(members[None], matrices[:, None], basis.dot(self._scores)[None])

    def _tail(self, members: np.ndarray) -> Batch:
        """Treat each weight's images under the terms as parallel."""
        picks = self._picks(members)
        whole = self._central.times(picks)
        weighted = self._products.times(whole)

        def along(each: Coefficients) -> np.ndarray:
            return (flat(each.local) * flat(weighted.local)).sum(axis=0) + (
                each.shared * weighted.shared
            ).sum(axis=0)

        lengths = np.sqrt(along(whole).clip(1e-200))
        matrices = np.array([along(each.times(picks)) / lengths for each in self._terms])[
            ..., None, None
        ]
        return self._batch(
            members[:, None], matrices, (whole.dot(self._scores) / lengths[:, None])[:, None]
        )

    def _packed(self, batches: list[Batch]) -> dict[str, np.ndarray]:
        shapes = [(*batch.matrices.shape[1:], len(batch.sources)) for batch in batches]
        sizes = [
            [*(part.size for part in batch), count * size * (depth + size)]
            for batch, (count, size, depth, _) in zip(batches, shapes, strict=True)
        ]
        units = self._space.units
        last = (units.dense.shape[1] + units.slots.width + units.local.width, 0, 0, 0)
        starts = np.cumulative_sum(sizes, axis=0, include_initial=True)
        members, sources, matrices, pulls = (
            np.concatenate([*map(np.ravel, each)]) for each in zip(*batches, strict=True)
        )
        return {
            "batches": np.hstack([[*shapes, last], starts]),
            "members": members,
            "sources": sources,
            "matrices": matrices,
            "pulls": pulls,
        }

    def _mixing(self, batches: list[Batch], loadings: Loadings) -> dict[str, np.ndarray]:
        """Whiten z together along the strongest shared weights, and their levels' parts."""
        size, functions, inverses = len(self._mean), self._mean.shape[1], []
        strengths = np.full(size, -np.inf)
        for at, batch in enumerate(batches):
            n = np.tensordot(self._now[batch.sources], batch.matrices, 1)
            inverses.append(np.linalg.inv(np.linalg.cholesky(n @ n.mT + np.eye(n.shape[1]))))
            if not at or batch.members[0, 0] >= self._space.iprior.start:
                strengths[batch.members] = (n**2).sum(axis=2) if at else np.inf

        def whitened(vectors: np.ndarray, transposed: bool) -> np.ndarray:
            result = np.empty_like(vectors)
            for batch, inverse in zip(batches, inverses, strict=True):
                result[batch.members] = (inverse if transposed else inverse.mT) @ vectors[
                    batch.members
                ]
            return result

        most = _MIXED // functions
        shared = np.argsort(-strengths, kind="stable")[
            : min(most // 2, 3 * self._head_size, np.sum(strengths > _NEGLIGIBLE))
        ]
        directions = np.zeros((size, len(shared)))
        directions[shared, np.arange(len(shared))] = 1
        weights = whitened(directions, False)
        coupled = whitened(loadings.project(self._products.times(loadings.times(weights))), True)
        if loadings.ties:  # what is left of z says nothing along the shared directions
            idle = np.pad(
                flat(loadings.ties.shares)[:, : self._head_size],
                ((0, size - self._space.own_size), (0, 0)),
            )
            coupled = np.hstack(
                [
                    coupled,
                    whitened(idle, True)
                    / np.linalg.norm(whitened(idle, True), axis=0).clip(1e-300)
                    * np.linalg.norm(idle, axis=0),
                ]
            )
        for members in (
            b.members.ravel() for b in batches if np.isneginf(strengths[b.members[0, 0]])
        ):
            axes, values, _ = linalg.svd(coupled[members], full_matrices=False)
            more = np.zeros((size, min(np.sum(values > _NEGLIGIBLE), most - directions.shape[1])))
            more[members] = axes[:, : more.shape[1]]
            directions = np.hstack([directions, more])
        weights = whitened(directions, False)
        images, count = loadings.times(weights), directions.shape[1]
        precision = np.kron(weights.T @ weights, np.eye(functions))
        for a, b in zip(*np.triu_indices(functions), strict=True):
            block = images.dot(
                self._space.units.cross_products(self._precisions[:, a, b]).times(images)
            )
            precision[a::functions, b::functions] += block
            precision[b::functions, a::functions] += block * (a != b)
        squares, axes = np.linalg.eigh(precision)
        mixing = axes * (squares.clip(1e-12) ** -0.5 - 1) @ axes.T
        if np.abs(mixing).max(initial=0) < _NEGLIGIBLE:
            count = 0
        return {
            "directions": directions.T[:count],
            "mixing": mixing[: count * functions, : count * functions],
        }
