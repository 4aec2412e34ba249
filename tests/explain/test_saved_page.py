import pytest

from tests.explain.browser import (
    MARKUP,
    get_element_texts,
    get_page_width,
    launch_chromium,
    set_viewport_size,
)
from tests.support import CONFIGURATIONS, add_cross_encoder, make_random_model

MODEL = make_random_model(**CONFIGURATIONS["gated"])


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


def open_saved_page(browser, tmp_path, explanation):
    (tmp_path / "page.html").write_text(explanation.to_html(), "utf-8")
    browser.get((tmp_path / "page.html").as_uri())


def test_page_shows_words_and_gates_of_selected_unit(browser, tmp_path):
    explanation = MODEL.explain("The man is approved", "会员 👍")
    open_saved_page(browser, tmp_path, explanation)
    assert get_element_texts(browser, ".score strong") == [f"{explanation.score:.3f}"]
    assert get_element_texts(browser, ".words bdi") == [
        "The",
        "man",
        "is",
        "approved",
        "会员",
        "👍",
    ]
    browser.find_elements("css selector", ".units button")[2].send_keys(" ")
    forget_gates = explanation.a.trace.forget[:, explanation.units[2].number]
    assert get_element_texts(browser, "table:first-child td:nth-child(2)") == [
        f"{x:.2f}" for x in forget_gates
    ]
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


def test_page_escapes_markup_and_fits_narrow_viewport(browser, tmp_path):
    set_viewport_size(browser, 340)
    open_saved_page(browser, tmp_path, MODEL.explain(MARKUP + "w" * 90, ""))
    assert "".join(get_element_texts(browser, ".words bdi")) == MARKUP.replace(" ", "") + "w" * 90
    assert get_element_texts(browser, "img") == []
    assert get_page_width(browser) == 340
    assert browser.get_log("browser") == []


def test_page_shows_both_texts_as_written(browser, tmp_path):
    first, second = f"Can’t  log\tin:\nﬁne cafe\u0301 {MARKUP} &amp;", "我不想 取消，می\u200cروم"
    open_saved_page(browser, tmp_path, MODEL.explain(first, second))
    assert get_element_texts(browser, ".original-text") == [first, second]
    open_saved_page(browser, tmp_path, MODEL.explain("a\x00\ud800", "{{ 1 + 1 }}"))
    assert get_element_texts(browser, ".original-text") == ["a\\x00\\ud800", "{{ 1 + 1 }}"]


def test_gate_headings_are_not_truncated_at_320_pixels(browser, tmp_path):
    set_viewport_size(browser, 320)
    open_saved_page(browser, tmp_path, MODEL.explain("The man is approved", "a dog"))
    script = """return [...document.querySelectorAll("thead th, .heatmap-grid b")]
        .map(node => node.scrollWidth - node.clientWidth)"""
    assert browser.execute_script(script) == [0] * 20


def test_page_shows_verdict_and_alignment(browser, tmp_path):
    explanation = add_cross_encoder(MODEL).explain("The man is approved", "a dog is 👍")
    open_saved_page(browser, tmp_path, explanation)
    assert get_element_texts(browser, ".verdict") == [explanation.verdict]
    items = browser.find_elements("css selector", ".alignment li")
    relations = [link.relation for link in explanation.alignment]
    assert [item.get_attribute("class") for item in items] == relations
    assert not browser.find_element("css selector", "table").is_displayed()
    assert browser.get_log("browser") == []
