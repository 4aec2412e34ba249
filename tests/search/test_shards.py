"""On a real cluster of worker processes, on loopback."""

import json
import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from malstm import Index
from malstm.cli.main import main
from malstm.errors import InputError, StorageError
from malstm.search.shards import embed_shards, search_shards
from tests.search.samples import generate_sentences
from tests.support import make_random_model

distributed = pytest.importorskip("distributed")
arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
QUERIES = [*generate_sentences(20, seed=1), "the servise is aproved"]
pytestmark = pytest.mark.filterwarnings("ignore:Creating scratch directories")


@pytest.fixture(scope="module")
def client():
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def rows(texts):
    return [*texts[:700], "", *texts[:499]]  # the repeats make ties between shards


@pytest.fixture
def source(rows, tmp_path):
    (tmp_path / "in").mkdir()
    table = arrow.table({"n": range(len(rows)), "text": rows})
    for shard in range(12):
        parquet.write_table(table.slice(100 * shard, 100), tmp_path / "in" / f"{shard:02}.parquet")
    parquet.write_table(table.slice(0, 0), tmp_path / "in" / "0-empty.parquet")
    return tmp_path / "in"


def search_single_index(model, rows, k, **options):
    index, nonblank_rows = Index(model), [n for n, text in enumerate(rows) if text]
    index.add([rows[n] for n in nonblank_rows], nonblank_rows, [{"n": n} for n in nonblank_rows])
    return index.search(QUERIES, k, **options)


def get_modification_times(directory):
    return {path.name: path.stat().st_mtime_ns for path in directory.glob("[!.]*")}


@pytest.mark.parametrize("job", [embed_shards, search_shards])
def test_killed_worker_does_not_change_results(client, model, source, rows, tmp_path, job):
    client.wait_for_workers(2)
    out, pid_link, address = tmp_path / "out", tmp_path / "pid_link", client.scheduler.address

    class StallPlugin(distributed.WorkerPlugin):
        """Hold the first worker that is given a shard once some are done, and name it."""

        def transition(self, key, start, finish, **_):
            if finish == "executing" and len(list(out.glob("[!.]*"))) >= 2:
                try:
                    pid_link.symlink_to(str(os.getpid()))
                except FileExistsError:
                    return
                time.sleep(60)

    client.register_plugin(StallPlugin(), name="stall")
    with ThreadPoolExecutor() as pool:
        if job is embed_shards:
            running = pool.submit(job, source, out, model, scheduler=address)
        else:
            running = pool.submit(job, source, QUERIES, 5, model, work=out, scheduler=address)
        while not pid_link.is_symlink() and not running.done():
            time.sleep(0.01)
        assert len(get_modification_times(out)) < 13
        os.kill(int(os.readlink(pid_link)), signal.SIGKILL)
        result = running.result(120)
    client.unregister_worker_plugin("stall")
    if job is embed_shards:
        table = arrow.concat_tables(map(parquet.read_table, result))
        assert table.select(["n", "text"]).to_pydict() == {"n": [*range(1200)], "text": rows}
        np.testing.assert_array_equal(table["vector"].to_pylist(), model.encode(rows))
    else:
        assert result == search_single_index(model, rows, 5)


def test_rerun_processes_only_new_and_changed_shards(client, model, source, rows, tmp_path):
    out, work, cluster_options = (
        tmp_path / "out",
        tmp_path / "work",
        {"scheduler": client.scheduler.address},
    )
    embed_shards(source, out, model, **cluster_options)
    hits = search_shards(out, QUERIES, 5, model, work=work, **cluster_options)
    assert hits == search_single_index(model, rows, 5)
    before, work_times = get_modification_times(out), get_modification_times(work)
    assert search_shards(out, QUERIES, 5, model, work=work, **cluster_options) == hits
    assert get_modification_times(work) == work_times

    (out / "03.parquet").unlink()
    parquet.write_table(arrow.table({"text": ["denied vip"]}), source / "05.parquet")
    embed_shards(source, out, model, **cluster_options)
    rewritten = {
        name for name, mtime in get_modification_times(out).items() if mtime != before[name]
    }
    assert rewritten == {"03.parquet", "05.parquet"}
    [[hit]] = search_shards(out, ["denied vip"], 1, model, work=work, **cluster_options)
    assert (hit.id, hit.text) == (500, "denied vip")


