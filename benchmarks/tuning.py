"""`malstm.train` with its defaults, beside a transformer used zero-shot and fine-tuned.

python -m benchmarks.tuning DATA_DIR [ours | zero-shot | fine-tuned] [SET ...]
python -m benchmarks.tuning DATA_DIR forgetting | large | teacher

A baseline uses the most accurate threshold on the training set; malstm uses its saved one.
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np

import malstm
from benchmarks import baselines, similarity
from malstm.metrics.statistics import compute_decision_curve, compute_roc_auc
from malstm.training.distillation.teacher import Teacher

# name: training file, test file, and the transformer that is fine-tuned
DATASETS = {
    "Quora": ("quora/deep1994_dev.tsv", "quora/deep1994_test.tsv", baselines.MINILM),
    "LCQMC": ("zh/lcqmc/dev.txt", "zh/lcqmc/test.txt", baselines.MULTILINGUAL),
    "AFQMC": ("zh/afqmc/train.txt", "zh/afqmc/dev.txt", baselines.MULTILINGUAL),
    "Banking77": ("banking77/train.csv", "banking77/test.csv", baselines.MINILM),
}


def evaluate_baseline(
    name: str, encode: baselines.EncodeFunction, train: malstm.Pairs, test: malstm.Pairs
) -> float:
    if train.categorised:
        nearest = (encode(test.a) @ encode(train.a).T).argmax(axis=1)
        return float((np.array(train.b)[nearest] == np.array(test.b)).mean())
    cosines = np.vecdot(encode(test.a), encode(test.b))
    if name == "AFQMC":
        return compute_roc_auc(cosines, test.scores)
    curve = compute_decision_curve(np.vecdot(encode(train.a), encode(train.b)), train.scores)
    return float(
        ((cosines >= curve["threshold"][curve["accuracy"].argmax()]) == test.scores).mean()
    )


def fine_tune(teacher: Teacher, pairs: malstm.Pairs) -> None:
    """Train one epoch with sentence-transformers' own losses, in batches of 32."""
    import torch
    from sentence_transformers.sentence_transformer import losses

    network, rng = teacher.network, np.random.default_rng(0)
    torch.manual_seed(0)
    if pairs.categorised:
        names = np.array(pairs.b)
        positives = [pairs.a[rng.choice(np.flatnonzero(names == name))] for name in pairs.b]
        loss, labels = losses.MultipleNegativesRankingLoss(network), np.ones(len(pairs))
    else:
        positives, loss, labels = pairs.b, losses.CoSENTLoss(network), pairs.scores
    network[0].auto_model.embeddings.word_embeddings.requires_grad_(False)  # most of Adam's time
    optimizer = torch.optim.AdamW(
        [p for p in network.parameters() if p.requires_grad], 5e-5, fused=True
    )
    order = np.argsort([max(len(a), len(b)) for a, b in zip(pairs.a, positives, strict=True)])
    batches = np.array_split(order, len(pairs) // 32)
    network.train()
    for step, batch_index in enumerate(rng.permutation(len(batches))):
        optimizer.param_groups[0]["lr"] = 5e-5 * min((step + 1) / 20, 1 - step / len(batches))
        rows = batches[batch_index]
        sides = [network.preprocess([side[row] for row in rows]) for side in (pairs.a, positives)]
        with teacher.autocast_bfloat16():
            loss(sides, torch.tensor(labels[rows]).float()).backward()
        optimizer.step()
        optimizer.zero_grad()
    network.eval()


def run_comparison(data_directory: Path, part: str, name: str) -> None:
    *files, baseline = DATASETS[name]
    train, test = (malstm.read_pairs(data_directory / file) for file in files)
    if part == "ours":
        start = time.perf_counter()
        model = malstm.train(train)
        seconds, key = time.perf_counter() - start, "auc" if name == "AFQMC" else "accuracy"
        metric = malstm.evaluate(model, test, known=train if train.categorised else None)[key]
    elif part == "zero-shot":
        candidates = (
            [baseline] if baseline == baselines.MULTILINGUAL else [baseline, baselines.MULTILINGUAL]
        )
        metrics = {
            candidate: evaluate_baseline(
                name, baselines.load_cached_transformer(candidate), train, test
            )
            for candidate in candidates
        }
        print(metrics)
        seconds, metric = 0, max(metrics.values())
    else:
        teacher = Teacher(baseline)
        teacher.encode(["loaded"])
        start, cpu_start = time.perf_counter(), time.process_time()
        fine_tune(teacher, train)
        print(f"{time.process_time() - cpu_start:.0f} s of processor time")
        seconds = time.perf_counter() - start
        metric = evaluate_baseline(name, teacher.encode, train, test)
    print(f"{name}, {part}: {metric:.4f} after {seconds:.1f} s", flush=True)


def measure_forgetting(data_directory: Path) -> None:
    """Measure general quality on development sets, after training on 300 in-domain pairs."""
    models = {"bundled": malstm.load()}
    for name in ("Quora", "AFQMC"):
        models[f"300 of {name}"] = malstm.train(
            malstm.read_pairs(data_directory / DATASETS[name][0]).take(range(300))
        )
    for name, model in models.items():
        metrics = similarity.compute_metrics(model.encode, data_directory, cosine=False, dev=True)
        print(
            name, model.training.get("improved", ""), *(f"{k} {v:.3f};" for k, v in metrics.items())
        )


def measure_large_dataset(data_directory: Path) -> None:
    """Time one epoch over 400,000 distinct pairs of Quora's questions, with random labels."""
    files = [malstm.read_pairs(path) for path in sorted(data_directory.glob("quora/*.tsv"))]
    texts, rng = [text for pairs in files for text in pairs.a + pairs.b], np.random.default_rng(0)
    a, b = ([f"{texts[row]} " for row in rng.integers(len(texts), size=400_000)] for _ in "ab")
    start = time.perf_counter()
    malstm.train(malstm.Pairs(a, b, rng.integers(2, size=len(a))), epochs=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"400,000 pairs: {time.perf_counter() - start:.1f} s, {peak / 1e9:.2f} GB")


def measure_teacher_gain(data_directory: Path) -> None:
    """Measure the gain from a teacher on 1,500 Quora pairs, tested on other rows of the file."""
    pairs = malstm.read_pairs(data_directory / DATASETS["Quora"][0])
    train, test = pairs.take(range(1500)), pairs.take(range(5000, 10_000))
    unlabelled = pairs.a[1500:3100] + pairs.b[1500:3100]
    for name, create_model in {
        "The starting model": malstm.load,
        "Ordinary training": lambda: malstm.train(train),
        "With the teacher": lambda: malstm.train(
            train, teacher=baselines.MINILM, unlabelled=unlabelled
        ),
    }.items():
        start, model = time.process_time(), create_model()
        seconds, in_domain_auc = time.process_time() - start, malstm.evaluate(model, test)["auc"]
        stsb_spearman = malstm.evaluate(model, data_directory / "stsb/sts-dev.csv")["spearman"]
        print(
            f"| {name} | {in_domain_auc:.3f} | {stsb_spearman:.3f} | {seconds:.0f} s |", flush=True
        )


def main(data_directory: Path, part: str = "ours", *names: str) -> None:
    if measure := {
        "forgetting": measure_forgetting,
        "large": measure_large_dataset,
        "teacher": measure_teacher_gain,
    }.get(part):
        return measure(data_directory)
    for name in names or DATASETS:
        run_comparison(data_directory, part, name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
