"""A vessel's GPS or AIS track, and the direction from which an array should hear it."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import SensorArray
from jaxdoa.recordings.formats import existing_file, reading
from jaxdoa.recordings.formats.receivers import read_gpx, read_nmea
from jaxdoa.recordings.geometry import metres_from
from jaxdoa.recordings.recording import Recording, checked_positive
from jaxdoa.recordings.tables.cells import LARGEST_FILE_BYTES
from jaxdoa.recordings.tables.fixes import Fixes, read_fixes

_EARTH_RADIUS_METRES = 6.371e6
# Nothing that stays near the Earth is faster.
_ESCAPE_METRES_PER_SECOND = 11_200
_LONGEST_GAP_SECONDS = 600
_FURTHEST_METRES = 1e6


class GpsTrack(NamedTuple):
    """Fixes in order of time."""

    name: str
    times: Float[np.ndarray, " t"]
    """Seconds since 1970, in UTC."""
    latitudes: Float[np.ndarray, " t"]
    longitudes: Float[np.ndarray, " t"]
    warnings: tuple[str, ...] = ()

    @property
    def summary(self) -> str:
        """What was read, in one line."""
        latitude, longitude = self.latitudes[0], self.longitudes[0]
        return (
            f"{len(self.times)} fixes from {_span(*self.times[[0, -1]])}, starting at "
            f"{abs(latitude):.4f} {'S' if latitude < 0 else 'N'}, "
            f"{abs(longitude):.4f} {'W' if longitude < 0 else 'E'}"
        )


class Course(NamedTuple):
    """Where a source is heard from, along the geometry's x and y, as time passes."""

    times: Float[np.ndarray, " t"]
    """Seconds after the recording's start at which the sound from each fix arrives."""
    places: Float[np.ndarray, "t 2"]
    """Metres from the array's middle."""
    summary: str = ""
    """What was read of the track, in one line."""
    warnings: tuple[str, ...] = ()

    def azimuths(self, times: Any) -> np.ndarray:
        """Degrees anticlockwise from +x. NaN outside the track, and in gaps of over ten minutes."""
        x, y = (np.interp(times, self.times, part, np.nan, np.nan) for part in self.places.T)
        after = np.clip(np.searchsorted(self.times, times), 1, len(self.times) - 1)
        is_known = self.times[after] - self.times[after - 1] <= _LONGEST_GAP_SECONDS
        return np.where(is_known, np.rad2deg(np.arctan2(y, x)) % 360, np.nan)


def read_gps(path: str | Path, vessel: str | None = None) -> GpsTrack:
    """A table, a workbook, GPX or an NMEA log. `vessel` is an MMSI or name, if it holds several."""
    path = existing_file(path)
    if path.stat().st_size > LARGEST_FILE_BYTES:
        raise InputError(f"{path} is over 64 MB. Cut it down to one vessel, or to the right day.")
    with reading(path, "a track"):
        fixes, warnings = _reader(path)(path, vessel)
    if not (np.abs(fixes[:, 1:]) <= (90, 360)).all():
        raise InputError(f"{path} has a latitude beyond 90 or a longitude beyond 360.")
    # Receivers without a fix write zeros.
    fixes = np.unique(fixes[fixes[:, 1:].any(axis=1)], axis=0)
    distinct = np.unique(fixes[:, 0], return_index=True)[1]
    if len(distinct) < len(fixes) and not (fixes[:, 0] % 60).any():
        raise InputError(f"{path} has several places for one minute: its seconds were lost.")
    if len(distinct) < 2:
        raise InputError(f"{path} needs at least two fixes.")
    fixes, strays = _without_strays(path, fixes[distinct])
    times, latitudes, longitudes = fixes.T
    return GpsTrack(str(path), times, latitudes, longitudes, warnings + strays)


