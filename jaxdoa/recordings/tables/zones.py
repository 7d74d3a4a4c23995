"""The time zone of a table whose times do not name theirs."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, timedelta, timezone, tzinfo
from functools import cache

from jaxdoa.core.errors import InputError
from jaxdoa.recordings.tables.cells import Table
from jaxdoa.recordings.tables.headings import Heading

OFFSET = r"(?:UTC|GMT) ?[+-] ?\d\d?(?::?[0-5]\d)?"

_NAMES = (
    r"(?-i:\b([ACEHMNP][SD]T|(AK|A[ECW]|NZ)[SD]T|[CE]ES?T|WET|[BIJK]ST|SAST|MES?Z|MSK|HKT|SGT)\b)"
    r"|\b(Africa|America|Asia|Atlantic|Australia|Etc|Europe|Pacific|US)/\w+"
)
_STATED = re.compile(
    rf"\W*(?:all )?time ?(?:s|stamps?|zone)?(?:\W+(?:are|is|in|local|time))*\W+({OFFSET})\W*", re.I
)
_HINTS = (
    rf"{_NAMES}|{OFFSET}|(?<![\d-])[+-]\d\d:\d\d|\blo[ck]ale?\b|\b(utc|gmt|time)[ _]offset"
    r"|\b(standard|summer|daylight|ship'?s?|eastern|central|mountain|pacific) time"
    r"|\b(time[ _]?zone|tz|time(stamp)?s (are|in))\b(?!(\W+(are|is|in))*\W+(utc|gmt|z)\b).*"
)
_ADVICE = "Write the offset in the heading of the times, as in 'time (UTC+2)' or 'time (UTC)'."


def is_zone(heading: Heading) -> bool:
    words = heading.words
    is_qualified = words & {"zone", "offset"} and words & {"time", "utc", "gmt"}
    return bool(is_qualified or words & {"timezone", "tz"})


def zones_of(table: Table, headings: Sequence[Heading], clock: str) -> Callable[[int], tzinfo]:
    """The zone at a line: from `clock`, the times' heading, a column or a title, or else UTC.

    Nothing is looked at until it is asked for, since times that name their zone need none.
    """

    @cache
    def texts() -> dict[int, str]:
        if named := re.search(f"{OFFSET}|UTC|GMT", clock, re.I):
            return dict.fromkeys(table.rows, named[0])
        if (column := _zone_column(table, headings)) is not None:
            return dict(zip(table.rows, table.text(column), strict=True))
        stated = {found[1] for line in table.remarks if (found := _STATED.fullmatch(line))}
        others = [line for line in table.remarks if len(stated) > 1 or not _STATED.fullmatch(line)]
        table._replace(remarks=others).refuse_remark(_HINTS, "the time zone", _ADVICE)
        if not stated and "local" in clock.lower():
            raise InputError(f"{table.path} has local times. Give them in UTC. Or else: {_ADVICE}")
        return dict.fromkeys(table.rows, min(stated, default="UTC"))

    def zone(line: int) -> tzinfo:
        if (found := _parsed(texts()[line])) is None:
            raise InputError(
                f"{table.path}, line {line}: the zone {texts()[line]!r} is not an offset from UTC "
                "such as +02:00."
            )
        return found

    return zone


def _zone_column(table: Table, headings: Sequence[Heading]) -> int | None:
    found = [n for n, heading in enumerate(headings) if is_zone(heading)]
    for column, heading in enumerate(headings):
        if heading.meaning or column in found:
            continue
        held = set(table.text(column)) - {""}
        if held and all(re.fullmatch(rf"{_NAMES}|{OFFSET}|[+-]\d\d:\d\d", x, re.I) for x in held):
            if heading.words not in ({"zone"}, {"offset"}):
                raise table.unread(column, "a time zone", "If so, head it 'timezone'.")
            found.append(column)
        elif heading.words in ({"zone"}, {"offset"}, {"dst"}) and _could_be_hours(held):
            raise table.unread(column, "a time zone", _ADVICE)
    # A name beside an offset adds nothing.
    offsets = [n for n in found if all(map(_parsed, table.values(n)))]
    if len({tuple(map(_parsed, table.text(n))) for n in offsets}) > 1:
        raise InputError(f"{table.path} has two columns for the time zone. Keep one.")
    return next(iter(offsets or found), None)


def _could_be_hours(held: set[str]) -> bool:
    """One offset, or two if the clocks changed."""
    return len(held) <= 2 and any(re.fullmatch(r"[+-]?(0?[1-9]|1[0-4])([.,]\d+)?", x) for x in held)


@cache
def _parsed(text: str) -> tzinfo | None:
    """A bare number is no offset: programs differ on its sign, and on its unit."""
    if text.upper() in ("UTC", "GMT", "Z", "0"):
        return UTC
    found = re.fullmatch(r"(?:UTC|GMT)? ?([+-]) ?(0\d|1[0-4]|\d(?!\d))(?::?([0-5]\d))?", text, re.I)
    if not found:
        return None
    offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
    return timezone(-offset if found[1] == "-" else offset)
