"""Removal of the greeting, courtesy phrases, signature and quoted reply around a message."""

import re
from functools import cache

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel
from malstm.text.code_points import CodePoints, to_code_points

_NAME_WORD = r"(?-i:[A-ZÀ-Þ])[\w'’.&-]{0,30}+"
_NAME = rf"{_NAME_WORD}(?:,? {_NAME_WORD}){{0,5}}"
_HELLO = r"(?:hi|hiya|hello|hey|greetings|(?:good )?(?:morning|afternoon|evening)|good day)"
_AUDIENCE = (
    r"(?:there|all|again|everyone|guys|folks|sirs?|madam|sir(?: or |/)madam"
    r"|(?:\w{1,20} ){0,2}(?:team|support|services?))"
)
_SUBJECT_PREFIX = re.compile(r"\s*+(?:(?:re|fwd?|subject|回复|转发|主题) ?[:：]\s*+)++", re.I)
_GREETING = re.compile(
    rf"\s*+(?:{_HELLO}(?:,? {_AUDIENCE})? ?(?:[,!.:]++\s|[,!]|\r?\n|[-–—] )"
    rf"|(?:hi|hey|dear) (?:{_NAME}|{_AUDIENCE}|customer)(?:[,!:]|\r?\n)"
    rf"|{_HELLO} {_NAME}[,!:]? ?\r?\n|to whom it may concern[,:]?"
    r"|(?:尊敬的|亲爱的)\w{1,12}[，,：:！!\n]"
    r"|\w{0,4}(?:您好|你好|你们好|大家好|早上好|上午好|下午好|晚上好)[，,：:！!。\s])\s*+",
    re.I,
)
# "Hello Kitty, ..." is a greeting only in a text that also has a signature.
_NAMED_GREETING = re.compile(rf"\s*+{_HELLO} {_NAME}[,!:]\s*+", re.I)
_SENTENCE_START = r"(?:^|(?<=[.!?] )|(?<=[.!?]  )|(?<=[\n。！？]))"
_COURTESY = re.compile(
    rf"{_SENTENCE_START}(?:(?:i )?(?:hope|trust) (?:you|this (?:e-?mail |message )?finds|all is)"
    r"(?:(?!\b(?:can|could|will)\b)[^.!?,\n]){0,40}"
    r"|(?:sorry|apologies) (?:to|for) (?:bother|troubl|disturb)[^.!?,\n]{0,30}"
    r"|(?:i |we )?(?:look|looking) forward to (?:hearing|your)[^.!?,\n]{0,30}"
    r"|any help (?:is|would be)[^.!?,\n]{0,20} appreciated"
    r"|打扰[了您一下]{1,3}|期待您的回复)(?:[.!,。！，\n]\s*+|$)",
    re.I,
)
_THANKS = (
    r"(?:many thanks|thanks|thank you|thx|cheers|best)"
    r"(?: (?:so much|very much|a lot|again|in advance|for your (?:help|time|support))){0,2}"
)
_SIGN_OFF = (
    r"(?:(?:(?:with |thanks (?:and|&) )?(?:kind|kindest|best|warm|warmest) |thanks (?:and|&) )?"
    r"regards|best wishes|all the best|(?:yours )?(?:sincerely|faithfully)|yours truly)"
)
_CONTACT_LINES = r"(?:\r?\n[^\n?]{0,80}+){0,8}"
_SIGNATURE = re.compile(
    rf"(?<=[.!?\n。！？])\s{{0,4}}(?:{_SIGN_OFF}(?:[,.!\r\n][^?]{{0,300}}+| {_NAME})?"
    rf"|{_THANKS}[,.!]{{0,3}}(?:\s{{1,4}}(?:- ?)?{_NAME}{_CONTACT_LINES})?"
    r"|(?:此致|祝好|顺祝\w\w)[^？?]{0,60}+"
    r"|(?:谢谢|多谢|非常感谢|感谢)[您你了]?(?:[，,！!。\s]{1,3}\w{0,4})?[。！]?)\s*+\Z",
    re.I,
)
_MAX_SIGNATURE_LENGTH = 400
_TRAILER = re.compile(
    r"^(?:-- ?\r?$|-{2,20} ?(?:original message|原始邮件) ?-{2}"
    r"|from: [^\n]{1,200}\n(?:sent|date|to): |在[^\n]{4,120}写道[:：])"
    rf"|{_SENTENCE_START}(?:on [^\n]{{0,40}}\d[^\n]{{0,120}} wrote:"
    r"|(?:sent from my \w{1,20}(?: \w{1,20}){0,2}|发自我的\w{1,12})\.?\r?$)",
    re.I | re.MULTILINE,
)
_QUOTED_LINE = re.compile(r"^> .*+\n?", re.MULTILINE)

