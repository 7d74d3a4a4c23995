"""The options of the commands that work a frame at a time, and a vessel whose course is known."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Option, echo

from jaxdoa.core.errors import InputError
from jaxdoa.recordings import Recording, read_geometry
from jaxdoa.recordings.gps import Course, course_of, read_gps
from jaxdoa.recordings.matching import origin_of

_EAST = 90.0
_on_vessel = partial(Option, rich_help_panel="A known vessel")

Frame = Annotated[
    float | None,
    Option(metavar="S", help="Seconds in a frame. By default 200 / bandwidth, and at least 1."),
]
MaxGap = Annotated[
    float | None, Option(metavar="S", help="Silence that a track outlives: ten frames.")
]


class Vessel(NamedTuple):
    """A source's GPS track, and where the array lies."""

    gps: Annotated[
        Path | None, _on_vessel(metavar="FILE", help="A table of fixes, GPX or NMEA.")
    ] = None
    position: Annotated[
        tuple[float, float] | None,
        _on_vessel(metavar="LAT LON", help="Of the geometry's x = y = 0."),
    ] = None
    heading: Annotated[
        float | None, _on_vessel(metavar="DEG", help="Compass bearing of the geometry's +x.")
    ] = None
    vessel: Annotated[str | None, _on_vessel(metavar="MMSI", help="In an AIS file of several.")] = (
        None
    )

    def placed(self, geometry: Path) -> "PlacedVessel":
        """Checked against the geometry. One in latitude and longitude places the array itself."""
        if self.gps is None:
            if self != Vessel():
                raise InputError(
                    "--position, --heading and --vessel are for a track. Give --gps too."
                )
        elif read_geometry(geometry).origin:
            if (self.position, self.heading) != (None, None):
                raise InputError(
                    f"{geometry} places the array: leave out --position and --heading."
                )
        elif self.position is None or self.heading is None:
            raise InputError(
                "A track needs the array's place, as --position LAT LON, and the compass bearing "
                "of its +x axis, as --heading DEG: 90 if x is east."
            )
        heading = _EAST if self.heading is None else self.heading
        return PlacedVessel(self.gps, self.vessel, geometry.absolute(), self.position, heading)


class PlacedVessel(NamedTuple):
    """A source's GPS track, beside an array whose place is known."""

    gps: Path | None
    vessel: str | None
    geometry: Path
    position: tuple[float, float] | None
    """None if the geometry gives it, since it then depends on the sensors that are used."""
    heading: float

    def course(self, recording: Recording, positions: Any, speed: float) -> Course | None:
        """As the array hears it. None without a track."""
        if not (self.gps and (origin := self.position or origin_of(recording, self.geometry))):
            return None
        track = read_gps(self.gps, self.vessel)
        course = course_of(
            track, recording, positions, origin=origin, heading=self.heading, speed=speed
        )
        echo(course.summary, err=True)
        return course
