import asyncio
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("langchain_core")

from langchain_core.embeddings import Embeddings, FakeEmbeddings
from langchain_core.vectorstores import InMemoryVectorStore

import malstm
from malstm.heads.calibration import Calibration
from malstm.integrations.langchain import MalstmEmbeddings, MalstmVectorStore

TEXTS = ["the man is not a dog", "service approved", "vip 会员 怎么", ""]


def test_vector_store_ranks_by_model_embeddings(model, tmp_path):
    model.save(tmp_path / "model")
    store = InMemoryVectorStore.from_texts(TEXTS[:3], MalstmEmbeddings(tmp_path / "model"))
    hits = store.similarity_search_with_score("the service is approved", k=3)
    cosines = model.encode(TEXTS[:3]) @ model.encode("the service is approved")
    assert [hit.page_content for hit, _ in hits] == [TEXTS[i] for i in np.argsort(-cosines)]
    np.testing.assert_allclose([score for _, score in hits], np.sort(cosines)[::-1], atol=1e-5)


def test_sync_and_async_methods_return_lists_from_each_encoder(untied):
    embeddings = MalstmEmbeddings(untied)
    assert isinstance(embeddings, Embeddings)
    documents, query = embeddings.embed_documents(TEXTS), embeddings.embed_query(TEXTS[0])
    assert documents == untied.encode_document(TEXTS).tolist()
    assert query == untied.encode_query(TEXTS[0]).tolist() != documents[0]
    assert asyncio.run(embeddings.aembed_documents(TEXTS)) == documents
    assert asyncio.run(embeddings.aembed_query(TEXTS[0])) == query
    assert embeddings.embed_documents([]) == []


def test_vector_store_returns_the_hits_of_an_index_with_integer_ids(model):
    index = malstm.Index(replace(model, calibration=Calibration.create_linear(1, 5)))
    index.add(TEXTS[:3], metadata=[{"lang": "en"}, {"lang": "en"}, {"lang": "zh"}])
    store, hits = MalstmVectorStore(index), index.search("vip man", where={"lang": "en"})
    results = store.similarity_search_with_relevance_scores("vip man", filter={"lang": "en"})
    assert [(document.id, score) for document, score in results] == [
        (str(hit.id), (hit.score - 1) / 4) for hit in hits
    ]
    assert store.add_texts(["hi"], ids=["0"]) == ["0"]
    store.delete(["1"])
    assert {row.id: row.text for row in index.get_rows()} == {0: "hi", 2: TEXTS[2]}


def test_mmr_retriever_skips_a_copy(model):
    store = MalstmVectorStore.from_texts([TEXTS[0], *TEXTS[:2]], MalstmEmbeddings(model))
    retriever = store.as_retriever(search_type="mmr", search_kwargs={"k": 2, "lambda_mult": 0.1})
    assert [document.page_content for document in retriever.invoke("not a dog")] == TEXTS[:2]
    assert MalstmVectorStore(malstm.Index(model)).max_marginal_relevance_search("hi") == []


def test_vector_store_rejects_other_embeddings():
    with pytest.raises(malstm.MalstmError, match="its own model"):
        MalstmVectorStore.from_texts(["hi"], FakeEmbeddings(size=3))
