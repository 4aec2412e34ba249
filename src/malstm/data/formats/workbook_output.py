"""Writing .xlsx workbooks, from cell values or from a source sheet's own cells."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, BinaryIO, NamedTuple

from malstm.data.cells import to_scalar
from malstm.data.formats.output import OutputOptions, RowBatch, WriterContext
from malstm.data.limits import MAX_SHEET_CELL_CHARACTERS, MAX_SHEET_ROWS
from malstm.data.table import AddedColumns, Table
from malstm.errors import InputError, import_optional

# Characters that XML cannot hold, and the underscore of text that resembles their escape.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_FORMULA_CELL = re.compile(r'<c r="(\w++)"((?: s="\d++")?)>(<f>[^<]*+</f>)<v(?: ?/>|></v>)')
_COLUMN_LETTERS = re.compile(r"(?<![^:])\$?[A-Z]{1,3}")
_POSITIONAL_FUNCTIONS = ("ROW(", "OFFSET(", "INDIRECT(")
_EXCEL_SIGNIFICANT_DIGITS = 15
_STYLE_ATTRIBUTES = ("number_format", "font", "fill", "border", "alignment", "protection")


class Formula(NamedTuple):
    text: str
    cached_type: str  # the cell's `t` attribute
    cached_text: str | None  # the content of its `v` element; None if it was never calculated


class SheetCell(NamedTuple):
    value: Any
    style_id: int
    is_error: bool = False
    formula: Formula | None = None


type SheetRow = dict[int, SheetCell]
"""Cells by 1-based column number."""


@contextmanager
def _open_sheet(
    file: BinaryIO, title: str | None = None, formulas: Mapping[str, Formula] | None = None
) -> Iterator[Any]:
    """Yield the only sheet of a new write-only workbook, which is saved to `file` on exit.

    On exit, `formulas` gives the cached value of each formula cell, by coordinate.
    """
    workbook = import_optional("openpyxl", extra="files").Workbook(write_only=True)
    sheet = workbook.create_sheet(title)
    try:
        yield sheet
        buffer = io.BytesIO()  # on a full disk, openpyxl would leave its zip file open
        workbook.save(buffer)
        file.write(_insert_cached_values(buffer, formulas) if formulas else buffer.getbuffer())
    except BaseException:
        with suppress(Exception):  # an open sheet raises when it is garbage-collected
            sheet.close()
        raise


def _insert_cached_values(workbook: BinaryIO, formulas: Mapping[str, Formula]) -> bytes:
    """openpyxl writes a formula without its value, which other readers would see as blank."""
    import zipfile
    from html import escape

    def insert_value(match: re.Match[str]) -> str:
        coordinate, attributes, formula_element = match.groups()
        _, cached_type, cached_text = formulas[coordinate]
        if cached_text is None:
            return match[0]
        start_tag = f'<c r="{coordinate}"{attributes} t="{escape(cached_type)}">'
        return f"{start_tag}{formula_element}<v>{escape(cached_text)}</v>"

    output = io.BytesIO()
    with zipfile.ZipFile(workbook) as source, zipfile.ZipFile(output, "w") as target:
        for member in source.infolist():
            content = source.read(member)
            if member.filename == "xl/worksheets/sheet1.xml":
                content = _FORMULA_CELL.sub(insert_value, content.decode()).encode()
            target.writestr(member, content)
    return output.getvalue()


def _move_formula(formula: Formula, row: int, output_row: int) -> str | None:
    """Return `formula` translated to `output_row`, or None if the cell's value must replace it."""
    from openpyxl.formula.tokenizer import TokenizerError
    from openpyxl.formula.translate import Translator, TranslatorError

    with suppress(TokenizerError, TranslatorError, IndexError):  # IndexError: an unbalanced ")"
        translator = Translator(formula.text, f"A{row}")
        is_row_local = all(
            set(_COLUMN_LETTERS.sub("", token.value).split(":")) == {str(row)}
            if token.subtype == "RANGE"
            else token.value.upper() not in _POSITIONAL_FUNCTIONS
            for token in translator.get_tokens()
        )
        if is_row_local or formula.cached_text is None:
            return translator.translate_formula(f"A{output_row}")
    return None


def _make_cell(sheet: Any, value: Any) -> Any:
    """Return a cell that holds `value` exactly. A string is never a formula or an error value."""
    from openpyxl.cell import WriteOnlyCell

    if isinstance(value, date | time | timedelta) and getattr(value, "tzinfo", None) is None:
        return WriteOnlyCell(sheet, value)
    if isinstance(value, Decimal) and len(value.as_tuple().digits) <= _EXCEL_SIGNIFICANT_DIGITS:
        value = float(value)
    value = to_scalar(value)
    is_long_integer = isinstance(value, int) and abs(value) >= 10**_EXCEL_SIGNIFICANT_DIGITS
    if not isinstance(value, str) and not is_long_integer:
        return WriteOnlyCell(sheet, value)
    text = _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))
    if len(text) > MAX_SHEET_CELL_CHARACTERS:
        raise InputError(
            f"Excel holds {MAX_SHEET_CELL_CHARACTERS:,} characters in a cell; use .csv or .jsonl"
        )
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"
    return cell


def _check_row_count(row_count: int) -> None:
    if row_count > MAX_SHEET_ROWS:
        raise InputError(f"Excel holds {MAX_SHEET_ROWS:,} rows in a sheet; use .csv or .jsonl")


