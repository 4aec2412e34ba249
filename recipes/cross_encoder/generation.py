"""The stage that collects a language's pairs: labeled, mined, edited and written."""

from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

from recipes.cross_encoder import bi_encoder, chinese, mining, written
from recipes.cross_encoder.english import generation as english
from recipes.cross_encoder.files import read_json, write_json, write_table
from recipes.cross_encoder.pairs import NAN, build_table
from recipes.cross_encoder.pretrained import Embedder
from recipes.cross_encoder.settings import Settings
from recipes.cross_encoder.tensors import map_in_processes

CHUNK_SIZE = 4000


def generate_edited_pairs(
    parses: pa.Table, language: str, lexicon: dict[str, Any], pass_count: int
) -> pa.Table:
    generate = english.generate_pairs if language == "en" else chinese.generate_pairs
    chunk_count = -(-len(parses) // CHUNK_SIZE)

    def generate_chunk(index: int) -> pa.Table:
        rng, chunk = Random(index), parses.slice(index % chunk_count * CHUNK_SIZE, CHUNK_SIZE)
        usable = (parse for parse in chunk.to_pylist() if len(parse["words"]) > 2)
        return build_table(pair for parse in usable for pair in generate(parse, lexicon, rng))

    task_count = chunk_count * pass_count
    return pa.concat_tables(map_in_processes(generate_chunk, task_count))


def shuffle_pairs(table: pa.Table) -> pa.Table:
    """Shuffle the rows, and exchange the two texts in half of them."""
    rng = np.random.default_rng(0)
    table, is_exchanged = table.take(rng.permutation(len(table))), rng.random(len(table)) < 0.5
    a, b = table["a"], table["b"]
    table = table.set_column(0, "a", pc.if_else(is_exchanged, b, a))
    return table.set_column(1, "b", pc.if_else(is_exchanged, a, b))


def read_sample(work_directory: Path, name: str, settings: Settings) -> pa.Table:
    """Return the share of the table `name` that `settings` gives, and all its graded pairs."""
    table = pq.read_table(work_directory / f"{name}.parquet")
    is_kept = np.random.default_rng(0).random(len(table)) < settings.row_fractions.get(name, 1)
    if "kind" in table.column_names:
        is_kept |= pc.equal(table["kind"], "stsb").to_numpy()
    return table.filter(is_kept)


def collect_pairs(work_directory: Path, language: str, settings: Settings) -> None:
    """Write `language`_pairs.parquet. Its `cosine` is the mining model's, for mined pairs."""
    torch.manual_seed(0)
    if source := settings.embedders.get(language):
        embed = Embedder(source).embed_texts
    else:
        embed = partial(bi_encoder.tokenize_and_embed, work_directory)
    labeled, texts, parses = (
        read_sample(work_directory, f"{language}_{name}", settings)
        for name in ("labeled", "texts", "parses")
    )
    neighbors = mining.find_word_neighbors(embed, parses)
    write_json(neighbors, work_directory / f"{language}_neighbors.json")
    lexicon = read_json(work_directory / f"{language}_lexicon.json") | {"neighbors": neighbors}
    rows, rng = lexicon["written_rows"][: len(parses) // 10], Random(0)
    tables = [
        labeled,
        generate_edited_pairs(parses, language, lexicon, settings.edit_pass_counts[language]),
        build_table(
            pair
            for row in rows
            for pair in written.generate_pairs(row, lexicon, rng, settings.substitution_count)
        ),
    ]
    tables = [t.append_column("cosine", [np.full(len(t), NAN, np.float32)]) for t in tables]
    mined_count = round(len(texts) * settings.mined_pairs_per_text)
    tables.append(mining.mine_pairs(embed, texts["text"], mined_count, settings.mining_shard_size))
    print(language, "labeled, edited, written and mined pairs:", [len(table) for table in tables])
    write_table(
        shuffle_pairs(pa.concat_tables(tables)), work_directory / f"{language}_pairs.parquet"
    )
