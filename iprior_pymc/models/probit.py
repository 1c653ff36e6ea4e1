"""The I-probit model."""

from collections.abc import Mapping
from typing import Any, ClassVar, override

import numpy as np
import pandas as pd
import xarray as xr
from scipy import linalg

from iprior_pymc.common.errors import InputError
from iprior_pymc.engines.latent import evidence, vem
from iprior_pymc.families.base import amplitude_priors
from iprior_pymc.families.classes import Classes
from iprior_pymc.families.probit import Likelihood
from iprior_pymc.models.latent import SAMPLERS, LatentMethods
from iprior_pymc.results.probit import ProbitFit
from iprior_pymc.specs.base import State


class Probit(LatentMethods):
    """Classification with an I-prior on each class's latent function.

    A row falls in the class j with the largest ``alpha_j + f_j(x) + e_j``, for independent standard
    normal e. With two classes, ``P(event) = Phi(offset + alpha + f(x))``.

    Parameters
    ----------
    formula : str
        As for `Regression`. The response holds text, booleans, categories or whole numbers.
    data : pandas.DataFrame
    interactions : {"scaled", "product"}
    trials : str, int or array, optional
        Each row's number of trials. The response then counts events, and the classes are 0 and 1.
    offset : str, float or array, optional
        A known part of the latent function, for two classes.
    weights : str or array, optional
        Frequencies: how many times each row occurs.
    event : optional
        Which of two classes the latent function favours; by default the later in sorted order.
    nystrom : int or bool, optional
        A number of landmarks; True to grow it until the fit stops changing; False for an exact
        fit. By default the fit is exact unless that would be slow.
    priors : mapping of str to PyMC distribution, optional
        By the keys of ``estimates``, as in ``{"intercept": pm.Normal.dist(0, 1)}``.
    fixed : mapping of str to float, optional
        By the same keys.

    Attributes
    ----------
    classes : list
        The labels, sorted, but with the event second.
    counts : ndarray of shape (rows, classes)
        Each row's observations of each class.

    Examples
    --------
    >>> smoking = ip.datasets.load("smoking")
    >>> fit = ip.Probit("quit ~ group * study", smoking, trials="total").fit("ep")
    >>> fit.predict(smoking)[1].head(2).round(2).tolist()
    [0.39, 0.27]
    """

    _METHODS: ClassVar = {**SAMPLERS, "ep": evidence.estimate, "vem": vem.estimate}

    def __init__(
        self,
        formula: str,
        data: pd.DataFrame,
        *,
        interactions: str = "scaled",
        trials: Any = None,
        offset: Any = None,
        weights: Any = None,
        event: Any = None,
        nystrom: bool | int | None = None,
        priors: Mapping[str, Any] | None = None,
        fixed: Mapping[str, float] | None = None,
    ) -> None:
        self._read_rows(formula, data, trials=trials, offset=offset, weights=weights)
        column = self.formula.response(self.data)
        if self._has_trials and event is not None:
            raise InputError("With trials=, the response counts the events: leave out event=.")
        self.response = Classes([0, 1]) if self._has_trials else Classes.of(column, event)
        self.classes = self.response.labels
        self._each = self.response.count(column, self._row_series.get("trials"))
        self.counts = self._each * self.frequencies[:, None]
        self.response.require_two(column, self.counts.sum(axis=0))
        if "offset" in self._row_series and len(self.classes) > 2:
            raise InputError(
                f"offset needs two classes, and column {column.name!r} has {len(self.classes)}: "
                "one number added to every class's score changes nothing."
            )

        groups = amplitude_priors(1.0, True) if "probit_prior" in self.revisions else None
        self._specify_latent(interactions, nystrom, priors, fixed, self.counts.sum(axis=1), groups)
        pooled = [np.bincount(self.unit_of_row, each) for each in self.counts.T]
        self._likelihood = Likelihood(np.transpose(pooled))
        self.family = self._likelihood.link
        self._read_intercept(self.response.keys)
        self.y = (self._each @ np.arange(len(self.classes))).astype(int)
        if len(self.classes) > 2:
            self.response.advise_on_order(column)

    @property
    @override
    def _responses(self) -> np.ndarray:
        return self._each

    @override
    def _working_responses(self) -> np.ndarray:
        shares = self._each / self._each.sum(axis=1, keepdims=True)
        return shares @ linalg.helmert(len(self.classes)).T

    @override
    def _new_responses(self, frame: pd.DataFrame, trials: Any) -> np.ndarray:
        totals = pd.Series(self._new_trials(frame, trials))
        is_counted = self._has_trials or trials is not None
        return self.response.count(self.formula.response(frame), totals if is_counted else None)

    _new_counts = _new_responses

    @override
    def _new_offset(self, frame: pd.DataFrame, given: Any = None) -> np.ndarray:
        shift = super()._new_offset(frame, given)
        if len(self.classes) > 2 and shift.any():
            raise InputError(f"offset needs two classes, and there are {len(self.classes)}.")
        return shift

    @override
    def _facts(self) -> dict[str, str]:
        name, totals = self.formula.response.name, self.counts.sum(axis=0).astype(int)
        if self._has_trials:
            classes = f"the event is 1: {name} counts {totals[1]:,} in {totals.sum():,} trials"
        else:
            counted = zip(self.response.keys, totals, strict=True)
            classes = ", ".join(f"{key} ({total:,})" for key, total in counted)
            classes += f"; the event is {self.response.keys[1]}" if len(totals) == 2 else ""
        return super()._facts() | {"classes": classes}

    @override
    def _recipe(self) -> State:
        state = super()._recipe()
        if len(self.classes) == 2 and not self._has_trials:
            state.options["event"] = self.response.keys[1]
        return state

    def fit(
        self,
        method: str = "nuts",
        *,
        seed: int | None = None,
        backend: str = "native",
        **options: Any,
    ) -> ProbitFit:
        """Fit the model.

        Parameters
        ----------
        method : {"nuts", "advi", "ep", "vem", "fast"}
            ``ep`` is fast and accurate. ``vem`` is the thesis's method, which shrinks too far.
        seed : int, optional
        backend : {"native", "pymc"}
            With "pymc", ``nuts`` and ``advi`` run ``pm.sample`` and ``pm.fit`` on `to_pymc`, and
            the options are theirs.
        **options
            ``progressbar`` for every method. ``nuts``: ``draws``, ``tune``, ``chains``, ``cores``,
            ``target_accept``. ``advi``: ``draws``, ``points``, ``full_rank``, ``max_iter``.
            ``ep``: ``max_iter``. ``vem``: ``accelerate``, ``max_iter``.

        Returns
        -------
        ProbitFit
        """
        return self._announce(self._run(method, backend, options | {"seed": seed}))._checked()

    @override
    def _wrap(self, idata: xr.DataTree) -> ProbitFit:
        return ProbitFit(self, idata)
