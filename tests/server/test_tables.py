"""The routes of the table page. The commands are the oracle for its downloads."""

import gzip
import io
import json
import logging
import tempfile
from contextlib import ExitStack

import pytest

import malstm
from malstm.cli.main import main
from malstm.progress import log
from malstm.server import settings
from tests.server.support import get_error_message, run_server, wait_for_metric
from tests.server.table_support import (
    CUSTOMERS,
    SUPPLIERS,
    TICKET_LINES,
    TICKETS,
    TOPIC_TEXTS,
    block_deduplication,
    create_upload,
    decode_file,
    get_result,
    post_job,
)

TICKETS_UPLOAD = create_upload("tickets.csv", TICKETS, columns=[1])
ROUTES = ("preview", "deduplicate", "cluster", "link", "export-rows", "export-links")


@pytest.fixture(scope="module")
def bundled_client():
    with run_server(malstm.load()) as client:
        yield client


@pytest.fixture(autouse=True)
def check_no_file_remains(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("server")
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    yield
    assert list(directory.iterdir()) == []


def get_preview_error(client, *arguments, **options):
    event = post_job(client, "preview", file=create_upload(*arguments, **options))
    return event["error"]["message"]


def create_workbook(**sheets):
    workbook = pytest.importorskip("openpyxl").Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def test_preview_describes_columns_and_defaults(client):
    preview = get_result(client, "preview", file=create_upload("tickets.csv", TICKETS))
    assert preview["row_count"] == 5
    assert [column["name"] for column in preview["columns"]] == ["id", "message", "team"]
    assert preview["columns"][2]["examples"] == ["billing", "shop", "billing"]
    assert (preview["text_columns"], preview["link_columns"]) == ([1], [1, 2])
    assert preview["has_semantic_level"] is False


def test_preview_selects_no_column_if_ambiguous(client):
    content = "north,south\nthe red fox runs,a tall tree falls\nthe cat sleeps well,a bird sings\n"
    file = create_upload("a.csv", content, header=True)
    assert get_result(client, "preview", file=file)["text_columns"] == []


def test_deduplicate_returns_groups_with_row_numbers_and_differing_columns(client):
    (group,) = get_result(client, "deduplicate", file=TICKETS_UPLOAD)["groups"]
    assert group["kept"] == {
        "position": 0,
        "number": 2,
        "text": "Where is my invoice?",
        "fields": [["id", "1"], ["team", "billing"]],
    }
    assert [(row["number"], row["differs_in"]) for row in group["dropped"]] == [
        (4, []),
        (5, ["team"]),
    ]
    both_columns = TICKETS_UPLOAD | {"columns": [1, 2]}
    (group,) = get_result(client, "deduplicate", file=both_columns)["groups"]
    assert [row["position"] for row in group["dropped"]] == [2]


def test_rows_are_numbered_as_in_spreadsheet(client):
    file = create_upload("a.csv", 'id,text\n1,"a\r\nb"\n\n2,\n3,a b\n', columns=[1])
    (group,) = get_result(client, "deduplicate", file=file)["groups"]
    assert [row["number"] for row in (group["kept"], *group["dropped"])] == [2, 5]


def test_selecting_column_does_not_split_list_at_commas(client):
    file = create_upload("a.txt", "Hello, Ann\nHello, Bob\nhello, ann\n", columns=[0])
    (group,) = get_result(client, "deduplicate", file=file)["groups"]
    assert [row["text"] for row in group["dropped"]] == ["hello, ann"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_export_copies_records_in_source_encoding(client, encoding):
    file = create_upload("Q1 tickets.CSV", TICKETS.encode(encoding))
    for output, label, lines in (
        ("kept", "deduplicated", [1, 2, 4, 5]),
        ("dropped", "dropped", [3]),
    ):
        exported = get_result(client, "export-rows", file=file, dropped=[2], output=output)
        assert exported["name"] == f"Q1 tickets-{label}.CSV"
        expected = "".join(TICKET_LINES[line] for line in [0, *lines])
        assert decode_file(exported) == expected.encode(encoding)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "one\nOne\n\ntwo\n", "one\n\ntwo\n"),
        ("a.tab", "id\ttext\n1\tone\n2\tOne\n", "id\ttext\n1\tone\n"),
        ("a.ndjson", '{"text":  "\\ud800"}\n{"text": "b"}\n', '{"text":  "\\ud800"}\n'),
    ],
)
def test_export_keeps_text_format_and_gzip(client, name, content, expected):
    file = create_upload(f"{name}.gz", gzip.compress(content.encode()))
    assert get_result(client, "preview", file=file)["row_count"] > 1
    exported = get_result(client, "export-rows", file=file, dropped=[1], output="kept")
    assert exported["name"] == f"a-deduplicated{name[1:]}.gz"
    assert gzip.decompress(decode_file(exported)).decode() == expected


