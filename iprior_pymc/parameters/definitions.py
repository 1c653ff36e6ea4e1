"""A model's parameters, and the unit-free coordinates in which they are estimated.

Users see the *natural* parameters: scales, tau, offsets, shapes, the intercept and sigma. Priors
and optimisers use *working* ones, chiefly each term's log amplitude: the root mean square prior
sd that it gives f, over the spread of the response. With logs taken of whatever is positive, the
two are affine in each other, and so are the logs of the blocks' coefficients.
"""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from iprior_pymc.common.errors import InputError
from iprior_pymc.data import table
from iprior_pymc.design.terms import Design
from iprior_pymc.design.variables import Nothing, Powers, Smooth, require_in_range
from iprior_pymc.kernels import Array, namespace
from iprior_pymc.parameters.amplitudes import ordinary_shares, scale_priors


class Group(NamedTuple):
    """One kind of parameter: its dimension, and its working coordinate's normal prior.

    A parameter is worked with as its log unless it has `bounds`; between finite ones, a logit.
    Its values are `stored` under another name if those that users see are derived from them.
    A scale's prior has the `wide_sd` if its kernel's lengthscale is estimated.
    """

    dim: str | None
    prior_mean: float
    prior_sd: float
    bounds: tuple[float, float] | None = None
    stored: str | None = None
    wide_sd: float = 2.0

    @property
    def is_bounded(self) -> bool:
        """Whether it lies between finite bounds."""
        return self.bounds is not None and bool(np.isfinite(self.bounds[0]))

    @property
    def is_normal(self) -> bool:
        """Whether the normal prior is the whole of it, as for all but a regression's sigma."""
        return bool(np.isfinite(self.prior_sd))


GROUPS = {
    "lambda": Group("scale", 0.0, 2.0),
    "tau": Group(None, 0.0, 2.0),
    "offset": Group("polynomial", 0.0, 1.5),
    "hurst": Group("fbm", 0.0, 1.5, (0.0, 1.0)),
    "lengthscale": Group("se", -0.5, 1.25),
    "sd": Group("random_effect", 0.0, 2.0, stored="standard_sd"),
    "cor": Group("random_pair", 0.0, 1.5, (-1.0, 1.0), stored="partial_cor"),
    "intercept": Group(None, 0.0, 2.5, (-np.inf, np.inf)),
    "sigma": Group(None, 0.0, np.inf),  # regression gives it a prior of its own
}


def group_of(key: str) -> str:
    """Give ``lambda`` for ``lambda[x]``."""
    return key.partition("[")[0]


def label_of(key: str) -> str:
    """Give ``x`` for ``lambda[x]``."""
    return key.partition("[")[2][:-1]


@dataclass(frozen=True)
class ResponseScale:
    """The location and spread of a numeric response, and its spread once whitened.

    `ordinary` is its location and spread without its far values, if it has any. The intercept
    is the mean of f over rows of any weight, so its prior's sd is multiplied by `widening`.
    """

    centre: float
    sd: float
    whitened_sd: float
    ordinary: tuple[float, float] | None = None
    widening: float = 1.0


class Coordinates(NamedTuple):
    """An affine map from free coordinates to every parameter's log or, if it has none, its value.

    A coordinate that `is_bounded`, such as a Hurst index, is first squashed into (0, 1).
    """

    keys: list[str]
    matrix: np.ndarray
    shift: np.ndarray
    is_bounded: np.ndarray

    def logs(self, free: np.ndarray) -> np.ndarray:
        """Map unconstrained positions, along the last axis, to the parameters' logs."""
        return bounded(free, self.is_bounded) @ self.matrix.T + self.shift

    def locate(self, logs: np.ndarray) -> np.ndarray:
        """Invert `logs`."""
        free = np.linalg.lstsq(self.matrix, (logs - self.shift).T)[0].T
        shares = free[..., self.is_bounded].clip(1e-15, 1 - 1e-15)
        free[..., self.is_bounded] = np.log(shares / (1 - shares))
        return free


