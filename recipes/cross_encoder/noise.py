"""Surface edits of any text: noise that keeps its meaning, and details that change it."""
# ruff: noqa: SIM905 (word lists are easier to read as strings)

import re
import string
from functools import cache
from random import Random
from typing import Any

from recipes.cross_encoder.pairs import read_data_lines

KEYBOARD = "qwertyuiop[asdfghjkl;zxcvbnm,"
NUMBER_WORDS = {
    "en": "zero one two three four five six seven eight nine ten eleven twelve".split(),
    "zh": "零 一 两 三 四 五 六 七 八 九 十 十一 十二".split(),
}
DETAIL_GROUPS = [
    group.split()
    for group in (
        "monday tuesday wednesday thursday friday saturday sunday,today tomorrow yesterday,"
        "january february april june july august september october november december,"
        "two three four five six seven eight nine ten twenty hundred,first second third last,"
        "seconds minutes hours days weeks months years,daily weekly monthly yearly,am pm,"
        "kb mb gb tb,mg g kg lb oz,mm cm km inch miles,ii iii iv vi vii,xs xl xxl,"
        "red blue green black white yellow silver pink,c c++ c# java python php ruby go,"
        "< > = <= >= !=,+ - * /,$ € £ ¥,👍 👎,周一 周二 周三 周四 周五 周六 周日,今天 明天 昨天,"
        "红色 蓝色 黑色 白色 绿色,上午 下午 晚上,二 三 四 五 六 七 八 九,小时 分钟 个月,千 万 亿"
    ).split(",")
]
DETAIL_ALTERNATIVES = {word: group for group in DETAIL_GROUPS for word in group}
DETAIL_PATTERN = re.compile(
    "|".join(
        rf"(?<![a-z'+#/*-]){re.escape(word)}(?![a-z'+#/*-])" if word.isascii() else word
        for word in sorted(DETAIL_ALTERNATIVES, key=len, reverse=True)
    ),
    re.IGNORECASE,
)


@cache
def read_variants(language: str) -> tuple[re.Pattern[str], dict[str, list[str]]]:
    """Return a pattern for the forms in data/`language`/variants.txt, and their alternatives."""
    lines = read_data_lines(f"{language}/variants")
    groups = [group.split("|") for line in lines for group in line.split("; ")]
    table = {form: [other.strip("*") for other in g if other != form] for g in groups for form in g}
    forms = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))
    pattern = rf"(?<![\w'])(?:{forms})(?![\w'])" if language == "en" else forms
    return re.compile(pattern, re.IGNORECASE | re.ASCII), table


@cache
def read_wrappers(language: str) -> list[list[str]]:
    """Return the prefixes and the suffixes of data/`language`/wrappers.txt."""
    return [line.split(" | ") for line in read_data_lines(f"{language}/wrappers")]


def substitute_variants(text: str, language: str, lexicon: dict[str, Any], rng: Random) -> str:
    """Substitute abbreviations, contractions and spelling variants."""
    pattern, table = read_variants(language)
    return pattern.sub(
        lambda m: rng.choice(table[m[0].lower()]) if rng.random() < 0.7 else m[0], text
    )


def add_wrapper(text: str, language: str, lexicon: dict[str, Any], rng: Random) -> str:
    prefixes, suffixes = read_wrappers(language)
    parts = [rng.choice(prefixes), text, rng.choice(suffixes)]
    return (" " if language == "en" else "").join(rng.choice((parts, parts[:2], parts[1:])))


def misspell_word(word: str, lexicon: dict[str, Any], rng: Random) -> str:
    if word in lexicon["misspellings"] and rng.random() < 0.4:
        return rng.choice(lexicon["misspellings"][word])
    i = rng.randrange(1, len(word))
    key = KEYBOARD[(KEYBOARD.index(word[i]) + rng.choice((-1, 1, 11, -11))) % len(KEYBOARD)]
    key = key if key.isalpha() else rng.choice("aeiou")
    deleted, replaced = word[:i] + word[i + 1 :], word[:i] + key + word[i + 1 :]
    transposed = word[: i - 1] + word[i] + word[i - 1] + word[i + 1 :]
    inserted = word[:i] + rng.choice((word[i], key)) + word[i:]
    typo = rng.choices((deleted, transposed, replaced, inserted), (33, 25, 20, 22))[0]
    return word if typo in lexicon["neighbors"] else typo  # another real word is not noise


def add_typos(text: str, language: str, lexicon: dict[str, Any], rng: Random) -> str:
    """Misspell lowercase English words, or write one Chinese character as a homophone."""
    if language == "zh":
        i = rng.randrange(len(text))
        if len(text) < 8 or text[i] in "不没无未他她它买卖一二三四五六七八九十是有":
            return text
        return text[:i] + rng.choice(lexicon["homophones"].get(text[i], text[i])) + text[i + 1 :]
    matches = list(re.finditer(r"(?<![\w/.-])[a-z]{4,}(?![\w/-])", text))
    chosen = rng.sample(matches, min(len(matches), rng.choice((1, 1, 1, 2, 2, 3))))
    for match in sorted(chosen, key=lambda match: -match.start()):
        text = text[: match.start()] + misspell_word(match[0], lexicon, rng) + text[match.end() :]
    return text


