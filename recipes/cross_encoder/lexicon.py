"""Build the word tables of the edits from WordNet, LemmInflect, OpenCC and pypinyin.

The result is JSON, so that the later stages need none of those.
"""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import pyarrow as pa

from recipes.cross_encoder.pairs import read_data_lines

WORDNET_DIRECTORY = Path("/usr/share/wordnet")
PARTS_OF_SPEECH = {"NN": "NOUN", "VB": "VERB", "JJ": "ADJ", "RB": "ADV"}


def read_wordnet_synonyms(directory: Path) -> dict[tuple[str, str], list[str]]:
    """Map (part of speech, lemma) to the words that have the same most frequent sense."""
    synonyms = {}
    for part in PARTS_OF_SPEECH.values():
        lines = (directory / f"index.{part.lower()}").read_text().splitlines()
        words_by_sense = defaultdict(list)
        for fields in (line.split() for line in lines if not line.startswith(" ")):
            sense_count, attested_count = int(fields[2]), int(fields[-int(fields[2]) - 1])
            if attested_count:
                words_by_sense[fields[-sense_count]].append(fields[0].replace("_", " "))
        for words in words_by_sense.values():
            synonyms |= {(part, word): [w for w in words if w != word] for word in words}
    return synonyms


def read_english_relations() -> tuple[dict[tuple[str, str], list[str]], ...]:
    """Return the synonyms and antonyms of data/en by (part of speech, lemma)."""
    synonyms, antonyms = defaultdict(list), defaultdict(list)
    for part, groups in (line.split(": ") for line in read_data_lines("en/synonyms")):
        for words in (group.split("|") for group in groups.split(", ")):
            for word in words:
                others = [other.strip("*") for other in words if other != word]
                synonyms[part.replace("TRANSITIVE", "VERB"), word] += others
    for part, entries in (line.split(": ") for line in read_data_lines("en/antonyms")):
        for sides in (entry.split("/") for entry in entries.split(", ")):
            for words, opposites in (sides, sides[::-1]):
                for word in words.split("|"):
                    antonyms[part, word] += opposites.split("|")
    return synonyms, antonyms


def build_english_lexicon(parses: pa.Table, wordnet_directory: Path) -> dict[str, Any]:
    """Return tables keyed by "word TAG", whose values are inflected for that tag."""
    from lemminflect import getAllInflections, getAllLemmas

    def inflect_phrase(phrase: str, tag: str) -> str | None:
        words, index = phrase.split(), 0 if tag.startswith("VB") else -1
        if tag in ("NN", "VB", "VBP", "JJ", "RB"):
            return phrase
        forms = getAllInflections(words[index], PARTS_OF_SPEECH[tag[:2]])
        if form := forms.get(tag) or (tag == "VBN" and forms.get("VBD")):
            words[index] = form[0]
            return " ".join(words)
        return None

    synonyms, antonyms = read_english_relations()
    wordnet = read_wordnet_synonyms(wordnet_directory) if wordnet_directory.exists() else {}
    words, tags = (
        parses[name].combine_chunks().flatten().to_pylist() for name in ("words", "tags")
    )
    lexicon: dict[str, Any] = {name: {} for name in ("synonyms", "wordnet", "antonyms", "verbs")}
    for word, tag in {(w.strip().lower(), t) for w, t in zip(words, tags, strict=True)}:
        key, part = f"{word} {tag}", PARTS_OF_SPEECH.get(tag[:2])
        if tag == "IN" and ("ADP", word) in antonyms:
            lexicon["antonyms"][key] = antonyms["ADP", word]
        if part is None or tag.startswith("NNP"):
            continue
        lemma = getAllLemmas(word, part).get(part, (word,))[0]
        for name, table in (("synonyms", synonyms), ("wordnet", wordnet), ("antonyms", antonyms)):
            forms = [inflect_phrase(other, tag) for other in table.get((part, lemma), ())]
            if forms := [form for form in forms if form]:
                lexicon[name][key] = forms
        if part == "VERB":
            forms = {t: inflect_phrase(lemma, t) for t in ("VB", "VBZ", "VBD", "VBN", "VBG")}
            if all(forms.values()):
                lexicon["verbs"][key] = forms
    return lexicon


def build_chinese_lexicon(parses: pa.Table) -> dict[str, Any]:
    """Return each character's traditional form and its common homophones."""
    from opencc import OpenCC
    from pypinyin import lazy_pinyin

    counts = Counter("".join(parses["words"].combine_chunks().flatten().to_pylist()))
    characters = [c for c, _ in counts.most_common() if "\u4e00" <= c <= "\u9fff"]
    converter, by_sound = OpenCC("s2t"), defaultdict(str)
    for character in characters[:2500]:
        by_sound[lazy_pinyin(character)[0]] += character
    return {
        "traditional": {c: t for c in characters if (t := converter.convert(c)) != c},
        "homophones": {c: group[:6] for group in by_sound.values() for c in group},
    }
