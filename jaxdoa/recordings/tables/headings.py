"""What the heading of a column means."""

import re
from typing import NamedTuple


def _by_word(words: dict) -> dict:
    return {word: value for value, spelled in words.items() for word in spelled.split()}


_AXES = _by_word(
    {
        ("x", 1): "x east easting",
        ("x", -1): "west",
        ("y", 1): "y north northing",
        ("y", -1): "south",
        ("z", 1): "z up height elevation elev altitude alt höhe hoehe",
        ("z", -1): "depth down",
    }
)
_ON_EARTH = _by_word({"latitude": "latitude lat", "longitude": "longitude lon long lng"})
HEMISPHERES = {
    "latitude": _by_word({1: "n north", -1: "s south"}),
    "longitude": _by_word({1: "e east", -1: "w west"}),
}
METRES = {"m": 1.0, "mm": 1e-3, "cm": 1e-2, "km": 1e3, "µm": 1e-6, "ft": 0.3048, "in": 0.0254}
UNITS = _by_word(
    {
        "m": "m metre metres meter meters",
        "mm": "mm millimetre millimetres millimeter millimeters",
        "cm": "cm centimetre centimetres centimeter centimeters",
        "km": "km kilometre kilometres kilometer kilometers",
        "µm": "μm um micron microns micrometre micrometres micrometer micrometers",
        "ft": "ft feet foot ' ′",
        "in": "in inch inches \" ” ′′ ''",
    }
)
_DEGREES = {"deg", "degree", "degrees", "°", "decimal", "dd", "wgs", "84", "gps"}
_SENSORS = {"sensor", "mic", "microphone", "hydrophone", "antenna", "element", "point"}
_FILLERS = {"pos", "position", "coord", "coordinate", "offset", "asl", "msl", "amsl", *_SENSORS}
_NUMBERS = {"id", "index", "idx", "number", "no", "nr", "num", "#"}
_CHANNELS = {"channel", "chan", "ch"}
_RECORDERS = {"daq", "adc", "recorder", "recording", "audio", "wav", "input"}
_NAMES = {"name", "station", "sta", "label", "code"}
_SIDES = {"hemisphere", "hemi", "hem", "dir", "direction", "ref", "indicator"}
# Whatever else a heading says, these make it a remark or a measure of quality.
_ASIDES = _by_word(
    {
        True: "note notes comment comments remark remarks description error err std sigma sd "
        "uncertainty accuracy tolerance serial sn speed velocity vel acceleration acc accel"
    }
)


class Heading(NamedTuple):
    """A column's heading, and what it says."""

    words: frozenset[str]
    meaning: str = ""
    """x, y, z, latitude, longitude, hemisphere, channel, number, name, aside, or "" for none."""
    is_understood: bool = True
    """False if the heading says more than is known, such as another unit."""
    unit: str = ""
    """A key of `METRES`, if it names one."""
    sign: int = 1


def words_of(text: str) -> list[str]:
    """Words, numbers and symbols. Only brackets and punctuation are left out."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=\b[xyz])(?=[A-Z])", " ", text)
    return re.findall(r"[^\W\d_]+|\d+|^-|['′]+|[^\w\s()\[\]{}<>.,:/*-]", spaced.lower())


def parse_heading(cell: str) -> Heading:
    """Reads such forms as 'X', 'x_mm', 'posX', 'Depth [ft]', 'Latitude (°S)' and 'DAQ channel'."""
    words = words_of(re.sub(r"^'(.*)'$", r"\1", cell))
    said = frozenset(words)
    if said & _ASIDES.keys():
        return Heading(said, "aside")
    if said & _SIDES and said <= _SIDES | _ON_EARTH.keys() and said - {"dir", "direction", "ref"}:
        return Heading(said, "hemisphere")
    if re.fullmatch("(lat|long?)?(ns|sn|ew|we)(indicator)?", "".join(words)):
        return Heading(said, "hemisphere")
    if named := [_ON_EARTH[word] for word in words if word in _ON_EARTH]:
        signs = [HEMISPHERES[named[0]].get(x) for x in said - _DEGREES - _FILLERS - {"in"}]
        is_understood = len(named) == 1 and len(signs) <= 2 and signs.count(None) == 1
        return Heading(said, named[0], is_understood, sign=-1 if -1 in signs else 1)
    if axes := {_AXES[word] for word in words if word in _AXES}:
        # In 'z (depth)' the letter names the axis and the word its direction.
        axes = {_AXES[word] for word in said & _AXES.keys() - {"z"}} if "z" in said else axes
        rest = [word for word in words if word not in _AXES and word not in _FILLERS]
        rest = rest[1:] if len(rest) > 1 and rest[0] == "in" else rest
        meaning, sign = min(axes, default=("z", 1))
        unit = UNITS.get(" ".join(rest), "")
        is_one_axis = len(axes) <= 1 and (meaning == "z" or "z" not in said)
        return Heading(said, meaning, is_one_axis and bool(unit or not rest), unit, sign)
    if said and said <= _SENSORS | _NUMBERS | _CHANNELS | _RECORDERS | _NAMES:
        if said & _NAMES:
            return Heading(said, "name")
        if said & (_CHANNELS | {"input"}):
            return Heading(said, "channel")
        if not said & _RECORDERS:
            return Heading(said, "number")
    return Heading(said)
