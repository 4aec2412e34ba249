"""The `tokenizer.json` format of Hugging Face, in two layouts that give the same ids.

`tokenizers` 1.0 accepts byte-level WordPiece only with a ByteLevel normalizer. The JavaScript
package has only the ByteLevel pre-tokenizer, which is also the layout of older saved models.
"""

import codecs
import json
import unicodedata
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from malstm.text import rules

type ByteLevelStage = Literal["normalizer", "pre_tokenizer"]

# The NFKC of `tokenizers` has the tables of Unicode 9. These code points were added since.
_NEWER_COMPATIBILITY_RANGES: rules.Ranges = (
    (0x32FF, 0x32FF),
    (0xA7F2, 0xA7F4),
    (0xAB69, 0xAB69),
    (0x10781, 0x10785),
    (0x10787, 0x107B0),
    (0x107B2, 0x107BA),
    (0x1CCD6, 0x1CCF9),
    (0x1E030, 0x1E06D),
    (0x1F16C, 0x1F16C),
    (0x1FBF0, 0x1FBF9),
)
_BYTE_LEVEL = {
    "type": "ByteLevel",
    "add_prefix_space": True,
    "trim_offsets": False,
    "use_regex": False,
}


def _build_byte_alphabet() -> str:
    """Return the printable character that represents each byte."""
    substitutes = iter(range(256, 512))
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    return "".join(chr(byte if byte in printable else next(substitutes)) for byte in range(256))


_BYTE_ALPHABET = _build_byte_alphabet()
_BYTE_VALUES = {ord(character): byte for byte, character in enumerate(_BYTE_ALPHABET)}


def build_description(
    pieces: Iterable[str], stage: ByteLevelStage = "normalizer"
) -> dict[str, Any]:
    """Return the JSON value for a tokenizer whose ids from 256 on are `pieces`."""
    tokens = (piece.encode().decode("latin-1").translate(_BYTE_ALPHABET) for piece in pieces)
    vocabulary = {token: token_id for token_id, token in enumerate([*_BYTE_ALPHABET, *tokens])}
    return _describe_pipeline(vocabulary, stage)


def serialize_description(description: dict[str, Any]) -> str:
    return json.dumps(description, ensure_ascii=False)


def parse_pieces(text: str) -> list[str]:
    """Return the pieces of either layout. Any other tokenizer raises ValueError."""
    description = msgspec.json.decode(text)
    vocabulary = description["model"]["vocab"]
    tokens = list(vocabulary)
    stages: list[ByteLevelStage] = ["normalizer", "pre_tokenizer"]
    if (
        all(description != _describe_pipeline(vocabulary, stage) for stage in stages)
        or list(vocabulary.values()) != list(range(len(tokens)))
        or tokens[:256] != list(_BYTE_ALPHABET)
    ):
        raise ValueError("it is not a malstm tokenizer")
    # All pieces are decoded in one call, since every command waits for this. 0xFF is not UTF-8.
    joined = _BYTE_ALPHABET[0xFF].join(["", *tokens[256:]])
    encoded, _ = codecs.charmap_encode(joined, None, _BYTE_VALUES)
    return list(map(bytes.decode, encoded.split(b"\xff")[1:]))


def _describe_pipeline(vocabulary: dict[str, int], stage: ByteLevelStage) -> dict[str, Any]:
    normalizers = [
        {"type": "NFKC"},
        {"type": "Lowercase"},
        *(_describe_replace("String", old, new) for old, new in rules.REPLACEMENTS.items()),
        _describe_replace("Regex", rules.SPACE_WITHIN_HAN, ""),
    ]
    if stage == "normalizer":
        normalizers = [*_describe_newer_nfkc(), *normalizers, *_describe_word_marking()]
        pre_tokenizer = _describe_split("Ġ[^Ġ]+")  # Ġ is the space in the byte alphabet
    else:
        steps = [_describe_split(rules.WORD), _BYTE_LEVEL]
        pre_tokenizer = {"type": "Sequence", "pretokenizers": steps}
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": pre_tokenizer,
        "post_processor": None,
        "decoder": _BYTE_LEVEL,
        "model": {
            "type": "WordPiece",
            "unk_token": _BYTE_ALPHABET[0xFF],  # required by the format, and never produced
            "continuing_subword_prefix": "",
            "max_input_chars_per_word": 1000,
            "vocab": vocabulary,
        },
    }


def _describe_newer_nfkc() -> list[dict[str, Any]]:
    return [
        _describe_replace("String", character, unicodedata.normalize("NFKC", character))
        for first, last in _NEWER_COMPATIBILITY_RANGES
        for character in map(chr, range(first, last + 1))
    ]


def _describe_word_marking() -> list[dict[str, Any]]:
    """Return normalizers that put a space before each word and map the text to bytes.

    Replace has no back-references, and versions differ in where they resume after an empty match
    that consumed text. So a tab is put after every character, the last tab of each word becomes a
    space, and the other tabs are removed.
    """
    spaces = rules.format_character_class(rules.SPACES)
    word = rules.build_word_pattern(separator="\\t")
    return [
        _describe_replace("Regex", f"[{spaces}]+", " "),
        _describe_replace("Regex", "(?<=[^ ])", "\t"),
        _describe_replace("Regex", f"(?:{word})\\K\\t", " "),
        _describe_replace("String", "\t", ""),
        {"type": "Prepend", "prepend": " "},
        {"type": "ByteLevel"},
    ]


def _describe_replace(pattern_type: str, pattern: str, content: str) -> dict[str, Any]:
    return {"type": "Replace", "pattern": {pattern_type: pattern}, "content": content}


def _describe_split(pattern: str) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": True}
