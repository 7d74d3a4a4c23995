"""The options that `track` and `calibrate` share: frames, and a vessel whose course is known."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from jaxdoa.core.errors import InputError
from jaxdoa.recordings import Recording, read_geometry
from jaxdoa.recordings.gps import Course, course_of, read_gps

_PANEL = "A known vessel"

Frame = Annotated[
    float | None,
    Option(metavar="S", help="Seconds in a frame. By default 200 / bandwidth, and at least 1."),
]
Gps = Annotated[
    Path | None,
    Option(metavar="FILE", help="A table of time, latitude, longitude.", rich_help_panel=_PANEL),
]
Position = Annotated[
    tuple[float, float] | None,
    Option(metavar="LAT LON", help="Of the geometry's x = y = 0.", rich_help_panel=_PANEL),
]
Heading = Annotated[
    float | None,
    Option(metavar="DEG", help="Compass bearing of the geometry's +x.", rich_help_panel=_PANEL),
]
Vessel = Annotated[
    str | None, Option(metavar="MMSI", help="In an AIS file of several.", rich_help_panel=_PANEL)
]


def read_course(
    gps: Path | None,
    position: tuple[float, float] | None,
    heading: float | None,
    vessel: str | None,
    geometry: Path,
    recording: Recording,
    positions: Any,
    speed: float,
) -> Course | None:
    """A geometry in latitude and longitude gives its own position and heading."""
    if gps is None:
        if (position, heading, vessel) != (None, None, None):
            raise InputError("--position, --heading and --vessel are for a track. Give --gps too.")
        return None
    if origin := read_geometry(geometry).origin:
        if (position, heading) != (None, None):
            raise InputError(f"{geometry} places the array: leave out --position and --heading.")
        position, heading = origin, 90.0
    if position is None or heading is None:
        raise InputError(
            "A track needs the array's place, as --position LAT LON, and the compass bearing of "
            "its +x axis, as --heading DEG: 90 if x is east."
        )
    track = read_gps(gps, vessel)
    return course_of(track, recording, positions, origin=position, heading=heading, speed=speed)
