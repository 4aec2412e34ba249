"""Edits that change the meaning, or may change it."""
# ruff: noqa: SIM905 (word lists are easier to read as strings)

from itertools import combinations
from typing import Any

from recipes.cross_encoder import pairs
from recipes.cross_encoder.english.sentence import SYMMETRIC_VERBS, Edit, Sentence
from recipes.cross_encoder.pairs import Label

SYMMETRIC_WORDS = {"same", "similar", "with", "near", "next", "known", "beside", "vs", "versus"}
NEGATIVE_WORDS = {"not", "n't", "n’t", "never", "no", "nothing", "nobody", "none", "without"}
FUNCTION_WORD_GROUPS = [
    group.split()
    for group in (
        "when where why how,who what,all some most no few,always often sometimes never rarely,"
        "must may should,before after during,with without,from to,and or,he she,his her my your,"
        "because although,if unless,more less,most least,first last second,on off,up down,"
        "is was,are were,only also,can must,everyone someone nobody"
    ).split(",")
]


def swap_texts(sentence: Sentence, spans: list[tuple[list[int], int, Any]]) -> bool:
    """Swap the texts of two (span, head, category) of one category, unless they are coordinated."""

    def is_symmetric(a: int, b: int) -> bool:
        while (
            sentence.relations[a] == "compound"
            and sentence.relations[b] == "compound"
            and sentence.heads[a] != a
        ):
            a, b = sentence.heads[a], sentence.heads[b]
        governors = {
            sentence.heads[a],
            sentence.heads[b],
            sentence.heads[sentence.heads[a]],
            sentence.heads[sentence.heads[b]],
        }
        lemmas = {
            (sentence.get_entry("verbs", i) or {}).get("VB", sentence.words[i]) for i in governors
        }
        return (
            (sentence.relations[b] in ("conj", "appos") and b in sentence.find_subtree(a))
            or bool(lemmas & (SYMMETRIC_VERBS | SYMMETRIC_WORDS))
            or (
                sentence.heads[a] == sentence.heads[b]
                and sentence.relations[b] in ("attr", sentence.relations[a])
            )
        )

    candidates = [
        (first, second)
        for first, second in combinations(sorted(spans), 2)
        if first[2] == second[2]
        and first[0][-1] + 1 < second[0][0]
        and sentence.words[first[1]] != sentence.words[second[1]]
    ]
    sentence.rng.shuffle(candidates)
    for (first, first_head, _), (second, second_head, _) in candidates[:6]:
        if not is_symmetric(first_head, second_head):
            texts = sentence.get_text(second), sentence.get_text(first)
            for span, head, text in zip(
                (first, second), (first_head, second_head), texts, strict=True
            ):
                space = " " * sentence.texts[span[-1]].endswith(" ")
                for index in span:
                    sentence.texts[index] = text + space if index == head else ""
            return True
    return False


def swap_roles(sentence: Sentence) -> bool:
    nouns = sentence.find_tokens("nsubj", "nsubjpass", "dobj", "pobj", "dative")
    if sentence.rng.random() < 0.6:
        nouns = [
            i
            for i in nouns
            if sentence.relations[i] != "pobj" or sentence.words[sentence.heads[i]] == "by"
        ]
    nouns = [i for i in nouns if sentence.tags[i][:2] == "NN"]
    return swap_texts(
        sentence, [(sentence.find_noun_phrase(i), i, sentence.tags[i].endswith("S")) for i in nouns]
    )


def find_names(sentence: Sentence) -> list[list[int]]:
    """Return the runs of proper nouns."""
    names: list[list[int]] = []
    for index in (
        i for i in sentence.order if sentence.tags[i] == "NNP" and sentence.words[i].isalpha()
    ):
        if names and names[-1][-1] == index - 1:
            names[-1].append(index)
        else:
            names.append([index])
    return names


def swap_names(sentence: Sentence) -> bool:
    return swap_texts(sentence, [(span, span[-1], None) for span in find_names(sentence)])


def swap_words(sentence: Sentence) -> bool:
    """Swap two nouns, adjectives, numbers or verbs of one tag."""
    tags = ("NN", "NNS", "JJ", "CD", "VBG", "VBN", "VBD", "VB")
    indexes = [
        i
        for i in sentence.order
        if sentence.tags[i] in tags and sentence.relations[i] not in ("aux", "auxpass")
    ]
    return swap_texts(sentence, [([i], i, sentence.tags[i]) for i in indexes])