# A single-line text is examined only if one of its clauses starts with one of these words.
_CUE_WORDS = (
    "hi hiya hello hey greetings good morning afternoon evening dear to re fw fwd subject hope "
    "trust sorry apologies many thanks thank thx cheers best kind kindest warm warmest regards "
    "yours sincerely faithfully all sent "
    "回复 转发 主题 尊敬 亲爱 您好 你好 你们 大家 早上 上午 下午 晚上 打扰 期待 此致 祝好 顺祝 "
    "谢谢 多谢 非常 感谢 发自"
)
_CLAUSE_END_BITS = np.uint64(sum(1 << ord(character) for character in "\n.,!?:"))
_CUE_TABLE_SIZE = 1 << 16


def strip_email_boilerplate(text: str) -> str:
    """Return the body of a message. The result is blank if the text has no other content."""
    if trailer := _TRAILER.search(text, 1):
        text = text[: trailer.start()]
    if "\n> " in text:
        text = _QUOTED_LINE.sub("", text)
    text = text.rstrip()
    if signature := _SIGNATURE.search(text, max(0, len(text) - _MAX_SIGNATURE_LENGTH)):
        text = text[: signature.start()]
    # A greeting can have two parts: "Dear Sam, good morning!"
    for pattern in (_SUBJECT_PREFIX, _GREETING, _GREETING, *[_NAMED_GREETING] * bool(signature)):
        if prefix := pattern.match(text):
            text = text[prefix.end() :]
    return _COURTESY.sub("", text).strip()


def find_email_candidates(code_points: CodePoints) -> NDArray[np.bool_]:
    """Return which texts have a clause that starts with a cue word, shape (text_count,)."""
    candidates = np.zeros(len(code_points.offsets) - 1, np.bool_)
    _match_cue_words(*code_points, _build_cue_table(), candidates, False)
    return candidates


@cache
def _build_cue_table() -> NDArray[np.bool_]:
    table, words = np.zeros(_CUE_TABLE_SIZE, np.bool_), _CUE_WORDS.split()
    _match_cue_words(*to_code_points(words), table, np.zeros(len(words), np.bool_), True)
    return table


@kernel
def _match_cue_words(
    values: NDArray[np.uint32],
    offsets: NDArray[np.int64],
    table: NDArray[np.bool_],
    matches: NDArray[np.bool_],
    insert: bool,
) -> None:
    """Look up the hash of each clause's first word in `table`, or add it if `insert` is set.

    The first word is a run of ASCII letters or two Han characters.
    """
    for text in range(len(matches)):
        position, stop = offsets[text], offsets[text + 1]
        while position < stop:
            start, word_hash = position, 0
            while position < stop and 0x61 <= values[position] | 0x20 <= 0x7A:
                word_hash = word_hash * 613 + (values[position] | 0x20)
                position += 1
            if position == start and position + 1 < stop and 0x3400 <= values[position] <= 0x9FFF:
                word_hash = values[position] * 613 + values[position + 1]
                position += 2
            if position == start:
                position += 1
                continue
            if insert:
                table[word_hash % _CUE_TABLE_SIZE] = True
            matches[text] |= table[word_hash % _CUE_TABLE_SIZE]
            if position == start + 1:  # "I hope": the cue is the second word
                continue
            while position < stop:
                value = values[np.uint64(position)]
                if value < 0x40 and _CLAUSE_END_BITS >> value & 1:
                    break
                if value == 0x3002 or 0xFF01 <= value <= 0xFF1F:  # full-width punctuation
                    break
                position += 1
