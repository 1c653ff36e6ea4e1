"""Fitting and ranking every hierarchical model within a formula."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from iprior_pymc.common.display import Displayed
from iprior_pymc.common.errors import ConvergenceWarning, InputError, warn
from iprior_pymc.common.options import require_choice
from iprior_pymc.comparing import criteria
from iprior_pymc.data import table
from iprior_pymc.models.regression import Regression
from iprior_pymc.specs import refits
from iprior_pymc.specs.base import State, kind_of
from iprior_pymc.specs.kernel import KernelModel
from iprior_pymc.specs.submodels import Term, with_terms, write_formula

MAX_MODELS = 500


class _Fits(Mapping[str, Any]):
    """Fits by formula, each rebuilt on first use, so that unused ones hold no large matrix."""

    def __init__(self, kind: type[KernelModel], held: dict[str, tuple[State, xr.DataTree]]) -> None:
        self._kind, self._held = kind, held
        self._built: dict[str, Any] = {}

    def __getitem__(self, formula: str) -> Any:
        if formula not in self._built:
            state, results = self._held[formula]
            with refits.quiet():
                self._built[formula] = self._kind._from_state(state)._make_fit(results)
        return self._built[formula]

    def __iter__(self) -> Iterator[str]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)

    def __repr__(self) -> str:
        return f"<{len(self)} fits: {table.listing(list(self), 3)}>"


@dataclass(frozen=True, repr=False, eq=False)
class InteractionSearch(Displayed):
    """The result of `search_interactions`.

    Attributes
    ----------
    table : pandas.DataFrame
        As from `compare`, with a row for each model, named by its formula, and the best first.
    fits : mapping of str to Fit
        By the same names, in the same order.
    terms : pandas.DataFrame
        Whether each model (row) holds each term (column).
    by : str
        The criterion.
    notes : list of str
    """

    table: pd.DataFrame
    fits: Mapping[str, Any]
    terms: pd.DataFrame
    by: str
    notes: list[str]

    @property
    def best(self) -> Any:
        """The fit of the first model."""
        return self.fits[self.table.index[0]]

    def _display(self) -> tuple[str, dict[str, str], pd.DataFrame]:
        best = self.best
        facts = {
            "models": f"{len(self.table)} of {type(best.model).__name__}, by {best.method}",
            "rows": f"{len(best.model.y):,}",
            "ranked by": self.by,
        }
        notes = {"notes": " ".join(self.notes)} if self.notes else {}
        # Log scores differ in their decimals, however large they are.
        logs = self.table.filter(regex="^(log_likelihood|aic|bic|elpd)").map("{:.2f}".format)
        shown = self.table.assign(**logs, weight=self.table["weight"].map("{:.3f}".format))
        return "Interaction search", facts | notes, shown


def search_interactions(
    formula: str | KernelModel,
    data: Any = None,
    *,
    model: type[KernelModel] | None = None,
    by: str = "bic",
    always: str | Sequence[str] = (),
    method: str | None = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    progressbar: bool = True,
    fit_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> InteractionSearch:
    """Fit every hierarchical model within a formula, on the same rows, and rank them.

    A model is hierarchical if each of its interactions comes with all the formula's lower-order
    terms that it contains. The intercept alone is one. There may be at most 500.

    Parameters
    ----------
    formula : str, Regression, Probit or GLM
        The largest model.
    data : pandas.DataFrame
        Left out if `formula` is a model.
    model : type, optional
        `Regression`, the default, `Probit` or `GLM`.
    by : {"bic", "aic", "likelihood", "loo"}
        As in `compare`. The others favour needless terms more often than BIC does.
    always : str or sequence of str
        Terms that are in every model, named as in the largest model's ``terms``.
    method : str, optional
        By default ``ml`` or ``ep``, but ``nuts`` to rank a regression that has priors by LOO.
    seed : int, optional
    n_jobs : int, optional
        The number of joblib workers; -1 is all cores.
    progressbar : bool
    fit_options : mapping, optional
        Further options of ``fit``.
    **options
        The model's options, such as ``interactions`` or ``trials``.

    Returns
    -------
    InteractionSearch
        With a ``table``, the ``fits`` and the ``best`` of them.

    Examples
    --------
    >>> search = ip.search_interactions("conc ~ age * lot", ip.datasets.load("igf"))
    >>> len(search.table), search.table.index[0]
    (5, 'conc ~ 1')
    """
    require_choice("by", by, criteria.CRITERIA)
    full = _largest(formula, data, model, options)
    kind = kind_of(full)
    method = method or (
        refits.default_method(full) if by == "loo" else criteria.LIKELIHOOD_METHODS[kind][0]
    )
    if by != "loo":
        criteria.require_likelihood(kind, method, "The search")
    subsets = {write_formula(full.design, each): each for each in _hierarchies(full, always)}
    found = refits.fit_each(
        ((with_terms(full, terms), (by,)) for terms in subsets.values()),
        _read,
        {**(fit_options or {}), "method": method, "seed": seed},
        total=len(subsets),
        n_jobs=n_jobs,
        progressbar=progressbar,
    )
    scores, held = (dict(zip(subsets, part, strict=True)) for part in zip(*found, strict=True))
    unscored = [name for name, score in scores.items() if score is None]
    scores = {name: score for name, score in scores.items() if score is not None}
    if not scores:
        raise InputError("Every model interpolates the data. Fit by nuts, with by='loo'.")
    ranked = criteria.rank_by_elpd(scores) if by == "loo" else criteria.rank_by_evidence(scores, by)
    ranked = ranked.reindex([*ranked.index, *unscored]).assign(rank=range(len(subsets)))
    ranked["weight"] = ranked["weight"].fillna(0.0)
    held = {name: held[name] for name in ranked.index}
    ranked["converged"] = [bool(results.attrs["converged"]) for _, results in held.values()]
    notes = []
    if failed := ranked.index[~ranked["converged"]].tolist():
        notes = [f"{len(failed)} model(s) did not converge: {table.listing(failed, 3)}."]
        if unscored:
            notes.append("Those that interpolate the data have no score, and come last.")
        warn(" ".join(notes), ConvergenceWarning)
    within = [[term in subsets[name] for term in full.design.terms] for name in held]
    terms = pd.DataFrame(within, ranked.index, full.terms)
    return InteractionSearch(ranked, _Fits(type(full), held), terms, by, notes)


def _largest(formula: Any, data: Any, model: Any, options: Mapping[str, Any]) -> KernelModel:
    if isinstance(formula, KernelModel):
        if data is not None or model is not None or options:
            raise TypeError("A model already has its data and options: give them to it instead.")
        return formula
    model = Regression if model is None else model
    if not (
        isinstance(formula, str) and isinstance(model, type) and issubclass(model, KernelModel)
    ):
        raise TypeError(
            "search_interactions takes a Regression or a Probit or a GLM, or a formula with "
            "one of those classes as model=. Selection has hierarchy=True for this."
        )
    return model(formula, data, **options)  # type: ignore[call-arg]


def _hierarchies(model: KernelModel, always: str | Sequence[str]) -> list[list[Term]]:
    """List the sets of terms that are closed under marginality, the smaller first."""
    terms, forced = model.design.terms, []
    for name in [always] if isinstance(always, str) else always:
        require_choice("always", name, model.terms)
        forced.append(set(terms[model.terms.index(name)]))
    sets: list[list[Term]] = [[]]
    for term in terms:  # lower orders come first, so a term's margins have been decided
        margins = {other for other in terms if set(other) < set(term)}
        grown = [[*each, term] for each in sets if margins.issubset(each)]
        sets = grown if any(each.issuperset(term) for each in forced) else sets + grown
        if len(sets) > MAX_MODELS:
            raise InputError(
                f"{model.formula.text} holds more than {MAX_MODELS} hierarchical models, which is "
                "the limit. Drop terms, hold some in with always=, or use Selection."
            )
    return sorted(sets, key=len)


def _read(fit: Any, by: str) -> tuple[Any, tuple[State, xr.DataTree]]:
    held = fit.model._state(), fit._results
    if criteria.interpolates(fit):
        return None, held
    return fit.loo() if by == "loo" else criteria.evidence(fit), held
