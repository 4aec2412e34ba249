from itertools import chain

import numpy as np
import pytest

from malstm.heads.link import Link
from malstm.lstm.weights import initialize_weights
from malstm.model import Model
from malstm.training.datasets.words import build_word_vocabulary
from malstm.training.distillation import score_recipe
from tests.training.distillation.samples import SLOT_WORDS, TEXTS


@pytest.fixture(scope="session")
def teacher(tmp_path_factory):
    """The directory of a real, tiny and untrained sentence transformer."""
    sentence_transformers = pytest.importorskip("sentence_transformers")
    import torch
    import transformers

    directory = tmp_path_factory.mktemp("teacher")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "is", "not", *chain(*SLOT_WORDS)]
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(directory / "bert")
    vocabulary = {word: index for index, word in enumerate(words)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(directory / "bert")
    sentence_transformers.SentenceTransformer(str(directory / "bert")).save(
        str(directory / "teacher")
    )
    return str(directory / "teacher")


@pytest.fixture
def initial_model(monkeypatch):
    monkeypatch.setattr(score_recipe, "EPOCHS", 1)
    rng = np.random.default_rng(0)
    tokenizer, embeddings = build_word_vocabulary(TEXTS, {}, rng)
    return Model(tokenizer, initialize_weights(embeddings, rng, hidden=8), link=Link(4.0, 2.0))
