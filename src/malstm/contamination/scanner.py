"""Comparing a test set, which is indexed once, with one batch of the other side at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, product
from typing import Literal, NamedTuple

import numpy as np

from malstm.contamination import criteria
from malstm.contamination.normalization import NormalizedTexts, normalize_texts
from malstm.contamination.occurrences import Occurrence, build_pattern_index, find_occurrences
from malstm.contamination.results import KINDS, Kind, OverlapMatch
from malstm.contamination.templates import strip_template
from malstm.deduplication.exact import assign_exact_representatives
from malstm.deduplication.keys import compute_keys
from malstm.deduplication.placeholders import find_placeholders
from malstm.model import Model
from malstm.search.encoding import encode_in_batches
from malstm.search.vector.flat_index import FlatIndex
from malstm.text.repair import repair_texts

type Columns = list[list[str]]  # one list of texts, or the two sides of pairs

_MAX_PARAPHRASE_SIZE_RATIO = 3
_EXCERPT_MARGIN = 200  # characters
_SIDES: tuple[Literal["a", "b"], ...] = ("a", "b")


class _Evidence(NamedTuple):
    kind: Kind
    score: float
    stop: int = 0  # where the text ends in the normalized source, if it is contained in it

    def get_priority(self) -> tuple[int, float]:
        return KINDS.index(self.kind), -self.score


# By (text index, source index). Both count through the cells of a row first, then through rows.
type _EvidenceTable = dict[tuple[int, int], _Evidence]


class _Batch(NamedTuple):
    width: int
    texts: list[str]
    repaired: list[str]
    normalized: NormalizedTexts

    @staticmethod
    def from_columns(columns: Columns) -> _Batch:
        texts = list(chain.from_iterable(zip(*columns, strict=True)))
        repaired = repair_texts(texts)
        return _Batch(len(columns), texts, repaired, normalize_texts(repaired))


class OverlapScanner:
    """Immutable and picklable. Without `model`, it does not look for paraphrases."""

    def __init__(self, columns: Columns, model: Model | None, threshold: float) -> None:
        self._model, self._threshold = model, threshold
        self._test = test = _Batch.from_columns(columns)
        self._is_usable = ~np.array(find_placeholders(test.texts), np.bool_)
        self._key_hashes = compute_keys(test.repaired).hashes
        stripped = [strip_template(test.repaired[i :: test.width]) for i in range(test.width)]
        self._contents = _Batch.from_columns(stripped)  # the texts without their template
        self._is_pattern = self._is_usable & (self._contents.normalized.sizes >= criteria.MIN_SIZE)
        self._index = build_pattern_index(self._contents.normalized, self._is_pattern)
        if model is not None:
            self._vectors = encode_in_batches(model, self._contents.texts, "query", "texts")

    def scan_batches(self, batches: Iterable[Columns]) -> tuple[dict[int, OverlapMatch], int]:
        """Return the best match by position, and the number of rows in `batches`."""
        best: dict[int, OverlapMatch] = {}
        source_count = 0
        for columns in batches:
            matches = self._scan_batch(_Batch.from_columns(columns))
            merge_matches(best, matches, source_count)
            source_count += len(columns[0])
        return best, source_count

    def _scan_batch(self, batch: _Batch) -> Iterator[OverlapMatch]:
        evidence = self._find_approximate_copies(batch) | self._find_exact_copies(batch)
        partners = self._list_partners(batch, evidence)
        for text, source in partners:
            if self._is_pattern[text] and (score := self._score_edited_copy(batch, text, source)):
                evidence[text, source] = _Evidence("edited", score)
        if self._model is not None:
            neighbors = self._find_neighbors(self._model, batch, evidence)
            candidates = {*neighbors, *self._list_partners(batch, [*evidence, *neighbors])}
            evidence |= self._find_paraphrases(self._model, batch, candidates - evidence.keys())
        return self._build_matches(batch, evidence)

    def _find_exact_copies(self, batch: _Batch) -> _EvidenceTable:
        """Return each text's first copy, and the copies that form the first copy of its pair."""
        hashes = compute_keys(batch.repaired).hashes
        sources = np.flatnonzero(np.isin(hashes, self._key_hashes[self._is_usable])).tolist()
        texts = np.flatnonzero(
            np.isin(self._key_hashes, hashes[sources]) & self._is_usable
        ).tolist()
        items = [batch.texts[i] for i in sources] + [self._test.texts[i] for i in texts]
        representatives = assign_exact_representatives(items, len(sources))[len(sources) :].tolist()
        copies = [(t, sources[r]) for t, r in zip(texts, representatives, strict=True) if r >= 0]
        if self._test.width == batch.width == 2:
            groups = assign_exact_representatives(items)
            groups = np.where(groups < 0, np.arange(len(items)), groups).tolist()
            source_groups = dict(zip(sources, groups, strict=False))
            text_groups = dict(zip(texts, groups[len(sources) :], strict=True))
            first_sources = {
                (group, source_groups.get(source ^ 1)): source
                for source, group in reversed(source_groups.items())
            }
            for text, group in text_groups.items():
                if (
                    source := first_sources.get((group, text_groups.get(text ^ 1, -1)))
                ) is not None:
                    copies += [(text, source), (text ^ 1, source ^ 1)]
        return dict.fromkeys(copies, _Evidence("exact", 1.0))

    def _find_approximate_copies(self, batch: _Batch) -> _EvidenceTable:
        contents, sources = self._contents.normalized, batch.normalized
        evidence: _EvidenceTable = {}

        def add_evidence(text: int, source: int, found: Occurrence, containment: _Evidence) -> None:
            # An intact text between delimiters is contained, however short the added prefix.
            is_intact = containment.score and not found.edit_count and not self._has_template(text)
            if not is_intact and (score := self._score_edited_copy(batch, text, source)):
                evidence.setdefault((text, source), _Evidence("edited", score))
            elif containment.score:
                evidence[text, source] = containment

        # The test text may be the longer one, as when it has a prefix that the source lacks.
        is_pattern = (sources.sizes >= criteria.MIN_SIZE) & (sources.sizes < contents.sizes.max())
        source_index = build_pattern_index(sources, is_pattern)
        for occurrence in find_occurrences(source_index, contents, per_host=True):
            source, text = occurrence.pattern, occurrence.host
            if not self._is_pattern[text]:
                continue
            share = float(sources.sizes[source] / contents.sizes[text])
            is_substantial = share >= 0.5 or sources.sizes[source] >= criteria.SPECIFIC_SIZE
            score = is_substantial and criteria.score_containment(sources, contents, occurrence)
            add_evidence(text, source, occurrence, _Evidence("contained", score * min(share, 1)))
        for occurrence in find_occurrences(self._index, sources, per_host=False):
            score = criteria.score_containment(contents, sources, occurrence)
            containment = _Evidence("contained", score, occurrence.stop)
            add_evidence(occurrence.pattern, occurrence.host, occurrence, containment)
        return evidence

    def _has_template(self, text: int) -> bool:
        return len(self._contents.texts[text]) < len(self._test.repaired[text])

    def _score_edited_copy(self, batch: _Batch, text: int, source: int) -> float:
        length = self._contents.normalized.get_length(text)
        forms = (self._test, self._contents) if self._has_template(text) else (self._test,)
        return max(
            criteria.score_edited_copy(form.normalized, text, batch.normalized, source, length)
            for form in forms
        )

    def _list_partners(
        self, batch: _Batch, candidates: Iterable[tuple[int, int]]
    ) -> list[tuple[int, int]]:
        """Where both sides are pairs, list the other texts of the two rows of each candidate."""
        if not self._test.width == batch.width == 2:
            return []
        known = set(candidates)
        return list({(text ^ 1, source ^ 1) for text, source in known} - known)

    def _find_neighbors(
        self, model: Model, batch: _Batch, evidence: _EvidenceTable
    ) -> list[tuple[int, int]]:
        """Return the nearest source within the threshold of each text that has no evidence yet."""
        is_query, sizes = self._is_usable.copy(), batch.normalized.sizes
        is_query[[text for text, _ in evidence]] = False
        max_size = _MAX_PARAPHRASE_SIZE_RATIO * self._contents.normalized.sizes.max()
        texts, sources = np.flatnonzero(is_query), np.flatnonzero((sizes > 0) & (sizes <= max_size))
        if not len(texts) or not len(sources):
            return []
        index = FlatIndex(model.encode_document([batch.repaired[i] for i in sources.tolist()]))
        radius = model.score_to_distance(self._threshold)
        rows = index.search(self._vectors[texts], 1, radius=radius).rows[:, 0]
        return list(zip(texts[rows >= 0].tolist(), sources[rows[rows >= 0]].tolist(), strict=True))

    def _find_paraphrases(
        self, model: Model, batch: _Batch, candidates: set[tuple[int, int]]
    ) -> _EvidenceTable:
        pairs = [(t, s) for t, s in candidates if self._is_usable[t] and batch.normalized.sizes[s]]
        texts = [self._contents.texts[text] for text, _ in pairs]
        sources = [batch.repaired[source] for _, source in pairs]
        scores = criteria.score_paraphrases(model, texts, sources, self._threshold).tolist()
        return {
            pair: _Evidence("paraphrase", score)
            for pair, score in zip(pairs, scores, strict=True)
            if score
        }

    def _build_matches(self, batch: _Batch, evidence: _EvidenceTable) -> Iterator[OverlapMatch]:
        width, by_rows = self._test.width, defaultdict[tuple[int, int], list[tuple[int, int]]](list)
        for text, source in sorted(evidence):
            by_rows[text // width, source // batch.width].append((text, source))
        for (position, source_row), cells in by_rows.items():
            for text, source in cells:
                kind, score, stop = evidence[text, source]
                excerpt = self._extract_excerpt(batch, text, source, stop)
                side = _SIDES[text % 2] if width == 2 else None
                yield OverlapMatch(position, source_row, score, kind, excerpt, side)
            for a, b in product(cells, cells):
                # One source text stands for both texts only if it contains both.
                if a[0] < b[0] and (a[1] != b[1] or (evidence[a].stop and evidence[b].stop)):
                    kind, score, _ = max(evidence[a], evidence[b], key=_Evidence.get_priority)
                    excerpts = (self._extract_excerpt(batch, *c, evidence[c].stop) for c in (a, b))
                    excerpt = "\n".join(dict.fromkeys(excerpts))
                    yield OverlapMatch(position, source_row, score, kind, excerpt, "both")

    def _extract_excerpt(self, batch: _Batch, text: int, source: int, stop: int) -> str:
        length, repaired = len(self._contents.texts[text]), batch.repaired[source]
        if not stop or len(repaired) <= length + 2 * _EXCERPT_MARGIN:
            return batch.texts[source]
        end = batch.normalized.original_indices[batch.normalized.offsets[source] + stop - 1]
        first, last = max(end - length - _EXCERPT_MARGIN, 0), end + _EXCERPT_MARGIN
        return "…" * bool(first) + repaired[first:last] + "…" * bool(last < len(repaired))


def merge_matches(
    best: dict[int, OverlapMatch], matches: Iterable[OverlapMatch], source_offset: int
) -> None:
    """Update `best` with `matches`, whose sources are counted from `source_offset`."""
    for match in matches:
        match = match._replace(source=match.source + source_offset)
        if match.position not in best or match.get_priority() < best[match.position].get_priority():
            best[match.position] = match
