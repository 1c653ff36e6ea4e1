"""The mean of f over the population, with some columns set.

The other variables are averaged over the training rows, and a bar's effects have mean 0. The groups
of ``random(g)``, or of a factor that is nested in another variable, are a sample: their part of f
is regressed on whatever is constant within a group, each group counting once, and what is left
gives the sampling variance.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.rows import chunks
from iprior_pymc.design.averaging import Setting, at_rows, distinct_inputs, empty_cells
from iprior_pymc.design.nesting import at_values
from iprior_pymc.design.overlap import Members, Overlap, bar_blocks, outside_bars
from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.design.variables import Labels, Numbers, Smooth
from iprior_pymc.engines.function import Part
from iprior_pymc.results.term_effects import ROWS_AT_ONCE, TermEffects, Values

_MOST_ROWS = 20_000  # at which f is evaluated for one average; the error of a sample is counted
_FEWEST_AVERAGED = 20
_CANDIDATES = 20_000  # training rows, over which a sample's own features are averaged


class _Fitted(NamedTuple):
    """The part of some groups' values that follows `members`: its features times `weights`."""

    overlap: Overlap
    members: Members
    weights: np.ndarray

    def at(self, inputs: Inputs) -> np.ndarray:
        return np.tensordot(self.overlap.columns(self.members, inputs), self.weights, 1)


