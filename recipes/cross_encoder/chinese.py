"""Edits of a segmented and tagged Chinese sentence: paraphrases, and changes of meaning."""
# ruff: noqa: SIM905 (word lists are easier to read as strings)

import re
from collections.abc import Iterator
from functools import cache
from itertools import combinations
from random import Random
from typing import Any

from recipes.cross_encoder import pairs
from recipes.cross_encoder.pairs import Pair, hash_text, read_data_lines, shuffle_weighted

type Words = list[tuple[str, str]]  # (word, jieba tag)

CONJUNCTIONS = {"和", "与", "或", "或者", "还是", "、", "及", "以及", "跟"}
DIRECTED_WORDS = set("到 比 给 把 被 向 对 转 换 成 换成 转换 变成 改成 至 去 是 在 让 从".split())
PRONOUNS = {"我", "你", "他", "她", "我们", "你们", "他们", "她们"}
NOUN_TAGS = {"n", "nr", "ns", "nt", "nz", "nrt", "eng"}
QUESTION_WORDS = ["怎么", "为什么", "什么时候", "在哪里", "多久", "能不能"]


@cache
def read_synonyms() -> dict[str, list[str]]:
    groups = [g.split("/") for line in read_data_lines("zh/synonyms") for g in line.split()]
    return {w: [other.strip("*") for other in g if other != w] for g in groups for w in g}


@cache
def read_opposites(name: str) -> dict[str, list[str]]:
    entries = [e.split("~") for line in read_data_lines(f"zh/{name}") for e in line.split()]
    return {
        word: opposites.split("/")
        for entry in entries
        for words, opposites in (entry, entry[::-1])
        for word in words.split("/")
    }


@cache
def read_rewrites() -> list[tuple[re.Pattern[str], str]]:
    rules = (line.split(" => ") for line in read_data_lines("zh/rewrites"))
    return [(re.compile(pattern), template) for pattern, template in rules]


def reorder_words(words: Words) -> Words:
    """Move a time word across the subject, and exchange conjuncts."""
    words, tags = list(words), ["x", *(tag for _, tag in words), "x"]
    if len(words) > 2 and "t" in tags[1:3] and {words[0][0], words[1][0]} & PRONOUNS:
        words[:2] = words[1::-1]
    for i in range(1, len(words) - 1):
        before, left, _, right, after = tags[i - 1 : i + 4]
        alike = left == right or {left, right} <= NOUN_TAGS | {"r"}
        if alike and words[i][0] in CONJUNCTIONS and not {before, after} & NOUN_TAGS:
            words[i - 1], words[i + 1] = words[i + 1], words[i - 1]
    return words


def paraphrase_words(words: Words, rng: Random) -> str:
    synonyms = read_synonyms()
    text = "".join(
        rng.choice(synonyms[word]) if synonyms.get(word) and rng.random() < 0.6 else word
        for word, _ in (reorder_words(words) if rng.random() < 0.8 else words)
    ).rstrip("。？！?!.")
    for pattern, template in read_rewrites():
        if (match := pattern.search(text)) and rng.random() < 0.7:
            template = re.sub(r"\(([^()]*)\)", lambda m: rng.choice(m[1].split("|")), template)
            text = text[: match.start()] + match.expand(template) + text[match.end() :]
    return text


def swap_nouns(words: Words, lexicon: dict[str, Any], rng: Random) -> Words | None:
    """Swap two nouns or pronouns between which stands a verb or a preposition."""
    nouns = [
        i
        for i, (word, tag) in enumerate(words)
        if word in PRONOUNS or (tag in NOUN_TAGS and len(word) > 1)
    ]
    candidates = []
    for i, j in combinations(nouns, 2):
        between, adjacent = words[i + 1 : j], {*words[max(i - 1, 0) : j + 2]}
        directed = any(word in DIRECTED_WORDS - {"是"} or tag == "v" for word, tag in between)
        alike = words[i][1] == words[j][1] or {words[i][1], words[j][1]} <= {"r", "nr", "nrt"}
        if (
            directed
            and alike
            and j - i <= 6
            and words[i][0] != words[j][0]
            and not any(word in CONJUNCTIONS for word, _ in adjacent)
        ):
            candidates.append((i, j))
    if not candidates:
        return None
    (i, j), words = rng.choice(candidates), list(words)
    words[i], words[j] = words[j], words[i]
    return words


