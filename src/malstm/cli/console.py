"""Messages and progress on standard error, and metrics on standard output."""

import contextlib
import json
import logging
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any

from malstm.progress import Progress, log
from malstm.reporting.formatting import format_value

# A stage shorter than this shows no progress bar, and does not import tqdm.
_PROGRESS_DELAY_SECONDS = 0.5


class _ConsoleHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.stage, self.stage_start_time = "", 0.0
        self.bar: Any = None

    def emit(self, record: logging.LogRecord) -> None:
        progress: Progress | None = getattr(record, "progress", None)
        if progress is None or progress.stage != self.stage:
            self.close()
            self.stage, self.stage_start_time = progress.stage if progress else "", time.monotonic()
        if progress is None:
            print(record.getMessage(), file=sys.stderr)
            return
        if self.bar is None and time.monotonic() - self.stage_start_time > _PROGRESS_DELAY_SECONDS:
            from tqdm import tqdm

            interval = 0.1 if sys.stderr.isatty() else 10  # Fewer lines in a log file.
            self.bar = tqdm(
                desc=progress.stage,
                total=progress.total,
                initial=progress.done,
                postfix=progress.note,
                unit="",
                unit_scale=True,
                mininterval=interval,
                miniters=0,
            )
        if self.bar is not None:
            self.bar.total = progress.total
            self.bar.set_postfix_str(progress.note, refresh=False)
            self.bar.update(progress.done - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None


@contextlib.contextmanager
def show_log_messages(*, quiet: bool) -> Iterator[None]:
    """Print the library's log records; if `quiet`, only warnings and errors."""
    handler, previous_level = _ConsoleHandler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.DEBUG)
    try:
        yield
    finally:
        handler.close()
        log.removeHandler(handler)
        log.setLevel(previous_level)


def print_metrics(metrics: Mapping[str, Any], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(metrics, ensure_ascii=False))
        return
    name_width = max(map(len, metrics))
    for name, value in metrics.items():
        print(f"{name:<{name_width}}  {format_value(value)}")
