"""What `link_records` returns."""

from dataclasses import dataclass
from typing import NamedTuple


class RecordLink(NamedTuple):
    """The decision for one left row. Scores are estimated probabilities."""

    left: int
    right: int | None  # None if the row is unmatched
    score: float  # of the match; 0 without one
    runner_up: int | None  # the best right row other than `right`
    runner_up_score: float
    needs_review: bool


@dataclass(frozen=True, repr=False)
class Linkage:
    """`links` has one item for each left row, in order."""

    links: list[RecordLink]
    right_count: int

    @property
    def matches(self) -> list[RecordLink]:
        return [link for link in self.links if link.right is not None]

    @property
    def unmatched_left(self) -> list[int]:
        return [link.left for link in self.links if link.right is None]

    @property
    def unmatched_right(self) -> list[int]:
        matched = {link.right for link in self.links}
        return [row for row in range(self.right_count) if row not in matched]

    @property
    def close_calls(self) -> list[RecordLink]:
        """The links that need review, whether matched or not."""
        return [link for link in self.links if link.needs_review]

    def __repr__(self) -> str:
        return (
            f"Linkage({len(self.matches):,} of {len(self.links):,} left rows matched, "
            f"{len(self.close_calls):,} to review)"
        )
