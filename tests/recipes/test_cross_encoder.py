import json
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import tokenizers  # noqa: E402

import malstm  # noqa: E402
from malstm.cross_encoder.predictor import CrossEncoder  # noqa: E402
from malstm.cross_encoder.spelling import SpellingTable  # noqa: E402
from malstm.cross_encoder.weights import CrossEncoderWeights  # noqa: E402
from malstm.lstm.encoder import Encoder  # noqa: E402
from malstm.text.tokenizer import Tokenizer  # noqa: E402
from recipes.cross_encoder import (  # noqa: E402
    bi_encoder,
    examples,
    packaging,
    pairs,
    parsing,
    preparation,
    sources,
    training,
)
from recipes.cross_encoder.__main__ import train_cross_encoder  # noqa: E402
from recipes.cross_encoder.english import changes, paraphrases  # noqa: E402
from recipes.cross_encoder.english.sentence import Sentence  # noqa: E402
from recipes.cross_encoder.network import CrossEncoderNetwork  # noqa: E402
from recipes.cross_encoder.settings import Settings  # noqa: E402
from recipes.cross_encoder.tensors import TokenizedTexts  # noqa: E402
from tests.support import make_random_weights  # noqa: E402

NOUNS = {
    "en": ["dog", "cat", "nurse", "judge", "pilot", "clerk", "baker", "fox", "cow", "rabbit"],
    "zh": ["老师", "学生", "医生", "护士", "司机", "乘客", "房东", "租客", "老板", "员工"],
}  # fmt: skip
LEXICON = {"verbs": {"chased VBD": {"VB": "chase", "VBD": "chased", "VBN": "chased"}}}


def parse_sentence(language, subject, target):
    if language == "zh":
        return {"words": [subject, "喜欢", target], "tags": ["nr", "v", "nr"]}
    return {
        "words": ["The ", f"{subject} ", "chased ", "the ", target, "."],
        "tags": ["DT", "NNP", "VBD", "DT", "NNP", "."],
        "relations": ["det", "nsubj", "ROOT", "det", "dobj", "punct"],
        "heads": [1, 2, 2, 4, 2, 2],
    }


def generate_parses(language):
    nouns = NOUNS[language]
    return [parse_sentence(language, a, b) for a in nouns for b in nouns if a != b]


@pytest.fixture(scope="module")
def model():
    tokenizer = Tokenizer([*(f" {w}" for w in [*NOUNS["en"], "the", "chased"]), *NOUNS["zh"]])
    weights = make_random_weights(len(tokenizer), hidden=8, directions=2, groups=2, dimensions=16)
    return malstm.Model(tokenizer, weights.quantize())


def write_corpus(directory):
    for name in ("broad", "parallel", "real", "sick", "stsb", "zh/stsb_zh_cnsd"):
        (directory / name).mkdir(parents=True)
    texts = {key: ["".join(parse["words"]) for parse in generate_parses(key)] for key in NOUNS}
    for language, natural in texts.items():
        rows = [line.split(" | ")[1:] for line in pairs.read_data_lines(f"{language}/written")[:9]]
        written = [text for row in rows for t in row for text in sources.expand_template(t)]
        names = ["questions"] * len(natural) + ["written/contrasts"] * len(written)
        columns = {"text": natural + written, "source": names, "edited": [False] * len(names)}
        pq.write_table(pa.table(columns), directory / f"broad/{language}_texts.parquet")
        labels = ["same", "contradicts", "entails"] * 10
        columns = {"a": range(30), "b": range(1, 31), "origin": ["pairs"] * 30, "label": labels}
        pq.write_table(pa.table(columns), directory / f"broad/{language}_pairs.parquet")
    misspellings = pa.table({"misspelling": ["rabit"], "correction": ["rabbit"]})
    pq.write_table(misspellings, directory / "broad/en_misspellings.parquet")
    en, zh = texts.values()
    test_set = {"kind": "triples", "family": "order", "triples": [[en[0], "Hello", "Goodbye"]]}
    for name, lines in {
        **{name: [] for name in sources.TEST_FILES},
        "real/set.json": [json.dumps(test_set)],
        "parallel/tatoeba_manythings_cmn.txt": map("\t".join, zip(en, zh, strict=True)),
        "stsb/sts-train.csv": (f"\t\t\t\t{i % 6}\t{en[i]}\t{en[i + 1]}" for i in range(80)),
        "zh/stsb_zh_cnsd/STS-B.train.data": (f"{zh[i]}\t{zh[i + 1]}\t{i % 6}" for i in range(80)),
    }.items():
        (directory / name).write_text("\n".join(lines), encoding="utf-8")


def write_transformer(directory, config_class, **options):
    words = ["[UNK]", "[CLS]", "[SEP]", *NOUNS["en"], *"".join(NOUNS["zh"])]
    vocabulary = {word: index for index, word in enumerate(dict.fromkeys(words))}
    directory.mkdir()
    tokenizers.BertWordPieceTokenizer(vocabulary).save(str(directory / "tokenizer.json"))
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = config_class(vocab_size=len(vocabulary), num_hidden_layers=1, **sizes, **options)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(directory)
    return str(directory)


