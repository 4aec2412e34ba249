"""`reproduce`: run the report's rows, and save their models, results and report."""

import contextlib
import json
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from malstm.errors import InputError, StorageError, import_optional
from malstm.filesystem.atomic_writes import check_replaceable, open_atomic_file
from malstm.persistence import model_files
from malstm.progress import log
from malstm.reproduce.experiment import COMPARISON_FORMAT, Experiment, RunMetrics
from malstm.reproduce.registry import ROWS
from malstm.reproduce.report import render_reproduction_report
from malstm.reproduce.sources import Sources, StrPath
from malstm.reproduce.tables import Results
from malstm.training.core.checkpoints import manage_checkpoint_directory
from malstm.training.settings import check_counts

RESULTS_FILE, REPORT_FILE = "results.json", "report.html"
_RESULTS_FORMAT = "malstm results"


def reproduce(
    out: StrPath,
    *,
    data: StrPath | None = None,
    vectors: StrPath | None = None,
    only: Sequence[str] | None = None,
    seeds: int = 1,
) -> Results:
    """Run the rows named in `only`, or all except "best", with seeds 0 to `seeds` - 1.

    Seed 0's model is saved in `out`/ROW. Rows from an earlier call with the same `out` stay in the
    report. Returns the content of results.json: "rows" has each row's metrics for each seed.
    """
    row_names = _select_rows([only] if isinstance(only, str) else only)
    check_counts(seeds=seeds)
    output_directory, sources = Path(out), Sources(data, vectors)
    results = _read_previous_results(output_directory)
    _check_prerequisites(row_names, sources, output_directory)
    results["overlaps"] |= sources.overlaps
    experiments = [Experiment(sources, seed) for seed in range(seeds)]
    for name in row_names:
        results["rows"][name] = _run_row(name, experiments, output_directory / name)
        if "vector_path" in ROWS[name].required_sources:
            results["vectors"][name] = sources.vector_path.name
        with open_atomic_file(output_directory / RESULTS_FILE) as file:
            file.write(json.dumps(results).encode())
    page = render_reproduction_report(results, output_directory, sources)
    with open_atomic_file(output_directory / REPORT_FILE) as file:
        file.write(page.encode(errors="replace"))
    return results


def _run_row(name: str, experiments: Sequence[Experiment], directory: Path) -> list[RunMetrics]:
    """Return the metrics of each of `experiments`, and save the first one's model."""
    runs, first_model = [], None
    with manage_checkpoint_directory(directory) as checkpoint:
        for experiment in experiments:
            log.info("Row %s, seed %d.", name, experiment.seed)
            start_time = time.monotonic()
            metrics, model = ROWS[name].run(replace(experiment, checkpoint=checkpoint))
            runs.append(metrics | {"seconds": time.monotonic() - start_time})
            first_model = first_model or model
        if first_model:
            first_model.save(directory)
    return runs


def _select_rows(only: Sequence[str] | None) -> list[str]:
    if unknown := set(only or ()) - ROWS.keys():
        raise InputError(f"expected rows in `only` from {', '.join(ROWS)}; got {min(unknown)!r}")
    return [name for name in ROWS if (name in only if only else name != "best")]


def _read_previous_results(directory: Path) -> Results:
    if not (directory / RESULTS_FILE).exists() and not (directory / REPORT_FILE).exists():
        return {"format": _RESULTS_FORMAT, "rows": {}, "overlaps": {}, "vectors": {}}
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        results = json.loads((directory / RESULTS_FILE).read_bytes())
        if results["format"] == _RESULTS_FORMAT:
            return results
    raise StorageError(
        f"refusing to overwrite {directory}: it has a {RESULTS_FILE} or {REPORT_FILE} that "
        "`reproduce` did not write. Choose another output directory."
    )


def _check_prerequisites(row_names: Sequence[str], sources: Sources, directory: Path) -> None:
    """Raise before any training if a data set or package is missing, or an output is unwritable."""
    for name in row_names:
        for attribute in ROWS[name].required_sources:
            getattr(sources, attribute)
        try:
            check_replaceable(directory / name, COMPARISON_FORMAT)
        except StorageError:
            check_replaceable(directory / name, model_files.KIND)
    import_optional("sklearn", extra="paper")
    import_optional("matplotlib", extra="plot")
    if "best" in row_names:
        import_optional("sentence_transformers", extra="teacher")
