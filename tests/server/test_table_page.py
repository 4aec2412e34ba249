"""The table page in Chromium."""

import csv
import io
import json

import pytest
from starlette.responses import HTMLResponse

import malstm
from malstm.server.request_guard import RequestGuardMiddleware
from malstm.server.settings import MAX_FILE_BYTES
from tests.explain.browser import (
    MARKUP,
    get_element_texts,
    get_page_width,
    launch_chromium,
    set_viewport_size,
)
from tests.server.support import MODEL, get_base_url, run_server
from tests.server.table_support import (
    CUSTOMERS,
    SUPPLIERS,
    TICKET_LINES,
    TICKETS,
    TOPIC_TEXTS,
    block_deduplication,
)
from tests.server.test_page import ENTER, TAB, get_loaded_urls, press_keys, wait_for_text
from tests.support import add_cross_encoder

DROP_SCRIPT = """
const [target, ...files] = arguments, dataTransfer = new DataTransfer();
for (const [name, content] of files) {
  dataTransfer.items.add(new File([content.length ? content : new Uint8Array(content)], name));
}
const event = new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true });
return !document.querySelector(target).dispatchEvent(event);
"""


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, client):
    set_viewport_size(browser, 320)
    browser.get_log("browser")
    browser.get(f"{get_base_url(client)}/tables")
    return browser


@pytest.fixture
def wait_for_download(browser, tmp_path):
    from selenium.webdriver.support.wait import WebDriverWait

    behavior = {"behavior": "allow", "downloadPath": str(tmp_path)}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", behavior)

    def read_file(path):
        return path.exists() and path.read_bytes().decode()

    return lambda name: WebDriverWait(browser, 60, 0.02).until(lambda _: read_file(tmp_path / name))


def find_element(browser, selector):
    return browser.find_element("css selector", selector)


def click_element(browser, selector):
    find_element(browser, selector).click()


def drop_files(browser, selector, *files):
    """Each file is (name, its text or size). Return whether navigation to it was prevented."""
    return browser.execute_script(DROP_SCRIPT, selector, *files)


def paste_text(browser, text):
    script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input'))"
    browser.execute_script(script, find_element(browser, "#left textarea"), text)


def run_job(browser, expected_summary):
    click_element(browser, "#run")
    wait_for_text(browser, "#summary", expected_summary)


def test_deduplicate_keep_and_download_by_keyboard(page, client, tmp_path, wait_for_download):
    page.get(get_base_url(client))
    page.find_element("partial link text", "Deduplicate").send_keys(ENTER)
    wait_for_text(page, "main > .note", "20 MB and 100,000 rows")
    (path := tmp_path / "tickets.csv").write_bytes(TICKETS.encode())
    press_keys(page, TAB * 3)
    press_keys(page, str(path))
    wait_for_text(page, "#left .task", "tickets.csv: 5 rows, 3 columns.")
    assert get_element_texts(page, "#left .choice:has(:checked) bdi") == ["message"]
    assert not find_element(page, "#semantic-option").is_displayed()
    find_element(page, "#left textarea").send_keys(TAB * 5 + ENTER)
    wait_for_text(page, "#summary", "Keeping 3 of 5 rows, and dropping 2.")
    assert get_element_texts(page, ".rows b") == ["Differs in team"]
    press_keys(page, TAB * 4 + " ")
    assert page.switch_to.active_element.accessible_name == "Keep row 5"
    wait_for_text(page, "#summary", "Keeping 4 of 5 rows, and dropping 1.")
    find_element(page, "#downloads .primary").send_keys(ENTER)
    expected = "".join([*TICKET_LINES[:3], *TICKET_LINES[4:]])
    assert wait_for_download("tickets-deduplicated.csv") == expected
    press_keys(page, TAB + ENTER)
    assert wait_for_download("tickets-dropped.csv") == TICKET_LINES[0] + TICKET_LINES[3]
    assert get_page_width(page) == 320
    assert all(url.startswith(get_base_url(client)) for url in get_loaded_urls(page))
    assert page.get_log("browser") == []


def test_markup_stays_text_and_long_words_wrap(page):
    records = [{"text": MARKUP + "w" * 200, MARKUP: MARKUP * count} for count in (1, 2)]
    assert drop_files(page, "#left", ("w" * 100 + ".json", json.dumps(records)))
    run_job(page, "Keeping 1 of 2 rows")
    assert get_element_texts(page, ".columns bdi") == ["text", MARKUP]
    assert get_element_texts(page, ".row-text") == [MARKUP + "w" * 200] * 2
    assert get_element_texts(page, "main img") == []
    assert get_page_width(page) == 320


def test_pasted_list_is_paged_and_changed_input_clears_result(page, wait_for_download):
    texts = [f"order, number {number}" for number in range(30)]
    paste_text(page, "\n".join([*texts, *texts, *[texts[0]] * 9]))
    run_job(page, "Keeping 30 of 69 rows")
    assert len(get_element_texts(page, ".groups > li")) == 25
    click_element(page, "#groups > div > button")
    assert len(get_element_texts(page, ".groups > li")) == 30
    click_element(page, ".groups button")
    assert len(get_element_texts(page, ".groups > :first-child .row-text")) == 11
    click_element(page, "#downloads .primary")
    assert wait_for_download("pasted-deduplicated.txt").lstrip("\ufeff").splitlines() == texts
    paste_text(page, "one\ntwo")
    assert not find_element(page, "#results").is_displayed()
    run_job(page, "No duplicates among 2 rows.")


