"""Fit the network of record linkage, and write it into the package.

python -m recipes.linkage BROAD_DIR

Tasks of the last seed are not trained on; the F1 by family that is printed is theirs. They are
drawn from the same texts as the training tasks.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.numpy import save_file

import malstm
from malstm.linkage.candidates import CANDIDATE_COUNT
from malstm.linkage.features import build_candidate_pairs
from malstm.linkage.inference import estimate_match_odds, infer_probabilities
from malstm.linkage.linking import DEFAULT_THRESHOLD
from malstm.linkage.network import WEIGHTS_PATH, Network
from recipes.linkage.tasks import Task, build_tasks

SEED_COUNT = 4
UNIT_COUNT, EPOCH_COUNT, BATCH_SIZE = 48, 10, 256
WEIGHT_DECAY, FEATURE_NOISE = 0.1, 0.3


class Example(NamedTuple):
    family: str
    candidates: np.ndarray
    features: np.ndarray
    partners: np.ndarray


def build_example(model: malstm.Model, task: Task) -> Example:
    blocks = [0] * len(task.left), [0] * len(task.right)
    pairs = build_candidate_pairs(model, (task.left, task.right), blocks, {})
    return Example(task.family, *pairs, np.array(task.partners))


def fit_network(examples: list[Example], seed: int = 0) -> Network:
    """Softmax over each row's candidates and "no partner".

    Each task's prior odds of a match are an offset, so that the logits do not absorb them.
    """
    parts = []
    for _, candidates, features, partners in examples:
        padding = [(0, 0), (0, CANDIDATE_COUNT - candidates.shape[1])]
        candidates = np.pad(candidates, padding, constant_values=-1)
        is_partner = (candidates == partners[:, None]) & (candidates >= 0)
        offset = np.log(estimate_match_odds(is_partner.sum(), len(partners)))
        parts.append(
            (
                np.pad(features, [*padding, (0, 0)]),
                np.where(candidates >= 0, offset, -np.inf).astype(np.float32),
                np.where(is_partner.any(axis=1), is_partner.argmax(axis=1) + 1, 0),
                np.full(len(partners), 1 + 10 / len(partners), np.float32),  # for small tables
            )
        )
    features, offsets, targets, weights = (
        torch.from_numpy(np.concatenate(p)) for p in zip(*parts, strict=True)
    )
    deviations, means = torch.std_mean(features[offsets.isfinite()], dim=0)
    features = (features - means) / deviations

    torch.manual_seed(seed)
    hidden, output = torch.nn.Linear(len(means), UNIT_COUNT), torch.nn.Linear(UNIT_COUNT, 1)
    optimizer = torch.optim.AdamW(
        [*hidden.parameters(), *output.parameters()], weight_decay=WEIGHT_DECAY
    )
    step_count = EPOCH_COUNT * -(-len(targets) // BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=step_count)
    for _ in range(EPOCH_COUNT):
        for rows in torch.randperm(len(targets)).split(BATCH_SIZE):
            # One shift for all candidates of a row, as tables of another kind would cause.
            inputs = features[rows] + FEATURE_NOISE * torch.randn(len(rows), 1, len(means))
            logits = output(hidden(inputs).relu())[..., 0] + offsets[rows]
            logits = torch.nn.functional.pad(logits, (1, 0))
            losses = torch.nn.functional.cross_entropy(logits, targets[rows], reduction="none")
            optimizer.zero_grad()
            (losses * weights[rows]).mean().backward()
            optimizer.step()
            schedule.step()
    arrays = (means, deviations, hidden.weight.T, hidden.bias, output.weight[0], output.bias)
    return Network(*(array.detach().contiguous().numpy() for array in arrays))


def compute_f1_by_family(
    network: Network, examples: list[Example], *, one_to_one: bool
) -> dict[str, float]:
    counts = defaultdict(lambda: np.zeros(2))
    for family, candidates, features, partners in examples:
        logits = np.where(candidates >= 0, network.compute_logits(features), -np.inf)
        is_match = (
            infer_probabilities(logits, candidates, one_to_one=one_to_one) > DEFAULT_THRESHOLD
        )
        correct_count = (is_match & (candidates == partners[:, None])).sum()
        counts[family] += 2 * correct_count, is_match.sum() + (partners >= 0).sum()
    return {family: float(correct / total) for family, (correct, total) in counts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    directory, model = parser.parse_args().data, malstm.load()
    *training, validation = (
        [build_example(model, task) for task in build_tasks(directory, seed) if task.right]
        for seed in range(SEED_COUNT)
    )
    network = fit_network([example for examples in training for example in examples])
    save_file(network._asdict(), WEIGHTS_PATH)
    for family, f1 in compute_f1_by_family(network, validation, one_to_one=True).items():
        print(f"{family:<14} {f1:.3f}")


if __name__ == "__main__":
    main()
