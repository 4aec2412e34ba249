"""Reading .xlsx workbooks, which needs the "files" extra.

openpyxl's streaming mode omits merged ranges and links, returns either a formula or its cached
value, and decodes `_x005F_` in shared strings. This module therefore drives its sheet parser.
"""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched, islice
from typing import Any, BinaryIO
from xml.parsers import expat

from malstm.data.formats.decompression import make_archive_error
from malstm.data.formats.grid import Grid, build_grid_table, trim_row
from malstm.data.formats.read_errors import wrap_read_errors
from malstm.data.formats.workbook_output import Formula, SheetCell, SheetRow, WorkbookRecords
from malstm.data.limits import (
    MAX_COLUMNS,
    MAX_SHEET_ROWS,
    check_column_count,
    check_compression_ratio,
)
from malstm.data.schema.column_names import normalize_name
from malstm.data.table import SAMPLE_ROWS, Column, Table
from malstm.errors import InputError, import_optional
from malstm.progress import log

_ESCAPED_CHARACTER = re.compile(r"_x([0-9A-Fa-f]{4})_")
_ZERO_PADDED_FORMAT = re.compile(r"00[0\- ]*+")  # such as 00000 or 000-00-0000
_STRICT_NAMESPACE = b"http://purl.oclc.org/ooxml/"


def read_workbook_table(
    file: BinaryIO,
    source_name: str,
    *,
    sheet: str | int | None,
    header: bool | None,
    requested_columns: Sequence[Column | None],
    keep_records: bool,
) -> Table:
    with wrap_read_errors(source_name, ".xlsx"):
        reader = _SheetReader(_load_workbook(file, source_name), source_name, sheet)
    retained_rows: dict[int, SheetRow] = {}

    def iter_grids() -> Iterator[Grid]:
        width = 0
        with wrap_read_errors(source_name, ".xlsx"):
            for batch in batched(reader.iter_rows(), SAMPLE_ROWS, strict=False):
                if keep_records:
                    retained_rows.update(batch)
                rows = [reader.get_row_values(cells) for _, cells in batch]
                width = max(width, *map(len, rows))
                padded_rows = [[*row, *[None] * (width - len(row))] for row in rows]
                yield [number for number, _ in batch], list(padded_rows)

    table = build_grid_table(
        source_name, iter_grids(), header=header, requested_columns=requested_columns, unit="row"
    )

    def load_records(row_numbers: Sequence[int]) -> WorkbookRecords:
        with wrap_read_errors(source_name, ".xlsx"):
            return WorkbookRecords(reader.sheet, reader.parser, retained_rows, row_numbers, table)

    table.format_suffix = ".xlsx"
    table.load_records = load_records if keep_records else None
    return table


def _load_workbook(file: BinaryIO, source_name: str) -> Any:
    archive = zipfile.ZipFile(file)
    decompressed_bytes = sum(member.file_size for member in archive.infolist())
    check_compression_ratio(source_name, file.seek(0, 2), decompressed_bytes)
    members = archive.namelist()
    if "mimetype" in members or "xl/workbook.bin" in members:
        raise InputError(f"{source_name} is an OpenDocument or .xlsb file. Save it as .xlsx or CSV")
    if "[Content_Types].xml" not in members:
        raise make_archive_error(source_name, "zip")
    if "_rels/.rels" in members and _STRICT_NAMESPACE in archive.read("_rels/.rels"):
        raise InputError(
            f"{source_name} is a Strict Open XML workbook, which is not supported. Save it as "
            '"Excel Workbook (.xlsx)" or CSV'
        )
    openpyxl = import_optional("openpyxl", extra="files")
    reader = openpyxl.reader.excel.ExcelReader(file, read_only=True, keep_links=False)
    reader.read_strings = partial(_read_shared_strings, reader)
    with warnings.catch_warnings(action="ignore"):  # about unsupported styles and extensions
        reader.read()
    return reader.wb


def _read_shared_strings(reader: Any) -> None:
    """Read the shared strings without decoding escapes, which `_unescape_text` does once."""
    from openpyxl.cell.text import Text
    from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
    from openpyxl.xml.functions import iterparse

    if (part := reader.package.find(SHARED_STRINGS)) is not None:
        with reader.archive.open(part.PartName[1:]) as source:
            for _, element in iterparse(source):
                if element.tag == f"{{{SHEET_MAIN_NS}}}si":
                    reader.shared_strings.append(Text.from_tree(element).content)
                    element.clear()


def _unescape_text(text: str) -> str:
    return _ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), text)


def _select_sheet(workbook: Any, source_name: str, requested: str | int | None) -> Any:
    """Return the requested sheet, or else the first visible one that is not nearly empty."""
    sheets = workbook.worksheets
    titles = ", ".join(repr(sheet.title) for sheet in sheets)
    if requested is not None:
        for normalize in (str, normalize_name) if isinstance(requested, str) else ():
            for sheet in sheets:
                if normalize(sheet.title) == normalize(str(requested)):
                    return sheet
        for number, sheet in enumerate(sheets, 1):
            if str(number) == str(requested):
                return sheet
        raise InputError(f"{source_name} has no sheet {requested!r}. Its sheets are {titles}")
    cell_counts = {}
    for sheet in sheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # some writers declare a wrong size, which would hide rows
            cell_counts[sheet] = sum(len(row) - row.count(None) for row in islice(sheet.values, 50))
    if not cell_counts:
        raise InputError(f"{source_name} has no visible sheet. Select one with --sheet: {titles}")
    selected = next(s for s in cell_counts if 10 * cell_counts[s] >= max(cell_counts.values()))
    if sum(map(bool, cell_counts.values())) > 1:
        log.warning(
            f"{source_name}: reading {selected.title!r} of the sheets {titles}; see --sheet"
        )
    return selected