def toggle_negation(sentence: Sentence) -> bool:
    if "?" in sentence.ending:  # a negative yes/no question asks what the positive one asks
        return False
    if negations := sentence.find_tokens("neg"):
        index = negations[0]
        sentence.texts[index] = " "
        if index and (full := {"ca": "can", "wo": "will"}.get(sentence.words[index - 1])):
            sentence.texts[index - 1] = full
        return True
    if NEGATIVE_WORDS & set(sentence.words):
        return False
    for verb in sentence.find_tokens("ROOT", "ccomp", "advcl", "relcl"):
        auxiliary, forms = (
            sentence.find_child(verb, "aux", "auxpass"),
            sentence.get_entry("verbs", verb),
        )
        if auxiliary is None and forms and forms["VB"] == "be":
            auxiliary = verb
        if auxiliary is not None and sentence.words[auxiliary] not in ("to", "may", "might"):
            sentence.texts[auxiliary] += sentence.rng.choice(
                (" not ", " not ", " not ", " never ", " no longer ")
            )
            return True
        do = {"VBD": "did", "VBZ": "does", "VBP": "do"}.get(sentence.tags[verb])
        if do and forms:
            sentence.set_text(
                verb,
                sentence.rng.choice((f"{do} not {forms['VB']}", f"never {sentence.words[verb]}")),
            )
            return True
    return False


def substitute_antonym(sentence: Sentence) -> bool:
    if indexes := [i for i in sentence.order if sentence.get_entry("antonyms", i)]:
        index = sentence.rng.choice(indexes)
        sentence.set_text(index, sentence.rng.choice(sentence.get_entry("antonyms", index)))
    return bool(indexes)


def substitute_name(sentence: Sentence) -> bool:
    if names := find_names(sentence):
        index = sentence.rng.choice(sentence.rng.choice(names))
        sentence.set_text(index, sentence.rng.choice(sentence.lexicon["names"]))
    return bool(names)


def substitute_neighbor(sentence: Sentence) -> bool:
    """Replace a word by one near it in embedding space: a synonym, or a related but other thing."""
    neighbors = sentence.lexicon["neighbors"]
    indexes = [
        i
        for i in sentence.order
        if sentence.tags[i][:2] in ("NN", "JJ", "VB") and sentence.words[i] in neighbors
    ]
    if indexes := [i for i in indexes if sentence.relations[i] not in ("aux", "auxpass")]:
        index = sentence.rng.choice(indexes)
        sentence.set_text(index, sentence.rng.choice(neighbors[sentence.words[index]]))
    return bool(indexes)


def substitute_function_word(sentence: Sentence) -> bool:
    candidates = [
        (i, g) for i in sentence.order for g in FUNCTION_WORD_GROUPS if sentence.words[i] in g
    ]
    if candidates:
        index, group = sentence.rng.choice(candidates)
        sentence.set_text(
            index, sentence.rng.choice([word for word in group if word != sentence.words[index]])
        )
    return bool(candidates)


def delete_modifier(sentence: Sentence) -> bool:
    for index in sentence.find_tokens(
        "amod", "advmod", "prep", "compound", "relcl", "advcl", "nummod"
    ):
        if len(span := sentence.find_subtree(index)) < len(sentence.order) / 2:
            for member in span:
                sentence.texts[member] = ""
            sentence.texts[index] = " "
            return True
    return False


# Edit: its relative frequency and its label.
CHANGES: dict[Edit, tuple[float, Label]] = {
    swap_roles: (7, pairs.CONTRAST),
    swap_names: (7, pairs.CONTRAST),
    swap_words: (3.5, pairs.CONTRAST),
    toggle_negation: (1.2, pairs.CONTRAST),
    substitute_antonym: (1.2, pairs.CONTRAST),
    substitute_name: (1.5, pairs.CHANGED_DETAIL),
    substitute_neighbor: (2, pairs.UNKNOWN),
    substitute_function_word: (1.2, pairs.LIKELY_CONTRAST),
    delete_modifier: (1.2, pairs.UNKNOWN),
}
