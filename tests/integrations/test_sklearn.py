import itertools
import pickle

import numpy as np
import pytest

pytest.importorskip("sklearn")

from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import malstm
from malstm.errors import InputError
from malstm.integrations.sklearn import (
    PairClassifier,
    PairRegressor,
    PairVectorizer,
    SentenceVectorizer,
)

NOUNS, VERBS = ["man", "woman", "dog", "service"], ["approved", "denied"]
TEXTS = [f"{article} {n} is {v}" for article in ("a", "the") for n in NOUNS for v in VERBS]
PAIRS = list(itertools.product(TEXTS[:8], TEXTS[8:]))
SAME_NOUN, SAME_VERB = np.array([np.char.equal(a.split(), b.split())[1::2] for a, b in PAIRS]).T
GRADES = 1 + 2 * SAME_NOUN + 2 * SAME_VERB
PAPER = {"recipe": "paper", "hidden": 8, "epochs": 40, "options": {"optimiser": "adam"}}
FOLDS = KFold(2, shuffle=True, random_state=0)


@pytest.mark.parametrize(
    "estimator_class", [SentenceVectorizer, PairVectorizer, PairRegressor, PairClassifier]
)
def test_estimators_pass_sklearn_api_checks(estimator_class):
    for check in [
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_valid_tag_types,
        estimator_checks.check_mixin_order,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
    ]:
        check(estimator_class.__name__, estimator_class())
    assert is_regressor(estimator_class()) == (estimator_class is PairRegressor)
    assert is_classifier(estimator_class()) == (estimator_class is PairClassifier)
    with pytest.raises(NotFittedError):
        getattr(
            estimator_class(), "transform" if hasattr(estimator_class, "transform") else "predict"
        )(PAIRS)


def test_vectorizer_works_in_pipeline_grid_search(model, untied, tmp_path):
    untied.save(tmp_path / "untied")
    labels = [text.split()[-1] for text in TEXTS]
    search = GridSearchCV(
        make_pipeline(SentenceVectorizer(), LogisticRegression(alpha=0.01)),
        {"sentencevectorizer__model": [model, tmp_path / "untied"]},
        cv=2,
        error_score="raise",
    ).fit(TEXTS, labels)
    assert list(pickle.loads(pickle.dumps(search)).predict(TEXTS)) == labels


def test_vectorizer_returns_model_embeddings(untied):
    embeddings = clone(SentenceVectorizer(untied, side="document")).fit_transform(np.array(TEXTS))
    np.testing.assert_array_equal(embeddings, untied.encode_document(TEXTS))
    expected = malstm.load().encode(TEXTS)
    np.testing.assert_array_equal(SentenceVectorizer().fit_transform(TEXTS), expected)


def test_column_transformer_preserves_row_order_and_names(model):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(PAIRS[:2], columns=["a", "b"], index=[7, 2])
    columns = make_column_transformer(
        (SentenceVectorizer(model), "a"),
        (SentenceVectorizer(model), ["b"]),
        (PairVectorizer(model, signed=True), ["a", "b"]),
    )
    output = columns.set_output(transform="pandas").fit_transform(frame)
    u, v = model.encode(frame["a"]), model.encode(frame["b"])
    np.testing.assert_array_equal(output, np.hstack([u, v, abs(u - v), u * v, u - v]))
    assert list(output.index) == [7, 2]
    assert output.columns[-1] == f"pairvectorizer__difference{model.dimensions - 1}"


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_reordered_frame_columns_are_rejected(untied, library):
    frame = pytest.importorskip(library).DataFrame({"query": TEXTS[:8], "answer": TEXTS[8:]})
    features = PairVectorizer(untied).fit(frame)
    u, v = untied.encode_query(TEXTS[:8]), untied.encode_document(TEXTS[8:])
    np.testing.assert_array_equal(features.transform(frame), np.hstack([abs(u - v), u * v]))
    with pytest.raises(ValueError, match="same order"):
        features.transform(frame[["answer", "query"]])


def test_regressor_matches_train():
    regressor = PairRegressor(**PAPER, seed=3).fit(PAIRS, GRADES)
    rows = [(a, b, float(grade)) for (a, b), grade in zip(PAIRS, GRADES, strict=True)]
    model = malstm.train(rows, recipe="paper", hidden=8, epochs=40, optimiser="adam", seed=3)
    np.testing.assert_array_equal(regressor.predict(PAIRS), model.score(*zip(*PAIRS, strict=True)))
    assert regressor.model_.scale == (1, 5)


def test_grid_search_selects_effective_learning_rate():
    grid = {"pairregressor__learning_rate": [1e-7, 1e-2]}
    search = GridSearchCV(
        make_pipeline(PairRegressor(**PAPER)), grid, cv=FOLDS, error_score="raise"
    )
    search.fit(PAIRS, GRADES)
    assert search.best_params_ == {"pairregressor__learning_rate": 1e-2}
    assert search.score(PAIRS, GRADES) > 0.5


