"""A parsed sentence that edits modify in place."""

import re
from collections.abc import Callable
from random import Random
from typing import Any

SYMMETRIC_VERBS = {"meet", "marry", "equal", "resemble", "border", "match", "date", "adjoin"}


class Sentence:
    """A dependency parse whose `texts` and `order` the edits modify in place.

    `words` stays the lowercase original. An empty text is a deleted token.
    """

    def __init__(self, parse: dict[str, Any], lexicon: dict[str, Any], rng: Random) -> None:
        self.tags, self.relations, self.heads = parse["tags"], parse["relations"], parse["heads"]
        self.lexicon, self.rng = lexicon, rng
        self.texts = list(parse["words"])
        self.words = [text.strip().lower() for text in self.texts]
        if not self.tags[0].startswith("NNP") and self.words[0] != "i":
            self.texts[0] = self.texts[0].lower()
        self.order = list(range(len(self.words)))
        self.ending = self.texts[self.order.pop()] if self.tags[-1] == "." else ""
        if self.order:
            self.texts[self.order[-1]] += " "

    def render(self) -> str:
        text = " ".join("".join(self.texts[i] for i in self.order).split()).strip(", ")
        text = re.sub(r"(?: ?,)+", ",", text)
        text = re.sub(r"\ba (?=[aeio])", "an ", re.sub(r"\ban (?=[^aeiouh\W\dA-Z])", "a ", text))
        return text[:1].upper() + text[1:] + self.ending

    def find_children(self, head: int, *relations: str) -> list[int]:
        return [
            i
            for i, relation in enumerate(self.relations)
            if self.heads[i] == head and i != head and relation in relations
        ]

    def find_child(self, head: int, *relations: str) -> int | None:
        return next(iter(self.find_children(head, *relations)), None)

    def find_tokens(self, *relations: str) -> list[int]:
        """Return the tokens that have one of `relations` and are not deleted, shuffled."""
        indexes = [i for i in self.order if self.relations[i] in relations and self.texts[i]]
        return self.rng.sample(indexes, len(indexes))

    def find_subtree(self, root: int, excluded: tuple[str, ...] = ()) -> list[int]:
        """Return the tokens under `root` in order, without its children of `excluded` relations."""
        members = {root}
        frontier = {root}
        while frontier := {
            i
            for i, head in enumerate(self.heads)
            if head in frontier
            and i not in members
            and not (head == root and self.relations[i] in excluded)
        }:
            members |= frontier
        return [i for i in self.order if i in members]

    def find_noun_phrase(self, head: int) -> list[int]:
        """Return the noun `head` with the modifiers on its left."""
        return [i for i in self.find_subtree(head) if i <= head]

    def get_text(self, span: list[int]) -> str:
        return "".join(self.texts[i] for i in span).strip()

    def set_text(self, index: int, text: str) -> None:
        self.texts[index] = text + " " * self.texts[index].endswith(" ")

    def get_entry(self, table: str, index: int) -> Any:
        """Return the lexicon's entry for the token, unless an edit has replaced the token."""
        if self.texts[index].strip().lower() != self.words[index]:
            return None
        return self.lexicon[table].get(f"{self.words[index]} {self.tags[index]}")

    def is_plural(self, noun: int) -> bool:
        words = self.get_text(self.find_noun_phrase(noun)).lower()
        if words in ("we", "us", "they", "them", "you") or self.find_children(noun, "conj"):
            return True
        return self.tags[noun] in ("NNS", "NNPS")

    def exchange_spans(self, first: list[int], second: list[int]) -> bool:
        """Exchange two contiguous, disjoint spans of `order`."""
        if not first or not second:
            return False
        (a, first), (b, second) = sorted(
            (self.order.index(span[0]), span) for span in (first, second)
        )
        a_end, b_end, order = a + len(first), b + len(second), self.order
        if a_end > b or order[a:a_end] != first or order[b:b_end] != second:
            return False
        for span in (first, second):
            self.texts[span[0]] = " " + self.texts[span[0]]
            self.texts[span[-1]] += " "
        self.order = order[:a] + second + order[a_end:b] + first + order[b_end:]
        return True


type Edit = Callable[[Sentence], bool]  # returns whether the edit applied
