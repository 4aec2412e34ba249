"""A corpus of any size, stored as shards in a temporary file, with its teachers' embeddings."""

import contextlib
import hashlib
import itertools
import json
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from malstm.compute.matrices import Floats
from malstm.errors import InputError, StorageError
from malstm.progress import log, report_progress
from malstm.text.rules import compute_text_key
from malstm.training.datasets.leakage import LeakageFilter
from malstm.training.datasets.texts import TextSource, iter_texts
from malstm.training.distillation.teacher import SHARD_SIZE, Teacher

MIN_TEXTS = 100
_VALIDATION_STRIDE = 16  # over the distinct texts of the first shard


class ShardedCorpus:
    """`texts` are copied to `file`, since they may come from a pipe.

    No shard contains one of `validation_texts`, in any spelling that `LeakageFilter` matches.
    """

    def __init__(self, texts: Iterator[str], teachers: Sequence[Teacher], file: IO[bytes]) -> None:
        self._teachers, self._file = teachers, file
        self._shard_offsets: list[int] = []
        self.shard_sizes: list[int] = []
        shards = itertools.batched(texts, SHARD_SIZE, strict=False)
        first_shard = next(shards, ())
        distinct_texts = list({compute_text_key(text): text for text in first_shard}.values())
        if len(distinct_texts) < MIN_TEXTS:
            raise InputError(
                f"distillation requires at least {MIN_TEXTS} distinct texts among the first "
                f"{SHARD_SIZE:,}, got {len(distinct_texts)}"
            )
        self.validation_texts = distinct_texts[::_VALIDATION_STRIDE]
        leakage_filter = LeakageFilter(held_out_texts=self.validation_texts)
        digest = hashlib.sha256(json.dumps(self.validation_texts).encode())
        for shard in itertools.chain([first_shard], shards):
            if training_texts := [text for text in shard if not leakage_filter.contains_text(text)]:
                digest.update(self._append_shard(training_texts))
        self.cache_key = digest.hexdigest(), [teacher.cache_key for teacher in teachers]
        log.info("Distilling on %s texts.", f"{len(self):,}")

    def __len__(self) -> int:
        return sum(self.shard_sizes)

    def read_shard(self, index: int) -> list[str]:
        self._file.seek(self._shard_offsets[index])
        return json.loads(self._file.readline())

    def iter_shards(self) -> Iterator[list[str]]:
        return map(self.read_shard, range(len(self.shard_sizes)))

    def encode_shard(self, texts: Sequence[str]) -> Floats:
        """Concatenate the teachers' embeddings, scaled so that the cosine is the mean of theirs."""
        embeddings = [teacher.encode_cached(texts) for teacher in self._teachers]
        return np.hstack(embeddings, dtype=np.float32) / np.float32(len(embeddings) ** 0.5)

    def sample_texts(
        self, expected_count: int, rng: np.random.Generator
    ) -> tuple[list[str], Floats]:
        """Return a uniform sample and its embeddings. This encodes and caches every shard."""
        total, encoded_count, texts, embeddings = len(self), 0, [], []
        for shard in self.iter_shards():
            report_progress("teacher encoding", encoded_count, total)
            rows = np.flatnonzero(rng.random(len(shard)) < expected_count / total)
            texts += [shard[row] for row in rows]
            embeddings.append(self.encode_shard(shard)[rows])
            encoded_count += len(shard)
        report_progress("teacher encoding", total, total)
        return texts, np.vstack(embeddings)

    def _append_shard(self, texts: list[str]) -> bytes:
        self._shard_offsets.append(self._file.tell())
        self.shard_sizes.append(len(texts))
        line = json.dumps(texts).encode() + b"\n"
        try:
            self._file.write(line)
            self._file.flush()
        except OSError as error:
            with contextlib.suppress(OSError):  # a later close would flush, and raise again
                self._file.close()
            raise StorageError(
                f"cannot copy the texts to {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a directory with more free space."
            ) from error
        return line


@contextlib.contextmanager
def open_corpus(texts: TextSource, teachers: Sequence[Teacher]) -> Iterator[ShardedCorpus]:
    with tempfile.TemporaryFile() as file:  # already unlinked, so a killed process leaves no file
        yield ShardedCorpus(iter_texts(texts), teachers, file)
