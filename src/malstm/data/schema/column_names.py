"""Conventional column names in English and Chinese, in normalized form."""

import re
import unicodedata
from collections.abc import Sequence


def split_names(*lines: str) -> list[str]:
    return " ".join(lines).split()


_PAIR_STEMS = split_names(
    "sentence sent s text question q query title string word name 句子 文本 问题 问句 语句 問題"
)
_PAIR_SUFFIXES = [("1", "2"), ("a", "b"), ("一", "二"), ("left", "right")]
_NUMBERED_PAIRS = [
    (stem + first, stem + second) for stem in _PAIR_STEMS for first, second in _PAIR_SUFFIXES
]
NUMBERED_PAIR_NAMES = {name for pair in _NUMBERED_PAIRS for name in pair}
_QUERY_NAMES = split_names("anchor query question 问题 問題")
ANSWER_NAMES = split_names(
    "positive pos answer sentence passage document doc response 答案 回答 正例"
)
FAQ_ANSWER_NAMES = split_names("answer response 答案 回答")
PREMISE_NAMES = split_names("premise 前提")
# Matched against the name as written, not normalized: "ticket_id" and "ticketId", but not "paid".
ID_NAME_PATTERN = re.compile(r"(?i:(?:.*[\W_])?(?:id|uuid|index|row))|.*[a-z]I[dD]")

# Each list is in order of preference.
TEXT_PAIR_NAMES = [
    *_NUMBERED_PAIRS,
    ("premise", "hypothesis"),
    ("前提", "假设"),
    *((query, answer) for query in _QUERY_NAMES for answer in ANSWER_NAMES),
    *((text, other) for text in ("sentence", "text") for other in ("negated", "paraphrase")),
    ("a", "b"),
    ("left", "right"),
    ("first", "second"),
    ("source", "target"),
    ("word", "synonym"),
    ("相似问", "标准问"),
]
BODY_NAMES = split_names("content message body 内容 內容")
TEXT_NAMES = split_names(
    "text texts sentence sentences question questions query queries utterance",
    "文本 句子 问题 問題",
    *BODY_NAMES,
)
# Used to choose among several text columns when none has a name from TEXT_NAMES.
DESCRIPTION_NAMES = split_names("description feedback review abstract 描述 正文 反馈 反饋")
TITLE_NAMES = split_names(
    "summary title subject headline issue name 摘要 标题 標題 主题 主題 名称 名稱"
)
NEGATIVE_NAMES = split_names("negative neg hardnegative hardneg 负例")
GENERIC_LABEL_NAMES = split_names("label labels 标签 標籤")
LABEL_NAMES = split_names(
    "score relatednessscore similarityscore relatedness similarity sim label labels",
    "isduplicate duplicate issimilar similar isparaphrase ismatch match same",
    "relevance relevant isrelevant correct iscorrect grade",
    "rating gold 标签 分数 得分 相似度 是否相似 標籤 分數",
)
TOPIC_NAMES = split_names("category intent 类别 分类 意图 類別 分類 意圖")
CLASS_NAMES = split_names(
    "entailmentjudgment entailmentlabel goldlabel entailment relation class", *TOPIC_NAMES
)
ROLE_NAMES = {name for pair in TEXT_PAIR_NAMES for name in pair}.union(
    TEXT_NAMES, NEGATIVE_NAMES, LABEL_NAMES, CLASS_NAMES
)
"""Names that imply a column's role. One of them is strong evidence of a header."""

METADATA_NAMES = split_names(
    "split fold source dataset genre domain lang language author annotator date year",
    "note notes length weight 备注 来源 日期 備註 來源",
)
"""Columns that are never inferred as a text or a label."""

COMMON_NAMES = set(
    split_names(
        "account address age agent amount article assignee brand caption channel city code color",
        "comment company complaint completion count country created customer definition",
        "department desc detail email entry error event field file filename input instruction",
        "item job keyword link location manufacturer model number order organization output owner",
        "page part path phone phrase post price priority problem product prompt qty quantity",
        "reason reference region remark reply request resolution result section sentiment",
        "severity size solution state status suggestion supplier tag task team term ticket time",
        "timestamp topic transcript translation tweet type updated url user username value vendor",
        "version 评论 評論 评价 評價 意见 意見 建议 建議 留言 状态 狀態 姓名 名字 地址 电话 電話",
        "商品 产品 產品 价格 價格 数量 數量 时间 時間 类型 類型 客户 客戶 用户 用戶 公司 说明 說明",
        "回复 回覆 工单 工單 原因 品牌 型号 型號 关键词 關鍵詞",
    )
).union(DESCRIPTION_NAMES, TITLE_NAMES, METADATA_NAMES)
"""Frequent column names that imply no role. They are weak evidence of a header."""

_ID_NAME = re.compile(
    r"(?i:^#$|^unnamed|^_*+index|^(q|uu|g|gu|p|u)?id\d*+$|^(idx|no\.|nr\.?|row|key|sku)$"
    r"|[ _-]id\d*+$)|[a-z]I[Dd]\d*+$|(序号|编号|序號|編號)$"
)
_NAME_WORD = re.compile(r"[A-Z]?[a-z]++|[A-Z]++")


def normalize_name(name: str) -> str:
    """Remove case, character width, spaces and punctuation: "Sentence_A" gives "sentencea"."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def is_common_name(name: str) -> bool:
    """Return whether `name` or its singular is in `COMMON_NAMES`."""
    key = normalize_name(name)
    return key in COMMON_NAMES or key.removesuffix("s") in COMMON_NAMES


def ends_with_known_name(name: str) -> bool:
    """Return whether `name` is a compound such as "Customer Feedback" or "客户反馈"."""
    last_word = ["", *_NAME_WORD.findall(name)][-1] if name.isascii() else name[-2:]
    return is_common_name(last_word) or last_word.lower() in (*TEXT_NAMES, *FAQ_ANSWER_NAMES)


def make_names_unique(names: Sequence[str]) -> list[str]:
    """Append a number to each repeated name: "score", "score_2"."""
    reserved_names, unique_names, last_numbers = set(names), [], dict[str, int]()
    for name in names:
        unique_name, number = name, last_numbers.get(name, 0) + 1
        while number > 1 and (unique_name := f"{name}_{number}") in reserved_names:
            number += 1
        last_numbers[name] = number
        unique_names.append(unique_name)
    return unique_names
