"""Rule-based negation and passivization. Ungrammatical output is harmless: a teacher scores it.

The patterns are super-linear, so callers must limit the number of words.
"""

import re
from random import Random

type Words = tuple[str, ...]

_AUXILIARY_VERBS = "is|are|was|were|am|can|could|will|would|should|do|does|did|has|have"
_NEGATION_RULES = [
    (r"\b(?:not|never) |n't\b|[不没] ", ""),
    (rf"\b({_AUXILIARY_VERBS})\b(?! not| no\b)", r"\1 not"),
    (r"^(?:an?|the|one|some|two) (.+?) (is|are) (?!not)", r"there \2 no \1 "),
    (r"^there (is|are) no (.+?) (\w+ing)\b", r"the \2 \1 \3"),
    (r"^(?:(?:an?|the) \w+|some\w+) is\b(?! not)", "nobody is"),
    (r"(?<![不没] )([是能会要可想])", r"不 \1"),
    (r"(?<!没 )有", "没 有"),
]
_PREPOSITIONS = (
    "in|on|at|with|into|onto|to|from|near|for|by|over|under|through|down|up|and|off|across|around"
    "|along|outside|outdoors|behind|next|towards?|out"
)
_ACTIVE_VOICE = re.compile(
    rf"(?!there )(.+?) (?:is|are) ((?:not |\w+ly )?)(?!being)(\w+)ing (?!(?:{_PREPOSITIONS})\b)"
    rf"(.+?)((?: (?:{_PREPOSITIONS})\b.*| \.)?)"
)
# Keyed by the present participle without "ing". Any other stem takes "ed".
_IRREGULAR_PARTICIPLES = {
    "rid": "ridden", "cutt": "cut", "eat": "eaten", "hold": "held", "putt": "put", "do": "done",
    "driv": "driven", "throw": "thrown", "mak": "made", "tak": "taken", "wear": "worn",
    "drink": "drunk", "sing": "sung", "writ": "written", "read": "read", "hitt": "hit",
    "catch": "caught", "break": "broken", "draw": "drawn", "feed": "fed", "shoot": "shot",
    "bit": "bitten", "beat": "beaten", "giv": "given", "send": "sent", "buy": "bought",
    "carry": "carried", "fry": "fried", "fly": "flown", "apply": "applied", "pay": "paid",
}  # fmt: skip


def toggle_negation(words: Words, rng: Random) -> Words:
    """Insert or remove a negation. Return `words` unchanged if no rule matches."""
    text = " ".join(words)
    results = [
        re.sub(pattern, replacement, text, count=1) for pattern, replacement in _NEGATION_RULES
    ]
    return tuple(rng.choice([result for result in results if result != text] or [text]).split())


def convert_to_passive(words: Words) -> Words:
    """Convert "a man is slicing onions" to "onions are being sliced by a man"."""
    if not (match := _ACTIVE_VOICE.fullmatch(" ".join(words))):
        return words
    subject, adverb, stem, direct_object, suffix = match.groups()
    copula = "are" if re.search(r"[^s]s$", direct_object) else "is"
    participle = _IRREGULAR_PARTICIPLES.get(stem, f"{stem}ed")
    return tuple(
        f"{direct_object} {copula} {adverb}being {participle} by {subject}{suffix}".split()
    )