def test_workbook_sheet_can_be_selected_and_is_exported_as_workbook(client):
    rows = [("text", "price"), ("a dog", 1.5), ("A dog", 2), ("a cat", 3)]
    content = create_workbook(Notes=[("text",), ("read me",)], Stock=rows)
    (warning,) = post_job(client, "preview", file=create_upload("shop.xlsx", content))["warnings"]
    assert warning.startswith("shop.xlsx: reading 'Notes'") and "option “Sheet”" in warning
    file = create_upload("shop.xlsx", content, sheet="Stock")
    exported = get_result(client, "export-rows", file=file, dropped=[1], output="kept")
    sheet = pytest.importorskip("openpyxl").load_workbook(io.BytesIO(decode_file(exported))).active
    assert (exported["name"], [*sheet.values]) == ("shop-deduplicated.xlsx", [*rows[:2], rows[3]])


def test_parquet_is_exported_with_its_schema(client):
    parquet = pytest.importorskip("pyarrow.parquet")
    table = pytest.importorskip("pyarrow").table({"text": ["a", "A", "b"], "tags": [[1], [], [2]]})
    parquet.write_table(table, buffer := io.BytesIO())
    file = create_upload("a.parquet", buffer.getvalue())
    assert get_result(client, "preview", file=file)["text_columns"] == [0]
    exported = get_result(client, "export-rows", file=file, dropped=[1], output="kept")
    assert parquet.read_table(io.BytesIO(decode_file(exported))) == table.take([0, 2])


def test_cluster_download_equals_command_output(bundled_client, tmp_path):
    (path := tmp_path / "a.txt").write_text("\n".join([*TOPIC_TEXTS, "", "=SUM(A1)"]))
    assert main(["cluster", str(path), "--out", str(output := tmp_path / "out.csv")]) == 0
    file = create_upload("a.txt", path.read_bytes(), columns=[0])
    result = get_result(bundled_client, "cluster", file=file)
    assert result["file"]["name"] == "a-clustered.csv"
    assert decode_file(result["file"]) == output.read_bytes()
    assert b"'=SUM(A1)" in output.read_bytes()
    groups = [*(cluster["rows"] for cluster in result["clusters"]), result["outliers"]]
    assert len(groups) > 2
    assert sorted(row["position"] for rows in groups for row in rows) == list(range(26))


def test_link_download_equals_command_output(bundled_client, tmp_path):
    paths = [tmp_path / f"{name}.csv" for name in ("left", "right", "linked", "unmatched")]
    paths[0].write_text(CUSTOMERS)
    paths[1].write_text(SUPPLIERS)
    left, right, linked, unmatched = map(str, paths)
    assert main(["link", left, right, "--out", linked, "--unmatched", unmatched]) == 0
    files = {
        "file": create_upload("left.csv", CUSTOMERS, columns=[0, 1]),
        "right_file": create_upload("right.csv", SUPPLIERS, columns=[0, 1]),
    }
    links = get_result(bundled_client, "link", **files)["links"]
    assert [link["right"] for link in links] == [2, 0, None]
    for path in paths[2:]:
        file = get_result(bundled_client, "export-links", **files, links=links, output=path.stem)
        assert decode_file(file) == path.read_bytes()
    for invalid_links, expected in (
        (links[1:], "one link for each of the 3 rows"),
        ([links[0] | {"right": -1}, *links[1:]], "from 0 to 2, got -1"),
    ):
        event = post_job(
            bundled_client, "export-links", **files, links=invalid_links, output="linked"
        )
        assert expected in event["error"]["message"]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (b"", {}, "a.csv has no rows"),
        (b"%PDF-1.7", {}, "a.csv is a legacy or encrypted Office file, or a PDF"),
        (b"PK\x03\x04 truncated", {}, "a.csv"),
        (bytes(range(256)) * 9, {}, "a.csv"),
        (gzip.compress(TICKETS.encode())[:-9], {}, "a.csv is truncated or corrupt"),
        (TICKETS, {"columns": [3]}, "a.csv: there is no column 4"),
        (TICKETS, {"sheet": "2"}, "the reading option “Sheet” does not apply to a text file"),
        (TICKETS, {"encoding": "klingon"}, "klingon"),
    ],
    ids=range(8),
)
def test_invalid_file_gives_one_message_without_server_path(client, content, options, expected):
    message = get_preview_error(client, "a.csv", content, **options)
    assert expected in message
    assert tempfile.gettempdir() not in message and "--" not in message


