"""A table of fixes. Each column is read, or cannot matter, or is the cause of an error."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdoa.core.errors import InputError
from jaxdoa.recordings.tables.cells import Table, read_table
from jaxdoa.recordings.tables.degrees import read_degrees
from jaxdoa.recordings.tables.headings import Heading, parse_heading
from jaxdoa.recordings.tables.times import parse_times
from jaxdoa.recordings.tables.zones import OFFSET, is_zone, zones_of

_TIME_WORDS = {"time", "timestamp", "datetime", "basedatetime", "date", "utc", "gmt", "epoch"}
_TIME_FILLERS = {"base", "gps", "fix", "unix", "iso", "s", "ms", "of", "and", "stamp", "z", "#"}
_VESSELS = {"vessel", "ship", "boat", "shipname", "vesselname", "callsign", "imo"}
_IDENTIFIERS = {"name", "id", "device", "tag", "track", "platform"}
_VALIDITY = {"valid", "validity", "fix", "gps", "status", "quality", "mode", "type"}
_NO_FIX = {"v", "void", "invalid", "no fix", "nofix", "no_fix"}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
# The seconds in the next larger unit of time, and how many of these make one.
_FRACTIONS = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), (60, 60)),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), (1, 1000)),
}
_AIS_NO_LATITUDE, _AIS_NO_LONGITUDE = 91, 181


class Fixes(NamedTuple):
    """What a file lists, in any order."""

    values: Float[np.ndarray, "t 3"]
    """Seconds since 1970 in UTC, latitude and longitude."""
    warnings: tuple[str, ...] = ()


def read_fixes(path: Path, vessel: str | None) -> Fixes:
    table = read_table(path, _is_heading, "time,latitude,longitude")
    headings = [_heading(cell) for cell in table.header]
    columns = _columns(table, headings)
    warnings: tuple[str, ...] = ()
    if _is_cut_short(table, [n for n, x in enumerate(headings) if _is_read(x) or is_zone(x)]):
        last = max(table.rows)
        warnings = (f"{path}, line {last}: the last fix seems cut short, and is left out.",)
        table = table.where(line != last for line in table.rows)
    if "vessel" in columns or vessel is not None:
        table = _of_one_vessel(table, columns.get("vessel"), vessel)
    table = _with_fixes(table, headings, columns)
    if len(table.rows) < 2:
        raise InputError(f"{path} needs at least two fixes.")
    times = _times(table, headings, columns)
    for column, heading in enumerate(headings):
        if heading.meaning in ("", "name", "number"):
            _check_unread(table, column, heading, times, "vessel" in columns)
    latitudes, longitudes = read_degrees(table, headings, columns)
    is_fix = (latitudes != _AIS_NO_LATITUDE) & (longitudes != _AIS_NO_LONGITUDE)
    if (is_wrong := is_fix & ((np.abs(latitudes) > 90) | (np.abs(longitudes) > 360))).any():
        raise InputError(
            f"{path}, line {list(table.rows)[is_wrong.argmax()]}: a latitude beyond 90 or a "
            "longitude beyond 360. Are the two swapped, or not in decimal degrees?"
        )
    return Fixes(np.column_stack([times, latitudes, longitudes])[is_fix], warnings)


def overlap(spans: Iterable[Iterable[float]]) -> bool:
    """Whether any two of these runs of times are under way at once, as one vessel's cannot be."""
    ends = np.array(sorted((min(times), max(times)) for times in map(list, spans)))
    return bool((ends[1:, 0] < ends[:-1, 1]).any())


def _heading(cell: str) -> Heading:
    heading = parse_heading(re.sub(OFFSET, "UTC", cell, flags=re.I))
    words = heading.words
    if words & _TIME_WORDS and words <= _TIME_WORDS | _TIME_FILLERS | {"local"}:
        return Heading(words, "date" if "date" in words and "time" not in words else "time")
    if words == {"mmsi"} or (words & _VESSELS and words <= _VESSELS | {"name", "id"}):
        return Heading(words, "vessel")
    return heading._replace(meaning="") if heading.meaning in ("x", "y", "z") else heading


def _is_read(heading: Heading) -> bool:
    return heading.meaning in ("date", "time", "latitude", "longitude", "hemisphere", "vessel")


def _is_heading(cell: str) -> bool:
    return _is_read(_heading(cell))


