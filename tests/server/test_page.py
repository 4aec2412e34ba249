import asyncio
import threading

import pytest
from starlette.responses import HTMLResponse

from malstm.server.request_guard import RequestGuardMiddleware
from malstm.server.scheduler import RequestScheduler
from tests.explain.browser import (
    MARKUP,
    get_element_texts,
    get_page_width,
    launch_chromium,
    set_viewport_size,
)
from tests.server.support import MODEL, TEXTS, get_base_url, run_server, wait_for_metric
from tests.support import add_cross_encoder

TAB, ENTER = "\ue004", "\ue007"


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


def wait_for_text(browser, selector, expected):
    from selenium.webdriver.support.wait import WebDriverWait

    WebDriverWait(browser, 60, 0.02).until(
        lambda _: expected in "".join(get_element_texts(browser, selector))
    )


def wait_for_score(browser, a, b):
    wait_for_text(browser, ".score strong", f"{MODEL.score(a, b):.3f}")


def press_keys(browser, keys):
    browser.switch_to.active_element.send_keys(keys)


def fill_field(browser, name, text):
    script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input'))"
    browser.execute_script(script, browser.find_element("id", name), text)


def get_loaded_urls(browser):
    return browser.execute_script(
        "return performance.getEntriesByType('resource').map(r => r.name)"
    )


def test_search_and_comparison_work_by_keyboard(browser, client):
    browser.get(get_base_url(client))
    press_keys(browser, TAB * 3 + "a dog is denied")
    wait_for_text(browser, "#hits li:first-child", f"5.000{TEXTS[1]}")
    wait_for_text(browser, "#search-status", "Choose")
    press_keys(browser, TAB + ENTER)
    wait_for_score(browser, TEXTS[1], TEXTS[1])
    press_keys(browser, TAB * len(TEXTS) + "\ue010 hi")  # The End key.
    wait_for_score(browser, f"{TEXTS[1]} hi", TEXTS[1])
    assert get_element_texts(browser, ".words:first-of-type bdi") == [
        "a",
        "dog",
        "is",
        "denied",
        "hi",
    ]
    assert all(name.startswith(get_base_url(client)) for name in get_loaded_urls(browser))
    assert browser.get_log("browser") == []


def test_markup_is_escaped_on_narrow_screen_and_error_clears_score(browser, client):
    set_viewport_size(browser, 340)
    browser.get(get_base_url(client))
    for name in ("a", "query"):
        fill_field(browser, name, MARKUP)
    wait_for_text(browser, "#hits", MARKUP)
    wait_for_text(browser, ".words bdi", MARKUP.replace(" ", ""))
    assert (get_element_texts(browser, "img"), browser.title, get_page_width(browser)) == (
        [],
        "malstm",
        340,
    )
    fill_field(browser, "a", "+" * 100_001)
    wait_for_text(browser, "#status.error", "at most 100000")
    assert get_element_texts(browser, ".score") == []


def test_page_prompts_for_api_key(browser):
    with run_server(api_key="sesame") as client:
        browser.get(get_base_url(client))
        wait_for_text(browser, "#status.error", "Enter the API key")
        assert not browser.find_element("id", "query").is_displayed()
        browser.find_element("id", "key").send_keys("sesam")
        wait_for_text(browser, "#status.error", "incorrect")
        browser.find_element("id", "key").send_keys("e")
        wait_for_text(browser, "#status", "Score")


def test_docs_page_loads_no_external_assets(browser, client):
    browser.get(f"{get_base_url(client)}/docs")
    wait_for_text(browser, ".opblock-summary-path", "/v1/embeddings")
    home_link = browser.find_element("link text", "Home page")
    assert home_link.get_property("href") == f"{get_base_url(client)}/"
    assert all(name.startswith(get_base_url(client)) for name in get_loaded_urls(browser))


def test_back_navigation_scores_restored_texts(browser, client):
    browser.get(get_base_url(client))
    # An unload listener disables the back/forward cache, so the page is loaded again.
    browser.execute_script("addEventListener('unload', () => {}); window.isOriginalPage = true")
    for name, text in (("a", "hi"), ("b", "service")):
        browser.find_element("id", name).clear()
        browser.find_element("id", name).send_keys(text)
    wait_for_score(browser, "hi", "service")
    browser.find_element("link text", "API").click()
    wait_for_text(browser, ".opblock-summary-path", "/v1/score")
    browser.back()
    wait_for_score(browser, "hi", "service")
    assert browser.find_element("id", "a").get_property("value") == "hi"
    assert browser.execute_script("return window.isOriginalPage") is None


