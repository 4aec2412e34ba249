"""Linkage tasks made from the broad training corpus.

Four families are the corpus's own matching pairs. The others take its names and titles, and
generate the differences between two tables.
"""

import random
import re
import string
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute
import pyarrow.parquet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

type Record = tuple[str, ...]
type Entity = tuple[Record, Record]  # as each table describes it

PAIR_FAMILIES = {
    "pricerunner": ("en", "pairs/products_pricerunner"),
    "wdc": ("en", "pairs/products_wdc"),
    "groceries": ("zh", "pairs/sku_same_barcode"),
    "titles": ("en", "pairs/rewrites_stackoverflow_qetra"),
}
TASK_SIZES = (900, 500, 300, 200, 100, 40, 40, *[12, 8, 6, 3] * 4)
SMALL_TASK_SIZES = (12, 8, 6, 4) * 10
LEGAL_FORMS = re.compile(
    r",? \b(?:Co\.?,? ?)?"
    r"(?:Inc|Incorporated|Ltd|Limited|Corp|Corporation|Company|plc|LLC|AG|S\.A|AB)\b\.?",
    re.IGNORECASE,
)


class Task(NamedTuple):
    family: str
    left: list[Record]
    right: list[Record]
    partners: list[int]  # of each left record, or -1


def build_tasks(directory: Path, seed: int) -> Iterator[Task]:
    rng = random.Random(seed)
    for family in (*PAIR_FAMILIES, *GENERATORS):
        sizes = TASK_SIZES + SMALL_TASK_SIZES * (
            family in ("businesses", "companies", "pricerunner")
        )
        for size in sizes * (2 if family == "offers" else 1):  # the most varied family
            if family in PAIR_FAMILIES:
                groups = _sample_window(_load_groups(directory, family), size, rng)
                entities = [tuple((text,) for text in rng.sample(group, 2)) for group in groups]
            else:
                entities = GENERATORS[family](directory, size, rng.uniform(0.2, 1), rng)
            yield _add_near_misses(_split_entities(family, entities, rng), directory, rng)


def _add_near_misses(task: Task, directory: Path, rng: random.Random) -> Task:
    """Turn some partners into other entities, by changing the name or a number that both have.

    A small sample seldom has such pairs by chance, but small real tables do.
    """
    is_small = len(task.left) <= 15
    rate = rng.choice([0, 0.3, 0.6]) if is_small else rng.choice([0, 0.1])
    for row, partner in enumerate(task.partners):
        if partner < 0 or rng.random() >= rate:
            continue
        text, *other_cells = task.right[partner]
        if task.family in ("businesses", "companies") and not any(other_cells):
            old, new = text.split()[0], rng.choice(_load_names(directory))
        elif task.family == "businesses":
            old, new = text.split()[0], rng.choice(_load_names(directory))
            other_cells = [f"{rng.randint(1, 300)} {rng.choice(_load_names(directory))} St"]
        elif is_small and task.family == "pricerunner":
            numbers = [set(re.findall(r"\d\d+", t)) for t in (text, task.left[row][0])]
            if not (shared := sorted(numbers[0] & numbers[1])):
                continue
            old = rng.choice(shared)
            new = str(int(old) + rng.choice([1, 2, 10]))
        else:
            continue
        task.right[partner], task.partners[row] = (text.replace(old, new), *other_cells), -1
    return task


def _split_entities(family: str, entities: list[Entity], rng: random.Random) -> Task:
    """Put each entity in both tables or in one. The overlap varies from none to complete."""
    if rng.random() < 0.5:
        entities = [(second, first) for first, second in entities]
    if rng.random() < 0.5:
        entities = [tuple((" ".join(record),) for record in entity) for entity in entities]
    copied_share = rng.choice([0, 0, 0, 0.3, 0.6, 0.85])
    entities = [(a, a if rng.random() < copied_share else b) for a, b in entities]
    shared_share = rng.choice([0, 0.1, 0.3, 0.5, 0.5, 0.7, 0.7, 0.9, 1])
    left_share = rng.uniform(0.2, 0.7)
    left, right = {}, {}
    for number, (first, second) in enumerate(entities):
        is_shared, is_left = rng.random() < shared_share, rng.random() < left_share
        if first not in left and second not in right:
            if is_shared or not left or (is_left and right):
                left[first] = number
                if not is_shared:
                    continue
            right[second] = number
    positions = {number: position for position, number in enumerate(right.values())}
    return Task(family, [*left], [*right], [positions.get(number, -1) for number in left.values()])


def _sample_window[Item](items: list[Item], size: int, rng: random.Random) -> list[Item]:
    """Sample neighbors in sorted order, which share words and are hard to tell apart."""
    width = min(int(size * rng.choice([1, 2, 5, 30, 1000])), len(items))
    start = rng.randrange(len(items) - width + 1)
    return rng.sample(items[start : start + width], min(size, width))


