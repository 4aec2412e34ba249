"""Fine-tuning a Chinese BERT into a sentence encoder in the space of the English targets."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recipes.bundled.corpus import Corpus
from recipes.bundled.ragged import DEVICE, to_ragged_ids
from recipes.bundled.settings import Settings
from recipes.bundled.teachers import Teacher

_POSITIVE_LABELS = ("answer", "same_intent", "entails", "equivalent", "same")
_SHORT_WIDTH, _LONG_WIDTH = 32, 64
_TEMPERATURE, _CONTRASTIVE_WEIGHT = 0.05, 0.3


def predict_chinese_targets(
    teacher: Teacher, texts: list[str], corpus: Corpus, targets: Tensor, settings: Settings
) -> Tensor:
    """Fine-tune `teacher`, and return its unit-length prediction for each of `texts`.

    `texts` start with the corpus's Chinese texts that have a target.
    """
    head = torch.nn.Linear(teacher.network.config.hidden_size, targets.shape[1], bias=False)
    modules = torch.nn.ModuleList([teacher.network, head]).to(DEVICE)
    path = teacher.cache_directory / "fine_tuned.pt"
    if not path.exists():
        _fine_tune_teacher(teacher, head, texts, corpus, targets, settings)
        torch.save(modules.state_dict(), partial := path.with_suffix(".partial"))
        partial.replace(path)
    modules.load_state_dict(torch.load(path, map_location=DEVICE))
    with torch.no_grad():
        return functional.normalize(teacher.embed_texts(texts, "zh") @ head.weight.T.half())


def _fine_tune_teacher(
    teacher: Teacher,
    head: torch.nn.Linear,
    texts: list[str],
    corpus: Corpus,
    targets: Tensor,
    settings: Settings,
) -> None:
    """Regress on `targets`, or on a translation's English target, and contrast positive pairs."""
    tokens = to_ragged_ids(*teacher.tokenize_texts(texts, "zh"))
    is_input = corpus.has_target & corpus.is_chinese
    input_positions = torch.as_tensor(np.cumsum(is_input) - 1, device=DEVICE)
    is_usable, pairs = is_input & ~corpus.is_validation, corpus.pairs
    pairs = pairs[is_usable[pairs.b] & ~corpus.is_validation[pairs.a]]
    positives = pairs[pairs.label.isin(_POSITIVE_LABELS) & is_usable[pairs.a]]
    translations = pairs[pairs.label == "translation"]
    rows = np.flatnonzero(is_usable)
    tables = [
        torch.tensor(np.array(table, np.int64), device=DEVICE)
        for table in (positives[["a", "b"]], translations[["a", "b"]], np.stack([rows, rows], 1))
    ]
    counts = [settings.batch_size // divisor for divisor in (16, 32, 8)]

    def embed_rows(rows: Tensor, width: int) -> Tensor:
        return functional.normalize(head(teacher.embed_rows(tokens, input_positions[rows], width)))

    optimizer = torch.optim.AdamW(
        [{"params": teacher.network.parameters()}, {"params": head.parameters()}]
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, [2e-4, 2e-3], settings.chinese_teacher_steps, pct_start=0.1
    )
    for step in range(settings.chinese_teacher_steps):
        positive, translation, single = (
            table[torch.randint(len(table), (count,), device=DEVICE)]
            for table, count in zip(tables, counts, strict=True)
        )
        short = embed_rows(
            torch.cat([positive[:, 0], translation[:, 1], single[:, 1]]), _SHORT_WIDTH
        )
        long = embed_rows(positive[:, 1], _LONG_WIDTH)
        expected = targets[torch.cat([positive[:, 0], translation[:, 0], single[:, 0]])].float()
        logits = short[: len(long)] @ torch.cat([long, short[-len(single) :]]).T / _TEMPERATURE
        contrastive = functional.cross_entropy(logits, torch.arange(len(long), device=DEVICE))
        regression = 1 - (short * expected).sum(1).mean()
        optimizer.zero_grad()
        (regression + _CONTRASTIVE_WEIGHT * contrastive).backward()
        torch.nn.utils.clip_grad_norm_(teacher.network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 100 == 99:
            print(f"Chinese teacher, step {step + 1}: {regression:.3f} {contrastive:.3f}")
