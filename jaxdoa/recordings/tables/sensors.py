"""A table of sensors. Each column is read, or cannot matter, or is the cause of an error."""

import re
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import MAX_SENSORS
from jaxdoa.recordings.tables.cells import Table, read_table
from jaxdoa.recordings.tables.degrees import read_degrees
from jaxdoa.recordings.tables.headings import METRES, UNITS, Heading, parse_heading, words_of
from jaxdoa.recordings.tables.labels import numbering, read_names, read_order

_ON_EARTH = ("latitude", "longitude", "z")
_AXES = {"x", "y", *_ON_EARTH}
_LETTERS = {"e": "east", "n": "north", "u": "up", "d": "down"}
# What is recorded of a sensor, other than where it is.
_PROPERTIES = re.compile(
    r"\b(gain|sensitiv|db\b|cal\b|calibr|weight|phase|delay|polarity|rate|freq|k?hz|cable length"
    "|model|type|make|manufacturer|volt|temp|impedance|noise|date|time|year|install|deploy|start"
    "|colou?r|diameter|status|network|batch|firmware)"
)
_SIGNS = {"+", "-", "n", "s", "e", "w", "north", "south", "east", "west"}
_TOTALS = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.I)
_POLAR = {"r", "radius", "rho", "range", "distance", "angle", "azimuth", "az", "bearing", "theta"}
_POLAR |= {"phi", "dip", "dist", "deg", "degrees", "°", "rad"}
_SHIFTS = {"dx", "dy", "dz", "offset", "shift", "correction", "burial"}
_SCALES = {"scale", "factor", "multiplier"}
_WIRING = {"board", "card", "bank", "slot", "device", "daq", "adc", "recorder", "file", "port"}
_OTHER_UNITS = "|".join(
    [word for word, unit in UNITS.items() if word.isalpha() and unit != "m" and word != "in"]
    + ["wavelengths?", "lambda", "λ", "yards?", "yd", "fathoms?", "miles?", "dm", "nm"]
)


class Sensors(NamedTuple):
    """What a file lists, in the order of the channels if it numbers them."""

    places: Float[np.ndarray, "n 3"]
    """x, y and z in metres, or else latitude, longitude and height."""
    is_on_earth: bool = False
    unit: str = "m"
    """That the file was read in."""
    names: tuple[str, ...] = ()
    numbers: tuple[int, ...] = ()
    order: str = "in the order of the rows"
    epochs: Float[np.ndarray, "n 2"] | None = None
    """From when until when each was there, in seconds since 1970."""
    ignored: tuple[str, ...] = ()


def read_sensors(path: Path) -> Sensors:
    table = read_table(path, _is_heading, "x,y,z")
    table = _with_units(table) if table.header else table._replace(header=_assumed_header(table))
    if line := next((n for n, row in table.rows.items() if _TOTALS.fullmatch(row[0])), None):
        raise InputError(f"{path}, line {line}: {table.rows[line][0]!r} is no sensor. Take it out.")
    headings = [parse_heading(cell) for cell in _spelled_out(table.header)]
    columns = _axis_columns(table, headings)
    is_on_earth = "latitude" in columns
    lengths = {axis: headings[columns[axis]] for axis in "xyz" if axis in columns}
    order, numbered = read_order(table, headings)
    unread = [
        column
        for column, heading in enumerate(headings)
        if heading.meaning in ("", "aside", *_AXES) and column not in columns.values()
    ]
    for column in unread:
        _check_unread(table, column, headings[column], columns, order)
    _check_units(table, headings, list(lengths.values()), unread)
    _check_remarks(table, lengths.get("z"), numbered)

    places = np.zeros((3, len(table.rows)))
    if lengths:
        factors = [[x.sign * METRES[x.unit or "m"]] for x in lengths.values()]
        numbers = table.numbers([table.text(columns[axis]) for axis in lengths])
        places[["xyz".index(axis) for axis in lengths]] = numbers * factors
    if is_on_earth:
        places[:2] = read_degrees(table, headings, columns)
    units = ["degrees"] * is_on_earth + [
        {"": "m", "in": "inches"}.get(x.unit, x.unit) for x in lengths.values()
    ]
    names = read_names(table, headings)
    sensors = Sensors(
        places.T[order],
        is_on_earth,
        " and ".join(dict.fromkeys(units)),
        names=tuple(names[row] for row in order if names),
        ignored=tuple(filter(None, (table.header[column] for column in unread))),
    )
    if numbered is None:
        return sensors
    return sensors._replace(
        numbers=tuple(sorted(numbering(table.text(numbered)))),
        order=f"in the order of the column {table.header[numbered]!r}",
    )


