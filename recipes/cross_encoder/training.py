"""The stage that trains the student."""

import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor, nn
from torch.nn import functional

from malstm.cross_encoder.spelling import SpellingTable
from recipes.cross_encoder import bi_encoder, evaluation, examples
from recipes.cross_encoder.files import write_arrays, write_table
from recipes.cross_encoder.network import CrossEncoderNetwork
from recipes.cross_encoder.settings import LANGUAGES, Settings
from recipes.cross_encoder.tensors import (
    TokenizedTexts,
    batch_by_length,
    compute_rate_scale,
    enable_mixed_precision,
    get_device,
    repeat_batches,
    tokenize_texts,
)

SIMILARITY_WEIGHT = 14.0  # of the squared error, against the duplicate output's cross-entropy
REPORT_COUNT = 5


@dataclass
class Dataset:
    """Example `i` is texts 2i and 2i + 1 of `tokens`."""

    tokens: TokenizedTexts
    signatures: Tensor
    cosines: Tensor

    def get_widths(self, rows: Tensor) -> Tensor:
        return self.tokens.lengths.view(-1, 2)[rows].amax(1).clamp(max=examples.MAX_TOKENS)

    def predict_batch(self, network: CrossEncoderNetwork, rows: Tensor, width: int) -> Tensor:
        texts = torch.cat([2 * rows, 2 * rows + 1])
        positions = self.tokens.compute_positions(texts, width)
        ids, lengths = self.tokens.ids[positions], self.tokens.lengths[texts].clamp(1, width)
        with enable_mixed_precision():
            return network(ids, self.signatures[positions], lengths, self.cosines[rows])

    @torch.no_grad()
    def predict_rows(self, network: CrossEncoderNetwork, rows: Tensor) -> Tensor:
        network.eval()
        outputs = torch.empty(len(rows), 2, device=rows.device)
        for batch, width in batch_by_length(self.get_widths(rows), 100_000):
            outputs[batch] = self.predict_batch(network, rows[batch], width)
        network.train()
        return outputs


class Muon(torch.optim.Optimizer):
    """Momentum with orthogonalized updates (Jordan et al., 2024).

    Unlike `torch.optim.Muon` it batches matrices of one shape, as launches dominate at this size.
    """

    def __init__(self, parameters: list[nn.Parameter], lr: float) -> None:
        by_shape = defaultdict(list)
        for parameter in parameters:
            by_shape[parameter.shape].append(parameter)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            gradients = torch.stack([parameter.grad for parameter in group["params"]])
            momentum = group["momentum"] = gradients.add(group.get("momentum", 0), alpha=0.95)
            update = gradients.add_(momentum, alpha=0.95)
            is_tall = update.shape[1] > update.shape[2]
            update = functional.normalize(update.mT if is_tall else update, dim=(1, 2))
            for _ in range(5):  # Newton-Schulz iteration
                gram = update @ update.mT
                polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
                update = torch.baddbmm(update, polynomial, update, beta=3.4445)
            step_size = group["lr"] * 0.2 * max(update.shape[1:]) ** 0.5  # the RMS of AdamW's step
            updates = (update.mT if is_tall else update).contiguous().unbind()
            torch._foreach_mul_(group["params"], 1 - 0.05 * group["lr"])
            torch._foreach_add_(group["params"], updates, alpha=-step_size)


def create_optimizers(network: CrossEncoderNetwork) -> list[torch.optim.Optimizer]:
    token_parameters = network.token_offsets, network.token_projection
    layers = [p for p in network.parameters() if all(p is not q for q in token_parameters)]
    matrices = [p for p in layers if p.ndim == 2 and len(p) > 4]
    groups = [
        {"params": [network.token_offsets], "lr": 1.2e-2, "weight_decay": 0.01},
        {"params": [network.token_projection], "lr": 1e-3},
        {"params": [p for p in layers if p.ndim == 1 or len(p) <= 4], "lr": 3e-3},
    ]
    adamw = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.0, fused=True)
    return [adamw, Muon(matrices, 4e-3)]


