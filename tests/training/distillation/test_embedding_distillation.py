import numpy as np
import pytest

import malstm
from malstm.errors import InputError
from malstm.metrics.statistics import compute_pearson
from malstm.training.distillation import sharded_corpus
from malstm.training.distillation.teacher import Teacher

pytest.importorskip("sklearn")

RNG = np.random.default_rng(0)
WORDS = ["".join(RNG.choice(list("абвгдежзик"), 5)) for _ in range(60)]  # unseen script
TEXTS = [" ".join(RNG.choice(WORDS, RNG.integers(2, 6))) for _ in range(2200)]
TRAINING_TEXTS, TEST_TEXTS = TEXTS[:2000], TEXTS[2000:]


def encode_bag_of_words(texts):
    """A fake teacher. Adjacent `WORDS` are synonyms, so spelling does not predict its output."""
    table = np.random.default_rng(1).normal(size=(31, 12)).astype(np.float32)
    rows = [
        [WORDS.index(word) // 2 if word in WORDS else 30 for word in text.split()] or [30]
        for text in texts
    ]
    embeddings = np.array([table[row].sum(axis=0) for row in rows])
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


@pytest.fixture(autouse=True)
def teacher_calls(monkeypatch, tmp_path):
    teacher_calls = []
    monkeypatch.setenv("MALSTM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        Teacher,
        "encode",
        lambda _, texts: teacher_calls.append(texts) or encode_bag_of_words(texts),
    )
    monkeypatch.setattr(sharded_corpus, "SHARD_SIZE", 200)  # several windows of shards
    return teacher_calls


def correlate_with_teacher(model):
    a, b = TEST_TEXTS[:100], TEST_TEXTS[100:]
    return compute_pearson(
        *(np.vecdot(encode(a), encode(b)) for encode in (model.encode, encode_bag_of_words))
    )


@pytest.mark.parametrize("fresh", [True, False])
def test_student_learns_unseen_script_from_teacher(fresh):
    model = malstm.distill(iter(TRAINING_TEXTS), "fake", fresh=fresh, epochs=2)
    assert correlate_with_teacher(malstm.load()) < 0.5
    assert correlate_with_teacher(model) > 0.8
    assert "Cyrillic" in model.scripts
    if not fresh:
        paraphrase_score, negation_score = model.score(
            "The shop is open", ["The store is open", "The shop is not open"]
        )
        assert paraphrase_score > negation_score


def test_teacher_embeddings_are_cached(teacher_calls, tmp_path):
    (tmp_path / "texts.txt").write_text("\n\n".join(TRAINING_TEXTS[:500]), encoding="utf-8")
    first = malstm.distill(tmp_path / "texts.txt", ["one", "two"], fresh=True, epochs=1)
    assert teacher_calls
    teacher_calls.clear()
    second = malstm.distill(TRAINING_TEXTS[:500], ["one", "two"], fresh=True, epochs=1)
    assert (teacher_calls, second.fingerprint) == ([], first.fingerprint)


def test_small_corpus_is_rejected_before_teacher_runs(teacher_calls):
    with pytest.raises(InputError, match="at least 100"):
        malstm.distill(TRAINING_TEXTS[:50], "fake")
    assert not teacher_calls


def test_validation_texts_leak_into_no_shard_in_any_spelling():
    variants = [variant for text in TRAINING_TEXTS[:300] for variant in (text, f"{text.upper()}!")]
    with sharded_corpus.open_corpus(variants, []) as shards:
        training_texts = {
            text.lower().rstrip("!") for shard in shards.iter_shards() for text in shard
        }
        validation_texts = {text.lower().rstrip("!") for text in shards.validation_texts}
    assert validation_texts and not validation_texts & training_texts
    assert validation_texts | training_texts == set(TRAINING_TEXTS[:300])


def test_repetitive_corpus_keeps_most_texts_for_training(monkeypatch):
    monkeypatch.setattr(sharded_corpus, "SHARD_SIZE", 8192)
    distinct_texts = [f"text {index}" for index in range(101)]
    with sharded_corpus.open_corpus(distinct_texts * 80, []) as shards:
        assert (len(shards.validation_texts), len(shards)) == (7, 94 * 80)


@pytest.mark.parametrize("options", [{"epochs": 0}, {"vocabulary": 10**12}, {"seed": -1}])
def test_invalid_option_error_names_option(options):
    with pytest.raises(InputError, match=next(iter(options))):
        malstm.distill(TRAINING_TEXTS, "fake", **options)
