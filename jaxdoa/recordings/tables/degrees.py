"""A table's latitudes and longitudes, with their hemispheres wherever those are written."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxdoa.core.errors import InputError
from jaxdoa.recordings.tables.cells import Table
from jaxdoa.recordings.tables.headings import HEMISPHERES, Heading

_PART = r"\d+(?:[.,]\d+)?"
_ANGLE = re.compile(
    rf"(?P<before>[NSEW]?) ?(?P<degrees>[+-]?{_PART}) ?"
    rf"(?:° ?(?:(?P<minutes>{_PART}) ?['′’]? ?"
    rf"(?:(?<!\d)(?P<seconds>{_PART}) ?(?:[\"”]|['′’]{{2}}))?)?)?"
    r" ?(?P<after>[NSEW]?)",
    re.I,
)
_OTHER_FRAMES = r"\b(radians?|nad ?27|ed ?50|osgb ?(36)?|gcj.?02|tokyo datum|ddd?mm\S*)\b"
_SIGNED = "Write south and west as negative degrees"


def read_degrees(
    table: Table, headings: Sequence[Heading], columns: dict[str, int]
) -> Float[np.ndarray, "2 n"]:
    """Latitudes north and longitudes east, in WGS 84 degrees."""
    table.refuse_remark(_OTHER_FRAMES, "the places", "Give WGS 84 degrees, and take it out.")
    parts = [list(zip(*map(_parts, table.text(columns[x])), strict=True)) for x in HEMISPHERES]
    numbers = table.numbers([column for part in parts for column in part[:3]]).reshape(2, 3, -1)
    if (is_wrong := (numbers[:, 1:] >= 60).any(axis=(0, 1))).any():
        line = list(table.rows)[is_wrong.argmax()]
        raise InputError(f"{table.path}, line {line}: an angle has 60 minutes or seconds, or more.")
    sides = _side_columns(table, headings)
    angles = []
    for axis, (degrees, minutes, seconds), part in zip(HEMISPHERES, numbers, parts, strict=True):
        letters = [part[3], *(table.text(column) for column in sides[axis])]
        signs = _signs(table, axis, headings[columns[axis]], degrees, letters)
        angles.append(signs * (np.abs(degrees) + minutes / 60 + seconds / 3600))
        if (signs > 0).all() and not any(map(any, letters)):
            _refuse_hints(table, headings, axis)
    for column, heading in enumerate(headings):
        held = table.values(column) if heading.words in ({"datum"}, {"crs"}, {"epsg"}) else ()
        if not all(re.search("wgs.{0,3}84|4326", cell) for cell in held):
            raise table.unread(column, "another datum", "Give WGS 84 degrees.")
    return np.array(angles)


def _parts(cell: str) -> tuple[str, str, str, str]:
    """Degrees, minutes, seconds and hemisphere, from 69.6, 69.6°N or 69°36'00"N."""
    if not (found := _ANGLE.fullmatch(cell)):
        return cell, "0", "0", ""
    minutes, seconds = found["minutes"] or "0", found["seconds"] or "0"
    return found["degrees"], minutes, seconds, found["before"] + found["after"]


def _side_columns(table: Table, headings: Sequence[Heading]) -> dict[str, list[int]]:
    """The columns of hemispheres, each told by the letters in it."""
    sides: dict[str, list[int]] = {axis: [] for axis in HEMISPHERES}
    for column, heading in enumerate(headings):
        if heading.meaning == "hemisphere" or not heading.words:
            held = table.values(column)
            if axes := [axis for axis in HEMISPHERES if held <= HEMISPHERES[axis].keys()]:
                sides[axes[0]].append(column)
            elif heading.words:
                raise table.unread(column, "a hemisphere", "Fill it with N and S, or E and W.")
    return sides


def _signs(
    table: Table, axis: str, heading: Heading, degrees: np.ndarray, letters: list[Sequence[str]]
) -> np.ndarray:
    """A minus sign beside S or W repeats it. Beside N or E, it contradicts it."""
    signs = []
    for line, is_negative, *cells in zip(table.rows, np.signbit(degrees), *letters, strict=True):
        sign = heading.sign * (-1 if is_negative else 1)
        said = {HEMISPHERES[axis].get(cell.lower(), 0) for cell in cells if cell}
        said |= {-1} if is_negative or heading.sign < 0 else set()
        if 0 in said or len(said) > 1 or (is_negative and heading.sign < 0):
            raise InputError(
                f"{table.path}, line {line}: the sign and the hemisphere of the {axis} do not "
                f"agree. {_SIGNED}, or with S and W, in the right columns."
            )
        signs.append(said.pop() if said else sign)
    return np.array(signs)


def _refuse_hints(table: Table, headings: Sequence[Heading], axis: str) -> None:
    """Angles with no sign or letter are north or east, unless anything else says otherwise."""
    side = "south" if axis == "latitude" else "west"
    table.refuse_remark(
        rf"(positive|degrees?|deg|°|{axis[:3]}\w*\b( are| is)?)\W*({side}|{side[0]}\b)"
        rf"|{side}\w*\W+(is )?(positive|hemisphere|{axis})",
        f"the sign of the {axis}",
        f"{_SIGNED}, or add a column of hemispheres.",
    )
    for column, heading in enumerate(headings):
        if not heading.meaning and not heading.words & {"heading", "course", "wind", "arm"}:
            held = table.values(column)
            if held & {side, side[0]} and held <= HEMISPHERES[axis].keys():
                raise table.unread(column, "a hemisphere", "If so, head it 'hemisphere'.")
