"""The target embedding of each text and token, in one space for both languages.

English targets are the leading PCA components of three teachers' concatenated embeddings. A
Chinese target averages two predictions of that space: a linear map of the multilingual teacher's
embedding, and a Chinese BERT that is fine-tuned here.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recipes.bundled.chinese_teacher import predict_chinese_targets
from recipes.bundled.corpus import Corpus
from recipes.bundled.ragged import DEVICE
from recipes.bundled.settings import Settings
from recipes.bundled.teachers import Teacher

_TEACHER_SHARES = {"large_teacher": 0.45, "small_teacher": 0.35, "multilingual_teacher": 0.2}
_SAMPLE_SIZE = 300_000


def split_teacher_inputs(corpus: Corpus, token_strings: list[str]) -> dict[str, list[str]]:
    """Return the texts to embed by language: those of the corpus, and then the tokens."""
    return {
        language: corpus.get_texts(np.flatnonzero(corpus.has_target & mask)) + token_strings
        for language, mask in (("en", ~corpus.is_chinese), ("zh", corpus.is_chinese))
    }


def compute_targets(
    corpus: Corpus, token_strings: list[str], settings: Settings, work_directory: Path
) -> list[np.ndarray]:
    """Return the texts' targets (0 without `has_target`), and the tokens' in each language."""
    teachers = {
        role: Teacher(getattr(settings, role), work_directory / role)
        for role in (*_TEACHER_SHARES, "chinese_teacher")
    }
    inputs = split_teacher_inputs(corpus, token_strings)
    embeddings = {role: teachers[role].embed_texts(inputs["en"], "en") for role in _TEACHER_SHARES}
    joint = torch.cat([embeddings[role] * share**0.5 for role, share in _TEACHER_SHARES.items()], 1)
    text_count = len(joint) - len(token_strings)
    sample = torch.randperm(text_count, generator=torch.manual_seed(0))[:_SAMPLE_SIZE].to(DEVICE)
    mean = joint[sample].float().mean(0)
    components = torch.linalg.eigh(joint[sample].float().T.cov())[1].flip(1)
    english = _project_rows(joint, mean, components[:, : settings.target_dimensions])

    source = embeddings["multilingual_teacher"][sample].float()
    centered = source - source.mean(0)
    ridge = centered.T @ centered + torch.eye(source.shape[1], device=DEVICE)
    linear_map = torch.linalg.solve(ridge, centered.T @ english[sample].float())
    multilingual = teachers["multilingual_teacher"].embed_texts(inputs["zh"], "zh")
    chinese = _project_rows(multilingual, source.mean(0), linear_map)

    targets = english.new_zeros(len(corpus.texts), english.shape[1])
    chinese_rows = np.flatnonzero(corpus.has_target & corpus.is_chinese)
    targets[np.flatnonzero(corpus.has_target & ~corpus.is_chinese)] = english[:text_count]
    targets[chinese_rows] = chinese[: len(chinese_rows)]
    predicted = predict_chinese_targets(
        teachers["chinese_teacher"], inputs["zh"], corpus, targets, settings
    )
    chinese = functional.normalize(chinese + predicted)
    targets[chinese_rows] = chinese[: len(chinese_rows)]
    arrays = targets, english[text_count:], chinese[len(chinese_rows) :]
    return [array.numpy(force=True) for array in arrays]


def _project_rows(rows: Tensor, mean: Tensor, matrix: Tensor) -> Tensor:
    chunks = rows.split(_SAMPLE_SIZE)
    return torch.cat([functional.normalize((c.float() - mean) @ matrix).half() for c in chunks])
