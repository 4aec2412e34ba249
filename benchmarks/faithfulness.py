"""Does removing the words that `explain` ranks highest change the score more than removing others?

Run as: python -m benchmarks.faithfulness DATA_DIR [--model DIR]
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import malstm
from malstm.cli.console import print_metrics

REMOVED_WORD_COUNT = 3  # With one word, the top-ranked word would win by definition.


def measure_score_changes(
    model: malstm.Model, pairs: Iterable[tuple[str, str]]
) -> dict[str, np.ndarray]:
    """Return each pair's absolute score change without its top, random and bottom words."""
    rng = np.random.default_rng(0)
    score_changes: dict[str, list[float]] = {"top": [], "random": [], "bottom": []}
    for a, b in pairs:
        explanation = model.explain(a, b)
        words = [*explanation.a.words, *explanation.b.words]
        effects = np.array([word.effect for word in words])
        # Rank by effect in the direction of the strongest, so that the effects do not cancel.
        aligned_effects = effects * np.sign(effects[np.abs(effects).argmax()])
        orders = (
            np.argsort(-aligned_effects),
            rng.permutation(len(words)),
            np.argsort(np.abs(effects)),
        )
        for name, order in zip(score_changes, orders, strict=True):
            remaining_words = [
                "" if index in order[:REMOVED_WORD_COUNT] else word.text
                for index, word in enumerate(words)
            ]
            first_word_count = len(explanation.a.words)
            score = model.score(
                " ".join(remaining_words[:first_word_count]),
                " ".join(remaining_words[first_word_count:]),
            )
            score_changes[name].append(abs(score - explanation.score))
    return {name: np.array(values) for name, values in score_changes.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    pairs = malstm.read_pairs(arguments.data / "sick" / "SICK_trial.txt")
    score_changes = measure_score_changes(
        malstm.load(arguments.model), zip(pairs.a, pairs.b, strict=True)
    )
    metrics = {name: float(values.mean()) for name, values in score_changes.items()}
    metrics["top beats random"] = float((score_changes["top"] > score_changes["random"]).mean())
    print_metrics({"pairs": len(pairs), **metrics}, as_json=False)


if __name__ == "__main__":
    main()
