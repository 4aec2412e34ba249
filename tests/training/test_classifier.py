import sys

import numpy as np
import pytest
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from malstm.errors import InputError, MissingExtraError
from malstm.heads.classifier import compute_pair_features
from malstm.training.heads import classifier as classifier_module
from malstm.training.heads.classifier import fit_classifier


def make_relation_data(row_count, seed=0, noise=0.0):
    """Return (u, v, classes), where the class is the binned difference of the first components."""
    rng = np.random.default_rng(seed)
    u, v = rng.normal(size=(2, row_count, 3)).astype(np.float32)
    difference = u[:, 0] - v[:, 0] + rng.normal(0, noise, row_count)
    return (
        u,
        v,
        np.array(["less", "equal", "greater"])[np.digitize(difference, [-0.6, 0.6])].tolist(),
    )


def predict_classes(classifier, u, v):
    return np.array(classifier.classes)[classifier.predict_probabilities(u, v).argmax(axis=1)]


@pytest.mark.parametrize("signed", [False, True])
def test_predictions_match_sklearn_svc(monkeypatch, signed):
    monkeypatch.setattr(classifier_module, "C_GRID", (3.0,))
    u, v, classes = make_relation_data(300, noise=0.4)
    classifier = fit_classifier(u, v, classes, signed=signed, seed=0)
    reference = OneVsRestClassifier(SVC(C=3, gamma=1))
    reference.fit(compute_pair_features(u, v, signed=signed) * classifier.scales, classes)
    u, v, _ = make_relation_data(500, seed=1)
    expected = reference.predict(compute_pair_features(u, v, signed=signed) * classifier.scales)
    assert (predict_classes(classifier, u, v) == expected).mean() >= 0.998


def test_only_signed_features_are_asymmetric():
    unsigned, signed = (
        fit_classifier(*make_relation_data(300), signed=s, seed=0) for s in (False, True)
    )
    u, v, classes = make_relation_data(300, seed=1)
    assert unsigned.predict_probabilities(u, v) == pytest.approx(
        unsigned.predict_probabilities(v, u)
    )
    assert (predict_classes(signed, u, v) == classes).mean() > 0.9


@pytest.mark.parametrize("row_count", [900, 8000])
def test_probabilities_are_calibrated(monkeypatch, row_count):
    monkeypatch.setattr(classifier_module, "LANDMARK_COUNT", 128)
    classifier = fit_classifier(*make_relation_data(row_count, noise=0.5), signed=True, seed=0)
    u, v, classes = make_relation_data(4000, seed=1, noise=0.5)
    accuracy = (predict_classes(classifier, u, v) == classes).mean()
    assert accuracy > 0.74
    assert classifier.predict_probabilities(u, v).max(axis=1).mean() == pytest.approx(
        accuracy, abs=0.05
    )


def test_classifier_fits_many_classes():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 20
    u = (rng.normal(size=(20, 8))[labels] + rng.normal(0, 0.1, (400, 8))).astype(np.float32)
    v, names = np.zeros_like(u), labels.astype(str)
    classifier = fit_classifier(u[:300], v[:300], names[:300].tolist(), signed=True, seed=0)
    assert (predict_classes(classifier, u[300:], v[300:]) == names[300:]).mean() > 0.95


@pytest.mark.parametrize("classes", ["ab", "aaaaab", "abcdefghij"])
@pytest.mark.parametrize("scale", [0, 1])
def test_rare_classes_and_equal_embeddings_give_probabilities(classes, scale):
    u, v, _ = make_relation_data(len(classes))
    classifier = fit_classifier(u * scale, v * scale, list(classes), signed=False, seed=0)
    assert classifier.classes == tuple(sorted(set(classes)))
    assert classifier.predict_probabilities(u, v).sum(axis=1) == pytest.approx(1)


def test_single_class_and_missing_extra_raise_errors(monkeypatch):
    u, v, classes = make_relation_data(20)
    with pytest.raises(InputError, match="--classes"):
        fit_classifier(u, v, ["same"] * 20, signed=False, seed=0)
    monkeypatch.setitem(sys.modules, "sklearn.svm", None)
    with pytest.raises(MissingExtraError, match=r"\[sklearn\]"):
        fit_classifier(u, v, classes, signed=False, seed=0)
