"""Cross-validation, by refitting a model to each fold's training rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from iprior_pymc.common.display import Displayed
from iprior_pymc.common.errors import ConvergenceWarning, InputError, InputWarning, warn
from iprior_pymc.common.options import require_probability
from iprior_pymc.comparing.folds import Folds, make_folds
from iprior_pymc.data import table
from iprior_pymc.models.survival import Survival
from iprior_pymc.results.base import DEFAULT_PROB, Fit
from iprior_pymc.specs import refits
from iprior_pymc.specs.base import Model
from iprior_pymc.specs.kernel import KernelModel
from iprior_pymc.specs.submodels import with_terms


class _Scored(NamedTuple):
    """One fold's held-out rows: their predictions, log densities and mean losses."""

    rows: np.ndarray
    predictions: pd.DataFrame
    log_predictive: np.ndarray
    losses: pd.Series
    converged: bool
    notes: list[str]


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(Displayed):
    """The result of `cross_validate`.

    Attributes
    ----------
    scores : pandas.Series
        Over all held-out rows: ``elpd``, the sum of `log_predictive`, and its standard error
        ``se``; then ``rmse``, ``mae`` and ``coverage``, or ``error_rate``, ``brier`` and
        ``log_loss``.
    fold_scores : pandas.DataFrame
        The same for each fold, with its number of scored ``rows`` and whether it ``converged``.
    predictions : pandas.DataFrame
        Each row's out-of-fold prediction of its response, in the layout of ``predict``.
    log_predictive : pandas.Series
        The log-density that each row's response had while it was held out.
    folds : pandas.Series
        The fold that held out each row. Pass it as ``folds=`` to score another model alike.
    model : Model
    method : str
    notes : list of str
    """

    scores: pd.Series
    fold_scores: pd.DataFrame
    predictions: pd.DataFrame
    log_predictive: pd.Series
    folds: pd.Series
    model: Model
    method: str
    notes: list[str]
    _groups: np.ndarray | None

    @property
    def converged(self) -> bool:
        """Whether the fit of every fold converged."""
        return bool(self.fold_scores["converged"].all())

    def _display(self) -> tuple[str, dict[str, str], pd.DataFrame]:
        grouped = "" if self._groups is None else f", of {self._groups.max() + 1:,} whole groups"
        facts = {
            "formula": self.model._facts()["formula"],
            "folds": f"{len(self.fold_scores):,}{grouped}",
            "method": f"{self.method}, {'converged' if self.converged else 'NOT converged'}",
            "scores": ", ".join(f"{name} {value:.5g}" for name, value in self.scores.items()),
        }
        notes = {"notes": " ".join(self.notes)} if self.notes else {}
        return f"{type(self.model).__name__} cross-validation", facts | notes, self.fold_scores


def cross_validate(
    model: Any,
    folds: Any = 5,
    groups: Any = None,
    *,
    method: str | None = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    prob: float = DEFAULT_PROB,
    progressbar: bool = True,
    **options: Any,
) -> CrossValidation:
    """Score a model on held-out rows, learning everything afresh from each fold's other rows.

    Parameters
    ----------
    model : Regression, Probit, GLM, Selection or Ridge
    folds : int, str, array_like, iterable of pairs, or scikit-learn splitter
        A number of folds, over which classes and levels are spread evenly; each row's fold, as
        in `groups`; or pairs of positions, ``(training rows, held-out rows)``.
    groups : str or array_like, optional
        A column of the model, or a label for each row. A group is held out whole, and the
        standard error allows for dependence within it.
    method : str, optional
        By default the fastest: ``ml`` (but ``nuts`` if there are priors), ``ep``, ``laplace``,
        ``gibbs`` or ``exact``.
    seed : int, optional
        For the folds and the fits. None draws new folds each time.
    n_jobs : int, optional
        The number of joblib workers; -1 is all cores. ``joblib.parallel_config`` can set it too.
    prob : float
        The probability of the predictive intervals, and so the ``coverage`` to hope for.
    progressbar : bool
    **options
        Further options of ``fit``.

    Returns
    -------
    CrossValidation
        With ``scores``, ``fold_scores`` and ``predictions``.

    Examples
    --------
    >>> cattle = ip.datasets.load("cattle")
    >>> model = ip.Regression("weight ~ group * fbm(time)", cattle)
    >>> scores = ip.cross_validate(model, folds=5, groups=cattle["id"]).scores
    >>> round(scores["rmse"])
    17
    """
    if not isinstance(model, Model):
        hint = " Pass fit.model." if isinstance(model, Fit) else ""
        raise TypeError(f"cross_validate takes a model, not {type(model).__name__}.{hint}")
    require_probability("prob", prob)
    if np.max(getattr(model, "frequencies", 1)) > 1:
        raise InputError(
            "A fold would hold out every occurrence of a row at once. Use loo(), or expand the "
            "table with data.loc[data.index.repeat(weights)]."
        )
    made, method = make_folds(model, folds, groups, seed), method or refits.default_method(model)
    score: Any = _score_classes if hasattr(model, "classes") else _score_numbers
    score = _score_subjects if isinstance(model, Survival) else score
    scored: list[_Scored] = refits.fit_each(
        _tasks(model, made, prob),
        score,
        options | {"method": method, "seed": seed},
        total=len(made.names),
        n_jobs=n_jobs,
        progressbar=progressbar,
    )

    positions, index = np.concatenate([each.rows for each in scored]), model.index
    predictions = pd.concat([each.predictions for each in scored])
    if hasattr(model, "classes"):  # a fold that never saw a class gives it no chance
        predictions = predictions.reindex(columns=model.classes).fillna(0.0)
    predictions = predictions.set_axis(positions).reindex(range(len(index))).set_axis(index)
    densities = np.full(len(index), np.nan)
    densities[positions] = np.concatenate([each.log_predictive for each in scored])

    by_fold = pd.DataFrame([_total(model, made, [each]) for each in scored], made.names)
    by_fold.insert(0, "rows", [np.count_nonzero(~np.isnan(s.log_predictive)) for s in scored])
    by_fold["converged"] = [each.converged for each in scored]
    return CrossValidation(
        _total(model, made, scored),
        by_fold,
        predictions,
        pd.Series(densities, index, name="log_predictive"),
        pd.Series(made.names).reindex(made.of_row).set_axis(index),
        model,
        method,
        _report(made, scored, index),
        made.groups,
    )