def test_pasted_cells_are_table_with_reading_options(page):
    paste_text(page, 'name\tnote\nAnn\t"two\nlines"\nBob\tone line\n')
    wait_for_text(page, "#left .task", "pasted.tsv: 2 rows, 2 columns.")
    click_element(page, "#left summary")
    click_element(page, "#left option[value=false]")
    wait_for_text(page, "#left .task", "3 rows, 2 columns.")


def test_cluster_shows_groups_and_downloads_csv(page, wait_for_download):
    click_element(page, "[value=cluster]")
    paste_text(page, "\n".join(TOPIC_TEXTS))
    run_job(page, "in 24 rows")
    expected = malstm.cluster_texts(TOPIC_TEXTS, MODEL)
    exemplars = get_element_texts(page, ".rows li:has(b) .row-text")
    assert exemplars == [cluster.exemplar for cluster in expected.clusters] != []
    click_element(page, "#downloads .primary")
    content = wait_for_download("pasted-clustered.csv")
    assert content.startswith("\ufeff")  # Excel otherwise assumes a legacy encoding.
    rows = list(csv.DictReader(io.StringIO(content[1:])))
    assert [int(row["cluster"]) for row in rows] == expected.labels.tolist()
    assert get_page_width(page) == 320


def test_link_can_be_removed_before_download(page, wait_for_download):
    click_element(page, "[value=link]")
    drop_files(page, "#left", ("customers.csv", CUSTOMERS))
    click_element(page, "#run")
    wait_for_text(page, "#job .error", "under “The table to link it to”")
    drop_files(page, "#right", ("suppliers.csv", SUPPLIERS))
    run_job(page, "Linked 2 of 3 rows.")
    click_element(page, "[aria-label='Link row 3 to row 2 of the second table']")
    wait_for_text(page, "#summary", "Linked 1 of 3 rows.")
    click_element(page, "#downloads .primary")
    rows = csv.DictReader(io.StringIO(wait_for_download("customers-linked.csv")))
    assert [row["right_company"] for row in rows] == ["ACME TOOLS LTD", "", ""]
    click_element(page, "#downloads :last-child")
    assert wait_for_download("suppliers-unmatched.csv").splitlines() == SUPPLIERS.splitlines()[:3]
    assert get_page_width(page) == 320


def test_semantic_level_is_offered_with_cross_encoder(browser, monkeypatch):
    levels = []

    def record_level(texts, model, level):
        levels.append(level)
        return malstm.deduplicate(texts, model, level=level)

    monkeypatch.setattr("malstm.server.tables.jobs.deduplicate", record_level)
    with run_server(add_cross_encoder(MODEL)) as client:
        browser.get(f"{get_base_url(client)}/tables")
        drop_files(browser, "#left", ("tickets.csv", TICKETS))
        run_job(browser, "of 5 rows")
        click_element(browser, "[name=semantic]")
        run_job(browser, "of 5 rows")
    assert levels == ["exact", "semantic"]


def test_invalid_input_shows_one_message(page):
    for files, expected in (
        ([("a.csv", 0)], "a.csv has no rows"),
        ([("a.pdf", "%PDF-1.7")], "a.pdf is a legacy or encrypted Office file, or a PDF"),
        ([("a.csv", MAX_FILE_BYTES + 1)], "a.csv is over the limit of 20 MB"),
        ([("a.csv", TICKETS), ("b.csv", TICKETS)], "Drop one file at a time."),
    ):
        drop_files(page, "#left", *files)
        wait_for_text(page, "#left .error", expected)
        assert len(get_element_texts(page, ".error")) == 1
    assert drop_files(page, "header", ("a.csv", TICKETS))
    drop_files(page, "#left", ("a.csv", TICKETS))
    wait_for_text(page, "#left .task", "5 rows")
    click_element(page, ".columns :checked")
    click_element(page, "#run")
    wait_for_text(page, "#job .error", "Choose at least one column of a.csv.")


def test_progress_is_shown_and_cancel_stops_job(page, monkeypatch):
    drop_files(page, "#left", ("tickets.csv", TICKETS))
    with monkeypatch.context() as patch:
        stopped = block_deduplication(patch)
        click_element(page, "#run")
        wait_for_text(page, "#job .progress", "25%")
        assert get_element_texts(page, "#job [role=status]") == ["Comparing…"]
        click_element(page, "#job .progress button")
        assert stopped.wait(60)
    press_keys(page, ENTER)  # The Retry button has the focus.
    wait_for_text(page, "#summary", "Keeping 3 of 5 rows")


@pytest.mark.parametrize(
    ("status", "expected"), [(502, "unavailable"), (413, "proxy"), (200, "interrupted")]
)
def test_proxy_error_page_is_reported(page, monkeypatch, status, expected):
    proxy_response = HTMLResponse("<h1>Proxy</h1>\n", status)
    monkeypatch.setattr(RequestGuardMiddleware, "_check_request", lambda *_: proxy_response)
    drop_files(page, "#left", ("tickets.csv", TICKETS))
    wait_for_text(page, "#left .error", expected)


def test_page_prompts_for_api_key_and_resumes(browser):
    with run_server(api_key="sesame") as client:
        browser.get(f"{get_base_url(client)}/tables")
        # The 401 response arrives while the browser is still sending this file.
        drop_files(browser, "#left", ("tickets.csv", TICKETS + f"6;ok;{'x' * 900_000}\r\n" * 9))
        wait_for_text(browser, "#left .error", "Enter the API key")
        find_element(browser, "#key").send_keys("sesam")
        wait_for_text(browser, "#left .error", "incorrect")
        find_element(browser, "#key").send_keys("e")
        wait_for_text(browser, "#left .task", "14 rows")
        run_job(browser, "of 14 rows")