def substitute_word(words: Words, table: dict[str, list[str]], rng: Random) -> Words | None:
    if not (indexes := [i for i, (word, _) in enumerate(words) if table.get(word)]):
        return None
    i = rng.choice(indexes)
    return [*words[:i], (rng.choice(table[words[i][0]]), words[i][1]), *words[i + 1 :]]


def toggle_negation(words: Words, lexicon: dict[str, Any], rng: Random) -> Words | None:
    if re.search(r"[吗?？]|是否|(.)[不没]\1", "".join(word for word, _ in words)):
        return None
    table = read_opposites("negations") | {"不": [""], "很": ["不"], "已经": ["还没"], "未": ["已"]}
    return substitute_word(words, table, rng)


def substitute_antonym(words: Words, lexicon: dict[str, Any], rng: Random) -> Words | None:
    return substitute_word(words, read_opposites("antonyms"), rng)


def substitute_name(words: Words, lexicon: dict[str, Any], rng: Random) -> Words | None:
    names = [word for word, tag in words if tag in ("nr", "ns", "nz", "nrt") and len(word) > 1]
    return substitute_word(words, dict.fromkeys(names, lexicon["names"]), rng)


def substitute_neighbor(words: Words, lexicon: dict[str, Any], rng: Random) -> Words | None:
    return substitute_word(words, lexicon["neighbors"], rng)


def substitute_question_word(words: Words, lexicon: dict[str, Any], rng: Random) -> Words | None:
    table = {"如何": QUESTION_WORDS[1:], "怎样": QUESTION_WORDS[1:], "为什么": QUESTION_WORDS[2:]}
    return substitute_word(words, table | {"怎么": QUESTION_WORDS[2:]}, rng)


def delete_word(words: Words, lexicon: dict[str, Any], rng: Random) -> Words | None:
    optional = [word for word, tag in words if tag[0] in "nadt" and len(words) > 3]
    return substitute_word(words, {word: [""] for word in optional}, rng)


# Edit: its relative frequency and its label.
CHANGES = {
    swap_nouns: (3, pairs.CONTRAST),
    toggle_negation: (2, pairs.CONTRAST),
    substitute_antonym: (2, pairs.CONTRAST),
    substitute_name: (1.5, pairs.CHANGED_DETAIL),
    substitute_neighbor: (2, pairs.UNKNOWN),
    substitute_question_word: (2, pairs.CONTRAST),
    delete_word: (0.7, pairs.UNKNOWN),
}


def generate_pairs(parse: dict[str, Any], lexicon: dict[str, Any], rng: Random) -> Iterator[Pair]:
    """Yield a paraphrase pair and a changed pair of one sentence."""
    words = list(zip(parse["words"], parse["tags"], strict=True))
    original, paraphrase = "".join(parse["words"]), paraphrase_words(words, rng)
    positive, group = (original, paraphrase), hash_text(original)
    for change in shuffle_weighted({edit: value[0] for edit, value in CHANGES.items()}, rng):
        if changed_words := change(words, lexicon, rng):
            changed = "".join(word for word, _ in changed_words)
            both = paraphrase_words(changed_words, rng)
            options = (original, changed), (original, both), (paraphrase, changed)
            if changed != original:
                yield Pair(*rng.choice(options), change.__name__, group, CHANGES[change][1])
            if rng.random() < 0.3:
                positive = changed, both
            break
    if positive[0].rstrip("。？！?!.") != positive[1]:
        yield Pair(*positive, "paraphrase", group, pairs.EQUIVALENT)