def _reader(path: Path) -> Callable[[Path, str | None], Fixes]:
    if path.suffix.lower() == ".gpx":
        return read_gpx
    with path.open("rb") as file:
        # NMEA logs have no usual ending.
        is_nmea = re.search(rb"(?m)(^|\s)[$!][A-Z]{5},", file.read(4096))
    return read_nmea if is_nmea or path.suffix.lower() == ".nmea" else read_fixes


def _without_strays(path: Path, fixes: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Leaves out each fix that nothing could reach from either neighbour, and says so."""
    is_stray = np.pad(_leaps(fixes), 1, constant_values=True)
    is_stray = is_stray[1:] & is_stray[:-1]
    kept = fixes[~is_stray]
    if len(kept) < 2 or _leaps(kept).any():
        at = _leaps(fixes).argmax()
        raise InputError(
            f"{path} leaps further than anything travels, from {_span(*fixes[at : at + 2, 0])}. "
            "Is a row damaged, or are several vessels mixed?"
        )
    if not is_stray.any():
        return kept, ()
    return kept, (
        f"{path} has fixes too far from their neighbours, first at {_span(fixes[is_stray][0, 0])}. "
        f"{is_stray.sum()} of {len(fixes)} are left out.",
    )


def _leaps(fixes: np.ndarray) -> np.ndarray:
    """Whether each step is impossibly fast, allowing for times rounded to the second."""
    latitudes, longitudes = np.deg2rad(fixes[:, 1:].T)
    points = np.cos(latitudes) * np.exp(1j * longitudes), np.sin(latitudes)
    chords = _EARTH_RADIUS_METRES * np.linalg.norm(np.diff(points), axis=0)
    return chords > _ESCAPE_METRES_PER_SECOND * (np.diff(fixes[:, 0]) + 1)


def course_of(
    track: GpsTrack,
    recording: Recording,
    positions: Any,
    *,
    origin: tuple[float, float],
    heading: float,
    speed: float,
) -> Course:
    """The track as the array hears it, allowing for the time that the waves take.

    Args:
        track: From `read_gps`.
        recording: With its start time.
        positions: The sensors, in metres.
        origin: The latitude and longitude of x = y = 0.
        heading: The compass bearing of +x, from true north: 90 if x is east.
        speed: Of the waves, in metres a second.
    """
    if recording.start_time is None:
        raise InputError(f"{recording.name} does not say when it began. Give --start-time.")
    if not (abs(origin[0]) <= 90 and abs(origin[1]) <= 360):
        raise InputError(f"The array's position is a latitude, then a longitude, not {origin}.")
    if not 0 <= heading <= 360:
        raise InputError(f"The heading must be 0 to 360, not {heading:g}. In AIS, 511 means none.")
    east, north = metres_from(origin, track.latitudes, track.longitudes, track.name)
    places = (east + 1j * north) * np.exp(1j * np.deg2rad(heading - 90))
    places -= SensorArray(positions).coordinates.mean(axis=0) @ [1, 1j, 0]
    if not (nearest := np.abs(places).min()) < _FURTHEST_METRES:
        raise InputError(
            f"{track.name} comes no nearer to the array than {nearest / 1000:.0f} km. Are latitude "
            "and longitude swapped, there or in --position?"
        )
    start = recording.start_time.timestamp()
    arrivals = track.times - start + np.abs(places) / checked_positive(speed, "The speed")
    order = np.argsort(arrivals)
    places = np.column_stack([places.real, places.imag])
    course = Course(arrivals[order], places[order], track.summary, track.warnings)
    middles = (course.times[1:] + course.times[:-1]) / 2
    if np.isnan(course.azimuths(np.clip(middles, 0, recording.duration))).all():
        raise InputError(
            f"{track.name}, from {_span(*track.times[[0, -1]])}, has no fixes during the "
            f"recording, from {_span(start, start + recording.duration)}. Check the time zones."
        )
    return course


def _span(*ends: float) -> str:
    return " to ".join(f"{datetime.fromtimestamp(x, UTC):%Y-%m-%d %H:%M:%S} UTC" for x in ends)
