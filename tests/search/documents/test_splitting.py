import re
import textwrap
from html import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from malstm.errors import InputError
from malstm.search.documents.reading import parse_document
from malstm.search.documents.splitting import split_document

PROPERTY_SETTINGS = settings(derandomize=True, database=None, deadline=None, max_examples=150)
FRAGMENTS = [
    *("word", "Long" * 20, "会员", "😀x", "Dr. No", "3.5", "a&b", "<", "- ", "# ", "> "),
    *(" ", " ", ". ", "。", "?", ":", "\n", "\n\n", "\t", "\f", "\xa0", "\u2028", " " * 90),
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=80).map("".join)


def split_source(source, name="a.txt", max_bytes=1200):
    """Return each passage's text, heading and position."""
    document = parse_document(source if isinstance(source, bytes) else source.encode(), name)
    return [
        (document.text[start:end], heading, document.locate(start, end))
        for start, end, heading in split_document(document, max_bytes)
    ]


def split_texts(*arguments, **options):
    return [text for text, _, _ in split_source(*arguments, **options)]


def keep_alphanumerics(text):
    return "".join(filter(str.isalnum, text))


@PROPERTY_SETTINGS
@given(TEXTS, st.sampled_from(["a.txt", "a.md"]), st.integers(50, 300))
def test_passages_are_bounded_slices_that_hold_every_word_once(source, name, max_bytes):
    passages = split_source(source, name, max_bytes)
    for text, _, position in passages:
        assert text == text.strip() == source[position["start"] : position["end"]]
        assert position["line"] == source.count("\n", 0, position["start"]) + 1
        assert len(text.encode()) <= max_bytes
    assert keep_alphanumerics("".join(text for text, _, _ in passages)) == keep_alphanumerics(
        source
    )


@PROPERTY_SETTINGS
@given(st.lists(st.tuples(st.sampled_from(["p", "b", "li", "h2", "pre", "td"]), TEXTS), max_size=4))
def test_html_offsets_select_the_source_of_each_passage(elements):
    source = "".join(f"<{tag} id='x'>{escape(text)}</{tag}><!-- c -->" for tag, text in elements)
    passages = split_source(source, "a.html", 100)
    for text, _, position in passages:
        visible = re.sub(r"<[^>]*>|&\w+;", "", source[position["start"] : position["end"]])
        assert keep_alphanumerics(visible) == keep_alphanumerics(text)
    expected = keep_alphanumerics("".join(text for _, text in elements))
    assert keep_alphanumerics("".join(text for text, _, _ in passages)) == expected


def test_paragraphs_stay_apart_and_lead_ins_join_the_next_one():
    source = "Cats purr.\n\nTaxes are due.\n \nCan I pay later?\n\nYes.\n\nmilk\n\neggs"
    expected = ["Cats purr.", "Taxes are due.", "Can I pay later?\n\nYes.", "milk", "eggs"]
    assert split_texts(source) == expected


@pytest.mark.parametrize(
    ("sentence", "separator"),
    [("Dr. Lee paid 3.5 euros, e.g. Monday.", " "), ("他说：“好的。”", "")],
)
def test_long_paragraph_is_split_between_sentences(sentence, separator):
    texts = split_texts(separator.join([sentence] * 41), max_bytes=200)
    assert len(texts) > 5
    assert not any(text.replace(sentence, "").strip() for text in texts)


@pytest.mark.parametrize("width", [70, 10_000])
def test_paragraphs_without_blank_lines_are_found(width):
    paragraphs = [textwrap.fill(f"It is about {topic} " * 20 + "too.", width) for topic in "abc"]
    assert split_texts("\n".join(paragraphs)) == paragraphs


def test_markdown_sections_carry_their_headings():
    source = (
        "---\ntitle: Guide\n---\n## Setup\n### Linux\nRun:\n\n```\n# no heading\n\nmake\n```\n"
        "<!-- draft -->\n\nIt is slow.\n\nUsage\n-----\n- one.\n\n- two.\n\n[x]: https://example.org"
    )
    assert [passage[:2] for passage in split_source(source, "a.md")] == [
        (
            "## Setup\n### Linux\nRun:\n\n```\n# no heading\n\nmake\n```",
            "Guide > Setup > Linux",
        ),
        ("It is slow.", "Guide > Setup > Linux"),
        ("Usage\n-----\n- one.\n\n- two.", "Guide > Usage"),
    ]


def test_html_gives_only_visible_text():
    source = (
        "<html><head><title>Shop</title><style>p {}</style><body><nav><ul><li>Home</ul></nav>"
        "<p hidden>secret<h2>Fees &amp; <i>tax</i>es</h2><p>AT&T  charges\n5&nbsp;€."
        "<script>if (a<b) '<p>'</script><div hidden><div>x</div>y</div>"
        "<table><tr><td>a<td>b<tr><td>c</table>last"
    )
    assert [passage[:2] for passage in split_source(source, "a.HTM")] == [
        ("Fees & taxes\nAT&T charges 5\xa0€.", "Shop > Fees & taxes"),
        ("a | b\nc", "Shop > Fees & taxes"),
        ("last", "Shop > Fees & taxes"),
    ]


def test_unclosed_hidden_element_ends_with_its_parent():
    source = "<header><nav><div>Home</div></header>One.<div><p hidden>no</div>Two."
    assert split_texts(source, "a.html") == ["One.", "Two."]


def test_html_parser_failure_is_an_input_error():
    with pytest.raises(InputError, match="not a readable HTML"):
        split_source(f"<p>&#{'9' * 5000};", "a.html")


@pytest.mark.parametrize("name", ["a.txt", "a.md", "a.html"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_file_gives_the_passages_of_a_clean_one(name, encoding):
    source = "# 会员\n\n<p>Café.</p>\n\n<p>Second one.</p>\n"
    assert split_source(source.replace("\n", "\r\n").encode(encoding), name) == split_source(
        source, name
    )


def test_html_declared_encoding_applies_unless_the_file_is_utf8():
    source = '<meta charset="gb2312"><p>退款</p>'
    assert split_texts(source.encode("gbk"), "a.html") == split_texts(source, "a.html") == ["退款"]


def test_pdf_passages_have_page_numbers(create_pdf):
    content = create_pdf(["Refunds take a week.", "", "Parcels arrive soon."])
    assert [(text, position["page"]) for text, _, position in split_source(content, "a.pdf")] == [
        ("Refunds take a week.", 1),
        ("Parcels arrive soon.", 3),
    ]
    with pytest.raises(InputError, match="no text layer"):
        split_source(create_pdf([""]), "a.pdf")
    with pytest.raises(InputError, match="not a readable PDF"):
        split_source(content[:200], "a.pdf")