def test_invalid_request_is_rejected(client):
    response = client.post("/tables/deduplicate", json={"file": create_upload("a.csv", TICKETS)})
    assert get_error_message(response, 422) == "file: expected at least one index in `columns`"
    event = post_job(client, "preview", file={"name": "a.csv", "content": "é"})
    assert "base64" in event["error"]["message"]
    event = post_job(client, "export-rows", file=TICKETS_UPLOAD, dropped=[5], output="kept")
    assert "from 0 to 4, got 5" in event["error"]["message"]
    event = post_job(client, "deduplicate", file=TICKETS_UPLOAD, level="semantic")
    assert "needs a cross-encoder" in event["error"]["message"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("../b/a.csv", "_b_a-deduplicated.csv"),
        ("..", "table-deduplicated.csv"),
        ("", "table-deduplicated.csv"),
        ("a\0\n+b.csv", "a__+b-deduplicated.csv"),
        ("表" * 300 + ".csv", "表" * 50 + "-deduplicated.csv"),
    ],
    ids=range(5),
)
def test_file_name_is_never_a_path(client, name, expected):
    file = create_upload(name, TICKETS)
    assert (
        get_result(client, "export-rows", file=file, dropped=[], output="kept")["name"] == expected
    )


@pytest.mark.parametrize(
    ("limit_name", "size", "unit"),
    [
        ("MAX_FILE_BYTES", len(gzip.compress(TICKETS.encode())), "bytes."),
        ("MAX_DECOMPRESSED_BYTES", len(TICKETS.encode()), "bytes when decompressed"),
        ("MAX_TABLE_ROWS", 5, "rows"),
        ("MAX_TABLE_CELLS", 15, "cells"),
    ],
)
def test_file_at_limit_is_read_and_larger_is_rejected(client, monkeypatch, limit_name, size, unit):
    content = gzip.compress(TICKETS.encode())
    monkeypatch.setattr(settings, limit_name, size)
    assert get_result(client, "preview", file=create_upload("a.csv.gz", content))["row_count"] == 5
    monkeypatch.setattr(settings, limit_name, size - 1)
    assert f"over the limit of {size - 1} {unit}" in get_preview_error(client, "a.csv.gz", content)


def test_body_limit_is_higher_than_that_of_api(client):
    content = f"{'word ' * 1500}\n" * 1000
    file = create_upload("a.txt", content)
    assert len(file["content"]) > settings.MAX_BODY_BYTES
    assert get_result(client, "preview", file=file)["row_count"] == 1000
    response = client.post("/tables/preview", content=bytes(settings.MAX_TABLE_BODY_BYTES + 1))
    assert f"{settings.MAX_TABLE_BODY_BYTES:,} bytes" in get_error_message(response, 413)


def test_routes_check_api_key_origin_and_host():
    with run_server(api_key="sesame") as client:
        page = client.get("/tables")
        assert (page.status_code, page.headers["X-Frame-Options"]) == (200, "DENY")
        for route in ROUTES:
            assert client.post(f"/tables/{route}", json={}).status_code == 401
        client.headers["Authorization"] = "Bearer sesame"
        for headers, status in (
            ({"Origin": "https://example.org"}, 403),
            ({"Host": "example.org"}, 400),
            ({}, 200),
        ):
            response = client.post(
                "/tables/preview", json={"file": TICKETS_UPLOAD}, headers=headers
            )
            assert response.status_code == status


def test_job_streams_progress_blocks_no_request_and_stops_on_disconnect(
    client, monkeypatch, caplog
):
    caplog.set_level(logging.WARNING, "malstm")
    stopped = block_deduplication(monkeypatch)
    monkeypatch.setattr("malstm.server.tables.streaming.MAX_TABLE_REQUESTS", 2)
    body = {"file": TICKETS_UPLOAD}
    with ExitStack() as stack:
        running = stack.enter_context(client.stream("POST", "/tables/deduplicate", json=body))
        events = map(json.loads, running.iter_lines())
        assert next(e["progress"]["total"] for e in events if e["progress"]["done"] == 1) == 4
        assert client.post("/v1/score", json={"a": ["hi " * 50] * 1000, "b": "a"}).is_success
        assert get_result(client, "preview", **body)["row_count"] == 5
        queued = stack.enter_context(client.stream("POST", "/tables/cluster", json=body))
        queued_lines = queued.iter_lines()
        assert json.loads(next(queued_lines))["progress"]["stage"] == "waiting"
        assert "busy" in get_error_message(client.post("/tables/preview", json=body), 503)
    assert stopped.wait(60)
    wait_for_metric(client, "malstm_requests_in_flight 1.0")
    assert get_result(client, "cluster", **body)["row_count"] == 5
    assert (log.level, log.filters, caplog.records) == (logging.WARNING, [], [])


def test_server_log_holds_no_user_text(client, monkeypatch, caplog):
    def raise_with_texts(texts, *_, **__):
        log.warning(texts[0])
        raise KeyError(texts[0])

    monkeypatch.setattr("malstm.server.tables.jobs.deduplicate", raise_with_texts)
    event = post_job(client, "deduplicate", file=TICKETS_UPLOAD)
    assert event == {"error": {"message": "internal server error: KeyError"}}
    assert "raise_with_texts" in caplog.text and "invoice" not in caplog.text
