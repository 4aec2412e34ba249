"""The variants under which a query is searched. A text gets its best score over them."""

from typing import NamedTuple

from malstm.search.corpus import Corpus
from malstm.search.keyword.pinyin import convert_pinyin
from malstm.search.keyword.spelling import correct_spelling
from malstm.text.cleanup import remove_boilerplate
from malstm.text.repair import repair_texts, replace_texts
from malstm.text.tokenizer import Tokenizer

_PINYIN_EDIT_RATE = 0.02  # a converted query counts as lightly corrected


class QueryVariant(NamedTuple):
    query_index: int
    encoder_text: str
    keyword_text: str
    edit_rate: float = 0.0


def build_query_variants(
    queries: list[str], tokenizer: Tokenizer, corpus: Corpus
) -> list[QueryVariant]:
    """Each query processed as indexed texts are, then the cleaned and corrected ones that differ.

    The first `len(queries)` variants are what makes a text score highest against itself.
    """
    repaired = repair_texts(queries)
    variants = list(map(QueryVariant, range(len(queries)), queries, repaired, strict=True))
    cleaned = remove_boilerplate(repaired)
    variants += [
        QueryVariant(index, text, text)
        for index, text in enumerate(cleaned)
        if text != queries[index]
    ]
    conversions = convert_pinyin(
        cleaned, lambda terms: corpus.compute_statistics(terms).document_frequencies
    )
    variants += [
        QueryVariant(index, text, text, _PINYIN_EDIT_RATE) for index, text in conversions.items()
    ]
    corrections = correct_spelling(
        replace_texts(cleaned, conversions), tokenizer, corpus.find_similar_words
    )
    return variants + [
        QueryVariant(index, text, text, edit_rate)
        for index, (text, edit_rate) in corrections.items()
    ]
