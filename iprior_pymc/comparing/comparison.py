"""Ranking fits of the same rows."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice
from iprior_pymc.comparing import criteria
from iprior_pymc.comparing.cross_validation import CrossValidation
from iprior_pymc.comparing.matching import match_rows
from iprior_pymc.inference import loo
from iprior_pymc.results.base import Fit
from iprior_pymc.specs.base import kind_of


def compare(*fits: Any, by: str = "loo") -> pd.DataFrame:
    """Rank fits of the same responses, the best first.

    Parameters
    ----------
    *fits
        A dict of fits by name, a list of them, or several. Unnamed ones are named by their
        formulas and methods. Their rows may be in different orders. Results of `cross_validate`
        on the same folds may take their place, and are ranked by their held-out ``elpd``.
    by : {"loo", "bic", "aic", "likelihood"}
        ``"loo"`` ranks any fits by leave-one-out accuracy. The others rank fits of one kind by
        their marginal likelihood: `Regression` after ``ml`` or ``em``, `Probit` after ``ep``,
        `GLM` after ``laplace``, or
        `Ridge` after any method but ``nuts``.

    Returns
    -------
    pandas.DataFrame
        A row for each fit, with its ``rank`` from 0, a ``weight`` and whether it ``converged``.
        By LOO it has the columns of ``arviz.compare``, and suits ``arviz.plot_compare``. Otherwise
        it has ``log_likelihood``, the number of estimated ``parameters``, ``aic``, ``bic`` and the
        difference from the best.

    Raises
    ------
    InputError
        If the fits differ in their rows or responses, or their likelihoods are not comparable.

    Examples
    --------
    >>> cattle = ip.datasets.load("cattle")
    >>> formulas = ["weight ~ fbm(time)", "weight ~ id * fbm(time)"]
    >>> fits = {each: ip.Regression(each, cattle).fit("ml") for each in formulas}
    >>> ip.compare(fits, by="bic").index[0]
    'weight ~ id * fbm(time)'
    """
    require_choice("by", by, criteria.CRITERIA)
    named = _named(fits)
    positions = match_rows({name: fit.model for name, fit in named.items()})
    for name, fit in named.items():
        if criteria.interpolates(fit):
            raise InputError(
                f"{name!r} interpolates the data, so neither its likelihood nor its LOO means "
                "anything. Leave it out, fit by nuts, or use cross_validate."
            )
    if isinstance(next(iter(named.values())), CrossValidation):
        table = _rank_held_out(named, positions, by)
    elif by == "loo":
        scores = {name: _in_order(fit, positions[name]) for name, fit in named.items()}
        table = criteria.rank_by_elpd(scores)
    else:
        table = criteria.rank_by_evidence(_evidence(named), by)
    return table.assign(converged=[named[name].converged for name in table.index])


def _named(given: tuple[Any, ...]) -> dict[Any, Any]:
    only: Any = given[0] if len(given) == 1 else None
    several = isinstance(only, Iterable) and not isinstance(only, str)
    fits = list(only.values() if isinstance(only, Mapping) else only if several else given)
    for fit in fits:
        if not isinstance(fit, Fit | CrossValidation):
            raise TypeError(
                f"compare takes fits, such as model.fit() returns, not {type(fit).__name__}. "
                "Give the criterion by name, as in by='bic'."
            )
    if len(fits) < 2:
        raise InputError(f"compare needs at least two fits; got {len(fits)}.")
    if len({isinstance(fit, Fit) for fit in fits}) > 1:
        raise TypeError("compare takes fits or results of cross_validate, but not both at once.")
    if isinstance(only, Mapping):
        return dict(only)
    mixed = len({kind_of(fit.model) for fit in fits}) > 1
    named, seen = {}, Counter[str]()
    for fit in fits:
        how = f"{kind_of(fit.model)}, {fit.method}" if mixed else fit.method
        name = f"{fit.model._facts()['formula']} ({how})"
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} #{seen[name]}"] = fit
    return named


def _in_order(fit: Any, positions: np.ndarray) -> Any:
    """Give a fit's LOO, with the scores of each row's occurrences moved as that row is."""
    scores, counts = fit.loo(), getattr(fit.model, "frequencies", np.ones(len(positions)))
    places = np.repeat(np.argsort(positions), counts.astype(int))
    return replace(scores, elpd_i=scores.elpd_i[np.argsort(places, kind="stable")])


def _rank_held_out(
    named: Mapping[Any, CrossValidation], positions: Mapping[Any, np.ndarray], by: str
) -> pd.DataFrame:
    if by != "loo":
        raise InputError(f"Cross-validations are ranked by their elpd. Leave out by={by!r}.")
    (first, reference), scores = next(iter(named.items())), {}
    scored = reference.log_predictive.notna().to_numpy()
    for name, each in named.items():
        folds, densities = (s.iloc[positions[name]] for s in (each.folds, each.log_predictive))
        alike = np.array_equal(folds.factorize()[0], reference.folds.factorize()[0])
        if not (alike and np.array_equal(densities.notna(), scored)):
            raise InputError(
                f"{first!r} and {name!r} have different folds. Give the second the first's, as in "
                "cross_validate(model, folds=first.folds)."
            )
        held_out = loo.result(densities.to_numpy()[scored], np.nan, np.flatnonzero(scored))
        scores[name] = replace(held_out, se=each.scores["se"])
    known = (e._groups[positions[name]] for name, e in named.items() if e._groups is not None)
    units = next((np.unique(groups[scored], return_inverse=True)[1] for groups in known), None)
    return criteria.rank_by_elpd(scores, units).drop(columns=["p", "diag_elpd"])


def _evidence(named: Mapping[Any, Any]) -> dict[Any, criteria.Evidence]:
    for name, fit in named.items():
        criteria.require_likelihood(kind_of(fit.model), fit.method, repr(name))
    kinds = {kind_of(fit.model) for fit in named.values()}
    if "Ridge" in kinds and len(kinds) > 1:
        raise InputError(
            "Ridge integrates its intercept over a flat prior, so its likelihood has an arbitrary "
            'constant that the other models\' do not. Compare them with by="loo".'
        )
    if len(kinds) > 1:
        raise InputError(
            f"The likelihoods of {' and '.join(sorted(kinds))} treat the intercept or the trials "
            'differently. Compare them with by="loo".'
        )
    return {name: criteria.evidence(fit) for name, fit in named.items()}