@cache
def _load_groups(directory: Path, family: str) -> list[list[str]]:
    language, origin = PAIR_FAMILIES[family]
    filters = [("origin", "=", origin), ("label", "=", "same")]
    pairs = pyarrow.parquet.read_table(directory / f"{language}_pairs.parquet", filters=filters)
    rows, edges = np.unique(np.stack([pairs["a"], pairs["b"]]), return_inverse=True)
    texts = _load_table(directory, language)["text"].take(rows).to_pylist()
    graph = coo_array((np.ones(edges.shape[1]), edges), shape=(len(rows), len(rows)))
    groups: dict[int, list[str]] = {}
    for text, label in zip(texts, connected_components(graph, directed=False)[1], strict=True):
        groups.setdefault(label, []).append(text)
    # A large component chains several products together.
    return sorted((g for g in groups.values() if 2 <= len(g) <= 8), key=lambda g: g[0].lower())


@cache
def _load_table(directory: Path, language: str) -> pyarrow.Table:
    return pyarrow.parquet.read_table(directory / f"{language}_texts.parquet")


@cache
def _load_texts(directory: Path, source: str, language: str = "en") -> list[str]:
    field = pyarrow.compute.field
    table = _load_table(directory, language).filter((field("source") == source) & ~field("edited"))
    return sorted(
        {text.lower(): text for text in table["text"].to_pylist()}.values(), key=str.lower
    )


def _corrupt_text(text: str, noise: float, rng: random.Random, drop_rate: float = 0.0) -> str:
    """Misspell, abbreviate and drop words other than the first."""
    words = []
    for word in text.split():
        draw, index = rng.random() / noise, rng.randrange(len(word))
        if words and rng.random() < drop_rate * noise:
            continue
        if word.isalpha() and len(word) > 3 and draw < 0.1:
            typo = rng.choice(["", word[index] * 2, rng.choice(string.ascii_lowercase)])
            word = word[:index] + typo + word[index + 1 :]
        elif word.isalpha() and len(word) > 6 and words and draw < 0.2:
            word = word[: rng.randint(3, 5)] + "."
        words.append(word)
    return " ".join(words)


@cache
def _load_names(directory: Path) -> list[str]:
    """Names of towns, which stand in for names of people and streets."""
    places = _load_texts(directory, "place_names")
    return sorted({name for place in places if (name := place.split(",")[0]).isalpha()})


@cache
def _load_distinct_companies(directory: Path) -> list[str]:
    names = _load_texts(directory, "company_names")
    return [*{LEGAL_FORMS.sub("", name).lower(): name for name in names}.values()]


def _generate_companies(
    directory: Path, size: int, noise: float, rng: random.Random
) -> list[Entity]:
    entities = []
    for name in _sample_window(_load_distinct_companies(directory), size, rng):
        other = LEGAL_FORMS.sub("", name) + rng.choice(
            ["", "", " Inc", " Ltd.", " Corp", " Limited"]
        )
        other = other if rng.random() < noise + 0.2 else name
        entities.append(((name,), (_corrupt_text(other.replace(" and ", " & "), noise, rng, 0.1),)))
    return entities


def _generate_businesses(
    directory: Path, size: int, noise: float, rng: random.Random
) -> list[Entity]:
    """Many share their trade and legal form, so that only the first word tells them apart."""
    names = _load_names(directory)
    companies = rng.sample(_load_texts(directory, "company_names"), 50 + size)
    trades = [c.split(maxsplit=1)[1] for c in companies if len(c.split()) > 2]
    trades, has_address = trades[: int(size * rng.choice([0.2, 0.5, 3])) + 1], rng.random() < 0.5
    entities = []
    for name in rng.sample(names, size):
        trade, street = rng.choice(trades), f"{rng.randint(1, 300)} {rng.choice(names)}"
        other = LEGAL_FORMS.sub("", trade) if rng.random() < noise else trade
        first = (f"{name} {trade}", f"{street} Street")
        second = (_corrupt_text(f"{name} {other}", noise, rng, 0.3), f"{street} St")
        entities.append((first[: 1 + has_address], second[: 1 + has_address]))
    return entities


