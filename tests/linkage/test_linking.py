import csv
import io
import json
import random
import shutil
import string
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import malstm
from malstm.cli.main import main
from malstm.errors import InputError

EXAMPLES = Path(__file__).parents[2] / "examples"
EXAMPLE_PARTNERS = [1, 3, 2, 0, None, None]


def generate_names(count, seed):
    rng = random.Random(seed)
    return [
        " ".join("".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(2))
        + rng.choice([" Foods Ltd", " Holdings Inc", " Dental LLC"])
        for _ in range(count)
    ]


def shorten_name(name):
    return (name[:3] + name[4:]).rsplit(" ", 1)[0].upper()


def list_partners(*arguments, **options):
    return [link.right for link in malstm.link_records(*arguments, **options).links]


@pytest.mark.parametrize("one_to_one", [False, True])
def test_partly_overlapping_lists(one_to_one):
    names = generate_names(150, 0)
    result = malstm.link_records(names[:100], map(shorten_name, names[40:]), one_to_one=one_to_one)
    assert [(m.left, m.right) for m in result.matches] == [(r, r - 40) for r in range(40, 100)]
    assert result.unmatched_left == [*range(40)]
    assert result.unmatched_right == [*range(60, 110)]
    assert all(m.runner_up != m.right and m.runner_up_score < m.score <= 1 for m in result.matches)


def test_keyword_retrieval_of_large_blocks_finds_misspelled_names(monkeypatch):
    monkeypatch.setattr("malstm.linkage.candidates._MAX_HYBRID_PAIRS", 0)
    names = generate_names(100, 0)
    assert list_partners(map(shorten_name, names), names) == [*range(100)]


def test_unrelated_lists_have_no_match():
    assert malstm.link_records(generate_names(80, 0), generate_names(80, 1)).matches == []


def test_shared_trade_and_legal_form_is_no_match():
    left = ["Ardley Logistics Limited", "Fenwick Bakery Inc.", "Ostrava Glass"]
    right = ["Pellham Logistics Limited", "Ostrava Glass Co.", "Quarrie Bakery Inc."]
    assert list_partners(left, right) == [None, None, 1]


def test_chinese_names():
    left = ["杭州青禾食品有限公司", "北京远帆物流有限公司", "上海磐石机械有限公司"]
    right = ["远帆物流（北京）有限公司", "成都锦绣茶业有限公司", "杭州青禾食品公司"]
    assert list_partners(left, right) == [2, 0, None]


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pl.DataFrame, pa.table, dict, lambda c: pd.DataFrame(c).to_dict("records")],
)
def test_tables_with_several_columns(convert):
    left, right = (
        convert(pd.read_csv(EXAMPLES / name).to_dict("list"))
        for name in ("customers.csv", "invoices.csv")
    )
    assert list_partners(left, right) == EXAMPLE_PARTNERS
    assert (
        list_partners(left, right, columns="company", right_columns=["payer"], block_on="country")
        == EXAMPLE_PARTNERS
    )


@pytest.mark.parametrize("block_size", [4, 20, 40])
def test_blocking_separates_equal_names(block_size):
    names = generate_names(block_size, 0)
    left = pd.DataFrame({"name": names * 3, "year": sorted([2001.0, 2002.0, 2003.0] * block_size)})
    right = {
        "name": [*map(shorten_name, names)] * 2,
        "yr": [" 2002"] * block_size + ["2001"] * block_size,
    }
    expected = [*range(block_size, 2 * block_size), *range(block_size), *[None] * block_size]
    assert list_partners(left, right, block_on="year", right_block_on="yr") == expected


def test_several_left_rows_share_a_partner_unless_one_to_one():
    names = generate_names(30, 0)
    left = [*names, *map(shorten_name, names)]
    assert list_partners(left, names) == [*range(30)] * 2
    assert list_partners(left, names, one_to_one=True) == [*range(30), *[None] * 30]


def test_identical_rows_are_paired_in_order_and_marked():
    name, other = generate_names(2, 0)
    result = malstm.link_records([name] * 16, [other, *[name.upper()] * 15], one_to_one=True)
    assert [link.right for link in result.links] == [*range(1, 16), None]
    assert len(result.close_calls) == 16


def test_ambiguous_row_needs_review():
    right = ["Norvale kettle 1.7 l red", "Norvale kettle 1.7 l blue", "Tarrow toaster TX-200 steel"]
    ambiguous, clear = malstm.link_records(
        ["Norvale kettle 1.7 l", "Tarrow TX200 toaster steel"], right
    ).links
    assert ambiguous.needs_review
    assert ambiguous.runner_up in (0, 1)
    assert (clear.right, clear.needs_review) == (2, False)


