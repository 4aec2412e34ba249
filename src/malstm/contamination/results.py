"""What `find_overlap` returns."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

Kind = Literal["exact", "edited", "contained", "paraphrase"]
KINDS: tuple[Kind, ...] = get_args(Kind)  # the strongest evidence first


class OverlapMatch(NamedTuple):
    """The row at `position` recurs in the row at position `source` of the other side."""

    position: int
    source: int
    score: float  # in [0, 1]
    kind: Kind
    source_text: str  # for a long source, an excerpt around the match
    side: Literal["a", "b", "both"] | None = None  # which texts of a pair recur in that row
    shard: str | None = None  # the file that holds the source, if the other side is shards
    shard_row: int | None = None

    def get_priority(self) -> tuple[bool, int, float, int]:
        """Of two matches for one row, the one with the lower value is reported."""
        return self.side != "both", KINDS.index(self.kind), -self.score, self.source


@dataclass(frozen=True, repr=False)
class Overlap:
    """`matches` has the strongest match of each affected row, in order of position."""

    matches: list[OverlapMatch]
    row_count: int
    source_count: int

    @property
    def counts(self) -> dict[Kind, int]:
        counts = Counter(match.kind for match in self.matches)
        return {kind: counts[kind] for kind in KINDS}

    @property
    def shares(self) -> dict[Kind, float]:
        """The share of the rows that each kind affects. A row counts under one kind only."""
        return {kind: count / max(self.row_count, 1) for kind, count in self.counts.items()}

    @property
    def clean(self) -> list[int]:
        """The positions of the rows without a match."""
        return sorted(set(range(self.row_count)) - {match.position for match in self.matches})

    def __repr__(self) -> str:
        shares = ", ".join(f"{share:.1%} {kind}" for kind, share in self.shares.items())
        return f"Overlap({len(self.matches):,} of {self.row_count:,} rows: {shares})"
