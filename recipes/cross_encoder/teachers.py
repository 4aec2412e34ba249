"""Fine-tune a transformer cross-encoder for each language, and label the pairs with it.

A teacher has two outputs: the logit that two texts are duplicates, and their similarity.
"""

import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForSequenceClassification

from recipes.cross_encoder import evaluation, mining
from recipes.cross_encoder.files import write_arrays, write_table
from recipes.cross_encoder.pretrained import Embedder, load_tokenizer, resolve_model_directory
from recipes.cross_encoder.settings import Settings
from recipes.cross_encoder.tensors import (
    TokenizedTexts,
    batch_by_length,
    compute_rate_scale,
    enable_mixed_precision,
    get_device,
    make_mask,
    repeat_batches,
    tokenize_in_processes,
)

RELATIVE_POSITION_SPAN = 64
TRUSTED_CONFIDENCE = 0.6  # a label at least this confident trains the teacher as it is
MAX_PAIRS_PER_KIND = {"en": 5000, "zh": 6000}
GRADED_REPEAT_COUNT = 4
MAX_EPOCH_COUNT = 2
EMBEDDER_SHARE = 0.45  # of a mined pair's similarity


class Teacher:
    """A pretrained encoder from a directory or the Hugging Face Hub."""

    def __init__(self, source: str, token_budget: int) -> None:
        path = resolve_model_directory(source)
        self.tokenizer = load_tokenizer(path)
        self.model = AutoModelForSequenceClassification.from_pretrained(path, dtype=torch.float32)
        if self.model.config.model_type == "deberta-v2":
            self._crop_relative_positions()
        self.model.to(get_device())
        self.token_budget = token_budget

    def _crop_relative_positions(self) -> None:
        """DeBERTa scores every token against 512 relative positions; short pairs need few."""
        encoder, span = self.model.deberta.encoder, RELATIVE_POSITION_SPAN
        middle = len(encoder.rel_embeddings.weight) // 2
        cropped = encoder.rel_embeddings.weight.detach()[middle - span : middle + span].clone()
        encoder.rel_embeddings = nn.Embedding.from_pretrained(cropped, freeze=False)
        encoder.position_buckets, encoder.max_relative_positions = -1, span
        for attention in (layer.attention.self for layer in encoder.layer):
            attention.position_buckets = -1
            attention.max_relative_positions = attention.pos_ebd_size = span

    def tokenize_pairs(self, table: pa.Table, order: str = "ab") -> TokenizedTexts:
        return tokenize_in_processes(self.tokenizer, *(table[name] for name in order))

    def _compute_logits(self, tokens: TokenizedTexts, rows: Tensor, width: int) -> Tensor:
        ids, mask = tokens.pad_rows(rows, width), make_mask(tokens.lengths[rows], width)
        is_separator = (ids == self.tokenizer.token_to_id("[SEP]")).long()
        segments = (is_separator.cumsum(1) - is_separator).clamp(max=1)
        with enable_mixed_precision(self.model.dtype == torch.float32):
            return self.model(
                ids, attention_mask=mask.long(), token_type_ids=segments
            ).logits.float()

    @torch.no_grad()
    def predict_logits(self, tokens: TokenizedTexts, rows: Tensor | None = None) -> Tensor:
        self.model.eval()
        rows = torch.arange(len(tokens.lengths), device=get_device()) if rows is None else rows
        logits = torch.empty(len(rows), self.model.classifier.out_features, device=rows.device)
        for batch, width in batch_by_length(tokens.lengths[rows], 8 * self.token_budget):
            logits[batch] = self._compute_logits(tokens, rows[batch], width)
        return logits

    def predict_targets(self, tokens: TokenizedTexts, rows: Tensor | None = None) -> np.ndarray:
        """Return (pairs, 2): the duplicate probability and the similarity."""
        return self.predict_logits(tokens, rows).sigmoid().cpu().numpy()

    def predict_mutual_entailment(self, table: pa.Table) -> np.ndarray:
        """Return the lower of the two directions' entailment probabilities, before fine-tuning."""
        column = self.model.config.label2id["entailment"]
        logits = [self.predict_logits(self.tokenize_pairs(table, order)) for order in ("ab", "ba")]
        return torch.stack(logits).div(1.5).softmax(2)[..., column].amin(0).cpu().numpy()

    def fine_tune(self, table: pa.Table, seconds: float) -> None:
        """Train on the `duplicate` and `similarity` columns, in which NaN is a missing label."""
        tokens, device = self.tokenize_pairs(table), get_device()
        columns = np.stack([table[name].to_numpy() for name in ("duplicate", "similarity")], 1)
        targets = torch.from_numpy(columns).float().to(device)
        self.model.classifier = nn.Linear(self.model.classifier.in_features, 2, device=device)
        self.model.train()
        optimizer = torch.optim.AdamW(self.model.parameters(), betas=(0.9, 0.98), fused=True)
        output_weights, seen_count, start = torch.tensor([1.0, 4.0], device=device), 0, time.time()
        for rows, width in repeat_batches(tokens.lengths, self.token_budget):
            epoch_count = seen_count / len(table)
            if (
                progress := max((time.time() - start) / seconds, epoch_count / MAX_EPOCH_COUNT)
            ) > 1:
                break
            optimizer.param_groups[0]["lr"] = 6e-5 * compute_rate_scale(progress)
            losses = functional.binary_cross_entropy_with_logits(
                self._compute_logits(tokens, rows, width),
                targets[rows].nan_to_num(),
                targets[rows].isfinite() * output_weights,
            )
            optimizer.zero_grad()
            losses.backward()
            nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            optimizer.step()
            seen_count += len(rows)
        print(f"teacher: {seen_count / len(table):.2f} epochs of {len(table)} pairs")
        if device.type == "cuda":
            self.model.bfloat16()


