"""Pairs scored per second, from text: python -m benchmarks.cross_encoder DATA_DIRECTORY

The baseline is a six-layer MiniLM cross-encoder as int8 ONNX. It runs the ONNX export of
all-MiniLM-L6-v2 on concatenated pairs, which has the layers and the vocabulary of
cross-encoder/ms-marco-MiniLM-L6-v2 and lacks only its classification head.
"""

import json
import sys
import timeit
from pathlib import Path

import malstm
from benchmarks.baselines import load_minilm_int8

BASELINE_PAIR_COUNT = 640


def measure_pair_rates(path: Path) -> dict[str, float]:
    """Return the best of three runs on the pairs of the test set at `path`."""
    pairs = json.loads(path.read_bytes())["pairs"]
    a, b = ([pair[side] for pair in pairs] for side in range(2))
    joined = [f"{pair[0]} [SEP] {pair[1]}" for pair in pairs[:BASELINE_PAIR_COUNT]]
    model, run_baseline = malstm.load(), load_minilm_int8()
    jobs = {
        "malstm": (len(pairs), lambda: model.score(a, b)),
        "malstm, embeddings only": (len(pairs), lambda: model.score(a, b, cross_encoder=False)),
        "MiniLM cross-encoder, int8": (len(joined), lambda: run_baseline(joined)),
    }
    return {
        name: count / min(timeit.repeat(job, number=1, repeat=3))
        for name, (count, job) in jobs.items()
    }


if __name__ == "__main__":
    for set_name in ("quora", "paws"):
        rates = measure_pair_rates(Path(sys.argv[1]) / "real" / f"{set_name}.json")
        for name, rate in rates.items():
            print(f"{set_name:6} {name:28} {rate:9,.0f} pairs/s {rate / min(rates.values()):6.1f}x")
