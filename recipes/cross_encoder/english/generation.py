"""Pairs from one parsed sentence."""

from collections.abc import Iterator
from random import Random
from typing import Any

from recipes.cross_encoder import pairs
from recipes.cross_encoder.english.changes import CHANGES
from recipes.cross_encoder.english.paraphrases import paraphrase_sentence
from recipes.cross_encoder.english.sentence import Sentence
from recipes.cross_encoder.pairs import Pair, hash_text, shuffle_weighted


def generate_pairs(parse: dict[str, Any], lexicon: dict[str, Any], rng: Random) -> Iterator[Pair]:
    """Yield a paraphrase pair and a changed pair of one sentence."""
    sentence = Sentence(parse, lexicon, rng)
    original, group = sentence.render(), hash_text("".join(parse["words"]))
    uncertain = paraphrase_sentence(sentence)
    paraphrase = sentence.render()
    positive = original, paraphrase, uncertain

    sentence = Sentence(parse, lexicon, rng)
    frequencies = {edit: frequency for edit, (frequency, _) in CHANGES.items()}
    if change := next((e for e in shuffle_weighted(frequencies, rng) if e(sentence)), None):
        changed = sentence.render()
        uncertain = paraphrase_sentence(sentence)
        both = sentence.render()
        options = (original, changed), (original, both), (paraphrase, changed)
        if changed.lower() != original.lower():
            yield Pair(*rng.choice(options), change.__name__, group, CHANGES[change][1])
        if rng.random() < 0.35:  # an implausible sentence is still a duplicate of its paraphrase
            positive = changed, both, uncertain
    label = pairs.LIKELY_EQUIVALENT if positive[2] else pairs.EQUIVALENT
    yield Pair(*positive[:2], "paraphrase", group, label)
