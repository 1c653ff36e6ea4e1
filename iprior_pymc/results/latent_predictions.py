"""What a fitted probit model or GLM says about any rows: predictions, densities and classes."""

from collections.abc import Callable
from functools import partial
from typing import Any, override

import numpy as np
import pandas as pd

from iprior_pymc.common.errors import InputError
from iprior_pymc.common.options import require_choice, require_count, require_probability
from iprior_pymc.common.rows import distinct
from iprior_pymc.data import missing, table
from iprior_pymc.design import effects
from iprior_pymc.design.terms import Inputs, take
from iprior_pymc.engines.function import Part
from iprior_pymc.engines.latent import predictive, training
from iprior_pymc.engines.latent.function import DRAWS, LatentFunction
from iprior_pymc.engines.latent.marginals import Marginals
from iprior_pymc.results import scores
from iprior_pymc.results.base import DEFAULT_PROB
from iprior_pymc.results.latent import LatentFit


def _by_row(
    function: LatentFunction,
    rows: tuple[Inputs, Part, np.ndarray],
    draws: int,
    report: Callable[[Marginals, np.ndarray], np.ndarray],
    own: np.ndarray,
    shape: tuple[int, ...] = (),
) -> np.ndarray:
    """Report on each distinct row once, given its `own` columns. The result is (rows, *shape)."""
    require_count("draws", draws)
    inputs, part, offset = rows
    if not len(offset):
        return np.empty((0, *shape))
    columns = (c for each in (*inputs, offset, own) for c in each.reshape(len(each), -1).T)
    examples, copies = distinct(columns)
    found, own = np.empty((len(examples), *shape)), own[examples]
    for at in function.marginals(take(inputs, examples), part, offset[examples], draws):
        found[at.batch.rows] = report(at, own)
    return found[copies]


def _by_class(summary: np.ndarray, index: pd.Index, classes: Any) -> pd.DataFrame:
    columns = pd.MultiIndex.from_product([effects.STATISTICS, classes])
    return pd.DataFrame(summary.reshape(len(index), len(columns)), index, columns)


