import json
import random

import pytest
from prometheus_client.parser import text_string_to_metric_families

import malstm
from malstm.server.settings import MAX_BODY_BYTES, MAX_CHARACTERS, MAX_TEXTS
from tests.server.support import MODEL, TEXTS, create_faq_index, get_error_message, run_server
from tests.support import add_cross_encoder, make_random_model

JSON_HEADERS = {"Content-Type": "application/json"}
OVERLONG_TEXT = "x" * (MAX_CHARACTERS + 1)
PAIR_SHAPES = [("hi", "a dog"), ("", "\0"), (TEXTS, TEXTS[::-1]), ("hi", TEXTS * 512), ([], [])]


@pytest.mark.parametrize(("a", "b"), PAIR_SHAPES)
def test_score_and_classify_match_model(client, a, b):
    pairs = {"a": a, "b": b}
    assert client.post("/v1/score", json=pairs).json() == {
        "score": pytest.approx(MODEL.score(a, b))
    }
    response = client.post("/v1/classify", json=pairs).json()
    assert response["label"] == MODEL.classify(a, b)
    rows = [response["probabilities"]] if isinstance(b, str) else response["probabilities"]
    probabilities = [row[name] for row in rows for name in MODEL.classes]
    assert probabilities == pytest.approx(MODEL.class_probabilities(a, b).ravel())


def test_cross_encoder_routes_match_model(client):
    model, pair = add_cross_encoder(MODEL), {"a": TEXTS[0], "b": TEXTS[1]}
    with run_server(model) as two_stage_client:

        def post_pair(route, **fields):
            return two_stage_client.post(f"/v1/{route}", json=pair | fields).json()

        assert post_pair("score") == {"score": model.score(**pair)}
        assert post_pair("score", cross_encoder=False) == {"score": MODEL.score(**pair)}
        expected = model.predict_duplicate(TEXTS[0], TEXTS).tolist()
        assert post_pair("duplicate", b=TEXTS) == {"probability": expected}
        assert post_pair("explain") == model.explain(**pair).to_dict()
    assert "no cross-encoder" in get_error_message(client.post("/v1/duplicate", json=pair), 422)


def test_explain_matches_model(client):
    response = client.post("/v1/explain", json={"a": TEXTS[0], "b": TEXTS[2]})
    assert response.json() == MODEL.explain(TEXTS[0], TEXTS[2]).to_dict()


def test_search_matches_index(client):
    hits = client.post("/v1/search", json={"query": TEXTS[1], "k": 2}).json()["hits"]
    assert hits[0] == {"id": 1, "text": TEXTS[1], "score": 5, "metadata": {"row": 1}, "match": True}
    assert (hits[1]["id"], hits[1]["match"]) == (create_faq_index().search(TEXTS[1])[1].id, False)
    hit_lists = client.post("/v1/search", json={"query": TEXTS}).json()["hits"]
    assert [hits[0]["text"] for hits in hit_lists] == TEXTS


def test_search_applies_mode_and_where(client):
    def search(**fields):
        return client.post("/v1/search", json={"query": TEXTS[1], **fields})

    assert [hit["id"] for hit in search(where={"row": {"gte": 2}}).json()["hits"]] == [
        hit.id for hit in create_faq_index().search(TEXTS[1], where={"row": [2, 3]})
    ]
    for hit in search(mode="vector").json()["hits"]:
        assert hit["score"] == pytest.approx(MODEL.score(TEXTS[1], hit["text"]), abs=1e-5)
    assert "mode" in get_error_message(search(mode="bm25"), 422)
    assert "metadata field 'lang'" in get_error_message(search(where={"lang": "en"}), 422)


def test_request_threshold_overrides_server_threshold():
    with run_server(MODEL, create_faq_index(), threshold=1) as client:

        def get_matches(**fields):
            response = client.post("/v1/search", json={"query": TEXTS[1], "k": 2, **fields})
            return [hit["match"] for hit in response.json()["hits"]]

        assert get_matches() == [True, True]
        assert get_matches(threshold=4.99) == [True, False]
        assert client.get("/v1/models/malstm").json()["threshold"] == 1