def bounded(free: np.ndarray, is_bounded: np.ndarray) -> np.ndarray:
    """Squash the marked coordinates into (0, 1)."""
    return free + is_bounded * (0.5 + 0.5 * np.tanh(0.5 * free) - free)


class Parameters:
    """The parameters of a design: monomial ones, shapes, bars' ones, the intercept and sigma.

    A bar's values are the sds and partial correlations of its standardised columns.

    Parameters
    ----------
    design : Design
    fixed : mapping of str to float
    response : ResponseScale, optional
        Without one there is no intercept or sigma, and amplitudes are on the link's scale.
    groups : mapping of str to Group, optional
        Replaces or adds to `GROUPS`, the default priors.
    extra : sequence of str
        The keys of a likelihood's own parameters, which follow the bars'.
    unit : float
        The size of a large effect on the link's scale, in which amplitudes are measured.

    Attributes
    ----------
    keys : list of str
    bars : list of slice
        Where each bar's keys lie among them.
    extra : slice
        Where the `extra` keys lie among them.
    fixed : dict of str to float
        The fixed values among `keys`.
    exponents : ndarray of shape (blocks, keys)
        Each parameter's power in each coefficient of ``psi * H``.
    signs : ndarray
        The sign of each fixed monomial parameter, which may be 0, and otherwise 1.
    """

    def __init__(
        self,
        design: Design,
        fixed: Mapping[str, float],
        response: ResponseScale | None = None,
        groups: Mapping[str, Group] | None = None,
        extra: Sequence[str] = (),
        unit: float = 1.0,
    ) -> None:
        self.unit = unit
        self.design, self.response, self.groups = design, response, {**GROUPS, **(groups or {})}
        if not any(bar.pairs for bar in design.bars):  # the sds are then of the bars' own columns
            self.groups["sd"] = self.groups["sd"]._replace(stored=None)
        monomial = dict.fromkeys(key for block in design.blocks for key in block.powers)
        self.keys = sorted(monomial, key=lambda key: list(GROUPS).index(group_of(key)))
        self.monomials = len(self.keys)
        self.keys += [str(design.variables[k].shape_key) for k in design.shaped]
        self.bars = []
        for bar in design.bars:
            own = [*(f"sd[{name}]" for name in bar.names), *(f"cor[{pair}]" for pair in bar.pairs)]
            self.bars.append(slice(len(self.keys), len(self.keys) + len(own)))
            self.keys += own
        self.extra = slice(len(self.keys), len(self.keys) + len(extra))
        self.keys += extra
        self.keys += ["intercept", "sigma"] if response else []
        self.logged = np.array([self.groups[group_of(k)].bounds is None for k in self.keys], bool)
        pairs = zip(design.blocks, design.is_iprior, strict=True)
        powers = [{**block.powers, "sigma": -2 * bool(response and own)} for block, own in pairs]
        self.exponents = np.array([[each.get(key, 0) for key in self.keys] for each in powers])
        self.constants = np.array([block.constant for block in design.blocks], dtype=float)

        settings = [f"{v.option}[{v.name}]" for v in design.variables if isinstance(v, Smooth)]
        settings += [f"offset[{v.name}]" for v in design.variables if isinstance(v, Powers)]
        self.require_keys("fixed", fixed, settings)
        for key, value in fixed.items():
            group = self.groups.get(group_of(key))
            require_in_range(key, value, bounds=group.bounds if group else None)
        self.fixed = {key: float(value) for key, value in fixed.items() if key in self.keys}
        if not design.terms:
            self.fixed[Nothing.SCALE] = 0.0
        if "psi" in fixed:
            self.fixed["sigma"] = fixed["psi"] ** -0.5
        values = np.array([self.fixed.get(key, 1.0) for key in self.keys])
        for bar, at in zip(design.bars, self.bars, strict=True):
            pairs_at = slice(at.start + len(bar.names), at.stop)
            if any(held := [key in self.fixed for key in self.keys[pairs_at]]):
                if not all(held):
                    raise InputError(f"Fix all or none of {table.listing(self.keys[pairs_at])}.")
                values[pairs_at] = bar.partial_correlations(values[pairs_at])
        self._fixed_logs, self.signs = self.split(values)

    def holding(self, values: np.ndarray, keys: Collection[str] | None = None) -> "Parameters":
        """Give these parameters with more fixed at `values`: by default all but the intercept."""
        keys = {*self.keys} - {"intercept"} if keys is None else keys
        held, is_held = copy(self), np.array([key in keys for key in self.keys], dtype=bool)
        pairs = zip(self.keys, values.tolist(), strict=True)
        held.fixed = {key: value for key, value in pairs if key in keys} | self.fixed
        held._fixed_logs, held.signs = (
            np.where(is_held, new, old)
            for new, old in zip(self.split(values), (self._fixed_logs, self.signs), strict=True)
        )
        return held

    def with_fixed(self, fixed: Mapping[str, float]) -> "Parameters":
        """Give the same parameters, with these values held unless they are already."""
        more = {key: value for key, value in fixed.items() if key not in self.fixed}
        return self.holding(np.array([more.get(key, 1.0) for key in self.keys]), more)

    def normal_priors(self, keys: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Give the means and precisions of the default priors on these working coordinates."""
        found = np.reshape([self._default_priors[key] for key in keys], (-1, 2))
        return found[:, 0].copy(), found[:, 1] ** -2.0

    @cached_property
    def _default_priors(self) -> dict[str, tuple[float, float]]:
        return self._priors("few_columns" not in self.design.revisions)

    def _priors(self, is_wide: bool) -> dict[str, tuple[float, float]]:
        groups = {key: group_of(key) for key in self.keys}
        own = {key: self.groups["lambda" if name == "sd" else name] for key, name in groups.items()}
        usual = {key: (group.prior_mean, group.prior_sd) for key, group in own.items()}
        lengthscales = [key for key, name in groups.items() if name == "lengthscale"]
        wide_sds = dict.fromkeys(lengthscales, self.groups["lambda"].wide_sd)
        return usual | scale_priors(self.design, usual, wide_sds, not self.response, is_wide)

    def wide(self) -> "Parameters":
        """Give the same with wide priors on all scales, which stay near an unpenalised estimate."""
        other = copy(self)
        other._default_priors = self._priors(True)
        return other

    def require_keys(self, option: str, given: Collection[str], also: Collection[str] = ()) -> None:
        """Refuse keys that name no parameter."""
        known = list(dict.fromkeys([*self.keys, *also, *(["psi"] if self.response else [])]))
        for key in given:
            if key not in known:
                raise InputError(
                    f"{option} names {key!r}, which is not a parameter of this model. "
                    f"It has {table.listing(known, most=20)}."
                )
        if "psi" in given and "sigma" in given:
            raise InputError(f"{option} names both psi and sigma, but psi is 1 / sigma ** 2.")

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split natural values into logs and signs. A zero has log 0 and sign 0."""
        logs = np.where(self.logged, np.log(np.abs(values) + (values == 0)), values)
        return logs, np.where(self.logged, np.sign(values), 1.0)

    def values(self, logs: Array, signs: Array) -> Array:
        """Invert `split`, for arrays or tensors."""
        xp = namespace(logs, signs)
        return xp.where(self.logged, signs * xp.exp(logs * self.logged), logs)

    def block_factors(self, signs: Array) -> Array:
        """Give each block's constant, times the sign that these parameters' `signs` give it."""
        return self.constants * (signs[..., None, :] ** np.abs(self.exponents)).prod(axis=-1)

    def coefficients(self, logs: Array, signs: Array) -> Array:
        """Give the coefficients of the blocks of ``psi * H``, for arrays or tensors."""
        xp = namespace(logs, signs)
        return self.block_factors(signs) * xp.exp(xp.dot(logs, self.exponents.T))

    def shape(self, logs: Array) -> Array:
        """Pick out the kernels' shapes, and after them the bars' parameters."""
        return logs[..., self.monomials : self.extra.start]

    @cached_property
    def to_point(self) -> np.ndarray:
        """The matrix from logs to a regression's: log coefficients, then all but the monomials.

        A bar's sds are then measured against sigma, as the coefficients are.
        """
        rest = np.eye(len(self.keys))
        rest[[group_of(key) == "sd" for key in self.keys], -1] = -1
        return np.vstack([self.exponents, rest[self.monomials :]])

    def of_bars(self, logs: Array) -> dict[str, Array]:
        """Give any sds and correlations that are derived from stored ones, along the last axis."""
        pairs = zip(self.design.bars, self.bars, strict=True)
        found = zip(*(bar.reported(logs[..., own]) for bar, own in pairs), strict=True)
        joined = (namespace(logs).concatenate(each, axis=-1) for each in found)
        return dict(zip(("sd", "cor"), joined, strict=True)) if self.groups["sd"].stored else {}

    def coordinates(
        self, norms: np.ndarray, natural: Collection[str] = (), per_sigma: bool = False
    ) -> Coordinates:
        """Build the map from the parameters that are not fixed.

        Parameters
        ----------
        norms : ndarray
            Each whitened block's Frobenius norm at the reference shape, over the root of the
            number of rows.
        natural : collection of str
            Keys whose coordinate is their own log or value, and not the working one.
        per_sigma : bool
            Measure amplitudes against sigma, which can then often be profiled out.
        """
        matrix, shift = self._working(norms, per_sigma)
        held = np.array([key in self.fixed for key in self.keys], dtype=bool)
        own = held | np.array([key in natural for key in self.keys], dtype=bool)
        matrix[own], shift[own] = np.eye(len(own))[own], 0.0
        inverse = np.linalg.inv(matrix)
        keys = [key for key in self.keys if key not in self.fixed]
        is_bounded = np.array([self.groups[group_of(key)].is_bounded for key in keys], dtype=bool)
        shift = inverse @ (held * self._fixed_logs - shift)
        return Coordinates(keys, inverse[:, ~held], shift, is_bounded)

    def free_variables(self, given: Collection[str]) -> dict[str, list[str]]:
        """Give the keys in each free variable of a PyMC model, if some have `given` priors.

        A variable is a whole group if its members have default priors, independent of each other.
        Otherwise each free member is a variable, named after its position among the keys.
        """
        found, matrix = {}, self._working(np.ones(len(self.constants)), False)[0]
        for name in dict.fromkeys(map(group_of, self.keys)):
            group, own = self.groups[name], [group_of(key) == name for key in self.keys]
            free = [k for k in self.keys if group_of(k) == name and k not in self.fixed]
            is_whole = np.count_nonzero(matrix[own][:, own]) == len({*free} - {*given})
            if free and (is_whole or not group.dim):
                found[group.stored or name] = free
            else:
                found |= {f"{name}_{self.keys.index(key)}": [key] for key in free}
        return found

    @cached_property
    def ordinary_shares(self) -> np.ndarray:
        """Each block's amplitude without any far rows, as a share of that with them."""
        return ordinary_shares(self.design)

    def _working(self, norms: np.ndarray, per_sigma: bool) -> tuple[np.ndarray, np.ndarray]:
        design, at = self.design, self.keys.index
        matrix, shift = np.eye(len(self.keys)), np.zeros(len(self.keys))
        sizes = self.exponents.astype(float)
        size_shift = np.log(self.constants * np.where(norms > 0, norms, 1.0) / self.unit)
        if not per_sigma:  # a search of the likelihood measures what every row can detect
            size_shift += np.log(self.ordinary_shares)
        if response := self.response:
            centre, sd = response.ordinary or (response.centre, response.sd)
            matrix[-2, -2], shift[-2] = np.array([1, -centre]) / (sd * response.widening)
            # A far response that f does not explain is noise, so sigma must have room for it.
            shift[-1] = -np.log(response.whitened_sd)
            if not per_sigma:
                sizes[:, -1] += 1
                size_shift += shift[-1] + np.log(response.sd / sd)
        for bar, own in zip(design.bars, self.bars, strict=True):
            sds = np.arange(own.start, own.start + len(bar.names))
            shift[sds] = np.log(bar.sizes / self.unit)
            if response and per_sigma:
                matrix[sds, -1], shift[sds] = -1, shift[sds] - np.log(response.sd) - shift[-1]
            elif response:
                shift[sds] -= np.log(sd)
        for k in design.shaped:
            variable = design.smooth(k)
            row, log_radius = at(str(variable.shape_key)), np.log(variable.radius)
            # The kernel is in the inputs' unit to a power that may follow its shape.
            kind, holds = variable.kernel.shape, [k in block.members for block in design.blocks]
            sizes[holds, row] += kind.power * log_radius
            size_shift[holds] -= kind.power * log_radius * variable.shape
            shift[row] = -variable.shape
        for each in design.variables:
            if isinstance(each, Powers) and each.offset is None:
                row = at(f"offset[{each.name}]")
                # Each power of the kernel pairs the ordinary rows with a far one, if there is one.
                reach = np.linalg.norm(each.values[each.far], axis=1).max(initial=each.radius)
                matrix[row, at(f"lambda[{each.name}]")] = -1
                shift[row] = -np.log(each.radius) - np.log(reach)
        for row, key in enumerate(self.keys):
            if (group := self.groups[group_of(key)]).is_bounded and group.bounds:
                matrix[row, row], shift[row] = np.array([1, -group.bounds[0]]) / np.ptp(
                    group.bounds
                )
        for key, blocks in design.blocks_of_scale.items():
            matrix[at(key)], shift[at(key)] = sizes[blocks].mean(axis=0), size_shift[blocks].mean()
        return matrix, shift

    def to_dataset(self, values: np.ndarray) -> xr.Dataset:
        """Lay natural values of shape (chain, draw, keys) out as an ArviZ posterior."""
        named = dict(zip(self.keys, np.moveaxis(values, 2, 0), strict=True))
        if self.response:
            named = {"intercept": named["intercept"], **named, "psi": named["sigma"] ** -2.0}
        coords: dict[str, Any] = {
            "chain": np.arange(len(values)),
            "draw": np.arange(values.shape[1]),
        }
        found, derived = dict[str, Any](), self.of_bars(self.split(values)[0])
        for name in dict.fromkeys(map(group_of, named)):
            group, keys = (
                self.groups["sigma" if name == "psi" else name],
                [k for k in named if group_of(k) == name],
            )
            if group.dim:
                coords[group.dim] = [*map(label_of, keys)]
            own = np.stack([named[key] for key in keys], axis=-1) if group.dim else named[name]
            found[group.stored or name] = ("chain", "draw", group.dim)[: own.ndim], own
        found |= {n: (("chain", "draw", self.groups[n].dim), each) for n, each in derived.items()}
        return xr.Dataset(found, coords)

    def from_dataset(self, posterior: xr.Dataset) -> np.ndarray:
        """Invert `to_dataset`, with chains joined: the shape is (draws, keys)."""
        columns = []
        if not self.design.terms:  # reports leave out the scale that stands for no term
            zeros = xr.zeros_like(posterior["chain"] * posterior["draw"], dtype=float)
            posterior = posterior.assign(
                {"lambda": zeros.expand_dims(scale=[label_of(Nothing.SCALE)])}
            )
        for key in self.keys:
            group = self.groups[group_of(key)]
            variable, dim = posterior[group.stored or group_of(key)], group.dim
            columns.append((variable.sel({dim: label_of(key)}) if dim else variable).to_numpy())
        draws = posterior.sizes["chain"] * posterior.sizes["draw"]
        return np.reshape(columns, (len(columns), draws)).T