def _columns(table: Table, headings: list[Heading]) -> dict[str, int]:
    def headed(meaning: str) -> list[int]:
        return [n for n, heading in enumerate(headings) if heading.meaning == meaning]

    found = {meaning: headed(meaning) for meaning in ("date", "time", "latitude", "longitude")}
    # Local dates and times are used only for want of others, and never mixed with them.
    is_local = all("local" in headings[n].words for n in found["time"] or found["date"])
    for meaning, given in found.items():
        for column in (n for n in given if not headings[n].is_understood):
            raise table.unread(column, f"part of the {meaning}", "Give one column, in degrees.")
        if not is_local:
            given[:] = [n for n in given if "local" not in headings[n].words]
        if len(given) > 1:
            names = " and ".join(repr(table.header[n]) for n in given[:2])
            raise InputError(f"{table.path} has two columns for {meaning}: {names}. Keep one.")
    if not (found["latitude"] and found["longitude"] and found["date"] + found["time"]):
        raise InputError(
            f"{table.path} needs columns headed time, latitude and longitude, with the time in UTC "
            f"or its zone in each cell, but has: {', '.join(table.header) or 'no header'}."
        )
    found["vessel"] = sorted(headed("vessel"), key=lambda n: "mmsi" not in headings[n].words)
    return {meaning: given[0] for meaning, given in found.items() if given}


def _is_cut_short(table: Table, columns: list[int]) -> bool:
    """Whether the file stops inside a cell that is read, which is then shorter than any above."""
    stopped_at = len(table.rows[max(table.rows)]) - 1
    for column in (n for n in columns if n >= stopped_at and not table.is_ended):
        *above, last = table.text(column)
        if re.search(r"\d\W*[NSEW]$", last):
            continue
        lengths = [len(cell) for cell in above if cell]
        # One cell does not show how long they are. If they vary, zeros are left off their ends.
        if len(lengths) > 1 and len(last) < min(lengths) - (len(set(lengths)) > 1):
            return True
    return False


def _of_one_vessel(table: Table, column: int | None, vessel: str | None) -> Table:
    if column is None:
        raise InputError(f"{table.path} has no MMSI column in which to find {vessel}.")
    owners = table.text(column)
    names = sorted(set(owners) - {""})
    if vessel is None and len(names) <= 1:
        return table
    if vessel not in names:
        listed = ", ".join(names[:8]) + ", ..." * (len(names) > 8)
        raise InputError(f"Choose one of the vessels in {table.path} with --vessel: {listed}.")
    return table.where(owner == vessel for owner in owners)


def _with_fixes(table: Table, headings: list[Heading], columns: dict[str, int]) -> Table:
    """Without the rows that have no place, or that the receiver marked as void."""
    marks = {columns["latitude"]: _MISSING, columns["longitude"]: _MISSING}
    for column, (words, *_) in enumerate(headings):
        if words and words <= _VALIDITY:
            is_flag = words & {"valid", "validity"} or {"fix", "quality"} <= words
            marks[column] = _NO_FIX | ({"0", "false", "no"} if is_flag else set())
    for column, void in marks.items():
        table = table.where(cell.lower() not in void for cell in table.text(column))
    return table


def _times(table: Table, headings: list[Heading], columns: dict[str, int]) -> np.ndarray:
    parts = [columns[meaning] for meaning in ("date", "time") if meaning in columns]
    clock = " ".join(table.header[column] for column in reversed(parts))
    for column, heading in enumerate(headings):
        if not heading.meaning and {""} < table.values(column) | {""} <= {"", "am", "pm"}:
            parts.append(column)
    cells = map(" ".join, zip(*map(table.text, parts), strict=True))
    zones = zones_of(table, headings, clock)
    return parse_times(table.path, dict(zip(table.rows, cells, strict=True)), zones)


def _check_unread(
    table: Table, column: int, heading: Heading, times: np.ndarray, is_one_vessel: bool
) -> None:
    """With time and place known, only a finer part of them or a second vessel can matter."""
    words = heading.words
    if words and words <= _FRACTIONS.keys():
        whole, parts = _FRACTIONS[min(words)]
        held = [re.match(r"\d+", cell) for cell in table.values(column)]
        if not (times % whole).any() and 0 < max((int(x[0]) for x in held if x), default=0) < parts:
            raise table.unread(column, "part of the time", "Write it in the times themselves.")
    if words in ({"min"}, {"minutes"}) and not re.search("[.,]", table.text(max(column - 1, 0))[0]):
        raise table.unread(column, "minutes of arc", "Give decimal degrees.")
    if words & _IDENTIFIERS and words <= _IDENTIFIERS and not is_one_vessel:
        spans: dict[str, list[float]] = {}
        for owner, time in zip(table.text(column), times, strict=True):
            spans.setdefault(owner, []).append(time)
        spans.pop("", None)
        if len(spans) > 1 and overlap(spans.values()):
            raise table.unread(column, "several vessels", "If so, head it 'vessel'.")