@pytest.mark.parametrize(
    "names",
    [(0, 1), (False, True), (-1, 1), ("no", "yes"), ("not duplicate", "duplicate")],
    ids=str,
)
def test_positive_class_is_independent_of_label_order(names):
    y = np.array(names)[SAME_VERB.astype(int)]
    classifier = PairClassifier(**PAPER, learning_rate=1e-2).fit(PAIRS, y)
    predicted = classifier.predict(PAIRS)
    assert predicted.dtype == y.dtype
    assert (predicted == y).mean() > 0.9
    positive_probabilities = classifier.predict_proba(PAIRS)[
        :, list(classifier.classes_).index(names[1])
    ]
    np.testing.assert_array_equal(
        positive_probabilities, classifier.model_.score(*zip(*PAIRS, strict=True))
    )


def test_cross_validation_fine_tunes_each_fold(model):
    options = {"start": model, "epochs": 10, "learning_rate": 1e-2}
    aucs = cross_val_score(PairClassifier(**options), PAIRS, SAME_NOUN, cv=FOLDS, scoring="roc_auc")
    pairs = malstm.Pairs(*map(list, zip(*PAIRS, strict=True)), SAME_NOUN)
    expected = [
        malstm.evaluate(malstm.train(pairs.take(rows), **options), pairs.take(test_rows))["auc"]
        for rows, test_rows in FOLDS.split(PAIRS)
    ]
    np.testing.assert_allclose(aucs, expected)


def test_multiclass_predictions_keep_label_type(model):
    y = np.where(SAME_VERB, np.where(SAME_NOUN, 10, 2), 7)  # as strings, they sort differently
    classifier = PairClassifier(start=model, epochs=10, learning_rate=1e-2).fit(PAIRS, y)
    assert list(classifier.classes_) == [2, 7, 10]
    names = classifier.model_.classify(*zip(*PAIRS, strict=True))
    assert classifier.predict(PAIRS).tolist() == list(map(int, names))
    assert classifier.score(PAIRS, y) > 0.8


@pytest.mark.parametrize(
    ("estimator", "X", "y", "message"),
    [
        (SentenceVectorizer(), PAIRS, None, "one text in each row"),
        (SentenceVectorizer(), "a man", None, "one text in each row"),
        (SentenceVectorizer(), ["a man", float("nan")], None, "position 1"),
        (SentenceVectorizer(model=object()), TEXTS, None, "expected a malstm model"),
        (PairRegressor(), TEXTS, GRADES[:16], "two texts in each row"),
        (PairRegressor(), [("a", "b"), ("c",)], [1, 2], "two texts in each row"),
        (PairRegressor(), PAIRS, GRADES[1:], "expected 64 values"),
        (PairRegressor(), PAIRS[:2], [1, np.nan], "position 1"),
        (PairRegressor(options={"seed": 1}), PAIRS, GRADES, "parameter of its own"),
        (PairClassifier(), PAIRS, np.ones(64), "two or more classes"),
    ],
)
def test_invalid_input_is_named_in_error(estimator, X, y, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(X, y)


def convert_numbers(estimator_class):
    """Return a subclass that reads the two numeric columns of scikit-learn's checks as words."""

    class NumericEstimator(estimator_class):
        def _validate_columns(self, X, *, reset=False):
            indices = np.abs(np.asarray(X, float) * 7).astype(int) % len(TEXTS)
            return super()._validate_columns(np.array(TEXTS)[indices], reset=reset)

        def __sklearn_tags__(self):
            tags = super().__sklearn_tags__()
            if tags.classifier_tags:
                tags.classifier_tags.poor_score = True
            if tags.regressor_tags:
                tags.regressor_tags.poor_score = True
            return tags

    return NumericEstimator


@pytest.mark.parametrize(
    ("estimator_class", "check"),
    [
        (PairClassifier, estimator_checks.check_classifiers_train),
        (PairClassifier, estimator_checks.check_classifiers_classes),
        *itertools.product(
            [PairVectorizer, PairRegressor, PairClassifier],
            [estimator_checks.check_n_features_in, estimator_checks.check_fit_idempotent],
        ),
    ],
)
def test_estimators_pass_sklearn_data_checks(model, estimator_class, check):
    options = (
        {"model": model} if estimator_class is PairVectorizer else {"start": model, "epochs": 1}
    )
    check(estimator_class.__name__, convert_numbers(estimator_class)(**options))


@pytest.mark.parametrize("X", [TEXTS, np.array(TEXTS)[:, None]])
def test_sentence_vectorizer_has_one_input_feature(model, X):
    vectorizer = SentenceVectorizer(model)
    assert not hasattr(vectorizer, "n_features_in_")
    assert make_pipeline(vectorizer).fit(X).n_features_in_ == 1


@pytest.mark.parametrize("options", [None, {"precision": 0.6}])
def test_predict_is_argmax_of_predict_proba(model, options):
    classifier = PairClassifier(start=model, epochs=1, options=options).fit(PAIRS, SAME_NOUN)
    predictions = classifier.predict(PAIRS)
    np.testing.assert_array_equal(predictions, classifier.predict_proba(PAIRS).argmax(axis=1))
    threshold = classifier.model_.threshold if options else 0.5
    scores = classifier.model_.score(*zip(*PAIRS, strict=True))
    np.testing.assert_array_equal(predictions, scores > threshold)
