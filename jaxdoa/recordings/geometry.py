"""Reads where the sensors are: a table, acoular's XML, StationXML or FDSN station text."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from jaxtyping import Float

from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import MAX_SENSORS, SensorArray
from jaxdoa.recordings.formats import existing_file, import_extra, reading
from jaxdoa.recordings.formats.stations import read_stations
from jaxdoa.recordings.tables.cells import LARGEST_FILE_BYTES
from jaxdoa.recordings.tables.sensors import Sensors, read_sensors

_STATION_TEXT = re.compile(rb"\W*#\s*network\s*\|.*\|\s*starttime\s*\|\s*endtime\s", re.I)
# Two digits of rounding, in positions that were typed.
_OFF_RING_SHARE_OF_RADIUS = 0.02


class Geometry(NamedTuple):
    """Sensors in the order of their channels."""

    positions: Float[np.ndarray, "n 3"]
    """In metres. From latitude and longitude: x east, y north and z up."""
    names: tuple[str, ...] = ()
    origin: tuple[float, float] | None = None
    """The latitude and longitude of x = y = 0, if the file gave any: the middle of the sensors."""
    summary: str = ""
    """What was read, in one line."""


def read_geometry(path: str | Path) -> Geometry:
    """All the sensors in a table, a workbook, acoular's XML, StationXML or FDSN station text."""
    return geometry_of(listed_sensors(path), str(path))


def listed_sensors(path: str | Path) -> Sensors:
    """The sensors as the file gives them, before any are chosen."""
    path = existing_file(path)
    if path.stat().st_size > LARGEST_FILE_BYTES:
        raise InputError(f"{path} is too large to be a geometry: is it the recording?")
    with reading(path, "a geometry"):
        if path.suffix.lower() == ".xml":
            sensors = _from_xml(path)
        elif _STATION_TEXT.match(path.read_bytes()[:1000]):
            sensors = read_stations(path, is_xml=False)
        else:
            sensors = read_sensors(path)
    if not np.isfinite(sensors.places).all():
        raise InputError(f"{path} has a position that is not a finite number.")
    if sensors.is_on_earth and (np.abs(sensors.places[:, :2]) > (90, 360)).any():
        raise InputError(
            f"{path} has a latitude beyond 90 degrees or a longitude beyond 360. Are the two "
            "swapped, or is one marked as not available?"
        )
    return sensors


def _from_xml(path: Path) -> Sensors:
    root = ElementTree.parse(path).getroot()
    if root.tag.endswith("FDSNStationXML"):
        return read_stations(path, is_xml=True)
    if points := [[float(x.attrib[axis]) for axis in "xyz"] for x in root.iter("pos")]:
        return Sensors(np.array(points))
    raise InputError(f"{path} has neither acoular's <pos> elements nor StationXML's stations.")


def geometry_of(sensors: Sensors, file: str, rows: Sequence[int] | None = None) -> Geometry:
    """Only these rows, with x = y = 0 at their own middle if they are on the globe."""
    rows = list(range(len(sensors.places)) if rows is None else rows)
    positions, origin = sensors.places[rows], None
    if sensors.is_on_earth:
        latitudes, longitudes, heights = positions.T
        longitude = np.angle(np.exp(1j * np.deg2rad(longitudes)).mean(), deg=True)
        origin = float(latitudes.mean()), float(longitude)
        positions = np.column_stack([*metres_from(origin, latitudes, longitudes, file), heights])
    summary = f"{_shape(positions)}, read in {sensors.unit}, {sensors.order}"
    if sensors.ignored:
        summary += f"; not used: {', '.join(sensors.ignored)}"
    names = tuple(sensors.names[row] for row in rows if sensors.names)
    return Geometry(positions, names, origin, summary)


def _shape(positions: np.ndarray) -> str:
    count, distinct = len(positions), np.unique(positions, axis=0)
    if len(distinct) == 1:
        return f"{count} sensor{'s' * (count > 1)} at one point"
    if len(distinct) > MAX_SENSORS:
        return f"{count} sensors"
    array = SensorArray(distinct)
    radii = np.linalg.norm(distinct - distinct.mean(axis=0), axis=1)
    shape = ("on a line", "in a plane", "in a volume")[len(array.principal_axes) - 1]
    # The corners of every rectangle lie on a circle.
    is_round = len(distinct) > 4 and np.ptp(radii) < _OFF_RING_SHARE_OF_RADIUS * radii.mean()
    if shape == "in a plane" and is_round:
        shape = "on a ring"
    across = np.format_float_positional(array.aperture, 4, fractional=False, trim="-")
    return f"{count} sensors {shape}, {across} m across"


def metres_from(
    origin: tuple[float, float], latitudes: np.ndarray, longitudes: np.ndarray, file: str
) -> tuple[np.ndarray, np.ndarray]:
    """East and north, keeping distances and bearings from `origin` on the WGS 84 ellipsoid."""
    pyproj = import_extra("pyproj", "geo", f"Reading the latitudes in {file}")
    project = pyproj.Proj(proj="aeqd", lat_0=origin[0], lon_0=origin[1], ellps="WGS84")
    return project(longitudes, latitudes)