def test_search_serializes_lone_surrogate_and_large_id():
    index = malstm.Index(MODEL)
    index.add("hi \ud800", ids=2**70)
    with run_server(MODEL, index) as client:
        (hit,) = client.post("/v1/search", json={"query": "hi"}).json()["hits"]
    assert (hit["text"][:3], hit["id"]) == ("hi ", 2**70)


def test_error_names_missing_index_or_classifier():
    with run_server(make_random_model()) as client:
        assert "--index" in get_error_message(client.post("/v1/search", json={"query": "hi"}), 404)
        response = client.post("/v1/classify", json={"a": "hi", "b": "hi"})
        assert "no classifier" in get_error_message(response, 422)


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("score", {"a": "hi"}, "b: Field required"),
        ("score", {"a": "hi", "b": ["hi", None]}, "b.1: Input should be a valid string"),
        ("score", {"a": ["hi"], "b": ["hi", "hi"]}, "got 1 and 2"),
        ("score", {"a": OVERLONG_TEXT, "b": "hi"}, "a: String should have at most 100000"),
        ("score", {"a": OVERLONG_TEXT[1:], "b": [""] * 1000}, "once paired"),
        ("score", {"a": "\ud800", "b": "hi"}, "a: Input should be a valid string"),
        ("score", ["hi", "hi"], "a JSON object"),
        ("score", {"a": "hi", "b": "hi", "c": 1}, "unknown field 'c'; expected one of a, b"),
        ("score", {"a": "hi", "b": "hi", "\ud800" * 999: 1}, "unknown field"),
        ("embeddings", {"input": "hi", "normalize": True}, "unknown field 'normalize'"),
        ("search", {"query": "hi", "top_k": 1}, "unknown field 'top_k'"),
        ("search", {"query": "hi", "threshold": 0.5}, "in [1, 5]"),
        ("rerank", {"query": "hi", "documents": ["hi"], "top_k": 1}, "unknown field 'top_k'"),
        ("rerank", {"query": "hi", "documents": ["hi"], "priority": 1}, "priority"),
        ("rerank", {"query": "hi", "documents": ["hi"], "rank_fields": ["x"]}, "rank_fields"),
        ("rerank", {"query": "hi", "documents": [""] * 10_001}, "at most 10000"),
        ("search?k=1", {"query": "hi"}, "query string"),
        ("embeddings", {"input": [""] * (MAX_TEXTS + 1)}, "at most 2048"),
        ("embeddings", {"input": "hi", "encoding_format": "hex"}, "'float' or 'base64'"),
        ("embeddings", {"input": "hi", "model": "\ud800"}, "model:"),
        ("rerank", {"query": "hi", "documents": [{"text": OVERLONG_TEXT}]}, "documents.0.text"),
        ("rerank", {"query": "hi", "documents": [{"text": "", "\ud800": ""}]}, "documents.0"),
        ("rerank", {"query": "hi", "documents": ["hi"], "top_n": 0}, "top_n"),
        ("explain", {"a": "hi " * 1001, "b": "hi"}, "1,000 at most"),
        ("search", {"query": ["hi"] * 101, "k": 1000}, "100,000 at most"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_returns_short_422(client, path, body, expected):
    response = client.post(f"/v1/{path}", content=json.dumps(body), headers=JSON_HEADERS)
    assert expected in get_error_message(response, 422)
    assert len(get_error_message(response, 422)) < 250


def test_non_json_body_is_rejected(client):
    assert "not valid JSON" in get_error_message(
        client.post("/v1/score", content="{", headers=JSON_HEADERS), 422
    )
    assert "Content-Type" in get_error_message(
        client.post("/v1/score", data={"a": "x", "b": "y"}), 422
    )
    for body in (b"\xff\xfe\xfd", b"[" * 100_000):
        assert client.post("/v1/score", content=body, headers=JSON_HEADERS).status_code in (
            400,
            422,
        )


def test_oversized_body_returns_413_with_or_without_content_length(client):
    body = b" " * (MAX_BODY_BYTES + 1)
    for content in (body, iter([body])):
        assert "8,388,608" in get_error_message(
            client.post("/v1/score", content=content, headers=JSON_HEADERS), 413
        )


def test_metrics_count_by_route_and_omit_client_text():
    with run_server() as client:
        assert client.get("/health").json() == {"status": "ok"}
        for body in ({"a": "private", "b": "hi"}, {"a": "private", "b": "hi"}, {}):
            client.post("/v1/score", json=body)
        client.get("/private")
        text = client.get("/metrics").text
    counts = {
        (sample.labels["path"], sample.labels["status"]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == "malstm_requests_total"
    }
    assert counts == {
        ("/health", "200"): 1,
        ("/v1/score", "200"): 2,
        ("/v1/score", "422"): 1,
        ("other", "404"): 1,
    }
    assert "private" not in text


@pytest.fixture
def two_stage_client():
    with run_server(add_cross_encoder(MODEL), create_faq_index()) as client:
        yield client


def test_openapi_examples_return_responses_matching_schemas(two_stage_client):
    client = two_stage_client
    jsonschema = pytest.importorskip("jsonschema")
    schema = client.get("/openapi.json").json()
    operations = {path: item["post"] for path, item in schema["paths"].items() if "post" in item}
    del operations["/v1/labels"]  # needs a text classifier; see test_labels.py
    assert len(operations) == 8
    for path, operation in operations.items():
        name = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"].split("/")[
            -1
        ]
        request = schema["components"]["schemas"][name]
        body = {key: request["properties"][key]["examples"][0] for key in request["required"]}
        response = client.post(path, json=body).raise_for_status()
        assert "401" in operation["responses"]
        expected = operation["responses"]["200"]["content"]["application/json"]["schema"]
        assert "$ref" in expected
        jsonschema.validate(response.json(), expected | {"components": schema["components"]})


def test_fuzzed_bodies_return_success_or_short_error(client):
    rng = random.Random(0)
    edge_values = [
        None,
        True,
        -1,
        0,
        2,
        2**70,
        1.5,
        float("nan"),
        "",
        "hi",
        "\ud800",
        "\0",
        "base64",
    ]

    def generate_value(depth=0):
        value_type = rng.randrange(4 if depth < 2 else 2)
        if value_type < 2:
            return rng.choice(edge_values)
        items = [generate_value(depth + 1) for _ in range(rng.randrange(3))]
        return (
            items
            if value_type == 2
            else {rng.choice(["text", "", "\ud800"]): item for item in items}
        )

    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    routes = {"score": "PairBatchRequest", "classify": "PairBatchRequest"}
    routes |= {"explain": "PairRequest", "search": "SearchRequest"}
    routes |= {"embeddings": "EmbeddingRequest", "rerank": "RerankRequest"}
    statuses = set()
    for path in rng.choices(list(routes), k=400):
        fields, required = (schemas[routes[path]][part] for part in ("properties", "required"))
        body = {name: fields[name]["examples"][0] for name in required}
        body |= {name: generate_value() for name in rng.sample(list(fields), rng.randint(1, 2))}
        content = json.dumps(body).encode()
        if rng.random() < 0.2:
            offset = rng.randrange(len(content))
            content = content[:offset] + rng.randbytes(1) + content[offset + 1 :]
        response = client.post(f"/v1/{path}", content=content, headers=JSON_HEADERS)
        assert response.is_success or len(response.json()["error"]["message"]) < 300, content
        statuses.add(response.status_code)
    assert statuses == {200, 400, 422}
