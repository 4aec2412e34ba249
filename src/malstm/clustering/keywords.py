"""The words that distinguish each cluster from the others."""

from collections import Counter
from collections.abc import Iterator

from malstm.search.keyword.analyzer import fold_text, hash_words
from malstm.search.keyword.weighting import get_background_idf
from malstm.text.rules import is_han, split_words
from malstm.text.tokenizer import Tokenizer

KEYWORD_COUNT = 5
_MAX_CHARACTERS = 1000  # of each text
_MAX_WORD_LENGTH = 30
_STOP_WORD_IDF, _MAX_IDF = 3.5, 7.0  # background IDF at which a word's weight starts and saturates


def extract_keywords(groups: list[list[str]], tokenizer: Tokenizer) -> list[tuple[str, ...]]:
    """Return up to KEYWORD_COUNT words for each group of texts, best first.

    A word's score is the share of the group's texts that have it, minus its mean share in the
    other groups, weighted by its rarity in general text.
    """
    group_counts = [_count_words(texts, tokenizer) for texts in groups]
    total_shares: dict[str, float] = {}
    for texts, counts in zip(groups, group_counts, strict=True):
        for word, count in counts.items():
            total_shares[word] = total_shares.get(word, 0) + count / len(texts)
    words = list(total_shares)
    idf = get_background_idf(hash_words(list(map(fold_text, words))))
    rarities = (idf.clip(max=_MAX_IDF) - _STOP_WORD_IDF).clip(0.01) ** 0.5
    rarity_by_word = dict(zip(words, rarities.tolist(), strict=True))

    keywords = []
    for texts, counts in zip(groups, group_counts, strict=True):
        scores = {}
        for word, count in counts.items():
            share = count / len(texts)
            other_share = (total_shares[word] - share) / max(len(groups) - 1, 1)
            if share > other_share and count >= min(2, len(texts)):
                scores[word] = (share - other_share) * rarity_by_word[word]
        # A plural is skipped after its singular, and the reverse.
        word_by_stem: dict[str, str] = {}
        for word in sorted(scores, key=lambda word: (-scores[word], word)):
            word_by_stem.setdefault(word.removesuffix("s"), word)
        keywords.append(tuple(word_by_stem.values())[:KEYWORD_COUNT])
    return keywords


def _count_words(texts: list[str], tokenizer: Tokenizer) -> Counter[str]:
    """Return the number of texts that have each word."""
    return Counter(
        word for text in texts for word in set(_iter_words(text[:_MAX_CHARACTERS], tokenizer))
    )


def _iter_words(text: str, tokenizer: Tokenizer) -> Iterator[str]:
    """The model's vocabulary segments Chinese. Contractions and single characters are skipped."""
    for run in split_words(text):
        if is_han(run):
            tokens = map(tokenizer.get_token_bytes, tokenizer.encode([run]).ids.tolist())
            pieces = (token.decode(errors="ignore").strip() for token in tokens)
            yield from (piece for piece in pieces if len(piece) > 1)
        elif 1 < len(run) <= _MAX_WORD_LENGTH and "'" not in run:
            yield run