def test_slow_request_is_marked_pending_then_times_out_and_retries(browser, client, monkeypatch):
    browser.get(get_base_url(client))
    wait_for_text(browser, "#status", "Score")
    cancelled = threading.Event()

    async def wait_forever(*_):
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    # Replaces the page's timer with one that the test triggers.
    browser.execute_script(
        "AbortSignal.timeout = () => (window.timeoutController = new AbortController()).signal"
    )
    with monkeypatch.context() as patch:
        patch.setattr(RequestScheduler, "run_job", wait_forever)
        fill_field(browser, "a", "hi")
        wait_for_metric(client, "malstm_requests_in_flight 2.0")
        assert get_element_texts(browser, "#status") == ["Working…"]
        assert len(get_element_texts(browser, "[aria-busy=true] .score")) == 1
        browser.execute_script("timeoutController.abort()")
        wait_for_text(browser, "#status.error", "timed out")
        assert get_element_texts(browser, ".score") == []
        assert cancelled.wait(60)
    browser.find_element("css selector", "#status button").click()
    wait_for_score(browser, "hi", "I can't log in to my account")
    assert get_element_texts(browser, "[aria-busy=true]") == []


@pytest.mark.parametrize(
    ("status", "expected"),
    [(502, "unavailable (HTTP 502)"), (429, "Too many requests"), (200, "unexpected response")],
)
def test_proxy_error_page_is_reported(browser, client, monkeypatch, status, expected):
    browser.get(get_base_url(client))
    wait_for_text(browser, "#status", "Score")
    proxy_response = HTMLResponse("<h1>Proxy</h1>", status)
    monkeypatch.setattr(RequestGuardMiddleware, "_check_request", lambda *_: proxy_response)
    fill_field(browser, "a", "hi")
    wait_for_text(browser, "#status.error", expected)
    assert get_element_texts(browser, "#status button") == ["Retry"]


def test_empty_text_shows_prompt_and_long_text_shows_score_only(browser, client):
    browser.get(get_base_url(client))
    wait_for_text(browser, "#score-help", "from 1 (unrelated) to 5")
    fill_field(browser, "a", " ")
    wait_for_text(browser, "#status", "Enter a text")
    assert get_element_texts(browser, ".score") == []
    fill_field(browser, "a", "dog " * 1001)
    wait_for_score(browser, "dog " * 1001, "I can't log in to my account")
    assert get_element_texts(browser, ".words") == []
    assert "No explanation" in get_element_texts(browser, ".score")[0]


def test_hits_show_columns_and_verdict_and_scroll_to_comparison(browser, client):
    set_viewport_size(browser, 320, 400)
    browser.get(get_base_url(client))
    fill_field(browser, "query", TEXTS[1])
    wait_for_text(browser, "#search-status", "Choose")
    assert get_element_texts(browser, "#hits .match :is(.badge, dt, dd)") == ["Match", "row", "1"]
    assert set(get_element_texts(browser, "#hits .no-match .badge")) == {"No match"}
    browser.find_element("css selector", "#hits button").click()
    wait_for_score(browser, TEXTS[1], TEXTS[1])
    script = "return document.getElementById('a').getBoundingClientRect().bottom < innerHeight"
    assert browser.execute_script(script)
    assert get_page_width(browser) == 320


def test_verdict_and_alignment_are_shown_with_gates_one_click_away(browser):
    model, pair = add_cross_encoder(MODEL), ("the man is approved", f"a dog is {MARKUP}")
    with run_server(model) as client:
        browser.get(get_base_url(client))
        set_viewport_size(browser, 320)
        fill_field(browser, "a", pair[0])
        fill_field(browser, "b", pair[1])
        explanation = model.explain(*pair)
        wait_for_text(browser, "#status", f"{explanation.score:.3f}. {explanation.verdict}")
        assert get_element_texts(browser, ".score .verdict") == [explanation.verdict]
        first_words = get_element_texts(browser, ".alignment bdi:first-child")
        assert [word for word in first_words if word != "—"] == pair[0].split()
        assert get_page_width(browser) == 320
        assert not browser.find_element("css selector", ".units").is_displayed()
        browser.find_element("css selector", "summary").click()
        fill_field(browser, "b", pair[0])
        wait_for_text(browser, ".verdict", "The same meaning")
        assert browser.find_element("css selector", ".units").is_displayed()
