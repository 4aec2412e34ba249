import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import malstm
from malstm.cli.main import main
from malstm.errors import InputError
from malstm.search.updates import UpdateCounts

FAQ = "id,question,answer\n1,the man is approved,yes\n2,a dog is denied,no\n007,vip service,maybe\n"


@pytest.fixture
def run_index(model_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("faq.csv").write_text(FAQ)

    def run_index(arguments, status=0):
        options = ["--out", "index", "--json", "--model", str(model_directory)]
        assert main(["index", *arguments.split(), *options]) == status
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return run_index


def load_rows():
    return {row.id: (row.text, row.metadata) for row in malstm.Index.load("index").get_rows()}


def test_random_updates_equal_a_new_index(model, texts, tmp_path):
    rng, index, rows = np.random.default_rng(0), malstm.Index(model), {}
    for step in range(12):
        ids, removed_ids = np.split(rng.permutation(40)[:24], [16])
        updates = {int(id): (texts[rng.integers(9)], {"n": int(rng.integers(2))}) for id in ids}
        new_texts, metadata = zip(*updates.values(), strict=True)
        counts = index.update(new_texts, ids, metadata, remove=removed_ids)
        changed = {id: row for id, row in updates.items() if rows.get(id) != row}
        assert counts.added == len(updates.keys() - rows.keys())
        assert counts.unchanged == len(updates) - len(changed)
        assert counts.removed == len(rows.keys() & set(removed_ids))
        rows = {id: row for id, row in rows.items() if id not in [*changed, *removed_ids]} | changed
        if step % 4 == 0:
            index.save(tmp_path / "index")
            index = malstm.Index.load(tmp_path / "index")
        new_index = malstm.Index(model)
        new_index.add([text for text, _ in rows.values()], rows, [m for _, m in rows.values()])
        for options in ({"mode": "vector"}, {"where": {"n": 1}}):
            assert index.search(texts[:3], 50, **options) == new_index.search(
                texts[:3], 50, **options
            )


def test_update_encodes_only_new_texts(model, monkeypatch):
    index, encoded = malstm.Index(model), []
    index.add(["a man", "a dog", "vip"])
    encode = malstm.Model.encode
    monkeypatch.setattr(
        malstm.Model,
        "encode",
        lambda *args, **side: encoded.extend(args[1]) or encode(*args, **side),
    )
    counts = index.update(["a man", "hi", "vip"], [0, 1, 3], [{"a": 1}, None, None], remove=[2, 9])
    assert counts == UpdateCounts(added=1, replaced=2, removed=1, encoded=1)
    assert encoded == ["hi"]


def test_invalid_update_changes_nothing(model):
    index = malstm.Index(model)
    index.add(["a man", "a dog"])
    for arguments, message in [
        ((["hi", None], [0, 5]), "1"),
        ((["hi"], [0, 5]), "an id for each"),
        ((["hi"], [1]), "both updated and removed"),
    ]:
        with pytest.raises(InputError, match=message):
            index.update(*arguments, remove=1)
    assert [row.text for row in index.get_rows()] == ["a man", "a dog"]


def test_search_never_sees_a_partial_update(model, texts):
    index = malstm.Index(model)
    index.add(texts[:4])

    def count_versions(step):
        index.update(texts[step : step + 4], range(4), [{"step": step}] * 4)
        hits = index.search("the man", 9)
        return len(hits), len({hit.metadata["step"] for hit in hits})

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(count_versions, range(60))) == {(4, 1)}


def test_update_keeps_approximate_index(model, texts):
    pytest.importorskip("faiss")
    index = malstm.Index(model)
    index.add(texts)
    index.approximate()
    index.update(["hi hi vip 会员"], [3], remove=range(4, 1000))
    assert index.method == "approximate"
    assert index.search("hi hi vip 会员", 1, mode="vector")[0].id == 3


def test_command_adds_replaces_and_removes_by_id(run_index):
    run_index("faq.csv --id id")
    changes = [(2, "a dog is denied", "never"), (7, "hi", "hello")]  # integers, unlike the CSV's
    rows = [dict(zip(["id", "question", "answer"], row, strict=True)) for row in changes]
    Path("changes.json").write_text(json.dumps(rows))
    counts = run_index("changes.json --id id --update --remove 1")
    assert [counts[key] for key in ("added", "replaced", "removed", "encoded")] == [1, 1, 1, 1]
    assert load_rows() == {
        "007": ("vip service", {"answer": "maybe"}),
        "2": ("a dog is denied", {"answer": "never"}),
        7: ("hi", {"answer": "hello"}),
    }
    assert run_index("--remove 7 007")["texts"] == 1


def test_sync_mirrors_the_file_and_keeps_documents(run_index):
    run_index("faq.csv --sync")
    Path("guide.md").write_text("The word.")
    assert "--update" in run_index("guide.md", status=1)
    run_index("guide.md --update")
    Path("faq.csv").write_text(FAQ.replace("1,the man is approved,yes\n", ""))
    assert run_index("faq.csv --sync")["encoded"] == 0
    texts = {id: text for id, (text, _) in load_rows().items()}
    assert texts == {0: "a dog is denied", 1: "vip service", "guide.md#0": "The word."}


@pytest.mark.parametrize(
    ("id_option", "arguments", "message"),
    [
        ("--id id", "faq.csv --id id", "--overwrite"),
        ("--id id", "faq.csv --update", "needs --id"),
        ("", "faq.csv --update --id id", "ids of the index are not from the column 'id'"),
        ("--id id", "faq.csv --update --id id --column answer", "texts of the index are not"),
        ("--id id", "--remove 1 9", "no id '9'"),
        ("--id id", "faq.csv --sync --overwrite", "omit --update"),
        ("--id id", "faq.csv faq.csv", "one file of rows"),
        ("--id id", ". --id id", "does not apply to documents"),
        ("--id id", "", "give a file"),
    ],
)
def test_invalid_command_leaves_index_unchanged(run_index, id_option, arguments, message):
    run_index(f"faq.csv {id_option}")
    rows = load_rows()
    assert message in run_index(arguments, status=1)
    assert load_rows() == rows
