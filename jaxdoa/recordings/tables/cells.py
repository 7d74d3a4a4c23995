"""The header and cells of a table, in a text file or a workbook."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, time
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np

from jaxdoa.core.errors import InputError
from jaxdoa.recordings.formats import import_extra

LARGEST_FILE_BYTES = 2**26

# In order of preference: a comma may mark decimals, and a space part words, beside any other.
_DELIMITERS = ";\t|, "
_MOST_TITLE_LINES = 100
_MOST_COLUMNS = 256
_SNIFFED_CHARACTERS = 500
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.I)
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_COMMENT = re.compile(r"\s*[#%]")

Rows = dict[int, list[str]]


class Table(NamedTuple):
    """A file's cells as text."""

    path: Path
    delimiter: str
    remarks: list[str]
    """The lines that are neither header nor row: titles and comments."""
    header: list[str]
    """Empty if the file starts with its numbers."""
    rows: Rows
    """By line number."""
    is_ended: bool = True
    """False if no line break follows the last row, as in a file that was cut short."""

    def text(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for row in self.rows.values()]

    def values(self, column: int) -> set[str]:
        """What a column holds, in lower case."""
        return {cell.lower() for cell in self.text(column) if cell}

    def where(self, is_kept: Iterable[Any]) -> "Table":
        rows = zip(self.rows.items(), is_kept, strict=True)
        return self._replace(rows=dict(row for row, keep in rows if keep))

    def numbers(self, columns: Sequence[Sequence[str]]) -> np.ndarray:
        """A cell a row from each, with a point or a comma as the decimal mark throughout."""
        cells = [cell for column in columns for cell in zip(self.rows, column, strict=True)]
        for line, cell in cells:
            if not _NUMBER.fullmatch(cell):
                raise InputError(
                    f"{self.path}, line {line}: {repr(cell) if cell else 'an empty cell'} is not a "
                    "plain number such as -1234.5, without units or marks for thousands."
                )
        self._check_decimal_mark(cells)
        values = [float(cell.replace(",", ".")) for _, cell in cells]
        return np.reshape(values, (len(columns), -1))

    def unread(self, column: int, could_be: str, advice: str) -> InputError:
        """The error for a column that may change the meaning of the others."""
        name = repr(self.header[column]) if self.header[column] else f"number {column + 1}"
        return InputError(
            f"{self.path}: the column {name} is not understood, and could be {could_be}. {advice} "
            "If it does not matter, head it 'note'."
        )

    def refuse_remark(self, pattern: str, could_change: str, advice: str) -> None:
        """Refuse a title or comment that may change the meaning of the columns."""
        for remark in self.remarks:
            if found := re.search(pattern, remark, re.I):
                raise InputError(
                    f"{self.path} says {found[0].strip()!r} outside its columns, which could "
                    f"change {could_change}. {advice}"
                )

    def _check_decimal_mark(self, cells: list[tuple[int, str]]) -> None:
        usual, other = ",." if self.delimiter == ";" else ".,"
        marked = [(line, cell) for line, cell in cells if other in cell]
        is_mixed = any(usual in cell for _, cell in cells)
        if marked and (is_mixed or all(_COULD_BE_THOUSANDS.fullmatch(x) for _, x in marked)):
            raise InputError(
                f"{self.path}, line {marked[0][0]}: the {other!r} in {marked[0][1]!r} could mark "
                f"decimals or thousands. Use {usual!r} for decimals, and nothing for thousands."
            )


def read_text(path: Path) -> str:
    try:
        if "\0" in (text := path.read_text(encoding="utf-8-sig")):
            raise UnicodeError("it holds zero bytes, as UTF-16 does")
    except UnicodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as an .xlsx workbook."
        ) from error
    return text


def read_table(path: Path, is_heading: Callable[[str], bool], example: str) -> Table:
    """The rows under the line in which `is_heading` knows the most cells, or all, if numbers."""
    read = _from_workbook if path.suffix.lower() in (".xlsx", ".xlsm") else _from_text
    table = read(path, lambda cells: sum(map(is_heading, cells[:_MOST_COLUMNS])))
    if table is None:
        raise InputError(f"{path} needs a header such as {example}, above its numbers.")
    table = table.where(row != table.header for row in table.rows.values())
    if not table.rows:
        raise InputError(f"{path} has no rows under its header.")
    width = len(table.header or next(iter(table.rows.values())))
    if width > _MOST_COLUMNS:
        raise InputError(f"{path} has {width} columns. At most {_MOST_COLUMNS} are read.")
    for line, row in table.rows.items():
        if len(row) > width:
            raise InputError(
                f"{path}, line {line}: {len(row)} values, for {width} columns. Give each column a "
                "heading. With decimal commas, separate the columns by semicolons."
            )
    return table


