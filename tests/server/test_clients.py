"""The official clients, with their defaults."""

import numpy as np
import pytest

from malstm.search.reranking import rerank_texts
from tests.server.support import MODEL, TEXTS, get_base_url, run_server
from tests.support import make_random_model

openai, cohere = pytest.importorskip("openai"), pytest.importorskip("cohere")
QUERY = "a dog is approved"


@pytest.fixture(autouse=True)
def disable_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def create_openai_client(client, key="anything"):
    return openai.OpenAI(base_url=f"{get_base_url(client)}/v1", api_key=key)


@pytest.mark.parametrize(
    "options", [{}, {"encoding_format": "float"}, {"dimensions": 70}, {"user": "someone"}]
)
def test_openai_decodes_base64_and_float_embeddings(client, options):
    response = create_openai_client(client).embeddings.create(
        input=TEXTS, model="any-name", **options
    )
    vectors = np.array([item.embedding for item in response.data], np.float32)
    assert (vectors == MODEL.encode(TEXTS)).all()
    assert [item.index for item in response.data] == [0, 1, 2, 3]
    assert response.usage.total_tokens == len(MODEL.tokenizer.encode(TEXTS).ids)


def test_openai_lists_model_and_parses_errors(client):
    api_client = create_openai_client(client)
    assert [model.id for model in api_client.models.list()] == ["malstm"]
    assert len(api_client.embeddings.create(input="hi", model="malstm").data) == 1
    with pytest.raises(openai.BadRequestError, match="70 dimensions"):
        api_client.embeddings.create(input="hi", model="malstm", dimensions=16)


@pytest.mark.parametrize("ids", [[9906, 1917], [[9906, 1917], [15339]], [1] * 5000])
def test_token_ids_return_400_naming_langchain_option(client, ids):
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        create_openai_client(client).embeddings.create(input=ids, model="malstm")


def test_langchain_embeds_with_context_length_check_disabled(client):
    api_client = pytest.importorskip("langchain_openai").OpenAIEmbeddings(
        base_url=f"{get_base_url(client)}/v1", api_key="anything", check_embedding_ctx_length=False
    )
    assert np.array(api_client.embed_documents(TEXTS)) == pytest.approx(MODEL.encode(TEXTS))


@pytest.mark.parametrize("client_class", ["Client", "ClientV2"])
def test_cohere_reranks_through_ranking_pipeline(client, client_class):
    api_client = getattr(cohere, client_class)(api_key="anything", base_url=get_base_url(client))
    results = api_client.rerank(model="rerank-v3.5", query=QUERY, documents=TEXTS, top_n=3).results
    hits = rerank_texts(MODEL, QUERY, TEXTS)[:3]
    assert [result.index for result in results] == [hit.id for hit in hits]
    assert [r.relevance_score for r in results] == pytest.approx([(h.score - 1) / 4 for h in hits])


def test_cohere_accepts_object_documents(client):
    api_client = cohere.Client(api_key="anything", base_url=get_base_url(client))
    documents = [{"title": "hi", "body": "word"}, {"title": "a dog", "body": "is approved"}]
    top_result = api_client.rerank(
        query=QUERY, documents=documents, rank_fields=["title", "body"], return_documents=True
    ).results[0]
    assert (top_result.index, top_result.relevance_score, top_result.document.title) == (
        1,
        1.0,
        "a dog",
    )
    with pytest.raises(cohere.UnprocessableEntityError, match="expected the fields"):
        api_client.rerank(query=QUERY, documents=documents)


def test_clients_authenticate_and_select_untied_encoders():
    model = make_random_model(tied=False)
    with run_server(model, api_key="sesame") as client:
        with pytest.raises(openai.AuthenticationError):
            create_openai_client(client, "wrong").embeddings.create(input="hi", model="malstm")
        response = create_openai_client(client, "sesame").embeddings.create(
            input="hi", model="malstm", extra_body={"input_type": "document"}
        )
        assert response.data[0].embedding == pytest.approx(model.encode_document("hi"))
        api_client = cohere.ClientV2(api_key="sesame", base_url=get_base_url(client))
        (result,) = api_client.rerank(model="malstm", query=QUERY, documents=["hi"]).results
        assert result.relevance_score == pytest.approx(model.score(QUERY, "hi"), abs=1e-6)


def test_openai_retrieves_model_by_name(client):
    models = create_openai_client(client).models
    assert models.retrieve("malstm") == models.list().data[0]
    assert models.retrieve("malstm").dimensions == MODEL.dimensions
    with pytest.raises(openai.NotFoundError, match="'malstm'"):
        models.retrieve("org/other")


@pytest.mark.parametrize("texts", [[], "", ["hi", ""]])
def test_openai_empty_input_returns_400(client, texts):
    with pytest.raises(openai.BadRequestError, match="empty"):
        create_openai_client(client).embeddings.create(input=texts, model="malstm")


@pytest.mark.parametrize("client_class", ["Client", "ClientV2"])
def test_cohere_lists_filters_and_retrieves_model(client, client_class):
    models = getattr(cohere, client_class)(api_key="anything", base_url=get_base_url(client)).models
    (model,) = models.list().models
    assert (model.name, model.endpoints) == ("malstm", ["rerank"])
    assert models.list(endpoint="rerank", default_only=True, page_size=5).models == [model]
    assert models.list(endpoint="chat").models == []
    assert models.get("malstm") == model


def test_cohere_parses_error_message(client):
    api_client = cohere.ClientV2(api_key="anything", base_url=get_base_url(client))
    with pytest.raises(cohere.UnprocessableEntityError) as error:
        api_client.rerank(model="malstm", query=QUERY, documents=TEXTS, top_n=0)
    assert error.value.body.message.startswith("top_n")


def test_cohere_accepts_one_to_ten_thousand_documents(client):
    api_client = cohere.ClientV2(api_key="anything", base_url=get_base_url(client))
    documents = ["hi"] * 9999 + [QUERY]
    (result,) = api_client.rerank(model="m", query=QUERY, documents=documents, top_n=1).results
    assert result.index == 9999
    with pytest.raises(cohere.BadRequestError, match="must not be empty"):
        api_client.rerank(model="m", query=QUERY, documents=[])


def test_cohere_max_tokens_per_doc_truncates_documents(client):
    api_client = cohere.ClientV2(api_key="anything", base_url=get_base_url(client))
    token_count = len(MODEL.tokenizer.encode([QUERY]).ids)

    def get_scores(documents, **options):
        results = api_client.rerank(model="m", query=QUERY, documents=documents, **options).results
        return {result.index: result.relevance_score for result in results}

    documents, expected = [f"{QUERY} the man is denied", "hi"], get_scores([QUERY, "hi"])
    assert get_scores(documents, max_tokens_per_doc=token_count) == expected
    assert get_scores(documents) != expected
    with pytest.raises(cohere.UnprocessableEntityError, match="relevant_spans"):
        get_scores(documents, relevant_spans={"mode": "enabled"})
