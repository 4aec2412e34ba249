"""Progress reporting through the "malstm" logger. The command line renders the bars."""

import logging
from typing import NamedTuple

log = logging.getLogger("malstm")


class Progress(NamedTuple):
    stage: str
    done: int
    total: int | None
    note: str


def report_progress(stage: str, done: int, total: int | None = None, note: str = "") -> None:
    """Log a DEBUG record whose `progress` attribute holds the arguments."""
    extra = {"progress": Progress(stage, done, total, note)}
    log.debug("%s %d/%s %s", stage, done, total or "?", note, extra=extra)