def _generate_contacts(
    directory: Path, size: int, noise: float, rng: random.Random
) -> list[Entity]:
    names = _load_names(directory)
    given_names, surnames, streets, towns = (
        rng.sample(names, n) for n in (60, size // 2 + 3, size // 3 + 3, 8)
    )
    suffixes = {"Street": "St", "Road": "Rd", "Avenue": "Ave", "Lane": "Ln"}
    column_count, has_ids = rng.randint(2, 4), rng.random() < 0.4
    entities = []
    for number in range(size):
        given, surname, street, town = map(rng.choice, (given_names, surnames, streets, towns))
        house, suffix, phone = (
            rng.randint(1, 300),
            rng.choice([*suffixes]),
            rng.randrange(10**6, 10**7),
        )
        name = rng.choices(
            [f"{given} {surname}", f"{surname}, {given}", f"{given[0]}. {surname}"],
            [1, noise, noise / 2],
        )[0]
        first = (
            f"{given} {surname}",
            f"{house} {street} {suffix}",
            town,
            f"{phone // 10**4}-{phone % 10**4:04}",
        )
        second = (name, f"{house} {street} {suffixes[suffix]}", town, str(phone))
        second = [
            _corrupt_text(cell, noise, rng) * (not i or rng.random() > noise / 6)
            for i, cell in enumerate(second)
        ]
        entities.append(
            (
                (*first[:column_count], *[str(number)] * has_ids),
                (*second[:column_count], *[f"C{rng.randrange(10**5)}"] * has_ids),
            )
        )
    return entities


def _generate_citations(
    directory: Path, size: int, noise: float, rng: random.Random
) -> list[Entity]:
    titles = [t for t in _load_texts(directory, "science_acl") if len(t) < 110 and t[-1] != "."]
    names = _load_names(directory)
    people = [(rng.choice(names[::40]), rng.choice(names)) for _ in range(size + 5)]
    venues = [" ".join(title.split()[:4]) for title in rng.sample(titles, 5)]
    entities, previous = [], None
    for title in _sample_window(titles, size, rng):
        authors = rng.sample(people, rng.randint(1, 4))
        if previous and rng.random() < 0.1:  # a related work by the same authors
            authors, words = previous[1], previous[0].split()
            title = " ".join(words[: rng.randint(1, len(words))] + title.split()[-2:])
        previous, venue, year = (title, authors), rng.choice(venues), str(rng.randint(2005, 2020))
        acronym = "".join(word[0] for word in venue.split()).upper()
        others = [f"{a[0] if noise > 0.7 else a} {b}" for a, b in rng.sample(authors, len(authors))]
        other_title = _corrupt_text(title, noise / 4, rng, 0.2)
        entities.append(
            (
                (title, ", ".join(map(" ".join, authors)), venue, year),
                (other_title, _corrupt_text(", ".join(others), noise / 2, rng, 0.2), acronym, year),
            )
        )
    return entities


def _generate_offers(directory: Path, size: int, noise: float, rng: random.Random) -> list[Entity]:
    """Real offers of one product, to which each shop adds its own code, description and price."""
    sentences = [t for t in _load_texts(directory, "products_bestbuy") if len(t) > 120]
    family = rng.choice(["pricerunner", "pricerunner", "pricerunner", "wdc"])
    # By shop: the shares of offers with a code, with a description and with a price.
    shops = [[rng.choice([0, 0.3, 0.6, 1]) for _ in range(3)] for _ in range(2)]
    entities = []
    for group in _sample_window(_load_groups(directory, family), size, rng):
        price, sentence = rng.lognormvariate(5, 1), rng.choice(sentences)
        records = []
        for title, shares in zip(rng.sample(group, 2), shops, strict=True):
            code = "".join(rng.choices(string.digits * 4 + "ABCDEFGHKMSTX", k=rng.randint(5, 9)))
            description = rng.choice(sentences) if rng.random() < noise else sentence
            description = _corrupt_text(description[: rng.randint(40, 400)], 1, rng, 0.4)
            cells = code, description, f"{price * rng.uniform(0.8, 1.2):.0f}"
            records.append(
                (title, *(c * (rng.random() < s) for c, s in zip(cells, shares, strict=True)))
            )
        entities.append((records[0], records[1]))
    return entities


def _generate_chinese_names(
    directory: Path, size: int, noise: float, rng: random.Random
) -> list[Entity]:
    cities, forms = (
        ("北京", "上海", "深圳市", "杭州", "成都"),
        ("有限公司", "股份有限公司", "有限责任公司", "集团"),
    )
    entities = []
    for name in _sample_window(_load_texts(directory, "company_names", "zh"), size, rng):
        city, form = rng.choice(cities), rng.choice(forms)
        variants = [name, name + form, f"{name}（{city}）{form}", f"{city}{name}公司"]
        entities.append(((city + name + form,), (rng.choice(variants[noise < 0.5 :]),)))
    return entities


GENERATORS: dict[str, Callable[[Path, int, float, random.Random], list[Entity]]] = {
    "companies": _generate_companies,
    "businesses": _generate_businesses,
    "contacts": _generate_contacts,
    "citations": _generate_citations,
    "offers": _generate_offers,
    "chinese names": _generate_chinese_names,
}
