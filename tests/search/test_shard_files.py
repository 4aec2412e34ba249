"""Shard discovery, partition columns and stale outputs. Jobs run in this process, without Dask."""

import json
import random

import pytest

from malstm.cli.main import main
from malstm.errors import StorageError
from malstm.search.shards import embed_shards, embedding, files

arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")


@pytest.fixture(autouse=True)
def inline_cluster(monkeypatch):
    monkeypatch.setattr(embedding, "run_on_cluster", lambda job, shards, *_: map(job, shards))


def write_shards(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(arrow.table({"text": [f"the dog is {name}"]}), directory / name)
    return directory


def list_names(directory):
    return [path.relative_to(directory).as_posix() for path in files.find_shards(directory)]


def test_find_shards_ignores_suffix_case_and_hidden_paths(tmp_path):
    names = ["_id=1/a.parquet", "b.PARQUET", "c.parq", "d.pq"]
    write_shards(tmp_path, *names, "_temporary/e.parquet", ".f.parquet", "g.txt")
    assert list_names(tmp_path) == names


def test_find_shards_matches_dask_natural_order(tmp_path):
    natural_sort_key = pytest.importorskip("dask.utils").natural_sort_key
    rng = random.Random(0)
    names = {
        f"{rng.choice(['', 'day=9/', 'day=10/', '7', 'a-'])}part.{rng.randrange(120)}.parquet"
        for _ in range(60)
    }
    assert list_names(write_shards(tmp_path, *names)) == sorted(names, key=natural_sort_key)


def test_partition_values_match_pyarrow(tmp_path):
    columns = {"text": ["a", "b", "c"], "year": [2024, -1, None], "city": ["a/b=c", "北京 x", "7"]}
    parquet.write_to_dataset(table := arrow.table(columns), tmp_path, ["year", "city"])
    partitions = files.parse_partition_values(tmp_path, files.find_shards(tmp_path))
    rows = [
        row | values
        for shard, values in partitions.items()
        for row in parquet.ParquetFile(shard).read().to_pylist()
    ]
    assert sorted(rows, key=lambda row: row["text"]) == table.to_pylist()


def test_partition_values_keep_leading_zeros_and_ignore_parents(tmp_path):
    source = write_shards(tmp_path / "run=1", "zip=00501/a.parquet", "zip=10001/a.parquet")
    shards = files.find_shards(source)
    partitions = files.parse_partition_values(source, shards)
    assert list(partitions.values()) == [{"zip": "00501"}, {"zip": "10001"}]
    assert files.parse_partition_values(shards[0], shards[:1]) == {shards[0]: {}}


@pytest.mark.parametrize("is_moved", [False, True])
def test_embed_deletes_output_of_deleted_shard(model, tmp_path, is_moved):
    source = write_shards(tmp_path / "in", "a.parquet", "k=1/b.parquet", "c.PARQUET")
    embed_shards(source, output := tmp_path / "out", model)
    (source / "k=1/b.parquet").unlink()
    embed_shards(source.rename(tmp_path / "moved") if is_moved else source, output, model)
    assert list_names(output) == ["a.parquet", "c.PARQUET"]


def test_embed_keeps_shards_of_other_inputs(model, tmp_path):
    output = write_shards(tmp_path / "out", "user.parquet")
    embed_shards(write_shards(tmp_path / "first", "a.parquet"), output, model)
    (tmp_path / "first/a.parquet").unlink()
    (tmp_path / "first").rmdir()
    second = write_shards(tmp_path / "second", "b.parquet", "c.parquet")
    embed_shards(second, output, model)
    embed_shards(second / "b.parquet", output, model)
    assert list_names(output) == ["a.parquet", "b.parquet", "c.parquet", "user.parquet"]


def test_embed_rejects_unmatched_output_of_unknown_origin(model, tmp_path):
    source = write_shards(tmp_path / "in", "a.parquet", "b.parquet")
    for path in embed_shards(source, tmp_path / "out", model):
        table = parquet.read_table(path)
        provenance = json.loads(table.schema.metadata[b"malstm"])
        del provenance["input_directory"]  # as malstm 0.1 wrote it
        parquet.write_table(table.replace_schema_metadata({"malstm": json.dumps(provenance)}), path)
    (source / "b.parquet").unlink()
    with pytest.raises(StorageError, match=r"b\.parquet has no input shard"):
        embed_shards(source, tmp_path / "out", model)
    assert list_names(tmp_path / "out") == ["a.parquet", "b.parquet"]


@pytest.mark.parametrize("option", ["--header", "--delimiter=;", "--encoding=gbk", "--sheet=1"])
def test_embed_command_rejects_layout_options_for_shards(tmp_path, capsys, option):
    source = write_shards(tmp_path / "in", "a.parquet")
    assert main(["embed", str(source), f"--out={tmp_path}/out", option]) == 1
    assert option.partition("=")[0] in capsys.readouterr().err


def test_embed_joins_several_text_columns(model, tmp_path):
    (source := tmp_path / "in").mkdir()
    table = arrow.table({"body": ["is a dog", None], "n": [1, 2], "title": ["the man", "hi"]})
    parquet.write_table(table, source / "a.parquet")
    [output] = embed_shards(source, tmp_path / "out", model, column=["title", "body"])
    expected = model.encode(["the man is a dog", "hi"])
    assert parquet.read_table(output)["vector"].to_pylist() == expected.tolist()
    assert files.resolve_text_column([output], None) == ["title", "body"]
    assert files.list_metadata_columns(output, ["title", "body"]) == ["n"]