@pytest.mark.parametrize("use_teachers", [True, False])
def test_tiny_run_writes_usable_weights_and_resumes(tmp_path, model, monkeypatch, use_teachers):
    for name in ("lemminflect", "opencc", "pypinyin"):
        pytest.importorskip(name)
    write_corpus(tmp_path / "data")
    bert = write_transformer(tmp_path / "bert", transformers.BertConfig)
    deberta = write_transformer(
        tmp_path / "deberta",
        transformers.DebertaV2Config,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        pooler_hidden_size=8,
        id2label={0: "contradiction", 1: "entailment"},
        label2id={"contradiction": 0, "entailment": 1},
    )
    monkeypatch.setattr(  # spaCy's English model is not on PyPI
        parsing, "parse_corpus", lambda _, key, __: pa.Table.from_pylist(generate_parses(key))
    )
    monkeypatch.setattr(preparation.lexicon, "read_wordnet_synonyms", lambda _: {})
    settings = Settings(
        teachers={"en": deberta, "zh": bert} if use_teachers else {},
        embedders={"en": bert, "zh": bert} if use_teachers else {},
        heuristic_embedder=bert,
        fine_tuning_seconds={"en": 0.2, "zh": 0.2},
        network={"embedding_size": 8, "width": 8, "key_size": 4, "head_size": 8},
        training_seconds=0.5,
        token_budget=1000,
        print_benchmark=False,
    )
    arguments = tmp_path / "data", tmp_path / "work", model, settings
    arrays = load_file(train_cross_encoder(*arguments))
    weights = CrossEncoderWeights.from_arrays(arrays)
    scores = CrossEncoder(weights, model.tokenizer, Encoder(model.weights)).score(["dog"], ["cat"])
    assert 0 <= scores[0] <= 1 and weights.combination.sum() == pytest.approx(1)

    table = pq.read_table(tmp_path / "work/en_pairs.parquet")
    assert {"mined/nearest", "swap_roles", "paraphrase", "written/order"} <= set(
        table["kind"].to_pylist()
    )
    graded = [row for row in table.to_pylist() if row["kind"] == "stsb"]
    assert graded and all("The dog chased the cat." not in (row["a"], row["b"]) for row in graded)

    monkeypatch.setattr(training, "train_student", lambda *_, **__: pytest.fail("trained again"))
    np.testing.assert_equal(load_file(train_cross_encoder(*arguments)), arrays)


def test_kernel_matches_pytorch(tmp_path, model):
    torch.manual_seed(0)
    packaging.export_bi_encoder(model, tmp_path)
    embeddings = torch.from_numpy(bi_encoder.read_embeddings(tmp_path))
    network = CrossEncoderNetwork(embeddings, torch.ones(len(embeddings)), 16, 20, 2, 12, 24)
    with torch.no_grad():
        network.output.weight *= 5
        network.output.bias.copy_(torch.tensor([-0.5, 0.4, 1.0, 0.1]))
        arrays = network.export_arrays()
        int8_table = arrays["embeddings"] * arrays["scales"].astype(np.float32)[:, None]
        errors = torch.from_numpy(int8_table) - network.embed_tokens(torch.arange(len(embeddings)))
        network.token_offsets += errors / network.damping
    a = ["The dog chased the cat.", "老师喜欢学生", "rabit", "the nurse " * 20]
    b = ["The cat chased the dog!", "学生喜欢老师吗", "a rabbit", "the judge"]
    tokens = model.tokenizer.encode([text for pair in zip(a, b, strict=True) for text in pair])
    signatures = SpellingTable(model.tokenizer.pieces).compute_signatures(
        tokens.ids, tokens.offsets
    )
    texts = TokenizedTexts.from_arrays([(tokens.ids, tokens.lengths)])
    cosines = examples.compute_cosines(tmp_path, texts)
    dataset = training.Dataset(texts, torch.from_numpy(signatures.view(np.int64)), cosines)
    logits, similarities = dataset.predict_rows(network, torch.arange(len(a))).T

    extras = {"aliases": np.empty(0, np.int32), "combination": np.zeros(4, np.float32)}
    weights = CrossEncoderWeights.from_arrays(arrays | extras)
    prediction = CrossEncoder(weights, model.tokenizer, Encoder(model.weights)).predict(a, b)
    # The tolerance is that of float16, in which the weights and the embeddings are stored.
    np.testing.assert_allclose(prediction.cosine, cosines, atol=1e-3)
    np.testing.assert_allclose(prediction.duplicate, logits.sigmoid(), atol=1e-3)
    np.testing.assert_allclose(prediction.similarity, similarities.clamp(0, 1), atol=1e-3)


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ([paraphrases.convert_to_passive], "The cat was chased by the dog."),
        ([changes.swap_roles], "The cat chased the dog."),
        ([changes.swap_roles, paraphrases.convert_to_passive], "The dog was chased by the cat."),
    ],
)
def test_edits_compose_grammatically(edits, expected):
    sentence = Sentence(parse_sentence("en", "dog", "cat"), LEXICON, Random(0))
    assert all(edit(sentence) for edit in edits)
    assert sentence.render() == expected
