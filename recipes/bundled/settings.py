"""Hyperparameters. The defaults are sized for a GPU."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    vocabulary_size: int = 64_000
    large_teacher: str = "sentence-transformers/all-mpnet-base-v2"
    small_teacher: str = "sentence-transformers/all-MiniLM-L6-v2"
    multilingual_teacher: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    chinese_teacher: str = "google-bert/bert-base-chinese"
    chinese_teacher_steps: int = 500
    target_dimensions: int = 384

    hidden_size: int = 64
    mlp_size: int = 0  # for comparison only: the kernels have no MLP
    steps: int = 8000
    batch_size: int = 4096  # distilled texts; the other parts of a batch are in proportion
    learning_rate: float = 4e-3
    embedding_learning_rate: float = 1e-2
    chinese_share: float = 0.33
    typo_probability: float = 0.25

    # Loss weights, relative to the regression on the teachers' embeddings.
    cosine_weight: float = 16.0
    ranking_weight: float = 0.3
    passage_weight: float = 0.15
    crop_weight: float = 0.1
    pair_weight: float = 0.15
    labelled_contrast_weight: float = 0.1
    generated_contrast_weight: float = 0.1
    foreign_weight: float = 0.1
    static_weight: float = 0.25
