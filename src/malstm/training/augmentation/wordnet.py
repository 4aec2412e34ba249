"""English synonyms from WordNet, inflected like the original word: "jumping" gives "leaping"."""

import io
import os
import warnings
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from malstm.errors import StorageError, import_optional

DEFAULT_DIRECTORY = "/usr/share/wordnet"
_WORDNET_POS_TAGS = {"NOUN": "n", "VERB": "v", "ADJ": "a", "ADV": "r"}
_LEXICOGRAPHER_FILE_COUNT = 45
# Never replaced: WordNet has only other senses ("i" is iodine), and negations must be preserved.
_FUNCTION_WORDS = frozenset(
    """a about above after all an any around as at away back before behind below but by down even
    few here i in inside it just like many more most much near neither never next no nobody none
    nor not nothing off on one only or other out outside over past so some still then there through
    to too two under up very well while who why""".split()  # noqa: SIM905
)


def locate_wordnet(source: str | os.PathLike[str] = "wordnet") -> Path:
    """Return the database directory. "wordnet" means $WNSEARCHDIR or `DEFAULT_DIRECTORY`."""
    directory = Path(
        os.environ.get("WNSEARCHDIR", DEFAULT_DIRECTORY) if source == "wordnet" else source
    ).resolve()
    if not (directory / "data.noun").is_file():
        raise StorageError(
            f"WordNet was not found in {directory}. Install it (on Debian: apt install "
            "wordnet-base), or download WordNet 3 from wordnet.princeton.edu and set WNSEARCHDIR "
            "to its dict directory"
        )
    return directory


def find_wordnet_synonyms(
    words: Iterable[str], directory: Path, max_senses: int
) -> dict[str, list[str]]:
    """Return the synonyms whose shared sense is among both words' `max_senses` most frequent."""
    inflector = import_optional("lemminflect", extra="paper")
    wordnet = open_wordnet(directory)
    synonyms_by_word = {}
    for word in sorted(set(words) - _FUNCTION_WORDS):
        lemmas_by_pos = inflector.getAllLemmas(word)
        candidates = [
            (lemmas[0], pos) for pos, lemmas in lemmas_by_pos.items() if pos in _WORDNET_POS_TAGS
        ]
        if "AUX" in lemmas_by_pos or not candidates:
            continue
        # There is no tagger: each word gets its most frequent part of speech.
        lemma, pos = max(candidates, key=lambda candidate: _count_occurrences(wordnet, *candidate))
        inflections = _get_inflections(inflector, lemma, pos)
        tags = [tag for tag, spellings in inflections.items() if word in spellings]
        inflected_synonyms = set()
        for synonym in _find_lemma_synonyms(wordnet, lemma, _WORDNET_POS_TAGS[pos], max_senses):
            synonym_inflections = _get_inflections(inflector, synonym, pos)
            # Skipped if ambiguous: "walked" could become either "went" or "gone".
            synonym_forms = {
                synonym_inflections.get(tag, ("",))[0] for tag in _resolve_noun_tags(tags)
            }
            inflected_synonyms |= synonym_forms if len(synonym_forms) == 1 else set()
        if synonyms := sorted(
            form for form in inflected_synonyms - _FUNCTION_WORDS - {word} if form.isalpha()
        ):
            synonyms_by_word[word] = synonyms
    return synonyms_by_word


def _get_inflections(inflector: Any, lemma: str, pos: str) -> dict[str, tuple[str, ...]]:
    """Return the forms by Penn tag. LemmInflect omits a participle that equals the past tense."""
    inflections = inflector.getAllInflections(lemma, pos)
    return {"VBN": inflections["VBD"], **inflections} if "VBD" in inflections else inflections


def _resolve_noun_tags(tags: list[str]) -> list[str]:
    """Prefer the singular: LemmInflect tags most singular nouns as plural too (mass nouns)."""
    return ["NN"] if "NN" in tags else tags


def _count_occurrences(wordnet: Any, lemma: str, pos: str) -> int:
    return sum(sense.count() for sense in wordnet.lemmas(lemma, _WORDNET_POS_TAGS[pos]))


def _find_lemma_synonyms(wordnet: Any, lemma: str, pos: str, max_senses: int) -> set[str]:
    def get_top_synsets(word: str) -> list[Any]:
        return [sense.synset() for sense in wordnet.lemmas(word, pos)[:max_senses]]

    return {
        name
        for synset in get_top_synsets(lemma)
        for name in synset.lemma_names()
        if name != lemma and name.islower() and synset in get_top_synsets(name)
    }


@cache
def open_wordnet(directory: Path) -> Any:
    wordnet_module = import_optional("nltk.corpus.reader.wordnet", extra="paper")
    # NLTK reads only from directories on its data path.
    import_optional("nltk.data", extra="paper").path.append(str(directory))

    class MinimalReader(wordnet_module.WordNetCorpusReader):  # type: ignore[name-defined]
        """Needs no `lexnames` file or sense index, which Debian's package omits."""

        def open(self, file: str) -> Any:
            if file == "lexnames":
                return io.StringIO(
                    "".join(f"{index} {index} 0\n" for index in range(_LEXICOGRAPHER_FILE_COUNT))
                )
            return super().open(file)

        def map_wn(self, version: str = "") -> None:
            return None

    try:
        with warnings.catch_warnings(action="ignore"):  # about the missing multilingual data
            return MinimalReader(str(directory), None)
    except (OSError, ValueError, wordnet_module.WordNetError) as error:
        raise StorageError(f"cannot read the WordNet database in {directory}: {error}") from error
