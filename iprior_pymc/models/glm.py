"""The generalised linear model, with an I-prior on its linear predictor."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, override

import numpy as np
import pandas as pd
import xarray as xr
from formulaic.parser.algos import tokenize
from scipy import special

from iprior_pymc.common.errors import InputError, advise
from iprior_pymc.common.options import require_choice
from iprior_pymc.data import missing, table
from iprior_pymc.design.formulas.parsing import Formula, parse
from iprior_pymc.engines.latent import evidence
from iprior_pymc.engines.latent.training import distinct_rows
from iprior_pymc.families.base import Family
from iprior_pymc.families.binomial import Binomial
from iprior_pymc.families.choice import FAMILIES
from iprior_pymc.families.classes import Classes
from iprior_pymc.families.ordinal import Ordinal
from iprior_pymc.families.pooled import FamilyLikelihood
from iprior_pymc.families.zeros import WithZeros, ZeroColumns
from iprior_pymc.models.latent import SAMPLERS, LatentMethods
from iprior_pymc.results.glm import GLMFit
from iprior_pymc.specs.base import State

_WIDEST_LOG_OFFSET = 30.0  # exposures further apart than exp(30) were not logged
_LARGEST_WHOLE = 20.0  # up to this log, rounding does not hide that an exposure was whole
_FAR_BETTER = 2.0  # in log-likelihood, with no terms


class GLM(LatentMethods):
    """Counts, proportions, ordered classes or heavy-tailed measurements, with an I-prior.

    The link of the mean response is ``offset + intercept + H w``. The formula sets the kernel
    matrix H, and each weight is normal, with a variance in proportion to its row's exposure or
    trials.

    Parameters
    ----------
    formula : str
        As for `Regression`.
    data : pandas.DataFrame
    family : str
        "poisson", "negative_binomial", "binomial", "beta_binomial", "ordinal", "student_t",
        "gamma" or "beta". An ordinal response holds whole numbers, or is an ordered categorical.
    link : {"probit", "logit"}, optional
        For an ordinal response; by default "probit". The other families have the links log, logit
        and identity.
    trials : str, int or array_like, optional
        Each row's number of trials, for a binomial response. By default 1, unless the response is
        ``cbind(events, others)``.
    weights : str or array_like, optional
        Frequencies: how many times each row occurs.
    zeros : str, optional
        A formula of factors and numbers for the logit of an extra zero; "1" is a constant. It
        inflates a count, and is a hurdle for the gamma and beta families.
    offset : str, float or array_like, optional
        A known part of the linear predictor, such as the log of an exposure.
    interactions, nystrom, priors, fixed
        As for `Regression`. The negative binomial and gamma families add the parameter ``alpha``,
        the beta and beta-binomial ``phi``, Student's t ``sigma`` and ``nu``, and an ordinal
        response a ``gap`` for each inner class.

    Attributes
    ----------
    classes : list
        The labels of an ordinal response, in order.

    Examples
    --------
    >>> smoking = ip.datasets.load("smoking")
    >>> model = ip.GLM("quit ~ group + (1 | study)", smoking, "binomial", trials="total")
    >>> model.fit("laplace").predict(smoking)["mean"].head(2).round(2).tolist()
    [0.39, 0.27]
    """

    _METHODS: ClassVar = {**SAMPLERS, "laplace": evidence.estimate}

    family: Family

    def __init__(
        self,
        formula: str,
        data: pd.DataFrame,
        family: str,
        *,
        link: str | None = None,
        trials: Any = None,
        offset: Any = None,
        weights: Any = None,
        zeros: str | None = None,
        interactions: str = "scaled",
        nystrom: bool | int | None = None,
        priors: Mapping[str, Any] | None = None,
        fixed: Mapping[str, float] | None = None,
    ) -> None:
        if family in ("gaussian", "normal"):
            raise InputError("For a normal response, use Regression.")
        require_choice("family", family, FAMILIES)
        kind = FAMILIES[family]
        link = kind.links[0] if link is None else link
        require_choice(f"For family={family!r}, link", link, kind.links)
        self._zeros_text, self._zeros = zeros, None
        of_zeros = None if zeros is None else _parse_zeros(zeros, formula, table.tidy(data))
        also = of_zeros.predictors if of_zeros else []
        self._read_rows(formula, data, also, trials=trials, offset=offset, weights=weights)
        if self._has_trials and not kind.has_trials:
            raise InputError(f'trials needs family="binomial", and not {family!r}.')

        column, counts = self.formula.response(self.data), self.frequencies
        self.family_name, self._base = family, kind(column, link, counts)
        self.family = self._base
        if of_zeros:
            if link == "identity" or not self._base.response_is_count(self.trials[None]):
                raise InputError("zeros needs counts, or the family gamma or beta.")
            self._zeros = ZeroColumns(of_zeros, self.data, counts)
            self.family = WithZeros(self._base, self._zeros)
        y, shift = self.family.read(column, self.trials), self._training_values("offset", 0.0)
        self.y = y.astype(int) if self.family.is_discrete else y
        self._describe_classes(column)
        if link == "log":
            self._check_exposure(shift)

        weights = self._prior_weights(shift)
        groups, keys = self.family.groups, self.family.keys
        self._specify_latent(
            interactions, nystrom, priors, fixed, weights, groups, keys, self.family.unit
        )
        units, responses, copies = distinct_rows(self.unit_of_row, self._responses)
        self._likelihood = FamilyLikelihood(
            self.family,
            units,
            y=responses[:, 0].copy(),
            known=responses.T[1:].copy(),
            counts=np.bincount(copies, counts),
            totals=np.bincount(self.unit_of_row, weights),
            extra=np.zeros(0),
        )
        self._read_intercept([], self.family.centre(y, self.trials, shift, counts))

    def _prior_weights(self, offset: np.ndarray) -> np.ndarray:
        return self.family.prior_weights(self.trials, offset, self.frequencies)

    def _check_exposure(self, shift: np.ndarray) -> None:
        """Refuse an offset that cannot be a log, and warn of one whose own log fits far better."""
        if np.ptp(shift) > _WIDEST_LOG_OFFSET:
            raise InputError(
                f"The offset runs from {shift.min():g} to {shift.max():g}, but it is added to the "
                "log of the mean. Give the log of each row's exposure."
            )
        name = " + ".join(each.name for each in self.formula.offsets) or self._row_options.get(
            "offset"
        )
        name = name if isinstance(name, str) else "offset"
        if shift.min() <= 0 or re.search("log|ln", name.lower()):
            return
        if shift.max() < _LARGEST_WHOLE and np.allclose(
            np.exp(shift), np.exp(shift).round(), 0, 1e-6
        ):
            return
        events = self.frequencies * self.y / (1 if self.family.is_discrete else self.y.mean())
        as_given, logged = (
            events @ (each - special.logsumexp(each, b=self.frequencies))
            for each in (shift, np.log(shift))
        )
        if logged > as_given + _FAR_BETTER:
            advise(
                f"The offset {name!r} looks like an exposure, but it is added to the log of the "
                f"mean. If it is not a log already, write offset(log({name})) in the formula."
            )

    @override
    def _working_responses(self) -> np.ndarray:
        if self.family.link == "log":
            least = self.y[self.y > 0].min() / 2 * (self.y == 0).any()
            return (np.log(self.y + least) - self.offset)[:, None]
        return (self.y / self.trials - self.offset * (self.family.link == "identity"))[:, None]

    def _describe_classes(self, column: pd.Series) -> None:
        """Count the classes as `Probit` does, so that the two can be compared."""
        if isinstance(self.family, Ordinal):
            self.response = self.family.classes
            self.classes, self.counts = (
                self.response.labels,
                self.response.count(column) * self.frequencies[:, None],
            )
        elif isinstance(self._base, Binomial):
            self.response = self._base.classes or Classes([0, 1])
            self.counts = (
                np.column_stack([self.trials - self.y, self.y]) * self.frequencies[:, None]
            )
            self.response.require_two(column, self.counts.sum(axis=0))
        elif np.ptp(self.y) == 0:
            raise InputError(
                f"Column {column.name!r} is {self.y[0]:g} in every row: there is nothing to fit."
            )

    @property
    @override
    def _responses(self) -> np.ndarray:
        return np.column_stack([self.y, *self._known(self.data, self.trials)])

    @property
    @override
    def _known_columns(self) -> list[str]:
        return self._zeros.design.formula.predictors if self._zeros else []

    @override
    def _known(self, frame: pd.DataFrame, trials: np.ndarray) -> np.ndarray:
        if not self._zeros:
            return trials[None]
        table.require_like(frame, self.data, self._known_columns)
        # The option new_groups has dealt with the predictors' unseen levels.
        return np.vstack([trials, self._zeros.at(frame, self.formula.predictors).T])

    @override
    def _new_responses(self, frame: pd.DataFrame, trials: Any) -> np.ndarray:
        sizes = self._new_trials(frame, trials)
        y = self.family.read(self.formula.response(frame), sizes)
        return np.column_stack([y, *self._known(frame, sizes)])

    def _new_counts(self, frame: pd.DataFrame, trials: Any) -> np.ndarray:
        """Mark each new row's class."""
        return np.eye(len(self.classes))[self._new_responses(frame, trials)[:, 0].astype(int)]

    @override
    def _gaps(
        self, new: Any, response: bool, options: list[str]
    ) -> tuple[pd.DataFrame, missing.Gaps]:
        frame, gaps = super()._gaps(new, response, options)
        return frame, gaps | missing.gaps_in(frame, self._known_columns)

    @override
    def _facts(self) -> dict[str, str]:
        facts = {"family": f"{self.family_name}, with the {self.family.link} link"}
        if isinstance(self.family, Ordinal):
            facts["classes"] = " < ".join(self.response.keys)
        elif isinstance(self._base, Binomial) and self._base.classes:
            facts["classes"] = f"the event is {table.label_key(self.response.labels[1])}"
        if self._zeros:
            facts["zeros"] = f"the logit of an extra zero follows {self._zeros_text}"
        return super()._facts() | facts

    @override
    def _recipe(self) -> State:
        state = super()._recipe()
        state.options.update(family=self.family_name, link=self.family.link)
        state.options.update({"zeros": self._zeros_text} if self._zeros else {})
        return state

    def fit(
        self,
        method: str = "nuts",
        *,
        seed: int | None = None,
        backend: str = "native",
        **options: Any,
    ) -> GLMFit:
        """Fit the model.

        Parameters
        ----------
        method : {"nuts", "advi", "laplace", "fast"}
            ``laplace`` is fast, and reports that it has not converged if the posterior is too
            skewed for it.
        seed : int, optional
        backend : {"native", "pymc"}
            With "pymc", ``nuts`` and ``advi`` run ``pm.sample`` and ``pm.fit`` on `to_pymc`, and
            the options are theirs.
        **options
            ``progressbar`` for every method. ``nuts``: ``draws``, ``tune``, ``chains``, ``cores``,
            ``target_accept``. ``advi``: ``draws``, ``points``, ``full_rank``, ``max_iter``.
            ``laplace``: ``max_iter``.

        Returns
        -------
        GLMFit
        """
        return self._announce(self._run(method, backend, options | {"seed": seed}))._checked()

    @override
    def _wrap(self, idata: xr.DataTree) -> GLMFit:
        return GLMFit(self, idata)


def _parse_zeros(zeros: Any, formula: Any, frame: pd.DataFrame) -> Formula:
    """Read the terms of ``zeros=`` against the model's own response."""
    if not isinstance(zeros, str):
        raise InputError(f'zeros must be a formula such as "1" or "x + g"; got {zeros!r}.')
    response = next(iter(tokenize(str(formula))), None)
    name = f"`{response}`" if response is not None and response.token in frame else response
    return parse(f"{name} ~ {zeros.strip().removeprefix('~')}", frame, has_trials=True)