class Population:
    """The population means at the rows of a `setting`."""

    def __init__(self, effects: TermEffects, setting: Setting) -> None:
        self.function, self.design, self.setting = effects.function, effects.design, setting
        self._held, self._all = effects.held, np.arange(len(setting.given))
        self._members = [block.members for block in self.design.blocks]
        self._samples = self._find_samples()
        # A block goes with the finest sample that it holds, or with None.
        owners = [next((k for k in self._samples if k in each), None) for each in self._members]
        self._groups_left = {bar.factor for bar in self.design.bars} - setting.known
        self._bars = np.zeros(len(owners), dtype=bool)
        for k in self._groups_left:
            self._bars |= bar_blocks(self.design, k)
        self._blocks = {k: ~self._bars & [k == o for o in owners] for k in (None, *self._samples)}
        varying = {
            j
            for k in self._samples
            for j in self._variables(self._blocks[k])
            if j != k and j not in self._held[k]
        }
        self._points, self._place = self._distinct(setting.inputs, self._all, varying)
        self._fitted: list[_Fitted] = []

    @cached_property
    def means(self) -> Values:
        """The means, with the error of any groups being a sample."""
        setting = self.setting
        errors: list[np.ndarray] = []
        joint = self.function.joint(setting.inputs, self._part(None, setting.known))
        joint += self._averaged(None, setting.inputs, self._all, setting.known, errors)
        means = Values(joint, {})
        handed: dict[int, list[_Fitted]] = {k: [] for k in self._samples}
        for k in self._samples:
            means = means.plus(self._over_groups(k, handed))
        if errors:
            means.sampling[None] = np.hstack(errors)
        return means

    def draws(self) -> np.ndarray:
        """Draw the means, and then, if that differs, those of the groups that were seen."""
        joint, sampling = self.means
        as_seen = Values(joint, {key: each for key, each in sampling.items() if key is None})
        return np.array(
            [e.draws(self.function) for e in [self.means, *[as_seen] * self.has_groups]]
        )

    @property
    def has_groups(self) -> bool:
        """Whether any groups that are averaged over are a sample."""
        return bool(self._groups_left or self._samples)

    def _find_samples(self) -> dict[int, Overlap]:
        """Give the factors that are samples, the finest first."""
        found, known = {}, self.setting.known
        for k, variable in sorted(
            enumerate(self.design.variables), key=lambda v: -len(v[1].values)
        ):
            if isinstance(variable, Labels) and k in outside_bars(self.design) - known:
                overlap = Overlap(self.design, None, k, self._held)
                try:
                    if (variable.is_random or self._held[k]) and overlap.dof:
                        found[k] = overlap
                except InputError:  # its levels are used up, which matters only to what it holds
                    if known.intersection(self._held[k]):
                        raise
        return found

    def _variables(self, blocks: np.ndarray) -> set[int]:
        return {k for at in np.flatnonzero(blocks) for k in self._members[at]}

    def _part(self, sample: int | None, kept: set[int]) -> Part:
        """Give the blocks of a sample, or of none, that need no averaging."""
        direct = [kept.issuperset(each) for each in self._members]
        return Part(self._blocks[sample] & direct, intercept=sample is None)

    def _distinct(
        self, inputs: Inputs, sources: np.ndarray, used: set[int], kept: Collection[int] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the rows that differ in what is set of the variables `used`."""
        by_source = [sources] if (used & self.setting.partial).difference(kept) else []
        return distinct_inputs(inputs, sorted(used & {*self.setting.known, *kept}), *by_source)

    def _averaged(
        self,
        sample: int | None,
        inputs: Inputs,
        sources: np.ndarray,
        kept: set[int],
        errors: list[np.ndarray],
    ) -> np.ndarray | float:
        """Average the blocks that hold variables beyond those `kept`, noting any `errors`."""
        others = [tuple(k for k in each if k not in kept) for each in self._members]
        total: np.ndarray | float = 0.0
        for free in dict.fromkeys(others[at] for at in np.flatnonzero(self._blocks[sample])):
            blocks = self._blocks[sample] & [each == free for each in others]
            if free and not self._averages_to_zero(blocks, free):
                some, place = self._distinct(inputs, sources, self._variables(blocks), kept)
                mean, error = self._average(blocks, free, take(inputs, some), sources[some], kept)
                total = total + mean[place]
                errors.append(error[place])
        return total

    def _averages_to_zero(self, blocks: np.ndarray, free: Members) -> bool:
        """Say whether the mean of these blocks over their `free` variables is 0.

        One kernel is centred. A smooth term's weights at new inputs are not, so they cancel only
        if the average is over many of them.
        """
        if len(free) > 1 or self.setting.partial.intersection(free):
            return False
        variables = self.design.variables
        over = variables[free[0]]
        many = len(over.values) > _FEWEST_AVERAGED if isinstance(over, Labels) else False
        is_smooth = any(isinstance(variables[k], Smooth) for k in self._variables(blocks))
        return many or isinstance(over, Smooth) or not is_smooth

    def _average(
        self, blocks: np.ndarray, free: Members, inputs: Inputs, sources: np.ndarray, kept: set[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean of blocks over their `free` variables, and a root of a sample's error."""
        count, part = len(sources), Part(blocks, intercept=False)
        rows, weights, some = self.setting.sample(free, max(_MOST_ROWS // count, _FEWEST_AVERAGED))
        if len(free) == 1 and type(self.design.variables[k := free[0]]) is Numbers:
            # A linear kernel needs only the mean input, which is 0 in the columns not set.
            read = self.setting.crossed(inputs, sources, kept, rows, free)[k]
            read = read.reshape(count, len(rows), -1)
            mean = (weights @ read) * (read != at_rows(self.design, rows)[k]).any(axis=(0, 1))
            joint = self.function.joint((*inputs[:k], mean, *inputs[k + 1 :]), part)
            return joint, joint[:, :0]
        means, errors = [], []
        for at in chunks(count, 10**9, least=max(ROWS_AT_ONCE // len(rows), 1)):
            crossed = self.setting.crossed(take(inputs, at), sources[at], kept, rows, free)
            crossed, seen = self._seen(crossed)
            shares = weights * seen.reshape(-1, len(rows))
            shares /= np.maximum(shares.sum(axis=1, keepdims=True), np.finfo(float).tiny)
            joint = self.function.joint(crossed, part)
            joint = joint.reshape(*shares.shape, *joint.shape[1:])
            means.append(np.einsum("sr,srco->sco", shares, joint))
            errors.append(shares[..., None] * (joint[:, :, 0] - means[-1][:, :1]))
        return np.concatenate(means), np.concatenate(errors)[:, : len(rows) * some]

    def _seen(self, inputs: Inputs) -> tuple[Inputs, np.ndarray]:
        """Mark the rows whose combined labels occur, and give the others any label."""
        seen = np.all([each >= 0 for each in inputs if each.ndim == 1] or True, axis=0)
        usable = tuple(each.clip(0) if each.ndim == 1 else each for each in inputs)
        return usable, np.broadcast_to(seen, len(inputs[0]))

    def _groups(self, k: int, handed: list[_Fitted]) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield some groups, and their part of f as (groups, points, columns, outputs)."""
        points, kept = self._points, {*self.setting.known, k, *self._held[k]}
        codes = self._samples[k].codes
        for some in chunks(len(codes), 10**9, least=max(ROWS_AT_ONCE // len(points), 1)):
            sources = np.tile(points, len(codes[some]))
            inputs = take(self.setting.inputs, sources)
            inputs = at_values(self.design, k, np.repeat(codes[some], len(points)), inputs)
            joint = self.function.joint(inputs, self._part(k, kept))
            joint += self._averaged(k, inputs, sources, kept, [])
            values = joint.reshape(-1, len(points), *joint.shape[1:])
            for each in handed:
                values += each.at(take(inputs, slice(None, None, len(points))))
            yield some, values

    def _over_groups(self, k: int, handed: dict[int, list[_Fitted]]) -> Values:
        """Regress one sample's groups, handing on what belongs to a coarser sample."""
        overlap = self._samples[k]
        q, to_weights = overlap.least_squares
        fitted: np.ndarray = np.zeros(())
        squares = np.zeros(())
        for some, values in self._groups(k, handed[k]):
            fitted = fitted + np.tensordot(q[some].T, values, 1)
            squares = squares + _cross_products(values)
        variances, axes = np.linalg.eigh((squares - _cross_products(fitted)) / overlap.dof)
        large = variances > 1e-10 * abs(variances).max()
        root = (axes[:, large] * np.sqrt(variances[large])).reshape(*fitted.shape[1::2], -1)

        weights, start, loadings = np.tensordot(to_weights, fitted, 1), 0, []
        coarser = [j for j in self._samples if (j,) in overlap.smaller.values()]
        for members in [(), *overlap.smaller.values()]:
            width = overlap.columns(members, take(self.setting.inputs, slice(0, 1))).shape[1]
            own, start = _Fitted(overlap, members, weights[start : start + width]), start + width
            # The spread of the coarser groups will hold the error of the constant too.
            if coarser and members in [(), *((j,) for j in coarser)]:
                handed[[*members, *coarser][0]].append(own)
                loadings.append(np.zeros((len(self._all), width)))
            else:
                loadings.append(self._mean_features(overlap, members))
                self._fitted.append(own)
        rows = np.hstack(loadings) @ to_weights
        joint = np.empty((len(rows), *fitted.shape[2:]))
        for at in range(len(self._points)):
            joint[self._place == at] = np.tensordot(rows[self._place == at], fitted[:, at], 1)
        sampling = np.einsum("sf,sor->sfro", rows, root[self._place])
        return Values(joint, {overlap: sampling.reshape(len(rows), -1, joint.shape[2])})

    def _mean_features(self, overlap: Overlap, members: Members) -> np.ndarray:
        setting = self.setting
        some, place = self._distinct(setting.inputs, self._all, set(members))
        free = (k for k in members if k not in setting.known)
        rows, weights, _ = setting.sample(free, _CANDIDATES)
        crossed = setting.crossed(take(setting.inputs, some), some, setting.known, rows, members)
        return (weights @ overlap.columns(members, crossed).reshape(len(some), len(rows), -1))[
            place
        ]

    def idle_columns(self) -> list[str]:
        """List the set columns that only samples read, which no mean can depend on."""
        variables = (
            v
            for k, v in enumerate(self.design.variables)
            if k not in {*self._samples, *self._groups_left}
        )
        read = {name for v in variables for each in v.factor.inputs for name in each.columns}
        return [name for name in self.setting.given if name not in read]

    def lacking_cells(self) -> Iterator[tuple[Members, np.ndarray]]:
        """Yield crossed factors, and which means need a cell of theirs that has no rows."""
        variables, setting = self.design.variables, self.setting
        for members in {self._members[at]: 0 for at in np.flatnonzero(self._blocks[None])}:
            factors = tuple(k for k in members if variables[k].factor.kernel == "pearson")
            if len(factors) > 1 and setting.known.intersection(factors):
                yield factors, empty_cells(self.design, factors, setting.known, setting.inputs)

    def deviations(
        self, rows: np.ndarray, weights: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield some settings, and draws of f less its weighted mean over some training rows.

        They have shape (kinds, settings, rows, draws, outputs), for each kind of `draws`. A group
        keeps what sets it apart from its own kind.
        """
        setting, draws = self.setting, self.function.draws
        is_set = [not (setting.known | setting.partial).isdisjoint(each) for each in self._members]
        shape = draws(self.means.joint[:1]).shape[1:]

        def centre(drawn: np.ndarray) -> np.ndarray:
            return np.tensordot(weights / weights.sum(), drawn, (0, 1))[:, None]

        def at_settings(at: np.ndarray, marked: np.ndarray) -> np.ndarray:
            total, seen = np.zeros((len(at), len(rows), *shape)), np.zeros((1, 1, 1, 1, 1))
            for k, own in [(None, self._bars), *self._blocks.items()]:
                kept = setting.known.difference(self._held[k] if k is not None else ())
                if (
                    blocks := own & marked & [not kept.issuperset(each) for each in self._members]
                ).any():
                    used = sorted(self._variables(blocks))
                    read = [j for j in used if j not in self._samples]
                    inputs, _ = self._seen(
                        setting.crossed(take(setting.inputs, at), at, kept, rows, read)
                    )
                    some, place = distinct_inputs(inputs, used)
                    joint = self.function.joint(take(inputs, some), Part(blocks, intercept=False))
                    drawn = draws(joint)[place].reshape(total.shape)
                    total += drawn
                    if own is self._bars:  # the means leave out these rows' mean effect
                        seen = centre(drawn)
                        seen = np.stack(np.broadcast_arrays(seen.mean(axis=2, keepdims=True), seen))
            return total - (centre(total) - seen)

        common = at_settings(self._all[:1], ~np.array(is_set))
        for at in chunks(len(self._all), common.size):
            total = common + at_settings(self._all[at], np.array(is_set))
            for each in (each for each in self._fitted if setting.known.intersection(each.members)):
                own = each.weights[:, self._place[at]]
                drawn = draws(own.reshape(-1, *own.shape[2:])).reshape(*own.shape[:2], *shape)
                drawn = each._replace(weights=drawn).at(at_rows(self.design, rows)).swapaxes(0, 1)
                total -= drawn - centre(drawn)
            yield at, total


def _cross_products(values: np.ndarray) -> np.ndarray:
    """Sum (groups, points, columns, outputs) into a square matrix of the points and outputs."""
    flat = values.transpose(1, 3, 0, 2).reshape(values.shape[1] * values.shape[3], -1)
    return flat @ flat.T
