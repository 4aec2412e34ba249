"""Train the bundled bi-encoder: python -m recipes.bundled DATA_DIR WORK_DIR OUTPUT_DIR

Each stage saves its result in WORK_DIR, so the same command resumes after an interruption.
"""

import sys
from dataclasses import replace
from pathlib import Path

from malstm.persistence.model_files import BUNDLED_DIRECTORY
from malstm.training.core.rehearsal import REHEARSAL_FILE
from recipes.bundled.corpus import load_corpus
from recipes.bundled.finishing import build_model, build_rehearsal_file, fit_heads
from recipes.bundled.pipeline import fit_student, prepare_student
from recipes.bundled.settings import Settings
from recipes.bundled.teachers import Teacher
from recipes.bundled.training_data import Vocabulary
from recipes.bundled.vocabulary import build_vocabulary


def run_recipe(
    data_directory: Path, work_directory: Path, output_directory: Path, settings: Settings
) -> None:
    work_directory.mkdir(parents=True, exist_ok=True)
    corpus = load_corpus(data_directory)
    foreign_words = Teacher(settings.multilingual_teacher, work_directory).get_unigram_words()
    if not (vocabulary_path := work_directory / "vocabulary.json").exists():
        build_vocabulary(corpus, foreign_words, settings.vocabulary_size, vocabulary_path)
    vocabulary = Vocabulary(vocabulary_path)
    student, data = prepare_student(corpus, vocabulary, foreign_words, settings, work_directory)
    arrays = fit_student(student, data, corpus, settings, work_directory / "student.pt")
    model = fit_heads(build_model(arrays, vocabulary), corpus, data_directory)
    card = (BUNDLED_DIRECTORY / "README.md").read_text(encoding="utf-8")
    replace(model, card=card).save(output_directory)
    (output_directory / REHEARSAL_FILE.name).write_bytes(build_rehearsal_file(corpus))


if __name__ == "__main__":
    run_recipe(*map(Path, sys.argv[1:]), Settings())
