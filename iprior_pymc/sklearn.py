"""Estimators for scikit-learn, which is installed with the extra ``iprior_pymc[sklearn]``."""

from collections.abc import Mapping
from datetime import date
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

import iprior_pymc as ip
from iprior_pymc.common.errors import InputError, advise
from iprior_pymc.common.options import require_choice, require_probability
from iprior_pymc.data import table
from iprior_pymc.specs.refits import default_method

__all__ = ["IPriorClassifier", "IPriorRegressor", "IPriorSelector"]

KERNELS = ("auto", "linear", *ip.kernels.RADIAL, "poly")
_COUNT_FAMILIES = ("poisson", "negative_binomial")
_NUMERIC_FAMILIES = (*_COUNT_FAMILIES, "student_t")
_ENUMERATED = 12  # columns, up to which enumeration is quicker than sampling


def _seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


class _KernelEstimator(BaseEstimator):
    """One kernel over all the columns of X, or a formula in their names."""

    def __init__(
        self,
        kernel: str = "auto",
        *,
        formula: str | None = None,
        family: str | None = None,
        method: str | None = None,
        model_options: Mapping[str, Any] | None = None,
        fit_options: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.kernel, self.formula, self.method = kernel, formula, method
        self.model_options, self.fit_options = model_options, fit_options
        self.family, self.random_state = family, random_state

    @property
    def _by_name(self) -> bool:
        """Whether the model reads X's columns itself, so that they may hold labels or dates."""
        return self.formula is not None or self.kernel == "auto"

    def _validate(self, X: Any, y: Any, **checks: Any) -> tuple[pd.DataFrame, np.ndarray]:
        if not self._by_name:
            X, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2, **checks)
        else:
            validate_data(self, X, y, skip_check_array=True)
            X = self._checked(X, ensure_min_samples=2)
            y = column_or_1d(y, warn=True)
            check_consistent_length(X, y)
        return self._frame(X), y

    def _checked(self, X: Any, **checks: Any) -> Any:
        """Check an array of numbers as scikit-learn does. The model checks labels and dates."""
        if hasattr(X, "columns"):
            return X
        values = np.asarray(X)
        objects = values.flat if values.dtype.kind == "O" else ()
        if values.dtype.kind in "USMm" or any(isinstance(v, str | bool | date) for v in objects):
            return X
        return check_array(X, ensure_all_finite="allow-nan", estimator=self, **checks)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._by_name
        return tags

    def _frame(self, X: Any) -> pd.DataFrame:
        if self._by_name and hasattr(X, "columns"):
            return table.tidy(X).set_axis(self._names(), axis=1).reset_index(drop=True)
        return pd.DataFrame(np.asarray(X), columns=self._names()).infer_objects()

    def _names(self) -> list[str]:
        if self._by_name and hasattr(self, "feature_names_in_"):
            return self.feature_names_in_.tolist()
        return [f"x{at}" for at in range(self.n_features_in_)]

    def _fit(self, kind: Any, frame: pd.DataFrame, y: Any) -> Self:
        kind = kind if self.family is None else partial(ip.GLM, family=self.family)
        require_choice("kernel", self.kernel, KERNELS)
        if self.formula is not None and "~" in self.formula:
            raise InputError(f"formula is only the part after ~; got {self.formula!r}.")
        response = "y"
        while response in table.tidy(frame).columns:
            response += "_"
        terms = "auto(.)" if self.kernel == "auto" else f"{self.kernel}(cols('x*'))"
        terms = terms if self.formula is None else self.formula
        data = frame.assign(**{response: y})
        model = kind(f"{response} ~ {terms}", data, **(self.model_options or {}))
        options = {"seed": _seed(self.random_state), "progressbar": False}
        method = self.method or default_method(model)
        self.fit_ = model.fit(method, **options | dict(self.fit_options or {}))
        return self

    def _predict(self, X: Any, **options: Any) -> pd.DataFrame:
        check_is_fitted(self)
        by_name = self._by_name
        X = self._checked(X) if by_name else X
        X = validate_data(self, X, reset=False, skip_check_array=by_name, dtype=np.float64)
        return self.fit_.predict(self._frame(X), new_groups="average", **options)