def _tasks(model: Any, made: Folds, prob: float) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    for fold, name in enumerate(made.names):
        train, held = made.split(fold)
        try:
            part = _without_constants(model, train)._on_rows(train)
        except InputError as error:
            raise InputError(f"Without fold {name!r}, there is no model to fit. {error}") from None
        new, options = model._as_new(held)
        if isinstance(model, Survival):
            yield part, (held, new, options, model.cohort.rows_of(held))
        elif hasattr(model, "classes"):
            unseen = ~model.counts[train].any(axis=0)
            yield part, (held, new, options, ~model.counts[held][:, unseen].any(axis=1))
        else:
            yield part, (held, new, options, model.y[held], prob)


def _without_constants(model: Any, rows: np.ndarray) -> Any:
    """Drop the terms of any variable that is constant on these rows, whose kernel is then 0."""
    if not isinstance(model, KernelModel):
        return model
    design = model.design
    constant = {k for k, each in enumerate(design.variables) if np.ptp(each.codes[rows]) == 0}
    kept = [term for term in design.terms if constant.isdisjoint(term)]
    return with_terms(model, kept) if constant and kept else model


def _score_numbers(
    fit: Any, rows: np.ndarray, new: Any, options: dict[str, Any], y: np.ndarray, prob: float
) -> _Scored:
    predicted = fit.predict(new, "response", prob, **options)
    errors = y - predicted["mean"].to_numpy()
    inside = (predicted["lower"].to_numpy() <= y) & (y <= predicted["upper"].to_numpy())
    losses = {"rmse": np.mean(errors**2), "mae": np.abs(errors).mean(), "coverage": inside.mean()}
    densities = fit.log_predictive(new, **options).to_numpy()
    return _Scored(rows, predicted, densities, pd.Series(losses), fit.converged, fit.notes)


def _score_subjects(
    fit: Any, rows: np.ndarray, first: pd.DataFrame, options: dict[str, Any], whole: pd.DataFrame
) -> _Scored:
    """Score each subject's whole follow-up. A censored time has no error to measure."""
    densities, losses = fit.log_predictive(whole, **options).to_numpy(), pd.Series(dtype=float)
    return _Scored(rows, fit.predict(first, **options), densities, losses, fit.converged, fit.notes)


def _score_classes(
    fit: Any, rows: np.ndarray, new: pd.DataFrame, options: dict[str, Any], known: np.ndarray
) -> _Scored:
    """Predict every row, and score those whose class is `known` to the fit."""
    predicted = fit.predict(new, **{key: each for key, each in options.items() if key != "trials"})
    densities, losses = np.full(len(rows), np.nan), pd.Series(dtype=float)
    if known.any():
        options = {key: each[known] if np.ndim(each) else each for key, each in options.items()}
        densities[known] = fit.log_predictive(new[known], **options)
        losses = fit.score(new[known], **options)
    return _Scored(rows, predicted, densities, losses, fit.converged, fit.notes)


def _total(model: Any, made: Folds, scored: list[_Scored]) -> pd.Series:
    """Pool folds' scores, counting each trial once."""
    kept = [each.rows[~np.isnan(each.log_predictive)] for each in scored]
    densities = np.concatenate([each.log_predictive for each in scored])
    densities, rows = densities[~np.isnan(densities)], np.concatenate(kept)
    if not len(rows):
        return pd.Series({"elpd": np.nan, "se": np.nan})
    sums = np.bincount(
        np.unique(rows if made.groups is None else made.groups[rows], return_inverse=True)[1],
        densities - densities.mean(),
    )
    sizes = [model.counts[each].sum() if hasattr(model, "classes") else len(each) for each in kept]
    losses = pd.DataFrame([each.losses for each in scored]).mul(sizes, axis=0).sum() / sum(sizes)
    if "rmse" in losses:
        losses["rmse"] **= 0.5
    se = np.linalg.norm(sums) if len(sums) > 1 else np.nan
    return pd.Series({"elpd": densities.sum(), "se": se, **losses}, name="score")


def _report(made: Folds, scored: list[_Scored], index: pd.Index) -> list[str]:
    """Warn of folds that did not converge and of rows that have no score."""
    notes = []
    if failed := [at for at, each in enumerate(scored) if not each.converged]:
        names = table.listing(made.names[failed])
        notes.append(" ".join([f"Fold(s) {names} did not converge.", *scored[failed[0]].notes]))
        warn(notes[-1], ConvergenceWarning)
    lost = np.concatenate([each.rows[np.isnan(each.log_predictive)] for each in scored])
    if len(lost):
        notes.append(
            f"{len(lost):,} row(s) have no score, since no training row of their fold has their "
            f"class: {table.listing(index[np.sort(lost)])}."
        )
        warn(notes[-1], InputWarning)
    return notes