def test_search_ignores_embeddings_of_other_model(client, model, source, rows, tmp_path):
    other, cluster_options = make_random_model(tied=False), {"scheduler": client.scheduler.address}
    embed_shards(source, tmp_path / "out", model, **cluster_options)
    hits = search_shards(tmp_path / "out", QUERIES, 3, other, **cluster_options)
    assert hits == search_single_index(other, rows, 3)


@pytest.mark.parametrize(
    "options",
    [{"mode": "vector"}, {"mode": "keyword"}, {"where": {"n": {"gte": 150, "lt": 420}}}],
)
def test_modes_and_filters_match_single_index(client, model, source, rows, options):
    hits = search_shards(source, QUERIES, 4, model, scheduler=client.scheduler.address, **options)
    assert hits == search_single_index(model, rows, 4, **options)


def test_partition_columns_are_returned_and_filtered(client, model_directory, tmp_path, capsys):
    for language in ("en", "zh"):
        (directory := tmp_path / "in" / f"lang={language}").mkdir(parents=True)
        parquet.write_table(arrow.table({"text": ["a dog", "hi"]}), directory / "0.parquet")
    options = ["--model", str(model_directory), "--scheduler", client.scheduler.address, "--json"]
    command = ["search", str(tmp_path / "in"), "hi", "-k", "1", "--where", "lang=zh", *options]
    assert main(command) == 0
    hit = json.loads(capsys.readouterr().out)
    assert (hit["id"], hit["text"], hit["lang"]) == (3, "hi", "zh")


def test_corrupt_work_file_is_named(client, model, source, tmp_path):
    options = {"scheduler": client.scheduler.address, "work": tmp_path / "work"}
    search_shards(source / "00.parquet", ["hi"], 1, model, mode="vector", **options)
    [path] = (tmp_path / "work").glob("[!.]*")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(StorageError, match=f"{path.name} is corrupt"):
        search_shards(source / "00.parquet", ["hi"], 1, model, mode="vector", **options)


def test_invalid_shards_raise_and_overwrite_nothing(client, model, source, tmp_path):
    out, cluster_options = tmp_path / "out", {"scheduler": client.scheduler.address}
    for output_directory in (source, source / "vectors"):
        with pytest.raises(InputError, match="inside, the input"):
            embed_shards(source, output_directory, model, **cluster_options)
    [shard] = embed_shards(source / "00.parquet", out, model, **cluster_options)
    table = parquet.read_table(shard)
    broken = arrow.array([[np.nan] * 50] * 100, table["vector"].type)
    parquet.write_table(table.set_column(2, "vector", broken), shard)
    with pytest.raises(InputError, match=r"00\.parquet has a vector with NaN"):
        search_shards(out, QUERIES, 3, model, **cluster_options)
    (out / "01.parquet").write_bytes((source / "01.parquet").read_bytes())
    with pytest.raises(StorageError, match="not modified"):
        embed_shards(source, out, model, **cluster_options)
    (source / "07.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"07\.parquet is not a readable"):
        search_shards(source, QUERIES, 3, model, **cluster_options)


def test_embed_and_search_commands(client, model_directory, source, rows, tmp_path, capsys):
    out, model = str(tmp_path / "out"), ["--model", str(model_directory)]
    assert main(["embed", str(source), "--out", out, *model]) == 0  # starts its own workers
    cluster = ["--scheduler", client.scheduler.address]
    assert main(["search", out, rows[650], "--match", "--json", *model, *cluster]) == 0
    hit = {"query": rows[650], "rank": 1, "score": 1.0, "id": 650, "text": rows[650], "n": 650}
    assert json.loads(capsys.readouterr().out) == hit


def test_full_disk_preserves_finished_shards_and_job_resumes(client, model, source, tmp_path):
    out, cluster_options = tmp_path / "out", {"scheduler": client.scheduler.address}
    embed_shards(source, out, model, **cluster_options)
    before, limits = get_modification_times(out), resource.getrlimit(resource.RLIMIT_FSIZE)
    parquet.write_table(arrow.table({"text": generate_sentences(500)}), source / "05.parquet")
    client.run(resource.setrlimit, resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(StorageError, match="cannot write"):
            embed_shards(source, out, model, **cluster_options)
    finally:
        client.run(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
    assert get_modification_times(out) == before
    embed_shards(source, out, model, **cluster_options)
    assert len(parquet.read_table(out / "05.parquet")) == 500
