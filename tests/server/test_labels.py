import pytest

import malstm
from tests.server.support import MODEL, TEXTS, run_server


def test_labels_route_matches_classifier():
    classifier = malstm.train_classifier(TEXTS, ["yes", "no", "会员", "markup"], MODEL)
    texts = [*TEXTS, ""]
    expected = classifier.predict_details(texts)
    with run_server(classifier=classifier) as client:
        body = client.post("/v1/labels", json={"texts": texts}).json()
        assert body["label"] == [prediction.label for prediction in expected]
        assert body["label"][-1] is None
        assert body["confidence"] == pytest.approx([row.confidence for row in expected])
        body = client.post("/v1/labels", json={"texts": TEXTS[2], "threshold": 0}).json()
        assert body["label"] == body["best_label"] == "会员"
        assert client.post("/v1/labels", json={"texts": []}).json()["label"] == []
        assert client.post("/v1/labels", json={"texts": "a", "threshold": 2}).status_code == 422


def test_labels_route_without_classifier_names_option(client):
    response = client.post("/v1/labels", json={"texts": "a"})
    assert response.status_code == 404 and "--model" in response.text
