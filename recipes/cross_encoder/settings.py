"""The recipe's sizes and time limits."""
# ruff: noqa: RUF009 (`_default_to` returns a field)

from dataclasses import dataclass, field
from typing import Any

LANGUAGES = ("en", "zh")


def _default_to(values: dict[str, Any]) -> Any:
    return field(default_factory=values.copy)


@dataclass(frozen=True)
class Settings:
    """The defaults suit one H100. A dict is keyed by language unless a comment says otherwise."""

    corpus_fraction: float = 1.0
    # By file of the prepared corpus, such as "en_texts": the share of its rows that is used.
    row_fractions: dict[str, float] = _default_to({})
    # The models that mine pairs. Without one, the bi-encoder does.
    embedders: dict[str, str] = _default_to(
        {
            "en": "sentence-transformers/all-mpnet-base-v2",
            "zh": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        }
    )
    mined_pairs_per_text: float = 1.1
    mining_shard_size: int = 300_000  # neighbors are sought among this many consecutive texts
    edit_pass_counts: dict[str, int] = _default_to({"en": 3, "zh": 1})
    substitution_count: int = 10  # variants of each written role swap
    # By prefix of a pair's kind, first match: the expected number of noisy copies.
    copy_counts: dict[str, float] = _default_to(
        {"written/": 2.0, "stsb": 2.0, "pairs/paraphrase": 0.7, "mined/nearest": 0.3, "": 0.15}
    )

    # The models that are fine-tuned to label pairs. Without one, `heuristics` labels them.
    teachers: dict[str, str] = _default_to(
        {"en": "cross-encoder/nli-deberta-v3-base", "zh": "google-bert/bert-base-chinese"}
    )
    heuristic_embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    teacher_fraction: float = 1.0  # of the pairs that fine-tune a teacher
    teacher_token_budget: int = 12_000
    fine_tuning_seconds: dict[str, float] = _default_to({"en": 90, "zh": 70})
    labeling_seconds: dict[str, float] = _default_to({"en": 220, "zh": 110})

    name: str = "student"  # of the student's files, so that variants can share a work directory
    network: dict[str, int] = _default_to({})  # arguments of CrossEncoderNetwork
    training_seconds: float = 250
    token_budget: int = 50_000  # on each side of a batch
    print_benchmark: bool = True


# About 45 minutes on one core, after the corpus is prepared.
CPU_SETTINGS = Settings(
    row_fractions={
        **{"en_parses": 0.8, "en_labeled": 0.3, "en_texts": 0.2},
        **{"zh_parses": 0.5, "zh_labeled": 0.3, "zh_texts": 0.2},
    },
    embedders={},
    mined_pairs_per_text=0.15,
    mining_shard_size=20_000,
    edit_pass_counts={"en": 1, "zh": 1},
    substitution_count=4,
    copy_counts={"written/": 0.6, "stsb": 4.0, "pairs/paraphrase": 0.7, "mined/": 1.0, "": 0.15},
    teachers={},
    network={"width": 64, "key_size": 32},
    training_seconds=1800,
    token_budget=3000,
)
