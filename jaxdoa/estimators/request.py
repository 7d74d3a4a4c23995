"""Checks of what `estimate` is asked to find: how many sources, where, and how precisely."""

from numbers import Real
from typing import Any

import numpy as np

from jaxdoa.core.described import require_covered
from jaxdoa.core.errors import InputError, is_integer
from jaxdoa.core.geometry import MAX_DENSE_SENSORS, MAX_SENSORS, SensorArray
from jaxdoa.core.grids import Search
from jaxdoa.estimators.checks import rectangular
from jaxdoa.estimators.contract import Method
from jaxdoa.estimators.published.grid import DEGREES

MAX_SOURCES = 64
_LEAST_APERTURE = 0.005
_POINTS_IN_A_NARROW_BEAM = 4


def checked_count(num_sources: Any, name: str, method: Method, array: SensorArray) -> Any:
    """The number of sources, if the method can find that many. None if it is to count them."""
    if method.needs_line and not array.is_line:
        raise InputError(f"{name} needs sensors on one line, and these are not. Try selfcal.")
    if method.needs_uniform_line and not array.is_uniform:
        raise InputError(
            f"{name} needs evenly spaced sensors on a line, and these are not. Try music."
        )
    largest = method.max_sensors or (MAX_SENSORS if method.is_thin else MAX_DENSE_SENSORS)
    if len(array) > largest:
        raise InputError(
            f"{name} takes at most {largest} sensors, not {len(array)}. Use fewer, or "
            "try cbf or music."
        )
    if method.needs_uniform_line and not array.is_ideal:
        raise InputError(
            f"{name} needs identical, uncoupled sensors, and these have a response of their own. "
            "Try music."
        )
    if num_sources is None:
        if method.counts:
            return None
        raise InputError(f"{name} cannot count the sources. Give num_sources, or use auto.")
    if not is_integer(num_sources) or num_sources < 1:
        raise InputError(f"num_sources must be a whole number, 1 or more, not {num_sources!r}.")
    most = min(method.max_sources(array), MAX_SOURCES)
    if num_sources > most:
        raise InputError(
            f"Too many sources: with these {len(array)} sensors {name} finds at most {most}, "
            f"not {num_sources}."
        )
    return int(num_sources)


def checked_search(
    array: SensorArray, grid: Any, elevation: Any, sector: Any, slowness: Any, ranges: Any
) -> Search:
    """Where to search, in a form that can be hashed."""
    if array.is_traced:
        raise InputError("Estimators need fixed positions: make the SensorArray outside jit.")
    if array.is_line and (elevation is not False or slowness):
        raise InputError("A line of sensors measures one angle, so no elevation and no slowness.")
    if not isinstance(elevation, bool):
        if not isinstance(elevation, Real) or not abs(float(elevation)) < 90:
            raise InputError(f"elevation must be True, False or degrees, not {elevation!r}.")
        elevation = float(elevation)
    if slowness and elevation is not False:
        raise InputError("Elevation and slowness cannot be told apart: search for one of them.")
    if array.aperture < _LEAST_APERTURE:
        raise InputError(
            f"The array is only {array.aperture:.2g} wavelengths long, too short to show a "
            "direction. Are positions and wavelength in the same unit?"
        )
    if grid is DEGREES and np.deg2rad(array.aperture) > 1:
        # A beam is narrower than the papers' grid, and a source could hide between its points.
        grid = _POINTS_IN_A_NARROW_BEAM
    most = 180 if array.is_line else 360
    if not (is_integer(grid) and grid >= 2):
        angles = rectangular(grid, "grid")
        usable = angles.ndim == 1 and len(angles) >= 3 and angles.dtype.kind in "iuf"
        usable = usable and elevation is not True and not slowness
        if not (
            usable and angles[0] >= 0 and angles[-1] <= most and (angles[1:] > angles[:-1]).all()
        ):
            raise InputError(
                "grid must be a number of points for each beamwidth, 2 or more, or, when one angle "
                f"is searched, at least three rising angles between 0 and {most} degrees."
            )
    grid = int(grid) if is_integer(grid) else tuple(angles.tolist())
    if sector is None and isinstance(grid, tuple) and grid[-1] - grid[0] < 0.9 * most:
        sector = grid[0], grid[-1]
    sector = _within_coverage(checked_sector(sector, array), elevation, slowness, array)
    return Search(
        grid, elevation, sector, bool(slowness), _checked_ranges(ranges, grid, slowness, array)
    )


def require_distant(name: str, method: Method, ranges: Any) -> None:
    """Refuse ranges to a method that can only search angles."""
    if ranges is not None and (method.needs_uniform_line or method.needs_line):
        raise InputError(f"{name} takes every source to be distant. For ranges, try music or sbl.")


def calibrating(name: str, ranges: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The options. Gains can take up a range as well as a direction, so `auto` then holds them."""
    holds = name == "auto" and ranges is not None and "trusted" not in options
    return {"calibrate": False} | options if holds else options


def _checked_ranges(ranges: Any, grid: Any, slowness: Any, array: SensorArray) -> Any:
    if ranges is None:
        return None
    ends = rectangular(ranges, "ranges")
    if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not 0 < ends[0] < ends[1]:
        raise InputError(f"ranges must be the nearest and the furthest, above 0, not {ranges!r}.")
    array.require_positions()
    if slowness or not isinstance(grid, int):
        raise InputError(
            "With ranges, leave out slowness and a grid of angles. A sector is allowed."
        )
    return float(ends[0]), float(ends[1])


def _within_coverage(sector: Any, elevation: Any, slowness: Any, array: SensorArray) -> Any:
    """The sector, which by default is all that a table covers."""
    if slowness and array.elements is not None:
        raise InputError("A pattern or a table is for one speed, so leave out slowness.")
    span, (low, high) = array.coverage.azimuths, array.coverage.elevations
    if array.coverage.frequencies and array.is_table:
        require_covered(array.coverage, array.frequency, array.frequency)
    if low == high if elevation is True else not (array.is_line or low <= elevation <= high):
        covered = f"only {low:g}°" if low == high else f"{low:g}° to {high:g}°"
        raise InputError(f"The table does not cover that elevation: it has {covered}.")
    if span is None or (array.is_line and span[0] <= 0 and span[1] >= 180):
        return sector
    if sector is None:
        return (max(span[0], 0), min(span[1], 180)) if array.is_line else span
    if (sector[0] - span[0]) % 360 + sector[1] - sector[0] > span[1] - span[0] + 1e-6:
        raise InputError(
            f"The table covers {span[0]:g}° to {span[1]:g}°, and not the sector from "
            f"{sector[0]:g}° to {sector[1] % 360:g}°."
        )
    return sector


def checked_sector(sector: Any, array: SensorArray) -> tuple[float, float] | None:
    """Its first and last angle, of which the last is the larger."""
    if sector is None:
        return None
    ends = rectangular(sector, "sector")
    if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not 0 < abs(ends[1] - ends[0]) <= 360:
        raise InputError(f"sector must be two different angles in degrees, not {sector!r}.")
    first, last = ends.tolist()
    if array.is_line and not 0 <= first < last <= 180:
        raise InputError(f"On a line, a sector rises from 0 to at most 180, unlike {sector!r}.")
    return first, first + ((last - first) % 360 or 360)


def checked_dtype(dtype: Any) -> np.dtype:
    """The working precision."""
    for known in map(np.dtype, ("complex64", "complex128")):
        if dtype in (known.name, known.type) or (isinstance(dtype, np.dtype) and dtype == known):
            return known
    raise InputError(f"dtype must be 'complex64' or 'complex128', not {dtype!r}.")