class LatentPredictor(LatentFit):
    """The predictions of a `LatentFit`."""

    @missing.in_place
    def predict(
        self,
        new: pd.DataFrame | None = None,
        kind: str = "mean",
        prob: float | None = None,
        *,
        new_groups: str = "error",
        offset: Any = None,
        trials: Any = None,
        draws: int = DRAWS,
        augment: bool = True,
    ) -> pd.DataFrame:
        """Predict the mean response or each class's probability, a new observation, or f.

        Parameters
        ----------
        new : pandas.DataFrame, optional
            By default the training rows. A row with a missing value gives NaN.
        kind : {"mean", "response", "link"}
            The mean of a binomial response is the probability of the event, and a new response is
            a count of events. An ordinal response counts the classes from 0.
        prob : float, optional
            The probability of the intervals; by default 0.9. One for counts covers at least that.
        new_groups : {"error", "average"}
            For a level that training did not see, ``"average"`` averages over the seen ones, and
            their spread enters the interval.
        offset, trials : str, float or array_like, optional
            By default the model's own columns, read from `new`.
        draws : int
            The most posterior draws to use, after ``nuts`` or ``advi``.
        augment : bool
            Whether a new input brings a weight of its own to each smooth term, as in `Regression`.

        Returns
        -------
        pandas.DataFrame
            Columns ``mean``, ``sd``, ``lower`` and ``upper``, with the index of `new`. The mean of
            a `Probit` or an ordinal response has one column for each class, named by its label.
            With `prob`, ``result["mean"]`` is that table, beside the other three. The link of
            more than two classes has that layout too.
        """
        require_choice("kind", kind, ("mean", "response", "link"))
        require_probability("prob", level := DEFAULT_PROB if prob is None else prob)
        model, family, classes = self.model, self.model.family, self._classes
        if kind == "response" and family.functions > 1:
            raise InputError("Unordered classes have no interval. Use classify, or the mean.")
        frame, inputs, shift = self._rows(new, new_groups, offset)
        sizes = np.ones(len(frame))
        if kind == "response":
            is_own = new is None and trials is None
            sizes = model.trials if is_own else model._new_trials(frame, trials)
        known = sizes[None] if kind == "link" else model._known(frame, sizes)

        def report(function: LatentFunction, of_rows: Any, *shape: int) -> np.ndarray:
            return _by_row(
                function, (inputs, Part.whole(augment), shift), draws, of_rows, known.T, shape
            )

        def summarise(at: Marginals, own: np.ndarray) -> np.ndarray:
            if kind == "link":
                return at.summary(family.contrasts, level).swapaxes(0, 1)
            if kind == "mean":
                return predictive.of_mean(family, at, own.T, level).swapaxes(0, 1)
            return predictive.of_response(family, at, own.T, level).T[..., None]

        if kind != "mean" or classes is None:
            found = report(self._function, summarise, 4, len(family.contrasts))
            if family.functions == 1:
                return effects.tabulate(found.swapaxes(0, 1), frame.index)
            return _by_class(found, frame.index, classes)
        if prob is None or self._predictor is not self._function:
            means = report(
                self._predictor,
                lambda at, own: predictive.expected(family, at, own.T),
                len(classes),
            )
        if prob is None:
            return pd.DataFrame(means, frame.index, classes)
        found = report(self._function, summarise, 4, len(classes))
        if self._predictor is not self._function:  # the sd is then a root mean square error
            mean, sd, lower, upper = found.swapaxes(0, 1)
            found = np.hstack(
                [means, np.hypot(sd, mean - means), np.fmin(lower, means), np.fmax(upper, means)]
            )
        return _by_class(found, frame.index, classes)

    @missing.in_place_with_response
    def log_predictive(
        self,
        new: pd.DataFrame,
        *,
        new_groups: str = "error",
        offset: Any = None,
        trials: Any = None,
        draws: int = DRAWS,
        augment: bool = True,
    ) -> pd.Series:
        """Give the log-density of each new row's response, averaged over the posterior.

        Parameters
        ----------
        new : pandas.DataFrame
            Rows that include the response.
        new_groups, offset, trials, draws, augment
            As in `predict`.

        Returns
        -------
        pandas.Series
        """
        model, (frame, inputs, shift) = self.model, self._rows(new, new_groups, offset)
        table.require_columns(model.formula.response.columns, frame.columns)
        rows, report = (
            (inputs, Part.whole(augment), shift),
            partial(predictive.log_density, model.family),
        )
        logs = _by_row(self._predictor, rows, draws, report, model._new_responses(frame, trials))
        return pd.Series(logs, frame.index, name="log_predictive")

    def residuals(self, seed: int | None = 0) -> pd.Series:
        """Give randomised quantile residuals, which are standard normal if the model is right.

        Parameters
        ----------
        seed : int, optional
            For the random part, which smooths the steps between possible responses.

        Returns
        -------
        pandas.Series
            Positive for a response above its prediction; among unordered classes, for one that
            was predicted to be unlikely.
        """
        model, (_, inputs, shift) = self.model, self._rows(None, "error", None)
        responses = model.problem.responses
        uniforms, residuals = np.empty((2, len(responses)))
        copies = training.distinct_rows(model.unit_of_row, responses)[2]
        order = np.argsort(copies, kind="stable")  # not the rows' own
        uniforms[order] = np.random.default_rng(seed).random(len(order))
        for at in self._function.marginals(inputs, Part(augment=False), shift, DRAWS):
            residuals[at.batch.rows] = predictive.quantile_residuals(
                model.family, at, responses, uniforms
            )
        return pd.Series(residuals, model.index, name="residual")

    @override
    def _even_residuals(self) -> pd.Series:
        return self.residuals().rename("randomised quantile residual")

    def _require_classes(self, name: str) -> list[Any]:
        if self._classes is None:
            raise InputError(f"{name} needs an ordinal response. Use predict or log_predictive.")
        return self._classes

    @missing.in_place
    def classify(self, new: pd.DataFrame | None = None, **options: Any) -> pd.Series:
        """Give each row's most probable class, for a `Probit` or an ordinal response.

        Parameters
        ----------
        new : pandas.DataFrame, optional
        **options
            ``new_groups``, ``offset``, ``draws`` and ``augment``, as in `predict`.

        Returns
        -------
        pandas.Series
        """
        self._require_classes("classify")
        predicted = self.predict(new, "mean", None, **options)
        return scores.most_probable(predicted, self.model.formula.response.name)

    def _against_truth(
        self, new: pd.DataFrame | None, trials: Any, options: dict[str, Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the predicted probabilities and the observed counts, each as (rows, classes)."""
        self._require_classes("A score")
        model: Any = self.model
        probabilities = self.predict(new, "mean", None, **options).to_numpy()
        if new is None and trials is None:
            return probabilities, model.counts
        frame = model.data if new is None else table.tidy(new)
        table.require_columns(model.formula.response.columns, frame.columns)
        counts, weights = model._new_counts(frame, trials), model._row_options.get("weights")
        if isinstance(weights, str) and weights in frame:
            counts = counts * table.numbers(frame[weights])[:, None]
        return probabilities, counts

    @missing.dropped
    def score(
        self, new: pd.DataFrame | None = None, *, trials: Any = None, **options: Any
    ) -> pd.Series:
        """Score predicted classes against the observed ones, counting each trial once.

        Parameters
        ----------
        new : pandas.DataFrame, optional
            Rows that include the response; by default the training rows.
        trials : str, int or array_like, optional
            By default as the model was given them.
        **options
            ``new_groups``, ``offset``, ``draws`` and ``augment``, as in `predict`.

        Returns
        -------
        pandas.Series
            ``error_rate``, a fraction; ``brier``, the squared error summed over the classes, or
            that of the event alone if there are two; and ``log_loss``, in nats.
        """
        return scores.summarise(*self._against_truth(new, trials, options))

    @missing.dropped
    def confusion_matrix(
        self, new: pd.DataFrame | None = None, *, trials: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Count observed classes (rows) against predicted ones (columns); arguments as `score`."""
        classes = self._require_classes("confusion_matrix")
        return scores.confusion(*self._against_truth(new, trials, options), classes)
