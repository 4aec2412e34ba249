"""Parallel files, as used by SNLI and translation corpora: line i of each belongs to row i."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest

from malstm.data.formats.decoding import TextFile
from malstm.data.formats.grid import Grid
from malstm.data.table import SAMPLE_ROWS
from malstm.errors import InputError


def split_parallel_paths(path: str) -> list[str]:
    """Split "a.txt+b.txt" into its paths. Any other path gives a list of one."""
    parts = path.split("+")
    return parts if not os.path.exists(path) and os.path.isfile(parts[0]) else [path]


def expand_input_paths(inputs: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Return every file that `inputs` name, with parallel paths split into their parts."""
    return [part for path in inputs for part in split_parallel_paths(os.fspath(path))]


def read_parallel_grids(texts: Sequence[TextFile]) -> Iterator[Grid]:
    """Tabs split a line further, as in SemEval's files of text pairs beside files of scores."""
    columns = [chain.from_iterable(lines for _, lines in t.iter_line_batches()) for t in texts]
    rows, start = zip_longest(*columns), 1
    while batch := list(islice(rows, 4 * SAMPLE_ROWS)):
        for number, row in enumerate(batch, start):
            if None in row and any(map(str.strip, filter(None, row))):
                raise InputError(
                    f"{texts[row.index(None)].name} ends at line {number - 1}, before the other "
                    "files do. Parallel files need a line for each row"
                )
        cells = ["\t".join([line or "" for line in row]).split("\t") for row in batch]
        yield range(start, start := start + len(batch)), list(cells)
