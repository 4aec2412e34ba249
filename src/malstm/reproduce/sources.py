"""The data sets of the reproduction, and each training set's overlap with its test set."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.data.pairs import Pairs
from malstm.data.public import list_dataset_files, locate
from malstm.data.reading import read_pairs
from malstm.errors import InputError, StorageError, import_optional
from malstm.training.augmentation.wordnet import locate_wordnet
from malstm.training.datasets.leakage import LeakageFilter
from malstm.training.datasets.rows import concatenate_pairs
from malstm.training.datasets.words import load_word_vectors

type StrPath = str | os.PathLike[str]

SICK_SCALE = (1.0, 5.0)
OVERLAP_KEYS = ("rows", "are a test pair", "hold a test sentence", "dropped")  # in results.json
_DEFAULT_VECTOR_FILE = "vectors/english-300d.bin.gz"


@dataclass(frozen=True)
class Sources:
    """Each data set is read on first access. Reading a training set adds it to `overlaps`."""

    data: StrPath | None = None
    vectors: StrPath | None = None
    overlaps: dict[str, dict[str, int]] = field(default_factory=dict)

    @cached_property
    def vector_path(self) -> Path:
        if self.vectors is not None:
            if not Path(self.vectors).is_file():
                raise InputError(f"the `vectors` file {self.vectors} does not exist")
            return Path(self.vectors)
        try:
            return locate(_DEFAULT_VECTOR_FILE, self.data)
        except StorageError as error:
            raise StorageError(
                "the paper's recipe requires English word vectors. Download word2vec's GoogleNews, "
                "GloVe or fastText vectors, and pass the file with --vectors FILE"
            ) from error

    @cached_property
    def wordnet(self) -> Path:
        for module in ("nltk", "lemminflect"):
            import_optional(module, extra="paper")
        return locate_wordnet()

    @cached_property
    def word_vectors(self) -> dict[str, Floats]:
        """The vectors of the words in `sick`, and of the file's most frequent words."""
        return load_word_vectors(self.sick.a + self.sick.b, self.vector_path)

    @cached_property
    def test(self) -> Pairs:
        return self._read_pairs("sick/SICK_test_annotated.txt")

    @cached_property
    def train(self) -> Pairs:
        return self._read_pairs("sick/SICK_train.txt")

    @cached_property
    def trial(self) -> Pairs:
        return self._read_pairs("sick/SICK_trial.txt")

    @cached_property
    def sick(self) -> Pairs:
        """The training and trial pairs. Their overlap with `test` is part of the benchmark."""
        pairs = concatenate_pairs(self.train, self.trial)
        self._record_overlap("SICK train and trial", pairs, pairs, self.test)
        return pairs

    @cached_property
    def filtered_sick(self) -> tuple[Pairs, Pairs]:
        """`train` without the trial and test pairs, and `trial` without the test pairs."""
        train = LeakageFilter([self.trial, self.test]).filter_pairs(self.train)
        trial = LeakageFilter([self.test]).filter_pairs(self.trial)
        self._record_overlap("SICK train, in row best", self.train, train, self.test)
        self._record_overlap("SICK trial, in row best", self.trial, trial, self.test)
        return train, trial

    @cached_property
    def unseen_mask(self) -> NDArray[np.bool_]:
        """Which test pairs have a sentence that is in no training or trial pair."""
        return _count_shared_texts(self.test, LeakageFilter([self.sick])) < 2

    @cached_property
    def sts(self) -> Pairs:
        """STS 2012-2014, all on one scale, without the rows that contain a SICK test sentence."""
        files = [entry.file for entry in list_dataset_files("sts") if entry.file.endswith(".tsv")]
        pairs = concatenate_pairs(*map(self._read_pairs, files))
        kept = pairs.take(
            np.flatnonzero(_count_shared_texts(pairs, LeakageFilter([self.test])) == 0)
        )
        self._record_overlap("STS 2012-2014", pairs, kept, self.test)
        return kept

    @cached_property
    def wikiqa(self) -> tuple[Pairs, Pairs, Pairs]:
        """The training, development and test pairs. Test pairs are removed from the first two."""
        columns = {"a": "Question", "b": "Sentence", "label": "Label"}
        train, dev, test = (
            self._read_pairs(f"wikiqa/WikiQA-{split}.tsv.gz", **columns)
            for split in ("train", "dev", "test")
        )
        leakage_filter = LeakageFilter([test])
        kept_train, kept_dev = leakage_filter.filter_pairs(train), leakage_filter.filter_pairs(dev)
        self._record_overlap("WikiQA train", train, kept_train, test)
        self._record_overlap("WikiQA dev", dev, kept_dev, test)
        return kept_train, kept_dev, test

    def _read_pairs(self, file: str, **options: Any) -> Pairs:
        return read_pairs(locate(file, self.data), **options)

    def _record_overlap(self, name: str, pairs: Pairs, kept_pairs: Pairs, test: Pairs) -> None:
        leakage_filter = LeakageFilter([test])
        counts = (
            len(pairs),
            len(pairs) - len(leakage_filter.filter_pairs(pairs)),
            int(np.count_nonzero(_count_shared_texts(pairs, leakage_filter))),
            len(pairs) - len(kept_pairs),
        )
        self.overlaps[name] = dict(zip(OVERLAP_KEYS, counts, strict=True))


def _count_shared_texts(pairs: Pairs, leakage_filter: LeakageFilter) -> NDArray[np.intp]:
    """Return how many of each row's two texts `leakage_filter` contains."""
    text_ids = leakage_filter.get_text_ids(pairs.a + pairs.b)
    return np.count_nonzero(text_ids.reshape(2, -1), axis=0)