def _is_heading(cell: str) -> bool:
    heading = parse_heading(cell)
    return heading.meaning not in ("", "aside") or heading.words - UNITS.keys() in ({"e"}, {"n"})


def _with_units(table: Table) -> Table:
    """With a row of units under the header moved into it."""
    line, row = next(iter(table.rows.items()))
    if len(table.rows) < 2 or re.search(r"\d", "".join(row)) or not any(map(_is_unit, row)):
        return table
    header = [
        f"{cell} {unit}" if _lacks(cell, unit) else cell
        for cell, unit in zip_longest(table.header, row, fillvalue="")
    ]
    return table._replace(header=header).where(n != line for n in table.rows)


def _lacks(cell: str, unit: str) -> bool:
    heading = parse_heading(cell)
    return (heading.meaning in _AXES or len(cell) == 1) and not set(words_of(unit)) <= heading.words


def _is_unit(cell: str) -> bool:
    return " ".join(words_of(cell)) in {*UNITS, "°", "deg", "degrees"}


def _assumed_header(table: Table) -> list[str]:
    """x, y and z in turn, unless the columns could as well be something else."""
    width, count = max(map(len, table.rows.values())), len(table.rows)
    first, rest = table.text(0), [set(table.text(column)) for column in range(1, width)]
    varies = any(len(values) > 1 for values in rest)
    numbers = sorted(numbering(first))
    counts_rows = numbers in (list(range(base, base + count)) for base in (0, 1))
    counts_rows &= all(map(str.isdigit, first))
    could_be_decimals = (table.delimiter, width) == (",", 2) and all(map(str.isdigit, rest[0]))
    said = [parse_heading(word) for remark in table.remarks for word in words_of(remark)]
    axes = "".join(dict.fromkeys(x.meaning * x.sign or "-" for x in said if x.meaning in _AXES))
    is_polar = any(x.words & {"radius", "r"} for x in said) and any(
        x.words & {"azimuth", "angle", "theta", "phi"} for x in said
    )
    is_described = is_polar or not "xyz".startswith(axes)
    if width > 3 or is_described or (varies and (counts_rows or could_be_decimals)):
        raise InputError(
            f"{table.path} has no header, and its columns could be read in more than one way. "
            "Name them in a first line, such as x,y,z or channel,x,y."
        )
    return list("xyz"[:width])


def _spelled_out(header: list[str]) -> list[str]:
    """Initials name axes only in company: E with N, then U or D; h with two others."""
    initial = re.compile(r"^[a-z](?![^\W\d_]|/[sw])", re.I)
    given = {found[0].lower() for cell in header if (found := initial.match(cell))}
    meanings = {parse_heading(cell).meaning for cell in header}
    is_local = {"e", "n"} <= given and not meanings & {"x", "y", "latitude"}
    words = dict(_LETTERS) if is_local else {}
    if is_local or {"x", "y"} <= meanings or "latitude" in meanings:
        words["h"] = "height"
    return [initial.sub(lambda x: words.get(x[0].lower(), x[0]), cell) for cell in header]


