"""What the heading of a column in a geometry table means."""

import re
from typing import NamedTuple

_MEANINGS = {
    word: meaning
    for meaning, words in {
        "x": "x east easting",
        "y": "y north northing",
        "z": "z up height elevation elev altitude alt depth",
        "latitude": "latitude lat",
        "longitude": "longitude lon long lng",
    }.items()
    for word in words.split()
}
_METRES = {
    word: metres
    for metres, words in {
        1.0: "m metre metres meter meters",
        1e-3: "mm millimetres millimeters",
        1e-2: "cm centimetres centimeters",
        1e3: "km kilometres kilometers",
        0.3048: "ft feet foot",
        0.0254: "in inch inches",
    }.items()
    for word in words.split()
}
_SENSORS = {"sensor", "mic", "microphone", "hydrophone", "antenna", "element"}
_CHANNELS = {"channel", "chan", "ch", "id", "index", "number", "no"}
_NAMES = {"name", "station", "sta", "label", "code"}
_FILLERS = {"pos", "position", "coord", "coordinate", "offset", *_SENSORS}
_DEGREES = {"deg", "degree", "degrees", "wgs"}

UNIT_IN_PROSE = re.compile(
    rf"\b({'|'.join(x for x, size in _METRES.items() if size != 1 and x != 'in')}|wavelengths)\b",
    re.I,
)


class Heading(NamedTuple):
    """A column's meaning: x, y, z, latitude, longitude, channel, name, or "" if it has none."""

    meaning: str = ""
    is_understood: bool = False
    """False if the heading says more than is known, such as another unit."""
    metres: float | None = None
    """The size of its unit, if it names one."""
    sign: int = 1


def parse_heading(cell: str) -> Heading:
    """Reads such forms as 'X', 'x_mm', 'posX', 'Depth [ft]' and 'Latitude (deg)'."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=\b[xyz])(?=[A-Z])", " ", cell)
    words = re.findall(r"[^\W\d_]+", spaced.lower())
    axes = [word for word in words if word in _MEANINGS]
    if not axes:
        if words and set(words) <= _SENSORS | _CHANNELS | _NAMES:
            return Heading("name" if set(words) & _NAMES else "channel", True)
        return Heading()
    meanings = {_MEANINGS[word] for word in axes}
    meaning = _MEANINGS[axes[0]]
    rest = [word for word in words if word not in {*axes, *_FILLERS}]
    rest = rest[1:] if len(rest) > 1 and rest[0] == "in" else rest
    if meaning in ("latitude", "longitude"):
        return Heading(meaning, len(meanings) == 1 and set(rest) <= _DEGREES)
    metres = _METRES.get(" ".join(rest))
    is_understood = len(meanings) == 1 and (not rest or metres is not None)
    return Heading(meaning, is_understood, metres, -1 if "depth" in axes else 1)
