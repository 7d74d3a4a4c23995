"""Tables of numbers in text files, as people and spreadsheets save them."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxdoa.core.errors import InputError

_DELIMITERS = ";\t|, "
_MOST_TITLE_LINES = 100
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.I)
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class Table(NamedTuple):
    """A file's cells as text."""

    path: Path
    delimiter: str
    title: str
    """Whatever stands above the header."""
    header: list[str]
    """Empty if the file starts with its numbers."""
    rows: dict[int, list[str]]
    """By line number."""

    def text(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for row in self.rows.values()]

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """These columns, with a point or a comma as the decimal mark throughout."""
        cells = [
            (line, unicodedata.normalize("NFKC", cell).replace("−", "-"))
            for column in columns
            for line, cell in zip(self.rows, self.text(column), strict=True)
        ]
        for line, cell in cells:
            if not _NUMBER.fullmatch(cell):
                raise InputError(
                    f"{self.path}, line {line}: {repr(cell) if cell else 'an empty cell'} is not a "
                    "plain number such as -1234.5, without units or marks for thousands."
                )
        self._check_decimal_mark(cells)
        values = [float(cell.replace(",", ".")) for _, cell in cells]
        return np.reshape(values, (len(columns), -1)).T

    def _check_decimal_mark(self, cells: list[tuple[int, str]]) -> None:
        usual, other = ",." if self.delimiter == ";" else ".,"
        marked = [(line, cell) for line, cell in cells if other in cell]
        is_mixed = any(usual in cell for _, cell in cells)
        if marked and (is_mixed or all(_COULD_BE_THOUSANDS.fullmatch(x) for _, x in marked)):
            raise InputError(
                f"{self.path}, line {marked[0][0]}: the {other!r} in {marked[0][1]!r} could mark "
                f"decimals or thousands. Use {usual!r} for decimals, and nothing for thousands."
            )


def read_table(path: Path, is_heading: Callable[[str], bool], example: str) -> Table:
    """The rows under the line in which `is_heading` knows the most cells, or all, if numbers."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    lines = {n: line for n, line in _lines(text) if re.search(r"\w", line)}
    comments = {n for n, line in lines.items() if line.lstrip().startswith(("#", "%"))}
    body = {n: line for n, line in lines.items() if n not in comments}
    first = min(body, default=0)
    # NumPy writes its header as a comment, so comments are searched too.
    headers = [
        (_fitness(sum(map(is_heading, cells)), delimiter), -order, -n, cells)
        for n in list(lines)[:_MOST_TITLE_LINES]
        for order, delimiter in enumerate(_DELIMITERS)
        for cells in [_cells(re.sub(r"^\s*[#%] *(?=\w)", "", lines[n]), delimiter)]
        if n in body or (n < first and len(cells) == len(_cells(body[first], delimiter)))
    ]
    known, order, line, header = max(headers, default=(0, 0, 0, []))
    if known:
        at, delimiter = -line, _DELIMITERS[-order]
    elif body and not re.search(r"[^\W\deE]", body[first]):
        at, header = first - 1, []
        delimiter = next((x for x in _DELIMITERS if x in body[first].strip()), ",")
    else:
        raise InputError(f"{path} needs a header such as {example}, above its numbers.")
    rows = {n: _cells(line, delimiter) for n, line in body.items() if n > at}
    rows = {n: row for n, row in rows.items() if row != header}
    if not rows:
        raise InputError(f"{path} has no rows under its header.")
    width = len(header or rows[first])
    for n, row in rows.items():
        if len(row) > width:
            raise InputError(
                f"{path}, line {n}: {len(row)} values, for {width} columns. With decimal commas, "
                "separate the columns by semicolons."
            )
    title = " ".join(line for n, line in lines.items() if n < at + (not header))
    return Table(path, delimiter, title, header, rows)


def _fitness(known: int, delimiter: str) -> float:
    """Spaces part the words of a title too, so they yield to any delimiter that finds two."""
    return 2 * known / (known + 1) if delimiter == " " else known


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line and its number. A line break inside a quoted cell does not end one."""
    number = 1
    for line in re.findall(r"""((?:(?<![^\n;\t|, ])"(?:[^"]|"")*"|[^\n])*)\n""", text + "\n"):
        yield number, line.replace("\n", " ")
        number += 1 + line.count("\n")


def _cells(line: str, delimiter: str) -> list[str]:
    line = line.strip() if delimiter == " " else line
    cells = [
        x.strip() for x in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    ]
    while cells and not cells[-1]:
        cells.pop()
    return cells
