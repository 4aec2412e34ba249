import json
import shutil
import sys
from pathlib import Path

import pytest

import malstm
from malstm.cli.main import main
from malstm.errors import InputError, MissingExtraError
from malstm.search.documents import reading
from malstm.search.updates import UpdateCounts

FILES = {
    "docs/a.txt": "The man is approved.\n\nA dog is denied.\n",
    "docs/sub/b.md": "# Service\n\nThe vip word.\n\n会员怎么。\n",
    "docs/sub/c.html": "<h1>Hi</h1><p>A woman &amp; a man.</p>",
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "project").mkdir()
    monkeypatch.chdir(directory)
    write_files(FILES)
    return directory


@pytest.fixture
def index(model):
    index = malstm.Index(model)
    assert index.add_documents("docs") == UpdateCounts(added=3, encoded=5)
    return index


def write_files(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def assert_equals_new_index(index, paths):
    new_index = malstm.Index(index.model)
    new_index.add_documents(paths)
    for mode in ("vector", "hybrid"):
        assert index.search("vip dog", 99, mode=mode) == new_index.search("vip dog", 99, mode=mode)


def test_hit_locates_its_text_and_heading_is_searchable(index):
    [hit] = index.search("会员", 1, mode="keyword")
    assert (hit.id, hit.text) == ("docs/sub/b.md#1", "会员怎么。")
    expected = {"path": "docs/sub/b.md", "start": 26, "end": 31, "line": 5, "heading": "Service"}
    assert hit.metadata == expected
    assert hit.id in [hit.id for hit in index.search("service", mode="keyword")]


def test_unrelated_paragraphs_do_not_hide_a_hit(bundled):
    filler = "The committee met on Tuesday and approved the budget for the library.\n\n" * 5
    write_files({"x/long.txt": f"{filler}Refunds reach your card in five days.\n\n{filler}"})
    write_files({"x/short.txt": "You can pay by card or by bank transfer."})
    index = malstm.Index(bundled)
    index.add_documents([Path("x")])
    [hit] = index.search("When do I get my money back on my card?", 1)
    assert hit.text == "Refunds reach your card in five days."


def test_rerun_encodes_only_new_passages_and_forgets_deleted_files(index):
    index.save("index")
    index = malstm.Index.load("index")
    assert index.add_documents("docs") == UpdateCounts(unchanged=3)
    write_files({"docs/a.txt": "Not the word.\n\n" + FILES["docs/a.txt"]})
    Path("docs/sub/b.md").rename("docs/renamed.md")
    Path("docs/sub/c.html").unlink()
    assert index.add_documents("docs") == UpdateCounts(added=1, replaced=1, removed=2, encoded=1)
    assert_equals_new_index(index, "docs")
    write_files({"docs/renamed.md": "# Dog\n\nThe vip word.\n\n会员怎么。\n", "docs/a.txt": ""})
    assert index.add_documents("docs") == UpdateCounts(replaced=2, encoded=2)
    assert_equals_new_index(index, "docs")


def test_copy_of_a_passage_is_not_an_ambiguous_match(index):
    write_files({"docs/copy.txt": "A dog is denied."})
    index.add_documents("docs")
    assert index.match("A dog is denied.").id == "docs/a.txt#1"


def test_rerun_leaves_other_paths_and_rows(index):
    index.add("a row", "row")
    write_files({"docs2/d.txt": "The dog."})
    index.add_documents("docs2")
    shutil.rmtree("docs/sub")
    assert index.add_documents(["docs2", "docs2/d.txt"]) == UpdateCounts(unchanged=1)
    assert index.add_documents("docs") == UpdateCounts(removed=2, unchanged=1)
    Path("docs2/d.txt").unlink()
    assert index.add_documents("docs2/d.txt") == UpdateCounts(removed=1)
    assert index.remove_documents("docs") == UpdateCounts(removed=1)
    assert index.ids == ["row"]


def test_rerun_restores_a_removed_passage_and_applies_new_settings(index):
    index.remove("docs/a.txt#0")
    assert index.add_documents("docs") == UpdateCounts(replaced=1, unchanged=2, encoded=1)
    assert index.add_documents("docs", passage_bytes=500) == UpdateCounts(replaced=3)


def test_other_spelling_of_a_path_is_the_same_document(index, working_directory):
    assert index.add_documents(working_directory / "docs") == UpdateCounts(replaced=3)
    assert_equals_new_index(index, working_directory / "docs")


def test_moved_project_is_updated_and_a_copy_is_rejected(index, working_directory, monkeypatch):
    monkeypatch.chdir(shutil.copytree(working_directory, working_directory.with_name("moved")))
    with pytest.raises(InputError, match="already has another file as docs/a"):
        index.add_documents("docs")
    shutil.rmtree(working_directory)
    Path("docs/a.txt").unlink()
    assert index.add_documents("docs") == UpdateCounts(removed=1, unchanged=2)


def test_directory_scan_skips_what_is_not_a_document(index):
    write_files(dict.fromkeys(["docs/.git/x.txt", "docs/x.png", "private.txt"], "The dog."))
    Path("docs/outside.txt").symlink_to("../private.txt")
    Path("docs/z-alias.txt").symlink_to("a.txt")
    Path("docs/loop").symlink_to(".")
    index.save("docs/index")
    assert index.add_documents("docs") == UpdateCounts(unchanged=3)
    assert index.add_documents("docs", exclude="*.html") == UpdateCounts(removed=1, unchanged=2)
    assert index.add_documents("docs", exclude=["sub/"]) == UpdateCounts(removed=1, unchanged=1)


def test_unreadable_file_is_reported_and_keeps_its_passages(index, caplog, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    write_files({"docs/a.txt": bytes(500), "docs/d.pdf": b"%PDF-"})
    assert index.add_documents("docs") == UpdateCounts(unchanged=2, skipped=2)
    assert "Skipped docs/a.txt" in caplog.text
    assert "malstm[pdf]" in caplog.text
    assert "docs/a.txt#1" in index
    with pytest.raises(MissingExtraError):
        index.add_documents("docs/d.pdf")


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [
        (["new.md", "missing"], {}, "cannot read missing"),
        (["new.md", "binary.txt"], {}, "binary.txt is not"),
        ("large.txt", {}, "over the limit"),
        ("images", {}, "has no documents"),
        ([], {}, "at least one"),
        (["new.md", None], {}, "expected the path"),
        ("docs", {"encoding": "nope"}, "unknown text --encoding"),
        ("docs", {"passage_bytes": 3}, "passage_bytes"),
    ],
)
def test_invalid_input_changes_nothing(index, monkeypatch, paths, options, message):
    monkeypatch.setattr(reading, "MAX_TEXT_BYTES", 1000)
    write_files({"new.md": "Hi", "binary.txt": bytes(500), "large.txt": "a" * 1001})
    write_files({"images/a.png": ""})
    with pytest.raises(InputError, match=message):
        index.add_documents(paths, **options)
    assert_equals_new_index(index, "docs")


def test_missing_directory_does_not_empty_the_index(index):
    shutil.rmtree("docs")
    with pytest.raises(InputError, match="cannot read docs"):
        index.add_documents("docs")
    assert len(index) == 5


def test_command_builds_updates_and_searches(model_directory, create_pdf, capsys):
    def run_json(*arguments):
        assert main([*arguments, "--json", "--model", str(model_directory)]) == 0
        return json.loads(capsys.readouterr().out)

    assert run_json("index", "docs", "--out", "docs/index")["encoded"] == 5
    inode = Path("docs/index/config.json").stat().st_ino
    assert run_json("index", "docs", "--out", "docs/index")["unchanged"] == 3
    assert Path("docs/index/config.json").stat().st_ino == inode
    write_files({"docs/d.pdf": create_pdf(["The dog.", "Zebras graze."])})
    assert run_json("index", "docs", "--out", "docs/index")["encoded"] == 2
    hit = run_json("search", "docs/index", "zebras", "--mode", "keyword")
    assert (hit["path"], hit["page"]) == ("docs/d.pdf", 2)
    assert run_json("index", "--out", "docs/index", "--remove", "docs/sub")["texts"] == 4
    assert run_json("index", "docs/a.txt", "--documents", "--out", "one")["added"] == 1
