"""One batch of every objective, with its losses and its accuracies."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from recipes.bundled.ragged import DEVICE, RaggedIds
from recipes.bundled.sampling import Sampler, draw_rows
from recipes.bundled.settings import Settings
from recipes.bundled.student import PaddedIds, Student

FOREIGN_TEXTS_PER_SCRIPT = 8192
_TEXT_WIDTH, _SENTENCE_WIDTH, _PASSAGE_SENTENCES = 96, 24, 6
_TEMPERATURE = 0.05
_CONTRAST_COSINE = 0.75  # what a hard negative must stay under when its anchor has no positive
_PRESERVING_COSINE = 0.93  # what a harmless edit must reach
_FOREIGN_COSINE = 0.15  # what unrelated texts in one unlearnt script must stay under


@dataclass(frozen=True)
class TrainingData:
    """`tokens` holds the corpus's texts, then each of them misspelt, then the foreign texts."""

    tokens: RaggedIds
    targets: Tensor
    is_word_start: Tensor  # by token


def compute_objectives(
    student: Student, data: TrainingData, sampler: Sampler, settings: Settings
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the weighted loss of a random batch, and its metrics."""
    size, text_count = settings.batch_size, len(data.targets)

    def pad_texts(rows: Tensor, typo_probability: float = 0.0) -> PaddedIds:
        has_typo = torch.rand(len(rows), device=DEVICE) < typo_probability
        return data.tokens.pad_rows(rows + text_count * has_typo, _TEXT_WIDTH)

    anchors = sampler.draw_anchors(size // 4, settings.chinese_share)
    neighbors = [sampler.draw_neighbors(anchors, is_fine=fine) for fine in (True, False, False)]
    text_rows = torch.cat([anchors, *neighbors])
    passages, passage_targets, query_rows = _draw_passages(data, sampler, settings)
    first, second = draw_rows(sampler.positive_pairs, size // 8).T
    labelled = sampler.hard_negatives.draw_members(first)
    mined = labelled.where(labelled >= 0, sampler.draw_neighbors(second, is_fine=False))
    candidate_rows = torch.cat([second, mined])
    triples = {
        "labelled": sampler.draw_triples(sampler.labelled_negatives, size // 32),
        "written": sampler.draw_triples(sampler.written_negatives, size // 32),
        "edited": sampler.draw_triples(sampler.edited_negatives, size // 16),
    }
    script_count = (len(data.tokens.lengths) - 2 * text_count) // FOREIGN_TEXTS_PER_SCRIPT
    scripts = torch.randint(script_count, (size // 64 + 1, 1), device=DEVICE)
    foreign_rows = torch.randint(FOREIGN_TEXTS_PER_SCRIPT, (len(scripts), 4), device=DEVICE)
    foreign_rows += 2 * text_count + scripts * FOREIGN_TEXTS_PER_SCRIPT
    typos = settings.typo_probability
    parts = {
        "texts": pad_texts(text_rows, typos),
        "passages": passages,
        "queries": _drop_words(data, pad_texts(query_rows, typos), 0.4, _SENTENCE_WIDTH),
        "crops": _drop_words(data, pad_texts(anchors, typos), 0.3, _TEXT_WIDTH),
        "first": pad_texts(first, typos / 2),
        "candidates": pad_texts(candidate_rows),
        "preserving": pad_texts(draw_rows(sampler.preserving_pairs, size // 32).T.flatten()),
        "foreign": pad_texts(foreign_rows.flatten()),
        **{name: pad_texts(rows.flatten().clamp(min=0)) for name, rows in triples.items()},
    }
    full, static = (dict(zip(parts, each, strict=True)) for each in student(list(parts.values())))

    targets = torch.cat([data.targets[text_rows].float(), passage_targets])
    teacher_cosines = targets @ targets.T
    is_self = torch.eye(len(targets), dtype=torch.bool, device=DEVICE)
    expected_ranking = (teacher_cosines / _TEMPERATURE).masked_fill(is_self, -1e4).softmax(1)
    cosine_weights = (5 * teacher_cosines.clamp(max=0.9)).exp().masked_fill(is_self, 0)
    cosine_weights /= cosine_weights.sum()
    # A candidate that the teachers find as near as the positive is probably a positive too.
    pair_cosines = data.targets[first] @ data.targets[candidate_rows].T
    is_excluded = pair_cosines > (pair_cosines.diagonal()[:, None] - 0.05).clamp(min=0.5)
    is_excluded[:, len(first) :].diagonal().logical_and_(labelled < 0)
    is_excluded |= (candidate_rows == second[:, None]) | (candidate_rows == first[:, None])

    loss, metrics = torch.zeros((), device=DEVICE), {}
    for prefix, weight, embeddings in (("", 1, full), ("static_", settings.static_weight, static)):
        documents = torch.cat([embeddings["texts"], embeddings["passages"]])
        predicted = functional.normalize(student.regression_head(documents))
        agreement = metrics[prefix + "teacher_cosine"] = (predicted * targets).sum(1).mean()
        cosines = documents @ documents.T
        ranking = (cosines / _TEMPERATURE).masked_fill(is_self, -1e4).log_softmax(1)
        mode_loss = (
            (1 - agreement)
            + settings.cosine_weight * (cosine_weights * (cosines - teacher_cosines) ** 2).sum()
            - settings.ranking_weight * (expected_ranking * ranking).sum(1).mean()
        )
        for name, task_weight, queries, candidates, excluded in (
            ("passage", settings.passage_weight, "queries", "passages", None),
            ("crop", settings.crop_weight, "crops", "texts", anchors[:, None] == text_rows),
            ("pair", settings.pair_weight, "first", "candidates", is_excluded),
        ):
            task_loss, metrics[f"{prefix}{name}_accuracy"] = _compute_retrieval_loss(
                embeddings[queries], embeddings[candidates], excluded
            )
            mode_loss = mode_loss + task_weight * task_loss
        loss = loss + weight * mode_loss

    for name, rows in triples.items():
        anchor, positive, negative = full[name].chunk(3)
        bound = torch.linalg.vecdot(anchor, positive).where(rows[1] >= 0, _CONTRAST_COSINE)
        margins = bound - torch.linalg.vecdot(anchor, negative)
        metrics[f"{name}_accuracy"] = (margins > 0).float().mean()
        weight = settings.generated_contrast_weight / 2
        weight = settings.labelled_contrast_weight if name == "labelled" else weight
        loss = loss + weight * functional.softplus(1 - margins / _TEMPERATURE).mean()
    shortfall = _PRESERVING_COSINE - torch.linalg.vecdot(*full["preserving"].chunk(2))
    loss = loss + settings.generated_contrast_weight * (shortfall / _TEMPERATURE).relu().mean() / 4
    foreign = full["foreign"].unflatten(0, (-1, 4))
    foreign_cosines = (foreign @ foreign.mT).triu(1)
    metrics["foreign_cosine"] = foreign_cosines.sum((1, 2)).mean() / 6
    excess = (foreign_cosines - _FOREIGN_COSINE).relu().square().sum((1, 2)).mean()
    return loss + settings.foreign_weight * excess, metrics


def _draw_passages(
    data: TrainingData, sampler: Sampler, settings: Settings
) -> tuple[PaddedIds, Tensor, Tensor]:
    """Join sentences of one cluster. Return the passages, their targets and one sentence of each.

    A passage's target is the mean of its sentences' targets. Four passages share each cluster, so
    that only the words distinguish them.
    """
    anchors = sampler.draw_anchors(settings.batch_size // 32, settings.chinese_share)
    rows = anchors.repeat(4)[:, None].repeat(1, _PASSAGE_SENTENCES)
    rows = sampler.draw_neighbors(rows, is_fine=False)
    counts = torch.randint(3, _PASSAGE_SENTENCES + 1, (len(rows), 1), device=DEVICE)
    is_used = (torch.arange(_PASSAGE_SENTENCES, device=DEVICE) < counts)[..., None]
    ids, mask = data.tokens.pad_rows(rows, _SENTENCE_WIDTH)
    targets = functional.normalize((data.targets[rows].float() * is_used).sum(1))
    query_rows = rows.gather(1, torch.randint_like(counts, 1 << 30) % counts)[:, 0]
    return (ids.flatten(1), (mask & is_used).flatten(1)), targets, query_rows


def _drop_words(data: TrainingData, texts: PaddedIds, probability: float, width: int) -> PaddedIds:
    """Truncate to `width` tokens and drop each word with `probability`, keeping at least one."""
    ids, mask = (tensor[:, :width] for tensor in texts)
    word_numbers = data.is_word_start[ids].cumsum(1)
    draws = torch.rand(len(ids), width + 1, device=DEVICE).gather(1, word_numbers) * mask
    return ids, mask & (draws >= draws.amax(1, keepdim=True).clamp(max=probability))


def _compute_retrieval_loss(
    queries: Tensor, candidates: Tensor, is_excluded: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy and the accuracy of picking candidate `i` for query `i`."""
    logits = queries @ candidates.T / _TEMPERATURE
    if is_excluded is not None:
        logits = logits.masked_fill(is_excluded.clone().fill_diagonal_(False), -1e4)
    expected = torch.arange(len(queries), device=DEVICE)
    return functional.cross_entropy(logits, expected), (logits.argmax(1) == expected).float().mean()