def test_blank_rows_and_empty_sides_stay_unmatched():
    assert list_partners(["", "N/A", "Acme", "+"], ["N/A", " ", "acme", "?!"]) == [
        None,
        None,
        2,
        None,
    ]
    assert list_partners(["Acme"], []) == [None]
    assert list_partners(["§"], ["¶"], threshold=0.99) == [None]
    assert malstm.link_records([], ["Acme"]).unmatched_right == [0]


def test_reviewed_pairs_are_enforced():
    names = generate_names(50, 0)
    reviewed = [(0, 49), (1, 1, False), (2, None)]
    right = [*names[:49], shorten_name(names[0])]
    partners = list_partners(names, right, reviewed=reviewed, one_to_one=True)
    assert partners == [49, None, None, *range(3, 49), None]


@pytest.mark.parametrize(
    ("left", "options", "message"),
    [
        ("Acme", {}, "one string"),
        (["Acme", None], {}, "position 1"),
        (5, {}, "got int"),
        (["Acme"], {"block_on": "city"}, "no columns"),
        ({"name": ["Acme"]}, {"columns": "title"}, "no column 'title'"),
        ({"name": ["Acme"]}, {"block_on": "name"}, "none is left"),
        (["Acme"], {"right_block_on": "city"}, "as many blocking columns"),
        (["Acme"], {"threshold": 2}, "probability"),
        (["Acme"], {"reviewed": [(0, 2)]}, "below 2"),
        (["Acme"], {"reviewed": [0]}, "reviewed pair"),
        (["Acme"], {"reviewed": [(0, 0), (0, 1)]}, "twice"),
        (["Acme"], {"reviewed": [(0, 0), (0, 0, False)]}, "both"),
        (["Acme", "b"], {"reviewed": [(0, 0), (1, 0)], "one_to_one": True}, "one-to-one"),
    ],
)
def test_invalid_input_raises(left, options, message):
    with pytest.raises(InputError, match=message):
        malstm.link_records(left, ["Acme Inc", "Zenith"], **options)


@pytest.mark.parametrize(("name", "min_f1"), [("abt_buy", 0.89), ("dblp_acm", 0.98)])
def test_f1_on_public_sets(public_data, name, min_f1):
    from benchmarks.linkage import compute_f1, load_task

    task = load_task(public_data, name)
    assert compute_f1(list_partners(task.left, task.right), task.partners) >= min_f1


@pytest.fixture
def run_link(tmp_path, monkeypatch, capsys):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run_link(*options, status=0):
        assert main(["link", "customers.csv", "invoices.csv", *options]) == status
        return capsys.readouterr()

    return run_link


def test_command_outputs_both_rows_and_keeps_unmatched_ones(run_link):
    output = run_link("--block", "country", "--one-to-one", "--unmatched", "rest.jsonl")
    rows = list(csv.DictReader(io.StringIO(output.out)))
    assert [row["right_invoice_id"] for row in rows] == ["A-8", "A-10", "A-9", "A-7", "", ""]
    assert (rows[0]["company"], rows[0]["right_payer"]) == (
        "Harlow Pump Works Ltd",
        "Harlow Pump Works",
    )
    assert float(rows[0]["score"]) > float(rows[0]["runner_up_score"])
    assert json.loads(Path("rest.jsonl").read_text())["invoice_id"] == "A-11"
    assert "matched 4 of 6" in output.err


@pytest.mark.parametrize("path", ["links.csv", "links.xlsx", "links.parquet"])
def test_command_reads_verdicts_from_its_own_output(run_link, path):
    run_link("--out", path)
    assert "no reviewed rows" in run_link("--reviewed", path, status=1).err
    frame = {"csv": pd.read_csv, "xlsx": pd.read_excel, "parquet": pd.read_parquet}[path[6:]](path)
    frame["verdict"] = ["No", "yes", "", "", "", "yes"]
    frame.loc[5, "right_position"] = 4
    frame.to_csv("reviewed.csv", index=False)
    rows = map(json.loads, run_link("--reviewed", "reviewed.csv", "--json").out.splitlines())
    assert [row["right_position"] for row in rows] == [None, 3, 2, 0, None, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "invoices.csv"], "invoices.csv"),
        (["--block", "street"], "invoices.csv: there is no column 'street'"),
        (["--out", "x.csv", "--unmatched", "x.csv"], "a file each"),
        (["--reviewed", "faq.csv"], "left_position"),
        (["--right-sheet", "1"], "--right-sheet"),
    ],
)
def test_command_prints_single_error(run_link, options, message):
    output = run_link("--quiet", *options, status=1)
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert message in output.err
    assert Path("invoices.csv").read_bytes() == (EXAMPLES / "invoices.csv").read_bytes()
