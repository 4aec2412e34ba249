"""The jobs of the page. Each takes a request, which holds the files, and returns a JSON value."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field
from pydantic_core import PydanticCustomError

from malstm.clustering.clusters import OUTLIER, cluster_texts
from malstm.clustering.output import build_cluster_columns
from malstm.data.schema.roles import infer_text_column
from malstm.deduplication.deduplicate import Level, deduplicate
from malstm.errors import InputError
from malstm.linkage.linking import link_tables
from malstm.linkage.output import build_link_columns
from malstm.linkage.results import Linkage, RecordLink
from malstm.linkage.tables import build_link_table, select_columns
from malstm.model import Model
from malstm.progress import report_progress
from malstm.server.fields import RequestModel
from malstm.server.settings import MAX_TABLE_ROWS
from malstm.server.tables.display import RowFormatter, format_cell
from malstm.server.tables.files import UploadedFile, UploadedTable, load_upload

_EXAMPLE_COUNT = 3
_ROW_LIST = Field(max_length=MAX_TABLE_ROWS, fail_fast=True)


def _require_columns(file: UploadedFile) -> UploadedFile:
    if not file.columns:
        raise PydanticCustomError("no_columns", "expected at least one index in `columns`")
    return file


type FileWithColumns = Annotated[UploadedFile, AfterValidator(_require_columns)]


class PreviewRequest(RequestModel):
    file: UploadedFile


class DeduplicateRequest(RequestModel):
    file: FileWithColumns
    level: Level = "exact"


class ExportRowsRequest(RequestModel):
    file: UploadedFile
    dropped: Annotated[list[int], _ROW_LIST]
    output: Literal["kept", "dropped"]


class ClusterRequest(RequestModel):
    file: FileWithColumns
    granularity: float = 1


class LinkRequest(RequestModel):
    file: FileWithColumns
    right_file: FileWithColumns
    one_to_one: bool = False


class ExportLinksRequest(RequestModel):
    file: UploadedFile
    right_file: FileWithColumns
    links: Annotated[list[RecordLink], _ROW_LIST]
    output: Literal["linked", "unmatched"]


def preview_table(model: Model, request: PreviewRequest) -> dict[str, Any]:
    """Describe the columns, and which of them the commands would select by default."""
    upload = load_upload(request.file)
    table = upload.table
    try:
        text_columns = [infer_text_column(table)]
    except InputError:
        text_columns = []  # The user chooses.
    columns = [
        {
            "name": format_cell(name),
            "examples": [*map(format_cell, [*filter(str.strip, cells)][:_EXAMPLE_COUNT])],
        }
        for name, cells in zip(table.names, table.sample, strict=True)
    ]
    return {
        "row_count": len(upload.source),
        "columns": columns,
        "text_columns": text_columns,
        "link_columns": select_columns(table, None, None)[0],
        "has_semantic_level": model.cross_encoder is not None,
    }


def deduplicate_table(model: Model, request: DeduplicateRequest) -> dict[str, Any]:
    upload = load_upload(request.file)
    report_progress("deduplicating", 0)
    result = deduplicate(upload.source.texts, model, level=request.level)
    formatter = RowFormatter(upload)
    groups = [
        {
            "kept": formatter.format_row(kept),
            "dropped": [
                formatter.format_row(row)
                | {"score": score, "differs_in": formatter.list_differing_columns(kept, row)}
                for row, score in duplicates
            ],
        }
        for kept, duplicates in result.groups
    ]
    return {"row_count": len(upload.source), "groups": groups}


def export_rows(_: Model, request: ExportRowsRequest) -> dict[str, str]:
    """Return the file without the `dropped` rows, or with only those."""
    upload, dropped = load_upload(request.file), set(request.dropped)
    _check_positions(upload, dropped)
    is_dropped_output = request.output == "dropped"
    rows = [row for row in range(len(upload.source)) if (row in dropped) == is_dropped_output]
    return upload.export_rows("dropped" if is_dropped_output else "deduplicated", rows)


def cluster_table(model: Model, request: ClusterRequest) -> dict[str, Any]:
    """Return the clusters, each with its exemplar first, and the output of `malstm cluster`."""
    upload = load_upload(request.file)
    result = cluster_texts(upload.source.texts, model, granularity=request.granularity)
    format_row = RowFormatter(upload).format_row
    rows = {cluster.label: [format_row(cluster.exemplar_position)] for cluster in result.clusters}
    exemplars = {cluster.exemplar_position for cluster in result.clusters}
    for position, label in enumerate(result.labels.tolist()):
        if position not in exemplars:
            rows.setdefault(label, []).append(format_row(position))
    positions = range(len(upload.source))
    return {
        "row_count": len(positions),
        "clusters": [
            {"label": c.label, "keywords": [*map(format_cell, c.keywords)], "rows": rows[c.label]}
            for c in result.clusters
        ],
        "outliers": rows.get(OUTLIER, []),
        "file": upload.export_rows("clustered", positions, build_cluster_columns(result)),
    }


def link_uploads(model: Model, request: LinkRequest) -> dict[str, Any]:
    """Return the links, and the rows that they refer to."""
    left, right = load_upload(request.file), load_upload(request.right_file)
    report_progress("linking", 0)
    tables = build_link_table(left.source, []), build_link_table(right.source, [])
    links = link_tables(*tables, model, one_to_one=request.one_to_one).links
    right_rows = {row for link in links for row in (link.right, link.runner_up) if row is not None}
    format_right_row = RowFormatter(right).format_row
    return {
        "links": [link._asdict() for link in links],
        "left_rows": list(map(RowFormatter(left).format_row, range(len(links)))),
        "right_rows": {str(row): format_right_row(row) for row in right_rows},
        "right_count": len(right.source),
    }


def export_links(_: Model, request: ExportLinksRequest) -> dict[str, str]:
    """Return the output of `malstm link` for `links`, which the user may have edited."""
    left, right, links = load_upload(request.file), load_upload(request.right_file), request.links
    left_rows = range(len(left.source))
    if [link.left for link in links] != list(left_rows):
        raise InputError(f"expected one link for each of the {len(left_rows):,} rows, in order")
    _check_positions(right, (row for link in links for row in (link.right, link.runner_up)))
    linkage = Linkage(links, len(right.source))
    if request.output == "unmatched":
        return right.export_rows("unmatched", linkage.unmatched_right)
    added_columns = build_link_columns(linkage, right.source, build_link_table(right.source, []))
    return left.export_rows("linked", left_rows, added_columns)


def _check_positions(upload: UploadedTable, positions: Iterable[int | None]) -> None:
    row_count = len(upload.source)
    for position in positions:
        if position is not None and not 0 <= position < row_count:
            raise InputError(
                f"expected positions of {upload.name} from 0 to {row_count - 1}, got {position}"
            )