def replace_column(table: pa.Table, name: str, values: np.ndarray) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, [values.astype(np.float32)])


def take_first_of_each_kind(table: pa.Table, count: int) -> pa.Table:
    kinds = table["kind"].combine_chunks().dictionary_encode()
    codes, rows = kinds.indices.to_numpy(), []
    for code, kind in enumerate(kinds.dictionary.to_pylist()):
        factor = {"paraphrase": 5, "mined/nearest": 8, "mined/near": 2}.get(kind, 1)
        factor = 2 if kind.startswith("written/") else factor
        found = np.flatnonzero(codes == code)[: count * factor]
        rows += [found] * (GRADED_REPEAT_COUNT if kind == "stsb" else 1)
    return table.take(np.concatenate(rows))


def select_training_pairs(
    teacher: Teacher, table: pa.Table, language: str, settings: Settings
) -> pa.Table:
    """Return pairs with trusted labels and, in English, pairs labeled by mutual entailment."""
    table = table.filter(~evaluation.select_validation_rows(table))
    count = max(1, round(MAX_PAIRS_PER_KIND[language] * settings.teacher_fraction))
    is_trusted = table["confidence"].to_numpy() >= np.float32(TRUSTED_CONFIDENCE)
    trusted = take_first_of_each_kind(table.filter(is_trusted), count)
    is_random = pc.equal(table["kind"], "mined/random").to_numpy()
    unrelated = table.filter(is_random)[: count // 2]
    for name, value in (("duplicate", 0.0), ("similarity", 0.03)):
        unrelated = replace_column(unrelated, name, np.full(len(unrelated), value))
    if language == "zh":
        return pa.concat_tables([trusted, unrelated])
    others = take_first_of_each_kind(table.filter(~is_trusted & ~is_random), count * 2 // 5 + 1)
    confidence, labels = others["confidence"].to_numpy(), others["duplicate"].to_numpy()
    entailment = teacher.predict_mutual_entailment(others)
    blended = confidence * np.nan_to_num(labels) + (1 - confidence) * entailment
    return pa.concat_tables([trusted, unrelated, replace_column(others, "duplicate", blended)])


def transfer_labels(teacher: Teacher, work_directory: Path, settings: Settings) -> pa.Table:
    """Label similar Chinese sentences by what the English teacher says of their translations."""
    translations = pq.read_table(work_directory / "translations.parquet")
    translations = translations[-max(100, round(len(translations) * settings.teacher_fraction)) :]
    embedder = Embedder(settings.embedders["zh"])
    mined = mining.mine_index_pairs(
        embedder.embed_texts, translations["zh"], len(translations) * 3 // 2, len(translations)
    )
    first, second = torch.cat([indexes for indexes, _ in mined.values()]).numpy().T
    english, chinese = translations["en"], translations["zh"].cast(pa.large_string())
    pairs = pa.table({"a": english.take(first), "b": english.take(second)})
    duplicate, similarity = teacher.predict_targets(teacher.tokenize_pairs(pairs)).T
    texts = {"a": chinese.take(first), "b": chinese.take(second)}
    return pa.table({**texts, "duplicate": duplicate.copy(), "similarity": similarity.copy()})


def label_pairs(work_directory: Path, language: str, settings: Settings) -> None:
    """Write `language`_labels.npz: the teacher's outputs, NaN for pairs past the time limit."""
    torch.manual_seed(0)
    teacher = Teacher(settings.teachers[language], settings.teacher_token_budget)
    table = pq.read_table(work_directory / f"{language}_pairs.parquet")
    training = select_training_pairs(teacher, table, language, settings)
    if language == "zh":
        transferred = pq.read_table(work_directory / "transferred.parquet")
        training = pa.concat_tables([training.select(transferred.column_names), transferred])
    teacher.fine_tune(training, settings.fine_tuning_seconds[language])
    if language == "en":
        transferred = transfer_labels(teacher, work_directory, settings)
        write_table(transferred, work_directory / "transferred.parquet")
    if settings.print_benchmark:
        benchmark = evaluation.read_benchmark(work_directory, language)
        outputs = teacher.predict_targets(teacher.tokenize_pairs(benchmark)).T
        for name, scores in zip(("duplicate", "similarity"), outputs, strict=True):
            print("teacher", name, evaluation.format_benchmark_metrics(benchmark, scores))

    # Pairs whose rule gives both targets come last, because they are usable without the teacher.
    is_complete = table["confidence"].to_numpy() >= np.float32(TRUSTED_CONFIDENCE)
    is_complete &= np.isfinite(table["similarity"].to_numpy())
    order = torch.from_numpy(np.argsort(is_complete, kind="stable")).to(get_device())
    tokens, labels = teacher.tokenize_pairs(table), np.full((len(table), 2), np.nan, np.float32)
    deadline = time.time() + settings.labeling_seconds[language]
    for rows in order.split(10 * settings.teacher_token_budget):
        labels[rows.cpu().numpy()] = teacher.predict_targets(tokens, rows)
        if time.time() > deadline:
            break
    labeled_count, required_count = np.isfinite(labels[:, 0]).sum(), (~is_complete).sum()
    print(f"teacher: labeled {labeled_count} of {len(table)} pairs; {required_count} needed it")
    # The embedding model's cosines are mapped, by rank, to the teacher's scale.
    cosines = table["cosine"].to_numpy()
    mined = np.flatnonzero(np.isfinite(cosines + labels[:, 1]))
    mined = mined[cosines[mined].argsort()]
    labels[mined, 1] += EMBEDDER_SHARE * (np.sort(labels[mined, 1]) - labels[mined, 1])
    write_arrays({"labels": labels}, work_directory / f"{language}_labels.npz")
