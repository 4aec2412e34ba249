"""Pairs from the model-written rows, each of which words two contrasting meanings several ways."""

from collections.abc import Iterator
from itertools import combinations
from random import Random
from typing import Any

from recipes.cross_encoder.pairs import Label, Pair, hash_text
from recipes.cross_encoder.sources import CONTRAST_SLOT, expand_template

SAME_MEANING, OTHER_MEANING = Label(1, 0.85, 0.92), Label(0, 0.9, 0.52)


def find_swapped_fillers(template: str) -> list[str]:
    """Return x and y if the slots of `template` are exactly [x/y] and [y/x], else nothing."""
    slots = set(CONTRAST_SLOT.findall(template))
    fillers = sorted({filler for slot in slots for filler in slot})
    return fillers if len(fillers) == len(slots) == 2 and all(fillers) else []


def substitute_words(templates: list[str], lexicon: dict[str, Any], rng: Random) -> list[str]:
    """Give a role swap other participants, so that the row's words cannot be memorized."""
    fillers = next(filter(None, map(find_swapped_fillers, templates)), [])
    replacements = {}
    for filler in fillers:
        neighbors = lexicon["neighbors"].get(filler.lower())
        use_name = filler[0].isupper() or not neighbors
        replacements[filler] = rng.choice(lexicon["names"] if use_name else neighbors)
    if len({replacement.lower() for replacement in replacements.values()}) < 2:
        return []
    return [
        CONTRAST_SLOT.sub(lambda m: f"[{replacements[m[1]]}/{replacements[m[2]]}]", template)
        for template in templates
        if {filler for slot in CONTRAST_SLOT.findall(template) for filler in slot} == set(fillers)
    ]


def generate_pairs(
    row: list[str], lexicon: dict[str, Any], rng: Random, substitution_count: int
) -> Iterator[Pair]:
    kind, *templates = row
    group, variants = hash_text(templates[0]), {f"written/{kind}": [templates]}
    if kind == "order":
        substituted = [substitute_words(templates, lexicon, rng) for _ in range(substitution_count)]
        variants["substituted/order"] = substituted
    for name, variant in ((name, v) for name, values in variants.items() for v in values):
        texts = [(text, side) for t in variant for side, text in enumerate(expand_template(t))]
        for (a, a_side), (b, b_side) in combinations(texts, 2):
            yield Pair(a, b, name, group, SAME_MEANING if a_side == b_side else OTHER_MEANING)