class _SheetReader:
    """Streams the cells of one sheet. Row and column numbers are 1-based."""

    def __init__(self, workbook: Any, source_name: str, requested_sheet: str | int | None) -> None:
        from openpyxl.cell.read_only import ReadOnlyCell
        from openpyxl.worksheet._reader import WorkSheetParser

        self._source_name = source_name
        self.sheet = _select_sheet(workbook, source_name, requested_sheet)
        self.parser = WorkSheetParser(
            self.sheet._get_source(),
            self.sheet._shared_strings,
            data_only=True,
            epoch=workbook.epoch,
            date_formats=workbook._date_formats,
            timedelta_formats=workbook._timedelta_formats,
        )
        self._parse_cached_value = self.parser.parse_cell
        self.parser.parse_cell = self._parse_cell
        self._zero_padded_formats: dict[int, str] = {}
        for style_id in range(len(workbook._cell_styles)):
            cell = ReadOnlyCell(self.sheet, 1, 1, None, style_id=style_id)
            if _ZERO_PADDED_FORMAT.fullmatch(number_format := cell.number_format.replace("\\", "")):
                self._zero_padded_formats[style_id] = number_format

    def iter_rows(self) -> Iterator[tuple[int, SheetRow]]:
        """Yield the row number and cells of each row, with merged ranges filled in."""
        merged_ranges = self._read_merged_ranges()
        merged_cells: dict[int, tuple[int, SheetCell]] = {}  # last row and cell, by column
        for row_number, parsed_cells in self.parser.parse():
            if row_number > MAX_SHEET_ROWS:
                raise InputError(
                    f"{self._source_name} is over Excel's limit of {MAX_SHEET_ROWS:,} rows"
                )
            cells = dict(parsed_cells)
            # A row that is only one merged cell is a title, and must stay narrow.
            is_title = (
                row_number in merged_ranges
                and sum(cell.value is not None for cell in cells.values()) == 1
            )
            for first_column, last_column, last_row in merged_ranges.pop(row_number, ()):
                if (cell := cells.get(first_column)) and cell.value is not None:
                    stop = first_column if is_title else min(last_column, MAX_COLUMNS)
                    filler = last_row, cell._replace(formula=None)
                    merged_cells |= dict.fromkeys(range(first_column, stop + 1), filler)
            if merged_cells:
                merged_cells = {
                    c: item for c, item in merged_cells.items() if item[0] >= row_number
                }
                cells |= {column: cell for column, (_, cell) in merged_cells.items()}
            yield row_number, cells

    def get_row_values(self, cells: SheetRow) -> Sequence[Any]:
        """Return the values of `cells` up to the last non-blank one."""
        filled_cells = {column: cell for column, cell in cells.items() if cell.value is not None}
        check_column_count(self._source_name, width := max(filled_cells, default=0))
        values: list[Any] = [None] * width
        for column, (value, style_id, *_) in filled_cells.items():
            if style_id in self._zero_padded_formats and type(value) is int and value >= 0:
                value = _apply_zero_padding(value, self._zero_padded_formats[style_id])
            values[column - 1] = value
        return trim_row(values)

    def _parse_cell(self, element: Any) -> tuple[int, SheetCell]:
        """Return the column number and cell. A formula without a cached value gives its text."""
        parsed = self._parse_cached_value(element)
        value, formula = parsed["value"], None
        if isinstance(value, str) and "_x" in value:
            value = _unescape_text(value)
        if len(element) and element[0].tag.endswith("}f"):
            cached_type, cached_text = element.get("t", "n"), element.findtext("{*}v") or None
            if cached_type == "str":
                cached_text = cached_text or ""
            text = self.parser.parse_formula(element)  # expands a shared formula
            if isinstance(text, str):  # not an array formula or a data table
                formula = Formula(text, cached_type, cached_text)
            if value is None and cached_text is None:
                value = text if isinstance(text, str) else getattr(text, "text", None)
        is_error = parsed["data_type"] == "e"
        return parsed["column"], SheetCell(value, parsed["style_id"] or 0, is_error, formula)

    def _read_merged_ranges(self) -> dict[int, list[tuple[int, int, int]]]:
        """Return each range's first column, last column and last row, keyed by its first row.

        The ranges follow the rows in the file, so this takes a separate pass.
        """
        from openpyxl.utils.cell import range_boundaries

        ranges = defaultdict(list)

        def handle_start_tag(tag: str, attributes: dict[str, str]) -> None:
            if tag.endswith("mergeCell"):
                first_column, first_row, last_column, last_row = range_boundaries(attributes["ref"])
                ranges[first_row].append((first_column, last_column, last_row))

        parser = expat.ParserCreate()
        parser.StartElementHandler = handle_start_tag
        with self.sheet._get_source() as source:
            parser.ParseFile(source)
        return ranges


def _apply_zero_padding(number: int, number_format: str) -> str:
    """Format as Excel displays it: 501 with the format "00000" is "00501"."""
    digits = str(number).zfill(digit_count := number_format.count("0"))
    split = len(digits) - digit_count
    return digits[:split] + number_format.replace("0", "{}").format(*digits[split:])
