"""BERTopic, KeyBERT and semhash. The first two substitute MiniLM for an unknown object."""

import sys

import numpy as np
import pytest

PET_TEXTS = ["the dog is a dog", "a dog is the dog", "dog dog", "the dog", "a dog", "hi dog"]
SERVICE_TEXTS = ["service approved", "service denied", "vip service", "service", "service service"]


@pytest.fixture
def bertopic(monkeypatch):
    monkeypatch.setitem(sys.modules, "umap", None)  # Optional, and slow to import.
    return pytest.importorskip("bertopic")


def test_bertopic_uses_model_before_and_after_saving(bertopic, model, tmp_path):
    from bertopic.dimensionality import BaseDimensionalityReduction
    from sklearn.cluster import KMeans

    from malstm.integrations.bertopic import MalstmBackend

    backend = MalstmBackend(model)
    topics = bertopic.BERTopic(
        embedding_model=backend,
        umap_model=BaseDimensionalityReduction(),
        hdbscan_model=KMeans(2, n_init=5, random_state=0),
    )
    assert topics.fit_transform(PET_TEXTS + SERVICE_TEXTS)[0] == [0] * len(PET_TEXTS) + [1] * len(
        SERVICE_TEXTS
    )
    assert topics.embedding_model is backend
    centroids = [model.encode(texts).mean(axis=0) for texts in (PET_TEXTS, SERVICE_TEXTS)]
    np.testing.assert_allclose(topics.topic_embeddings_, centroids, atol=1e-6)

    topics.save(tmp_path / "pickle")
    topics.save(tmp_path / "safetensors", serialization="safetensors")
    for loaded in (
        bertopic.BERTopic.load(tmp_path / "pickle"),
        bertopic.BERTopic.load(tmp_path / "safetensors", embedding_model=backend),
    ):
        assert loaded.embedding_model.embedding_model.fingerprint == model.fingerprint
        assert loaded.find_topics("service", top_n=1)[0] == [1]
        assert list(loaded.transform(["the service", "is dog"])[0]) == [1, 0]


def test_bertopic_encodes_search_terms_as_queries(bertopic, untied):
    from malstm.integrations.bertopic import MalstmBackend

    backend = MalstmBackend(untied)
    np.testing.assert_array_equal(backend.embed_words(PET_TEXTS), untied.encode_query(PET_TEXTS))
    np.testing.assert_array_equal(
        backend.embed_documents(PET_TEXTS), untied.encode_document(PET_TEXTS)
    )


def test_keybert_ranks_keywords_by_model_embeddings(model):
    keybert = pytest.importorskip("keybert")
    from malstm.integrations.keybert import MalstmBackend

    backend, text = MalstmBackend(model), "the woman denied the dog the vip service"
    extractor = keybert.KeyBERT(backend)
    assert extractor.model is backend
    words = ["woman", "denied", "dog", "vip", "service"]
    expected = dict(zip(words, model.encode(words) @ model.encode(text), strict=True))
    assert dict(extractor.extract_keywords(text)) == pytest.approx(expected, abs=1e-4)
    assert extractor.extract_keywords(text, seed_keywords=["dog"], top_n=1)[0][0] == "dog"


def test_semhash_accepts_model_without_adapter(model):
    semhash = pytest.importorskip("semhash")
    texts = ["the service is approved", "a man", "ＴＨＥ service  is approved", "vip 会员"]
    index = semhash.SemHash.from_records(texts, model=model)
    assert index.model is model
    assert index.self_deduplicate(threshold=0.99).selected == [*texts[:2], texts[3]]
    assert index.deduplicate(["VIP会员", "a dog"], threshold=0.99).selected == ["a dog"]