def _from_text(path: Path, known: Callable[[list[str]], int]) -> Table | None:
    text = read_text(path)
    lines = {n: line for n, line in _lines(text) if re.search(r"\w", line)}
    body = {n: line for n, line in lines.items() if not _COMMENT.match(line)}
    if not body:
        return None
    first = min(body)
    # A mark that the last rows lack, such as the space in a lone "x (mm)", parts no columns.
    last = "".join([line.strip(" ") for line in body.values() if re.search(r"\d", line)][-2:])
    marks = "".join(mark for mark in _DELIMITERS if mark in last)
    best, at, header, delimiter = 0.0, 0, [], _delimiter(body[first].strip(), _DELIMITERS)
    for n in list(lines)[:_MOST_TITLE_LINES]:
        line = re.sub(r"(?i)^\s*[#%] *(columns?: *)?(?=[\w\"])", "", lines[n])
        mark = _delimiter(line.strip(" "), marks)
        cells, below = _split(line, mark), _split(body[first], mark)
        # NumPy writes its header as a comment, which then has a cell for each column.
        fits = len(cells) == len(below) or len(_tidied(cells)) == len(_tidied(below))
        count = known(_tidied(cells)) if n in body or (n < first and fits) else 0
        # Spaces part the words of a title too, so they yield to any delimiter that finds two.
        if (fitness := 2 * count / (count + 1) if mark == " " else count) > best:
            best, at, header, delimiter = fitness, n, _tidied(cells), mark
    if not header and re.search(r"[^\W\deE]", body[first]):
        return None
    rows = {n: _tidied(_split(line, delimiter)) for n, line in body.items() if n > at}
    remarks = [_plain(line) for n, line in lines.items() if n != at and n not in rows]
    return Table(path, delimiter, remarks, header, rows, text.endswith("\n"))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line and its number. A line break inside a quoted cell does not end one."""
    number = 1
    for line in re.findall(r"""((?:(?<![^\n;\t|, ])"(?:[^"]|"")*"|[^\n])*)\n""", text + "\n"):
        yield number, line.replace("\n", " ")
        number += 1 + line.count("\n")


def _delimiter(line: str, marks: str) -> str:
    """Which of the `marks` parts a line. A comma, if it has one column."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff(line[:_SNIFFED_CHARACTERS], marks).delimiter
    except csv.Error:
        return ","


def _split(line: str, delimiter: str) -> list[str]:
    line = line.strip() if delimiter == " " else line
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _from_workbook(path: Path, known: Callable[[list[str]], int]) -> Table | None:
    tables = {}
    for name, rows in _sheets(path).items():
        at = max(list(rows)[:_MOST_TITLE_LINES], key=lambda n: known(rows[n]), default=0)
        if at and known(rows[at]):
            body = {n: row for n, row in rows.items() if n > at and not _COMMENT.match(row[0])}
            remarks = [" ".join(row) for n, row in rows.items() if n != at and n not in body]
            tables[name] = Table(path, ",", remarks, rows[at], body)
    if len(tables) > 1:
        raise InputError(f"{path} has a table on each of the sheets {list(tables)}. Keep one.")
    return next(iter(tables.values()), None)


def _sheets(path: Path) -> dict[str, Rows]:
    openpyxl = import_extra("openpyxl", "excel", f"Reading {path}")

    def text(cell: Any) -> str:
        # A date without a time comes as midnight.
        is_midnight = isinstance(cell.value, datetime) and cell.value.time() == time()
        if is_midnight and "h" not in cell.number_format.lower():
            return str(cell.value.date())
        return "" if cell.value is None else str(cell.value)

    with path.open("rb") as file:
        if sum(part.file_size for part in ZipFile(file).infolist()) > LARGEST_FILE_BYTES:
            raise InputError(f"{path} holds over 64 MB. Save the rows that are needed as CSV.")
        sheets = {}
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            # Some programs save a wrong extent, which would cut the rows short.
            sheet.reset_dimensions()
            rows = enumerate((_tidied(map(text, row)) for row in sheet.iter_rows()), 1)
            sheets[sheet.title] = {n: row for n, row in rows if row}
        return sheets


def _tidied(cells: Iterable[str]) -> list[str]:
    """Without the empty cells at the end."""
    row = [_plain(cell) for cell in cells]
    while row and not row[-1]:
        row.pop()
    return row


def _plain(text: str) -> str:
    """One spelling for each digit, space and sign. NFKC would make the ordinal º a letter."""
    return unicodedata.normalize("NFKC", text.replace("º", "°")).replace("−", "-").strip()
