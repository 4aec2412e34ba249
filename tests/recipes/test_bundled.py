import gzip
import json
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tokenizers

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("opencc")

import malstm  # noqa: E402
from recipes.bundled import corpus, ragged, teachers  # noqa: E402
from recipes.bundled.__main__ import run_recipe  # noqa: E402
from recipes.bundled.finishing import build_model  # noqa: E402
from recipes.bundled.noise import add_typos  # noqa: E402
from recipes.bundled.ragged import to_ragged_ids  # noqa: E402
from recipes.bundled.settings import Settings  # noqa: E402
from recipes.bundled.student import Student  # noqa: E402
from recipes.bundled.training_data import Vocabulary  # noqa: E402

WORDS = {
    "en": ["reset", "password", "order", "refund", "card", "parcel", "late", "cancel", "email"],
    "zh": ["订单", "退款", "密码", "发货", "取消", "银行", "电话", "问题", "时间"],
}
PAIR_KINDS = [
    *(("source", label) for label in ("same", "different", "answer", "contradicts", "translation")),
    *(("written/contrasts", label) for label in ("equivalent", "contrast")),
    *((origin, None) for origin in ("edit/swap", "edit/move")),
]


def make_text(language, rng):
    return (" " if language == "en" else "").join(rng.sample(WORDS[language], 4))


def write_data(directory):
    rng = random.Random(0)
    for name in ("broad", "parallel/ntrex", "stsb", "zh/stsb_zh_cnsd", "real"):
        (directory / name).mkdir(parents=True)
    for language in WORDS:
        texts = [make_text(language, rng) for _ in range(120)]
        table = pd.DataFrame({"text": texts, "edited": np.arange(120) >= 100})
        table.to_parquet(directory / f"broad/{language}_texts.parquet")
        pairs = [
            (a, rng.randrange(100) if label else rng.randrange(100, 120), origin, label)
            for origin, label in PAIR_KINDS
            for a in range(0, 100, 3)
        ]
        table = pd.DataFrame(pairs, columns=["a", "b", "origin", "label"])
        table.to_parquet(directory / f"broad/{language}_pairs.parquet")
    table = pd.DataFrame({"misspelling": ["pasword"], "correction": ["password"]})
    table.to_parquet(directory / "broad/en_misspellings.parquet")
    graded = "".join(
        f"{make_text(language, rng)}\t{make_text(language, rng)}\t{rng.randrange(6)}\n"
        for language in [*WORDS] * 20
    )
    for name, content in {
        "parallel/tatoeba_manythings_cmn.txt": "Late parcel\t发货\nA test text.\t问题\n",
        "parallel/ntrex/newstest2019-src.eng.txt": "Refund\n",
        "parallel/ntrex/newstest2019-ref.zho-CN.txt": "退款\n",
        "real/set.json": json.dumps({"kind": "pairs", "pairs": [["a TEST text", "other", 1]]}),
        "stsb/sts-train.csv": graded,
        "zh/stsb_zh_cnsd/STS-B.train.data": graded,
    }.items():
        (directory / name).write_text(content, encoding="utf-8")


def save_tiny_teacher(directory):
    pieces = [
        "<unk>",
        *WORDS["en"],
        *WORDS["zh"],
        *(chr(0x430 + n % 20) * (n // 20 + 1) for n in range(300)),
    ]
    backend = tokenizers.Tokenizer(
        tokenizers.models.Unigram([(piece, -5.0) for piece in pieces], 0)
    )
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        "<unk> $A", special_tokens=[("<unk>", 0)]
    )
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(directory)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(pieces), num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(directory)


def test_translation_of_a_test_text_is_excluded(tmp_path):
    write_data(tmp_path)
    texts = corpus.load_corpus(tmp_path).texts
    assert "Late parcel" in texts
    assert "A test text." not in texts


def test_tiny_run_saves_a_model_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "VALIDATION_PERIOD", 4)
    monkeypatch.setattr(ragged, "_CHUNK_SIZE", 10**6)  # forks no workers
    write_data(data := tmp_path / "data")
    save_tiny_teacher(teacher := tmp_path / "teacher")
    roles = ("large_teacher", "small_teacher", "multilingual_teacher", "chinese_teacher")
    settings = Settings(vocabulary_size=400, target_dimensions=16, batch_size=32, steps=3)
    settings = replace(settings, chinese_teacher_steps=3, **dict.fromkeys(roles, str(teacher)))
    run_recipe(data, tmp_path / "work", tmp_path / "first", settings)

    model = malstm.load(tmp_path / "first")
    assert np.array_equal(model.encode("订单发货时间"), model.encode("訂單發貨時間"))
    assert 0 <= model.threshold <= 1
    rehearsal = gzip.decompress((tmp_path / "first/rehearsal.tsv.gz").read_bytes()).decode()
    assert {line.count("\t") for line in rehearsal.split("\n")} == {2}

    monkeypatch.delattr(teachers.Teacher, "embed_rows")
    monkeypatch.delattr(torch.optim.Adam, "step")
    run_recipe(data, tmp_path / "work", tmp_path / "second", settings)
    assert malstm.load(tmp_path / "second").fingerprint == model.fingerprint


def test_exported_student_matches_the_kernels(tmp_path):
    path = tmp_path / "vocabulary.json"
    path.write_text(json.dumps({"pieces": [" the", "ing", "发"], "variants": {"發": "发"}}))
    vocabulary, texts = Vocabulary(path), ["the thing", "a", "發 the other, longer text"]
    torch.manual_seed(0)
    row_count = len(vocabulary.row_strings)
    student = Student(torch.randn(row_count, 16), torch.full((row_count,), 500), Settings())
    tokens = to_ragged_ids(*vocabulary.encode_rows(texts))
    expected = student([tokens.pad_rows(torch.arange(3), 40)])[0][0].numpy(force=True)
    actual = build_model(student.export_arrays(), vocabulary).encode(texts)
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=0.01)


def test_typos_change_only_long_words():
    texts = {add_typos("my parcel is late?", {}, random.Random(seed)) for seed in range(50)}
    assert len(texts) > 30
    assert {tuple(text.split(" ")[::2]) for text in texts} == {("my", "is")}