def change_punctuation(text: str, language: str, lexicon: dict[str, Any], rng: Random) -> str:
    if rng.random() < 0.5:
        text = re.sub(r"[,;:.!?](?= )|[，。、！？\"“”]", " ", text)
        text = re.sub(r"(?<=[a-z]{2})-(?=[a-z]{2})", rng.choice((" ", "")), text)
        text = re.sub(r"(?<=[a-z])['’](?=[st]\b)", "", text)
    endings = ("", "", ".", "!", "...", "!!", "?", "??") if language == "en" else "。！？~ "
    return text.rstrip(".?!。？！ ") + rng.choice(endings)


def drop_function_words(text: str, language: str, lexicon: dict[str, Any], rng: Random) -> str:
    pattern = r"\b(?:the|an?|please|just) " if language == "en" else "[呢啊吧呀哦啦]|一下|(?<!目)的"
    return re.sub(pattern, lambda match: "" if rng.random() < 0.7 else match[0], text)


def reformat_numbers(text: str, language: str, lexicon: dict[str, Any], rng: Random) -> str:
    """Spell out small numbers, and add or remove thousands separators."""
    words = NUMBER_WORDS[language]
    context = r"(?<= )(1[0-2]|[2-9])(?= [a-z])" if language == "en" else r"(?<![\d.])(1[0-2]|[1-9])"
    spelled = "|".join(words[:1:-1])
    unit = "" if language == "en" else "(?=[个天次件岁年周月张])"
    edited = re.sub(context + unit, lambda match: words[int(match[1])], text)
    if edited == text:
        pattern = (
            rf"\b({spelled})\b" if language == "en" else f"(?<![二三四五六七八九十百])({spelled})"
        )
        edited = re.sub(pattern + unit, lambda match: str(words.index(match[1])), text)
    return re.sub(r"(?<=\d)(,?)(?=000\b)", lambda match: "" if match[1] else ",", edited)


def change_script(text: str, language: str, lexicon: dict[str, Any], rng: Random) -> str:
    """Write Chinese in traditional characters, or drop one space of an English text."""
    if language == "zh":
        return "".join(lexicon["traditional"].get(character, character) for character in text)
    spaces = [match.start() for match in re.finditer(r"(?<=[a-z]{2}) (?=[a-z]{2})", text)]
    i = rng.choice(spaces) if spaces else len(text)
    return text[:i] + text[i + 1 :]


# Edit: its relative frequency in English and in Chinese.
NOISE_FREQUENCIES = {
    add_typos: (3, 0.7),
    substitute_variants: (4, 2),
    add_wrapper: (2.2, 3),
    change_punctuation: (2.5, 2.5),
    drop_function_words: (1, 1.5),
    reformat_numbers: (2, 2),
    change_script: (0.3, 0.7),
}


def add_noise(text: str, language: str, lexicon: dict[str, Any], rng: Random) -> str:
    """Apply one to three edits that keep the meaning."""
    frequencies = [value[language == "zh"] for value in NOISE_FREQUENCIES.values()]
    remaining_count = rng.choice((1, 1, 1, 2, 2, 3))
    for edit in dict.fromkeys(rng.choices(list(NOISE_FREQUENCIES), frequencies, k=6)):
        if remaining_count and (edited := edit(text, language, lexicon, rng).strip()) not in (
            "",
            text,
        ):
            text, remaining_count = edited, remaining_count - 1
    return text


def generate_code(rng: Random) -> str:
    """Return a random identifier, such as an order number, a version or a part code."""
    alphabets = {"9": string.digits, "A": string.ascii_uppercase}
    shapes = "9999 999999 #99999 AA-999 A99 AAA-9999-A 9.9.9 v9.9 99:99 AA999A 9999-99-99 9.99 A9A9"
    return "".join(rng.choice(alphabets.get(c, c)) for c in rng.choice(shapes.split()))


def change_code(code: str, rng: Random) -> str:
    """Replace, transpose, insert or delete one letter or digit."""
    i = rng.choice([i for i, character in enumerate(code) if character.isalnum()])
    other = rng.choice(string.digits[1:] if code[i].isdigit() else string.ascii_uppercase)
    options = (
        code[:i] + other + code[i + 1 :],
        code[:i] + code[i + 1 : i + 2] + code[i] + code[i + 2 :],
        code[: i + 1] + rng.choice((other, "0")) + code[i + 1 :],
        code[:i] + code[i + 1 :],
        code[:i] + "." * code[i].isdigit() + code[i:],
    )
    return rng.choices(options, (12, 2, 3, 1, 0.5))[0]


def change_detail(text: str, rng: Random) -> tuple[str, str]:
    """Return `text` with and without one changed number, code, unit, date or symbol.

    A text that has no such detail gets a random code first.
    """
    codes = list(re.finditer(r"[A-Z]*\d[A-Z\d]*", text))
    if matches := codes + list(DETAIL_PATTERN.finditer(text)):
        match = rng.choice(matches)
        alternatives = DETAIL_ALTERNATIVES.get(match[0].lower())
        if match in codes or alternatives:
            changed = rng.choice(alternatives) if alternatives else change_code(match[0], rng)
            return text, text[: match.start()] + changed + text[match.end() :]
    code = generate_code(rng)
    i = rng.choice([0, len(text), *(match.start() for match in re.finditer("[ ，的]", text))])
    first, second = (f"{text[:i]} {c} {text[i:]}".strip() for c in (code, change_code(code, rng)))
    return first, second