class IPriorRegressor(RegressorMixin, _KernelEstimator):
    """`iprior_pymc.Regression` as a scikit-learn regressor.

    Parameters
    ----------
    kernel : {"auto", "linear", "fbm", "se", "matern", "poly"}
        One kernel over all the columns, standardised. ``"auto"`` learns each column's relevance,
        and takes labels and dates too.
    formula : str, optional
        Used instead of `kernel`: a formula's right-hand side, such as ``"id * fbm(time)"``, in
        the names of a DataFrame's columns, or in ``x0``, ``x1``, ... for an array. A level that
        training did not see gets the average over levels.
    family : {"poisson", "negative_binomial", "student_t"}, optional
        Fit a `GLM` of this family instead.
    method : {"ml", "em", "laplace", "advi", "nuts"}, optional
        By default ``laplace`` for ``auto`` or a `family`, and otherwise ``ml``, or ``nuts`` if the
        model has priors.
    model_options, fit_options : dict, optional
        Further options of `Regression` and of its ``fit``.
    random_state : int, RandomState or None
        For ``advi`` and ``nuts``.

    Attributes
    ----------
    fit_ : RegressionFit
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the model to the rows of `X` and the responses `y`."""
        require_choice("family", self.family, (None, *_NUMERIC_FAMILIES))
        return self._fit(ip.Regression, *self._validate(X, y, y_numeric=True))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Give the posterior mean and, with `return_std`, the sd of a new observation."""
        predicted = self._predict(X, kind="response" if return_std else "mean")
        mean, sd = (predicted[name].to_numpy(copy=True) for name in ("mean", "sd"))
        return (mean, sd) if return_std else mean

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family in _COUNT_FAMILIES
        return tags


class IPriorClassifier(ClassifierMixin, _KernelEstimator):
    """`iprior_pymc.Probit` as a scikit-learn classifier.

    Parameters
    ----------
    kernel, formula, model_options, fit_options, random_state
        As for `IPriorRegressor`.
    family : {"binomial", "ordinal"}, optional
        Fit a `GLM` of this family instead. Ordinal classes take their order from an ordered
        categorical `y`, or else from their numbers. `classes_` is sorted, as scikit-learn expects.
    method : {"ep", "vem", "laplace", "advi", "nuts"}, optional
        By default ``ep``, and ``laplace`` for a `family`.

    Attributes
    ----------
    classes_ : ndarray
    fit_ : ProbitFit
        Its classes are positions in `classes_`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the model to the rows of `X` and the classes `y`."""
        declared = getattr(y.squeeze(axis=1) if isinstance(y, pd.DataFrame) else y, "dtype", None)
        frame, y = self._validate(X, y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        require_choice("family", self.family, (None, "binomial", "ordinal"))
        if self.family == "binomial" and len(self.classes_) > 2:
            raise InputError(
                f"Only binary classification is supported. A binomial response has two classes, "
                f"not {len(self.classes_)}."
            )
        order = self._order(declared) if self.family == "ordinal" else None
        return self._fit(ip.Probit, frame, pd.Categorical(codes, order, ordered=bool(self.family)))

    def _order(self, declared: Any) -> np.ndarray:
        """Give the positions in `classes_` of the ordinal classes, from the lowest up."""
        if isinstance(declared, pd.CategoricalDtype) and declared.ordered:
            return np.argsort(declared.categories.get_indexer(self.classes_))
        values = pd.to_numeric(pd.Series(self.classes_), errors="coerce")
        if values.notna().all():
            return np.argsort(values.to_numpy(float), kind="stable")
        if len(values) > 2:  # scikit-learn requires a classifier to take any text
            advise(
                f"y holds {table.listing(self.classes_.tolist())}, which were put in that order. "
                "Give theirs with pd.Categorical(..., categories=[...], ordered=True)."
            )
        return np.arange(len(values))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.family != "binomial"
        # One function cannot separate classes that have no order, as those of the checks have not.
        tags.classifier_tags.poor_score = self.family == "ordinal"
        return tags

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the probability of each of `classes_`, averaged over the posterior."""
        predicted = self._predict(X)
        if self.family == "binomial":
            return np.column_stack([1 - predicted["mean"], predicted["mean"]])
        predicted = predicted.reindex(columns=range(len(self.classes_)), fill_value=0.0)
        return predicted.to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        """Give each row's most probable class, or NaN for a row with a missing value."""
        probabilities = self.predict_proba(X)
        labels = self.classes_[probabilities.argmax(axis=1)]
        if (incomplete := np.isnan(probabilities).any(axis=1)).any():
            labels = labels.astype(float if labels.dtype.kind in "iuf" else object)
            labels[incomplete] = np.nan
        return labels


class IPriorSelector(SelectorMixin, BaseEstimator):
    """`iprior_pymc.Selection` as a scikit-learn feature selector, for numbers or two classes.

    Parameters
    ----------
    threshold : float
        The least inclusion probability of a column that is kept. The default gives the median
        probability model.
    method : {"auto", "exact", "gibbs"}
        ``"auto"`` enumerates up to 12 columns, and samples beyond that or for two classes.
    model_options, fit_options : dict, optional
        Further options of `Selection.from_arrays`, such as ``prior``, and of its ``fit``, such
        as ``two_stage``. They name the columns ``x0``, ``x1``, and so on.
    random_state : int, RandomState or None

    Attributes
    ----------
    inclusion_ : ndarray
        Each column's posterior probability of being in the model.
    fit_ : SelectionFit
    """

    def __init__(
        self,
        threshold: float = 0.5,
        *,
        method: str = "auto",
        model_options: Mapping[str, Any] | None = None,
        fit_options: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.threshold, self.method, self.random_state = threshold, method, random_state
        self.model_options, self.fit_options = model_options, fit_options

    def fit(self, X: Any, y: Any) -> Self:
        """Find the inclusion probability of each column of `X`, as a predictor of `y`."""
        require_probability("threshold", self.threshold)
        require_choice("method", self.method, ("auto", "exact", "gibbs"))
        X, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        model = ip.Selection.from_arrays(X, y, **(self.model_options or {}))
        method = self.method
        if method == "auto":
            method = "exact" if X.shape[1] <= _ENUMERATED and model.family != "probit" else "gibbs"
        options = {"seed": _seed(self.random_state), "progressbar": False}
        self.fit_ = model.fit(method, **options | dict(self.fit_options or {}))
        self.inclusion_ = self.fit_.inclusion.to_numpy(copy=True)
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.inclusion_ >= self.threshold

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
