import time
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("fastapi")

from malstm.server import reloading
from malstm.server.reloading import IndexReloader
from tests.server.support import TEXTS, create_faq_index, run_server


def test_server_follows_saves_and_answers_every_request(tmp_path, monkeypatch):
    monkeypatch.setattr(reloading, "_POLL_INTERVAL_SECONDS", 0.01)
    index, last_version = create_faq_index(), 5
    index.update(TEXTS, range(4), [{"version": 0}] * 4)
    index.save(tmp_path / "index")

    def search_until_last_version(client):
        version, deadline = 0, time.monotonic() + 60
        while version < last_version:
            assert time.monotonic() < deadline
            response = client.post("/v1/search", json={"query": "the man"})
            hits = response.raise_for_status().json()["hits"]
            assert len(hits) == 4
            [new_version] = {hit["metadata"]["version"] for hit in hits}
            assert new_version >= version
            version = new_version

    with (
        run_server(index=IndexReloader(tmp_path / "index")) as client,
        ThreadPoolExecutor() as pool,
    ):
        futures = [pool.submit(search_until_last_version, client) for _ in range(3)]
        for version in range(1, last_version + 1):
            index.update(TEXTS, range(4), [{"version": version}] * 4)
            index.save(tmp_path / "index")
        for future in futures:
            future.result()


def test_calibrated_threshold_applies_after_a_reload(tmp_path):
    index = create_faq_index()
    index.save(tmp_path / "index")
    reloader = IndexReloader(tmp_path / "index")
    with run_server(index=reloader) as client:

        def is_match():
            return client.post("/v1/search", json={"query": "man"}).json()["hits"][0]["match"]

        assert not is_match()
        report = index.calibrate_threshold(["man"], [index.search("man")[0].id])
        index.save(tmp_path / "index")
        reloader.reload_if_changed()
        assert is_match()
        assert client.get("/v1/models").json()["data"][0]["threshold"] == report.threshold


def test_corrupt_or_missing_save_keeps_the_previous_index(tmp_path, caplog):
    index, directory = create_faq_index(), tmp_path / "index"
    index.save(directory)
    reloader = IndexReloader(directory)
    index.remove(0)
    index.save(directory)
    content = (directory / "ids.json").read_bytes()
    (directory / "ids.json").write_bytes(b"[")
    for _ in range(2):
        reloader.reload_if_changed()
    assert caplog.text.count("Still serving the previous index") == 1
    assert len(reloader.index.search("the man")) == 4
    (directory / "ids.json").write_bytes(content)
    reloader.reload_if_changed()
    directory.rename(tmp_path / "moved")
    reloader.reload_if_changed()
    assert len(reloader.index.search("the man")) == 3