def _axis_columns(table: Table, headings: list[Heading]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for column, heading in enumerate(headings):
        is_axis = heading.meaning in _AXES and heading.is_understood
        if is_axis and (first := columns.setdefault(heading.meaning, column)) != column:
            raise InputError(
                f"{table.path} has two columns for {heading.meaning}: {table.header[first]!r} and "
                f"{table.header[column]!r}. Keep one."
            )
    is_placed = {"x", "y"} <= columns.keys() or "latitude" in columns
    for column, (cell, heading) in enumerate(zip(table.header, headings, strict=True)):
        is_polar = heading.words & _POLAR and heading.meaning in ("", "z")
        if is_polar and not is_placed and len(table.values(column)) > 1:
            raise table.unread(
                column, "a polar coordinate", "Angles have several conventions: give x, y and z."
            )
        if heading.meaning in _AXES - columns.keys() and not is_polar:
            raise InputError(
                f"{table.path}: the unit in {cell!r} is not known. Lengths are in "
                f"{', '.join(METRES)}, as in 'x (mm)', and latitude and longitude in degrees."
            )
    angles = columns.keys() & {"latitude", "longitude"}
    if angles and (len(angles) < 2 or columns.keys() & {"x", "y"}):
        raise InputError(f"{table.path} must give both latitude and longitude, or else x and y.")
    if not columns:
        raise InputError(
            f"{table.path} has no column of positions, such as x, y or z, but has: "
            f"{', '.join(table.header)}."
        )
    return columns


def _check_unread(
    table: Table, column: int, heading: Heading, axes: dict[str, int], order: np.ndarray
) -> None:
    """A column is passed over if its heading, or else its cells, show that it cannot matter."""
    held, words = table.values(column), heading.words
    if not held or _is_beside_the_point(table.header[column], heading, len(axes)):
        return
    if words & _SCALES and not all(re.fullmatch(r"1([.,]0*)?", cell) for cell in held):
        raise table.unread(column, "a scale", "Apply it to the positions.")
    if "latitude" not in axes and held <= _SIGNS and held & {"-", "s", "w", "south", "west"}:
        is_signed = any(cell.startswith("-") for n in axes.values() for cell in table.text(n))
        if not is_signed and held != {"-"}:
            raise table.unread(column, "a sign", "Write the positions with their signs.")
    cells = np.array(table.text(column))[order].tolist()
    # What all the sensors share moves none of them among the others.
    if len(set(cells)) == 1 and heading.meaning not in ("latitude", "longitude"):
        return
    numbers = [] if heading.meaning in _AXES else numbering(cells)
    is_count = len(set(numbers)) == len(cells) and max(numbers) <= MAX_SENSORS
    if (is_count or words & _WIRING) and (numbers or cells) != sorted(numbers or cells):
        raise table.unread(column, "the channels' order", "If so, head it alone 'channel'.")
    is_numeric = all(re.fullmatch(r"[+-]?[.,]?\d[\d.,e+-]* ?[^\d\s]*|-|n/?a|nan", x) for x in held)
    is_in_turn = words & _WIRING or (is_count and words <= {"n", "i", "row", "unnamed", "0"})
    is_length = heading.meaning or words & _SHIFTS or words & UNITS.keys()
    if is_numeric and not is_in_turn and (is_length or len(axes) < 3):
        raise table.unread(column, "a coordinate", "Head the positions x, y and z.")


def _is_beside_the_point(cell: str, heading: Heading, num_axes: int) -> bool:
    """Whether a heading says that its column holds neither a coordinate nor a channel."""
    if re.search(r"\b(channel|chan|ch|input|port)\W*$", " ".join(words_of(cell))):
        return False
    # An angle or a distance says which way a sensor faces, or repeats the coordinates.
    is_only_polar = heading.words <= _POLAR | UNITS.keys() | {"elevation"}
    return bool(
        heading.meaning == "aside"
        or (heading.words & _POLAR and (is_only_polar or num_axes == 3))
        or (heading.words & {"water", "seabed", "bottom"} and num_axes == 3)
        or (not heading.meaning and _PROPERTIES.search(" ".join(words_of(cell))))
    )


def _check_units(
    table: Table, headings: list[Heading], lengths: list[Heading], unread: list[int]
) -> None:
    """A column without a unit is in metres, unless the file hints at another."""
    if all(heading.unit for heading in lengths):
        return
    hints = [heading.unit for heading in lengths if heading.unit not in ("", "m")]
    prose = list(table.remarks)
    for column in unread:
        held = table.values(column)
        is_units = all(re.fullmatch(f"{_OTHER_UNITS}|m|in", cell) for cell in held)
        if is_units or headings[column].words in ({"unit"}, {"units"}):
            hints += [x for x in held if UNITS.get(x) != "m" and not re.search(r"\d$", x)]
        hints += [x for x in held if re.search(rf"\b(in|units?\W*) ({_OTHER_UNITS})\b", x)]
        prose += [] if held else [table.header[column]]
    in_prose = rf"(?<![^\W\d_])({_OTHER_UNITS})\b|[(\[](in|\")[)\]]|\bunits?\W+in\W*$|\bscale[d:=]"
    hints += [found[0] for line in prose if (found := re.search(in_prose, line, re.I))]
    if hints:
        raise InputError(
            f"{table.path} mentions a unit other than metres, {min(hints)!r}, but not for every "
            "column. Name the unit in each heading, as in 'x (mm)' or 'x (m)'."
        )


def _check_remarks(table: Table, z: Heading | None, numbered: int | None) -> None:
    if z and "z" in z.words and z.sign > 0 and "up" not in z.words:
        table.refuse_remark(
            r"\b(down(wards?)?|ned|z\W+(is )?(the )?depth)\b",
            "the sign of z",
            "Head that column 'depth' or 'up'.",
        )
    if numbered is None:
        table.refuse_remark(
            r"\b(reversed?|backwards|swapped|channel (order|map)\W+\d)",
            "the channels' order",
            "Number the rows in a column headed 'channel'.",
        )
