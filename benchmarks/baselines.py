"""The baseline models, each as a function from texts to embeddings."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from malstm.compute.threads import get_thread_count
from malstm.data.reading import read_pairs
from malstm.training.distillation.teacher import Teacher

EncodeFunction = Callable[[Sequence[str]], np.ndarray]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def load_transformer(name: str) -> EncodeFunction:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu")
    return lambda texts: model.encode(list(texts), batch_size=64, show_progress_bar=False)


def load_cached_transformer(name: str) -> EncodeFunction:
    """Load a transformer for quality measurements, with its embeddings cached on disk."""
    teacher = Teacher(name)
    return lambda texts: teacher.encode_cached(texts).astype(np.float32)


def load_minilm_int8(thread_count: int | None = None, batch_size: int = 32) -> EncodeFunction:
    """Load all-MiniLM-L6-v2 as int8 ONNX. Texts are sorted by length to minimize padding."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count or get_thread_count()
    model = onnxruntime.InferenceSession(
        hf_hub_download(name, "onnx/model_quantized.onnx"), options
    )

    def encode(texts: Sequence[str]) -> np.ndarray:
        order = np.argsort([len(text) for text in texts])
        embeddings = np.empty((len(texts), 384), np.float32)
        for start in range(0, len(texts), batch_size):
            rows = order[start : start + batch_size]
            encoded = tokenizer.encode_batch_fast([texts[row] for row in rows])
            ids = np.array([text.ids for text in encoded])
            mask = np.array([text.attention_mask for text in encoded])
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}
            embeddings[rows] = (model.run(None, inputs)[0] * mask[..., None].astype("f4")).sum(1)
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)

    return encode


def _load_wordllama_model() -> Any:
    import wordllama

    logging.getLogger().setLevel(logging.WARNING)  # The import lowers this level.

    # The wheel includes the default model, but the library looks for the tokenizer in the cache.
    return wordllama.WordLlama.load(
        cache_dir=Path(wordllama.__file__).parent, disable_download=True
    )


def load_wordllama() -> EncodeFunction:
    model = _load_wordllama_model()
    return lambda texts: model.embed(list(texts), norm=True)


def load_model2vec() -> Any:
    """Load a model2vec model of potion-base-8M's shape: 256 dimensions per BERT token.

    It is distilled here from all-MiniLM-L6-v2 by model2vec's own method. Its speed is that of the
    published model; its quality is lower, since that one is trained further.
    """
    from model2vec import StaticModel

    from malstm.filesystem.cache import get_cache_directory

    model_directory = get_cache_directory("benchmarks") / "model2vec"
    if not model_directory.exists():
        from model2vec.distill import distill

        distill(MINILM, pca_dims=256, quantize_to="float32").save_pretrained(model_directory)
    return StaticModel.from_pretrained(model_directory)


def measure_min_seconds(function: Callable[[], object], repeats: int = 3) -> float:
    """Return the minimum duration of `repeats` calls, after one warm-up call."""
    durations = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations[1:])


def read_stsb_sentences(data_directory: Path) -> list[str]:
    """Read the distinct sentences of STS-B, which the speed benchmarks use."""
    splits = [read_pairs(path) for path in sorted(data_directory.glob("stsb/sts-*.csv"))]
    return list(dict.fromkeys(text for pairs in splits for text in pairs.a + pairs.b))
