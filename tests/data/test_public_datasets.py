import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from malstm.data import public
from malstm.errors import InputError, StorageError

CONTENT = b"a\tb\t1\n"


@pytest.fixture
def served_file(tmp_path, monkeypatch):
    """Serve a one-file fake of the "paws" dataset on loopback."""
    pytest.importorskip("pooch")
    file = tmp_path / "site/owner/repo/abc/dev set.tsv"
    file.parent.mkdir(parents=True)
    file.write_bytes(CONTENT)
    manifest_path = tmp_path / "sources.tsv"
    manifest_path.write_text(
        "file\trepository\tpath\tcommit\tsha256\n"
        f"paws/dev.tsv\towner/repo\tdev set.tsv\tabc\t{hashlib.sha256(CONTENT).hexdigest()}\n"
    )
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(public, "_MANIFEST_PATH", manifest_path)
        monkeypatch.setenv("MALSTM_DATA_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("MALSTM_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield file
        server.shutdown()


def test_fetch_repairs_files_and_locate_finds_them(served_file, tmp_path):
    with pytest.raises(StorageError, match=r"malstm data paws$"):
        public.locate("paws/dev.tsv")
    assert public.fetch("PAWS") == tmp_path / "cache/data/paws"
    public.locate("paws/dev.tsv").write_bytes(b"corrupt")
    public.fetch("paws")
    served_file.unlink()
    public.fetch("paws")
    assert public.locate("paws/dev.tsv").read_bytes() == CONTENT


@pytest.mark.parametrize("served", [b"changed", None])
def test_failed_download_leaves_no_file(served_file, tmp_path, served):
    served_file.write_bytes(served) if served else served_file.unlink()
    with pytest.raises(StorageError, match="could not fetch"):
        public.fetch("paws", tmp_path / "mine")
    assert not list((tmp_path / "mine/paws").iterdir())
    with pytest.raises(StorageError, match="malstm data paws --data"):
        public.locate("paws", tmp_path / "mine")


def test_dataset_names_are_resolved():
    assert "Harbin" in public.licence("lcqmc")
    assert all(map(public.list_dataset_files, public.LICENSES))
    with pytest.raises(InputError, match="expected one of sick"):
        public.licence("sik")


def test_checksums_match_published_files(public_data):
    for name in public.LICENSES:
        for source in public.list_dataset_files(name):
            content = public.locate(source.file, public_data).read_bytes()
            assert hashlib.sha256(content).hexdigest() == source.sha256