@contextmanager
def open_workbook_writer(file: BinaryIO, options: OutputOptions) -> WriterContext:
    with _open_sheet(file) as sheet:
        row_count = 0

        def write_batch(rows: RowBatch) -> None:
            nonlocal row_count
            _check_row_count(row_count := row_count + len(rows))
            for row in rows:
                sheet.append([_make_cell(sheet, value) for value in row])

        write_batch([options.names] if options.has_header else [])
        yield write_batch


class WorkbookRecords:
    """Copies cells with their styles, links and comments into a new one-sheet workbook.

    A formula moves with its row. One that refers to other rows, which may be gone, is replaced
    by its cached value if it has one.
    """

    def __init__(
        self,
        sheet: Any,
        parser: Any,
        rows: Mapping[int, SheetRow],
        row_numbers: Sequence[int],
        table: Table,
    ) -> None:
        """`parser` has finished parsing `sheet`. `row_numbers` are those of the table's rows."""
        self._source_sheet, self._rows, self._row_numbers = sheet, rows, row_numbers
        self._table, self._column_dimensions = table, parser.column_dimensions
        self._links, self._comments = _read_links_and_comments(sheet, parser)

    def can_copy(self, suffix: str, added: AddedColumns) -> bool:
        return suffix == ".xlsx"

    def copy_rows(
        self, file: BinaryIO, suffix: str, positions: Sequence[int], added: AddedColumns
    ) -> None:
        from openpyxl.worksheet.dimensions import ColumnDimension

        header_number = self._table.header_line
        numbers = [*range(1, (header_number or 0) + 1), *(self._row_numbers[i] for i in positions)]
        added_rows: list[Sequence[Any]] = [()] * (len(numbers) - len(positions))
        if header_number is not None:
            added_rows[-1] = tuple(added)
        added_rows += zip(*added.values(), strict=True) if added else [()] * len(positions)
        _check_row_count(len(numbers))
        formulas: dict[str, Formula] = {}
        with _open_sheet(file, self._source_sheet.title, formulas) as sheet:
            sheet.parent.epoch = self._source_sheet.parent.epoch
            sheet.parent.loaded_theme = self._source_sheet.parent.loaded_theme
            for letter, attributes in self._column_dimensions.items():
                layout = {k: v for k, v in attributes.items() if k in ("min", "max", "width")}
                sheet.column_dimensions[letter] = ColumnDimension(sheet, letter, **layout)
            styles: dict[int, Any] = {}
            for output_number, (number, values) in enumerate(
                zip(numbers, added_rows, strict=True), 1
            ):
                cells = [
                    self._copy_cell(sheet, styles, formulas, number, column, output_number)
                    for column in range(1, len(self._table.names) + 1)
                ]
                sheet.append(cells + [_make_cell(sheet, value) for value in values])

    def _copy_cell(
        self,
        sheet: Any,
        styles: dict[int, Any],
        formulas: dict[str, Formula],
        row: int,
        column: int,
        output_row: int,
    ) -> Any:
        """`styles` caches output styles by source style id. `formulas` collects those written."""
        from openpyxl.cell import WriteOnlyCell
        from openpyxl.cell.read_only import ReadOnlyCell
        from openpyxl.utils import get_column_letter

        source = self._rows.get(row, {}).get(column, SheetCell(None, 0))
        if source.formula and (formula_text := _move_formula(source.formula, row, output_row)):
            formulas[f"{get_column_letter(column)}{output_row}"] = source.formula
            cell = WriteOnlyCell(sheet, formula_text)
        elif source.is_error or not isinstance(source.value, str):
            cell = WriteOnlyCell(sheet, source.value)
        else:
            cell = _make_cell(sheet, source.value)
        if source.style_id in styles:
            cell._style = styles[source.style_id]
        elif source.style_id:
            styled = ReadOnlyCell(self._source_sheet, row, column, None, style_id=source.style_id)
            for attribute in _STYLE_ATTRIBUTES:
                setattr(cell, attribute, copy(getattr(styled, attribute)))
            styles[source.style_id] = cell._style
        if link := self._links.get((row, column)):
            cell._hyperlink = copy(link)  # the public setter would fill an empty cell with the URL
        if comment := self._comments.get((row, column)):
            cell.comment = copy(comment)
        return cell


def _read_links_and_comments(
    sheet: Any, parser: Any
) -> tuple[dict[tuple[int, int], Any], dict[tuple[int, int], Any]]:
    """Return the hyperlinks and the comments of `sheet`, keyed by row and column number."""
    from openpyxl.comments.comment_sheet import CommentSheet
    from openpyxl.packaging.relationship import RelationshipList, get_dependents, get_rels_path
    from openpyxl.utils.cell import coordinate_to_tuple
    from openpyxl.xml.constants import COMMENTS_NS
    from openpyxl.xml.functions import fromstring

    archive, relationships_path = sheet.parent._archive, get_rels_path(sheet._worksheet_path)
    relationships = RelationshipList()
    if relationships_path in archive.namelist():
        relationships = get_dependents(archive, relationships_path)
    targets = {relationship.Id: relationship.Target for relationship in relationships}
    links, comments = dict[tuple[int, int], Any](), dict[tuple[int, int], Any]()
    for link in parser.hyperlinks.hyperlink:
        link.target, link.id = targets.get(link.id), None
        links[coordinate_to_tuple(link.ref.partition(":")[0])] = link
    for relationship in relationships.find(COMMENTS_NS):
        comment_sheet = CommentSheet.from_tree(fromstring(archive.read(relationship.target)))
        comments |= {coordinate_to_tuple(ref): comment for ref, comment in comment_sheet.comments}
    return links, comments
