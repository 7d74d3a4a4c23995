"""How a table numbers and names its sensors."""

import re
from collections.abc import Sequence

import numpy as np

from jaxdoa.core.errors import InputError
from jaxdoa.recordings.tables.cells import Table
from jaxdoa.recordings.tables.headings import Heading


def numbering(cells: Sequence[str]) -> list[int]:
    """The numbers in cells that differ by nothing else, such as 2 and 10, or Ch2 and Ch10."""
    parts = [re.split(r"(\d+)", re.sub(r"^(\d+)[.,]0*$", r"\1", cell)) for cell in cells]
    if len({re.sub(r"[\s_-]", "", "#".join(part[::2]).lower()) for part in parts}) != 1:
        return []
    fields = [list(map(int, field)) for field in zip(*(x[1::2] for x in parts), strict=True)]
    varying = [field for field in fields if len(set(field)) > 1] or fields[-1:]
    is_count = len(varying) == 1 and not any(re.match(r"-|\d+[.,]\d*[1-9]", x) for x in cells)
    return varying[0] if is_count else []


def read_order(table: Table, headings: list[Heading]) -> tuple[np.ndarray, int | None]:
    """The rows by channel number, or failing that by the sensors' own, and the column used."""
    for meaning in ("channel", "number"):
        orders = {}
        for column in (n for n, heading in enumerate(headings) if heading.meaning == meaning):
            cells = table.text(column)
            if numbers := numbering(cells):
                distinct, counts = np.unique(numbers, return_counts=True)
                # Seismic channels such as BH1 repeat from station to station.
                if len(distinct) == 1 < len(cells) and not cells[0].isdigit():
                    continue
                if counts.max() > 1:
                    twice = distinct[counts.argmax()]
                    raise InputError(f"{table.path} lists channel {twice} more than once.")
                orders[column] = np.argsort(numbers)
            elif any(re.fullmatch(r"[\d.,+-]+", cell) for cell in cells) or (
                meaning == "channel" and _is_lettered_out_of_turn(cells)
            ):
                raise table.unread(column, "the channels' order", "Give each row a whole number.")
        for column, order in orders.items():
            if (order != next(iter(orders.values()))).any():
                raise InputError(
                    f"{table.path} is numbered in two ways, by {table.header[min(orders)]!r} and "
                    f"{table.header[column]!r}. Head only the recording's order 'channel'."
                )
        if orders:
            return orders[min(orders)], min(orders)
    return np.arange(len(table.rows)), None


def _is_lettered_out_of_turn(cells: list[str]) -> bool:
    """Whether channels such as B, A or A2, B1, A1 might be meant in another order than listed."""
    found = [re.fullmatch(r"(?:ch\w* )?([a-z])\W?(\d*)", cell.lower()) for cell in cells]
    keys = [(x[1], int(x[2] or 0)) for x in found if x]
    return len(set(keys)) == len(cells) and keys != sorted(keys)


def read_names(table: Table, headings: list[Heading]) -> list[str]:
    """Of the columns that could name the sensors, the one that best tells them apart."""
    candidates = [
        (
            len(set(cells)),
            bool(heading.words & {"station", "sta"}),
            heading.meaning == "name",
            cells,
        )
        for column, heading in enumerate(headings)
        if heading.meaning in ("name", "number", "channel") and any(cells := table.text(column))
        if heading.meaning == "name" or not _only_counts(heading, cells)
    ]
    best = max(candidates, key=lambda candidate: candidate[:3], default=None)
    return best[3] if best and (best[0] > 1 or best[2]) else []


def _only_counts(heading: Heading, cells: list[str]) -> bool:
    prefix = r"(ch|chan|channel|in|input|ai)?[ _#-]?" if heading.meaning == "channel" else ""
    return all(re.fullmatch(rf"{prefix}\d+([.,]0*)?", cell, re.I) for cell in cells)
