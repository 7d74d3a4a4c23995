"""A table's column of dates and times, as seconds since 1970 in UTC."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, tzinfo
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxdoa.core.errors import InputError

_ADVICE = "Write times as 2024-05-01T09:30:00Z."
_NUMERIC_DATE = re.compile(r"(?<![\d:])(\d{1,4})([./-]) ?(\d{1,2})\2 ?(\d{1,4})(?![\d:])")
_CLOCK = re.compile(r"\d:\d\d|\dT\d{4}")
_NAMED_OFFSET = re.compile(
    r":\d\d[.,\d]*(?: ?[ap]m)?+[ (]*(?P<name>[a-z/]+) ?(?P<offset>[+-]\d[\d:]*)", re.I
)
_NUMBER = re.compile(r"\d+([.,]\d*)?")
# Unix time from 1973 to 2286, in seconds or in milliseconds. Anything else is another count.
_UNIX_SECONDS = (1e8, 1e10)


def parse_times(
    path: Path, cells: dict[int, str], zone: Callable[[int], tzinfo] = lambda line: UTC
) -> Float[np.ndarray, " t"]:
    """`cells` go by line number. `zone` is asked about each line whose time names none."""
    if all(_NUMBER.fullmatch(cell) for cell in cells.values()):
        return _from_numbers(path, cells)
    dates = {line: found for line, cell in cells.items() if (found := _NUMERIC_DATE.search(cell))}
    days = _days(path, dates)
    times = {
        line: _time(path, line, cell.replace(dates[line][0], days[line]) if line in days else cell)
        for line, cell in cells.items()
    }
    bare = [line for line, time in times.items() if not time.tzinfo]
    if bare and any(time.utcoffset() for time in times.values()):
        raise InputError(f"{path}, line {bare[0]}: this time has no zone, but others do. {_ADVICE}")
    times |= {line: times[line].replace(tzinfo=zone(line)) for line in bare}
    return np.array([time.timestamp() for time in times.values()])


def _from_numbers(path: Path, cells: dict[int, str]) -> np.ndarray:
    numbers = np.array([float(cell.replace(",", ".")) for cell in cells.values()])
    for seconds in (numbers, numbers / 1000):
        if _UNIX_SECONDS[0] <= seconds.min() and seconds.max() < _UNIX_SECONDS[1]:
            return seconds
    line, cell = next(iter(cells.items()))
    raise InputError(
        f"{path}, line {line}: the times from {cell!r} on are numbers, but not seconds since "
        f"1970. {_ADVICE}"
    )


def _days(path: Path, dates: dict[int, re.Match[str]]) -> dict[int, str]:
    """In ISO form, if only one order of day, month and year suits every row."""
    readings = []
    for order in ("ymd", "dmy", "mdy"):
        reading = {line: _day(found, order) for line, found in dates.items()}
        if all(reading.values()) and reading not in readings:
            readings.append(reading)
    if len(readings) == 1:
        return readings[0]
    if readings:
        line = next(n for n in dates if readings[0][n] != readings[1][n])
        raise InputError(
            f"{path}, line {line}: the date {dates[line][0]!r} is ambiguous, and could be "
            f"{readings[0][line]} or {readings[1][line]}. {_ADVICE}"
        )
    for line, found in dates.items():
        if not any(_day(found, order) for order in ("ymd", "dmy", "mdy")):
            raise InputError(f"{path}, line {line}: {found[0]!r} is not a date. {_ADVICE}")
    raise InputError(f"{path} mixes dates with the day, month and year in other orders. {_ADVICE}")


def _day(found: re.Match[str], order: str) -> str:
    """Empty if the numbers are no date in this order. Nobody puts the month first with points."""
    year, month, day = (found[(1, 3, 4)[order.index(part)]] for part in "ymd")
    if len(year) not in (2, 4) or (order, found[2]) == ("mdy", "."):
        return ""
    try:
        century = 0 if len(year) == 4 else 2000 if int(year) < 70 else 1900
        return date(century + int(year), int(month), int(day)).isoformat()
    except ValueError:
        return ""


def _time(path: Path, line: int, cell: str) -> datetime:
    try:
        if not _CLOCK.search(cell):
            raise ValueError("it has no time of day")
        try:
            return datetime.fromisoformat(cell)
        except ValueError:
            return _from_words(cell)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{path}, line {line}: {cell!r} is not a date and time: {error}. {_ADVICE}"
        ) from error


def _from_words(cell: str) -> datetime:
    from dateutil.parser import parse

    def offset(name: str | None, seconds: int | None) -> int | None:
        if name and seconds is None:
            raise ValueError(f"the zone {name} needs its offset from UTC")
        return seconds

    if not re.search(r"(?<![\d+-])\d{4}|[a-z]-\d{4}", cell, re.I):
        raise ValueError("it needs a date whose year has four digits")
    # dateutil would reverse the sign of an offset that follows a name, as POSIX does.
    if named := _NAMED_OFFSET.search(cell):
        if named["name"].upper() not in ("UTC", "GMT") and len(named["offset"]) < len("+0100"):
            raise ValueError(f"{named['name']}{named['offset']} could lie either side of UTC")
        cell = cell[: named.start("name")] + cell[named.start("offset") :]
    defaults = datetime(2000, 1, 1), datetime(2004, 3, 2)
    one, other = (parse(cell, default=default, tzinfos=offset) for default in defaults)
    if one != other:
        raise ValueError("part of its date is missing")
    return one