def compute_losses(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the mean cross-entropy and the mean squared error. A NaN target counts as 0 loss."""
    known, targets = targets.isfinite(), targets.nan_to_num()
    entropy = functional.binary_cross_entropy_with_logits(
        outputs[:, 0], targets[:, 0], reduction="none"
    )
    return (torch.stack([entropy, (outputs[:, 1] - targets[:, 1]).square()], 1) * known).mean(0)


def read_dataset(work_directory: Path) -> tuple[Dataset, Tensor, Tensor, Tensor]:
    """Return all languages' examples, their targets, and the training and validation rows."""
    device, tokens, signatures, parts = get_device(), [], [], []
    for language in LANGUAGES:
        arrays = dict(np.load(work_directory / f"{language}_examples.npz"))
        pair_targets, is_validation = examples.read_targets(work_directory, language)
        own, indexes = arrays["targets"], arrays["pair_index"]
        targets = np.where(own == examples.INHERIT, pair_targets[indexes], own)
        tokens.append((arrays["ids"], arrays["lengths"]))
        parts.append((targets.astype(np.float32), is_validation[indexes]))
        paths = sorted(work_directory.glob(f"{language}_signatures_*.npy"))
        signatures += [torch.from_numpy(np.load(path)).to(device) for path in paths]
    targets, is_validation = (
        torch.from_numpy(np.concatenate(column)).to(device) for column in zip(*parts, strict=True)
    )
    texts = TokenizedTexts.from_arrays(tokens)
    dataset = Dataset(texts, torch.cat(signatures), examples.compute_cosines(work_directory, texts))
    lengths = dataset.tokens.lengths.view(-1, 2)
    is_usable = ((lengths > 0) & (lengths <= examples.MAX_TOKENS)).all(1) & targets.isfinite().any(
        1
    )
    rows = [(is_usable & mask).nonzero()[:, 0] for mask in (~is_validation, is_validation)]
    return dataset, targets, *rows


def print_benchmark_metrics(work_directory: Path, network: CrossEncoderNetwork) -> None:
    benchmark = evaluation.read_benchmark(work_directory)
    texts = [row[name] for row in benchmark.to_pylist() for name in "ab"]
    ids, lengths = tokenize_texts(bi_encoder.read_tokenizer(work_directory), texts)
    ids = bi_encoder.read_canonical_ids(work_directory)[ids]
    spelling = SpellingTable(bi_encoder.read_pieces(work_directory))
    signatures = spelling.compute_signatures(ids, np.append(0, lengths.cumsum())).view(np.int64)
    tokens, device = TokenizedTexts.from_arrays([(ids, lengths)]), get_device()
    cosines = examples.compute_cosines(work_directory, tokens)
    dataset = Dataset(tokens, torch.from_numpy(signatures).to(device), cosines)
    outputs = dataset.predict_rows(network, torch.arange(len(cosines), device=device))
    for name, scores in zip(
        ("duplicate", "similarity", "cosine"), (*outputs.T, cosines), strict=True
    ):
        print("student", name, evaluation.format_benchmark_metrics(benchmark, scores.cpu().numpy()))


def write_validation_pairs(work_directory: Path) -> None:
    """Write the held-out pairs with their final targets, for fitting the combination."""
    tables = []
    for language in LANGUAGES:
        targets, is_validation = examples.read_targets(work_directory, language)
        table = pq.read_table(work_directory / f"{language}_pairs.parquet").filter(is_validation)
        table = table.append_column("language", pa.repeat(language, len(table)))
        for name, column in zip(("duplicate", "similarity"), targets[is_validation].T, strict=True):
            table = table.append_column(f"target_{name}", [column.astype(np.float32)])
        tables.append(table)
    write_table(pa.concat_tables(tables), work_directory / "validation.parquet")


def train_student(work_directory: Path, settings: Settings) -> None:
    """Train for `settings.training_seconds`, and write the weights as `settings.name`.npz."""
    torch.manual_seed(0)
    dataset, targets, training_rows, validation_rows = read_dataset(work_directory)
    embeddings = torch.from_numpy(bi_encoder.read_embeddings(work_directory)).to(get_device())
    canonical_ids = bi_encoder.read_canonical_ids(work_directory)
    row_count = int(canonical_ids.max()) + 1
    token_counts = torch.bincount(dataset.tokens.ids, minlength=row_count)
    network = CrossEncoderNetwork(embeddings[:row_count], token_counts, **settings.network)
    network.to(get_device())
    optimizers = create_optimizers(network)
    groups = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    batches = repeat_batches(dataset.get_widths(training_rows), settings.token_budget)

    def export_arrays() -> dict[str, np.ndarray]:
        return network.export_arrays() | {"aliases": canonical_ids[row_count:]}

    seen_count, report_count, progress, start = 0, 0, 0.0, time.time()
    for step, (batch, width) in enumerate(batches, 1):
        for group, peak_rate in groups:
            group["lr"] = peak_rate * compute_rate_scale(progress)
        rows = training_rows[batch]
        entropy, error = compute_losses(dataset.predict_batch(network, rows, width), targets[rows])
        network.zero_grad()
        (entropy + SIMILARITY_WEIGHT * error).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for optimizer in optimizers:
            optimizer.step()
        seen_count, progress = (
            seen_count + len(rows),
            (time.time() - start) / settings.training_seconds,
        )
        if progress * REPORT_COUNT >= report_count + 1:
            report_count += 1
            write_arrays(export_arrays(), work_directory / f"{settings.name}-snapshot.npz")
            sample_size = settings.token_budget
            samples = [r[:: -(-len(r) // sample_size)] for r in (validation_rows, training_rows)]
            losses = [compute_losses(dataset.predict_rows(network, r), targets[r]) for r in samples]
            validation, training = (np.round(loss.tolist(), 5) for loss in losses)
            epoch = seen_count / len(training_rows)
            print(
                f"{settings.name}: {step=} {epoch=:.1f} validation {validation} training {training}"
            )
        if progress >= 1:
            break
    write_arrays(export_arrays(), work_directory / f"{settings.name}.npz")
    if settings.print_benchmark:
        print_benchmark_metrics(work_directory, network)
