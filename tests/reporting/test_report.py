from html.parser import HTMLParser

import numpy as np

from malstm.reporting.report import Image, ScatterPlot, Section, render_report
from malstm.reporting.tables import Table, format_markdown_table

MARKUP = "\"'><script>alert(1)</script>{{ 1 + 1 }}"


def parse_start_tags(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda name, attributes: tags.append((name, dict(attributes)))
    parser.feed(page)
    return tags


def render_with_text(text):
    plot = ScatterPlot(text, np.array([1.0, 5]), text, np.array([2.0, 5]))
    section = Section(text, text, Table(text, [text], [[text]]), plot, [Image(b"png", text)])
    return render_report(text, text, [section])


def test_markup_in_any_field_creates_no_element_or_attribute():
    expected, actual = (parse_start_tags(render_with_text(text)) for text in ("text", MARKUP))
    assert [(name, [*attributes]) for name, attributes in actual] == [
        (name, [*attributes]) for name, attributes in expected
    ]
    assert dict(actual)["img"] == {"src": "data:image/png;base64,cG5n", "alt": MARKUP}


def test_scatter_plot_maps_shared_range_to_viewport():
    circles = [tag for name, tag in parse_start_tags(render_with_text("")) if name == "circle"]
    assert [(float(tag["cx"]), float(tag["cy"])) for tag in circles] == [(0, 225), (300, 0)]


def test_markdown_table_aligns_wide_characters():
    table = Table("Title", ["a", "b"], [["会员", "1"], ["abc", "2"]])
    assert format_markdown_table(table).splitlines()[2:] == [
        "| a    | b |",
        "| ---- | - |",
        "| 会员 | 1 |",
        "| abc  | 2 |",
    ]
