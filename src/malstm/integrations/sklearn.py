"""scikit-learn transformers and estimators.

They are dataclasses because scikit-learn requires an `__init__` that only stores its parameters.
"""

import os
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.data.cells import parse_number
from malstm.data.pairs import Pairs
from malstm.errors import InputError, import_optional
from malstm.evaluation.scales import get_decision_threshold
from malstm.heads.classifier import compute_pair_features
from malstm.integrations.sources import ModelSource, resolve_model_source
from malstm.model import Model, Side
from malstm.text.tokenizer import check_texts
from malstm.training.train import train

_base: Any = import_optional("sklearn.base", extra="sklearn")
_multiclass: Any = import_optional("sklearn.utils.multiclass", extra="sklearn")
_validation: Any = import_optional("sklearn.utils.validation", extra="sklearn")


class _TextEstimator(_base.BaseEstimator):
    """`X` has one row for each sample, and `_COLUMN_COUNT` columns of text."""

    _COLUMN_COUNT = 2
    model_: Model

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.one_d_array = True, self._COLUMN_COUNT == 1
        return tags

    def _validate_columns(self, X: Any, *, reset: bool = False) -> list[list[str]]:
        """Return the columns of `X`. `reset` sets `n_features_in_` and `feature_names_in_`."""
        if not reset:
            _validation.check_is_fitted(self)
        table = np.asarray(X, object)
        if table.ndim == self._COLUMN_COUNT == 1:
            X = table = table[:, None]
        if table.shape[1:] != (self._COLUMN_COUNT,):
            expected = "one text" if self._COLUMN_COUNT == 1 else "two texts"
            raise InputError(f"expected {expected} in each row of X, got the shape {table.shape}")
        # This rejects reordered data frame columns. A single column is valid under any name.
        if reset or self._COLUMN_COUNT > 1:
            _validation.validate_data(self, X, reset=reset, skip_check_array=True)
        columns: list[list[str]] = table.T.tolist()
        for texts in columns:
            check_texts(texts)
        return columns


@dataclass(eq=False, repr=False)
class _Transformer(_base.TransformerMixin, _TextEstimator):
    model: ModelSource = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []  # the output is always float32
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Load the model. No parameter is trained."""
        self._validate_columns(X, reset=True)
        self.model_ = resolve_model_source(self.model)
        return self

    def _create_feature_names(self, *prefixes: str) -> NDArray[np.object_]:
        _validation.check_is_fitted(self)
        indices = range(self.model_.dimensions)
        return np.array([f"{prefix}{index}" for prefix in prefixes for index in indices], object)


@dataclass(eq=False, repr=False)
class SentenceVectorizer(_Transformer):
    """Transforms texts to their embeddings, (n_samples, dimensions)."""

    _COLUMN_COUNT = 1
    side: Side = "query"

    def transform(self, X: Any) -> Floats:
        (texts,) = self._validate_columns(X)
        return self.model_.encode(texts, side=self.side)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        return self._create_feature_names("malstm")


@dataclass(eq=False, repr=False)
class PairVectorizer(_Transformer):
    """Transforms pairs to the features |u - v| and u * v, and u - v if `signed`."""

    signed: bool = False

    def transform(self, X: Any) -> Floats:
        a, b = self._validate_columns(X)
        u, v = self.model_.encode_query(a), self.model_.encode_document(b)
        return compute_pair_features(u, v, signed=self.signed)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        return self._create_feature_names("distance", "product", *["difference"] * self.signed)


@dataclass(eq=False, repr=False, kw_only=True)
class _PairEstimator(_TextEstimator):
    """The parameters are options of `malstm.train`, and `options` holds any other ones."""

    recipe: Literal["tune", "paper"] = "tune"
    start: ModelSource = None
    vectors: str | os.PathLike[str] | None = None
    hidden: int | None = None
    tied: bool = True
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    options: dict[str, Any] | None = None

    def _train_model(self, pairs: Pairs, **defaults: Any) -> Self:
        parameters = self.get_params(deep=False)
        options = parameters.pop("options") or {}
        if duplicates := parameters.keys() & options.keys():
            raise InputError(
                f"{min(duplicates)!r} is a parameter of its own; remove it from `options`"
            )
        self.model_ = train(pairs, **parameters, **defaults | options)
        return self


class PairRegressor(_base.RegressorMixin, _PairEstimator):
    """Trains on graded pairs, and predicts scores in label units."""

    def fit(self, X: Any, y: Any) -> Self:
        a, b = self._validate_columns(X, reset=True)
        scores = _validation.column_or_1d(y, dtype=np.float64, warn=True)
        return self._train_model(Pairs(a, b, scores))

    def predict(self, X: Any) -> NDArray[np.float64]:
        a, b = self._validate_columns(X)
        return self.model_.score(a, b)


class PairClassifier(_base.ClassifierMixin, _PairEstimator):
    """Labels that parse as no and yes train the score. Any other labels train a classifier."""

    def fit(self, X: Any, y: Any) -> Self:
        a, b = self._validate_columns(X, reset=True)
        y = _validation.column_or_1d(y, warn=True)
        _multiclass.check_classification_targets(y)
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"expected two or more classes, got one class: {self.classes_}")
        if (positive_index := self._find_positive_index()) is None:
            return self._train_model(Pairs(a, b, classes=[str(label) for label in y]))
        # The paper recipe's score is a probability only when it is calibrated.
        pairs = Pairs(a, b, (class_indices == positive_index).astype(np.float64))
        return self._train_model(pairs, calibrate=self.recipe == "paper")

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the argmax of `predict_proba`."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        labels: NDArray[Any] = self.classes_[class_indices]
        return labels

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Return (n_samples, n_classes), ordered as `classes_`. The positive column is the score.

        With the option `precision`, scores are rescaled so that the model's threshold maps to 0.5.
        """
        a, b = self._validate_columns(X)
        if (positive_index := self._find_positive_index()) is None:
            order = [self.model_.classes.index(str(label)) for label in self.classes_]
            return self.model_.class_probabilities(a, b)[:, order]
        scores = self.model_.score(a, b)
        if (self.options or {}).get("precision") is not None:
            scores = np.interp(scores, [0, get_decision_threshold(self.model_), 1], [0, 0.5, 1])
        return np.column_stack([1 - scores, scores] if positive_index else [scores, 1 - scores])

    def _find_positive_index(self) -> int | None:
        """Return the index in `classes_` of the label for a match, or None unless no and yes."""
        values = [parse_number(str(label)) for label in self.classes_]
        return values.index(1) if values in ([0, 1], [1, 0], [-1, 1]) else None
