"""Checks of what a user passes to `estimate`, made before anything is compiled."""

import inspect
from collections.abc import Callable
from functools import cache
from numbers import Real
from typing import Any

import jax
import numpy as np

from jaxdoa.core.errors import InputError, is_integer, unknown_name
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.grids import Search
from jaxdoa.estimators.contract import Method
from jaxdoa.estimators.published.grid import DEGREES

MAX_SOURCES = 64
MAX_OPTION = 10**6
_LEAST_APERTURE = 0.005
_POINTS_IN_A_NARROW_BEAM = 4


def _as_array(data: Any, name: str, array: SensorArray) -> Any:
    if not isinstance(array, SensorArray):
        raise InputError(f"The array must be a jaxdoa.SensorArray, not {type(array).__name__}.")
    if isinstance(data, jax.Array):
        return data
    if np.ma.is_masked(data):
        raise InputError(f"Some of the {name} are masked. Fill them, or leave them out.")
    values = _rectangular(data, name)
    # JAX would read the bytes of a big-endian array as they lie.
    native = np.complex64 if values.itemsize == 8 else np.complex128
    return values.astype(native, copy=False) if values.dtype.kind == "c" else values


def _rectangular(data: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(data)
    except ValueError as error:
        raise InputError(f"The {name} must be a rectangular array: {error}") from error


def checked_covariance(covariance: Any, array: SensorArray, num_snapshots: Any) -> Any:
    """The covariance as an array of shape (..., sensors, sensors)."""
    covariance = _as_array(covariance, "covariance", array)
    if covariance.shape[-2:] != (len(array),) * 2 or covariance.size == 0:
        raise InputError(
            f"The array has {len(array)} positions, so the covariance must have shape "
            f"(..., {len(array)}, {len(array)}), not {covariance.shape}."
        )
    if covariance.dtype.kind != "c":
        raise InputError(f"The covariance must be complex, not {covariance.dtype}.")
    if not is_integer(num_snapshots) or num_snapshots < 1:
        raise InputError(f"num_snapshots must be a whole number, 1 or more, not {num_snapshots!r}.")
    if _asymmetry(covariance) > 1e-3:
        raise InputError("The covariance is not Hermitian. For snapshots, call jaxdoa.estimate.")
    return covariance


def checked_snapshots(snapshots: Any, array: SensorArray) -> Any:
    """The snapshots as an array of shape (..., sensors, snapshots)."""
    snapshots = _as_array(snapshots, "snapshots", array)
    shape, sensors = snapshots.shape, len(array)
    if snapshots.dtype.kind != "c" or _is_real_in_disguise(snapshots):
        raise InputError(
            "Snapshots must be complex, and these are real. Real samples cannot tell an angle "
            "from its mirror image: make snapshots from them with jaxdoa.recordings.narrowband."
        )
    if len(shape) < 2:
        raise InputError(
            f"Snapshots must have shape (..., sensors, snapshots), not {shape}. For a single "
            "snapshot, pass snapshot[:, None]."
        )
    if shape[-2] != sensors and shape[-1] == sensors:
        raise InputError(
            f"The snapshots have shape {shape}, with the {sensors} sensors on the last axis. They "
            "belong on the one before: pass snapshots.swapaxes(-1, -2)."
        )
    if shape[-2] != sensors:
        raise InputError(f"The array has {sensors} positions, but the data {shape[-2]} channels.")
    if 0 in shape:
        raise InputError(f"The snapshots are empty: their shape is {shape}.")
    if shape[-1] == sensors and _asymmetry(snapshots) < 1e-5:
        raise InputError(
            "These snapshots are a Hermitian matrix, so they look like a covariance. Pass the "
            "snapshots themselves, or call jaxdoa.estimate_from_covariance."
        )
    return snapshots


def _is_real_in_disguise(snapshots: Any) -> bool:
    """Whether the first trial is real samples cast to complex. A source at broadside is exempt."""
    if not isinstance(snapshots, np.ndarray) or snapshots.ndim < 2 or snapshots.size == 0:
        return False
    first = snapshots[(0,) * (snapshots.ndim - 2)]
    return (
        not first[:, -1].imag.any()
        and not first.imag.any()
        and bool((first != first[0]).any() and np.isfinite(first).all())
    )


def _asymmetry(squares: Any) -> float:
    """How far the first matrix is from Hermitian, for its size. NaN if that cannot be told."""
    if isinstance(squares, jax.core.Tracer):
        return np.nan
    first = np.asarray(squares).reshape(-1, *squares.shape[-2:])[0]
    with np.errstate(all="ignore"):
        return float(np.abs(first - first.conj().T).max() / np.abs(first).max())


def checked_count(num_sources: Any, name: str, method: Method, array: SensorArray) -> Any:
    """The number of sources, if the method can find that many. None if it is to count them."""
    if method.needs_line and not array.is_line:
        raise InputError(f"{name} needs sensors on one line, and these are not. Try selfcal.")
    if method.needs_uniform_line and not array.is_uniform:
        raise InputError(
            f"{name} needs evenly spaced sensors on a line, and these are not. Try music."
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
    array: SensorArray, grid: Any, elevation: Any, sector: Any, slowness: Any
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
        angles = _rectangular(grid, "grid")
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
    return Search(grid, elevation, checked_sector(sector, array), bool(slowness))


def checked_sector(sector: Any, array: SensorArray) -> tuple[float, float] | None:
    """Its first and last angle, of which the last is the larger."""
    if sector is None:
        return None
    ends = _rectangular(sector, "sector")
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


@cache
def option_defaults(solve: Callable[..., Any]) -> dict[str, Any]:
    """The options of a method, each with its default."""
    parameters = inspect.signature(solve).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def split_options(
    options: dict[str, Any], name: str, method: Method, array: SensorArray
) -> tuple[tuple[tuple[str, Any], ...], dict[str, Any]]:
    """The options that shape the compiled program, and the numbers that it takes as input."""
    defaults = option_defaults(method.solve)
    for key, default in defaults.items():
        if default is inspect.Parameter.empty and key not in options:
            raise InputError(f"{name} needs the keyword {key}.")
    static: dict[str, Any] = {}
    traced: dict[str, Any] = {}
    for key, value in sorted(options.items()):
        if key not in defaults:
            raise unknown_name(f"keyword for {name}:", key, [*defaults, "dtype", *Search._fields])
        value = _checked_option(key, value, defaults[key], array)
        is_number = isinstance(value, float | np.floating | np.ndarray | jax.Array)
        (traced if is_number else static)[key] = value
    return tuple(static.items()), traced


def _checked_option(key: str, value: Any, default: Any, array: SensorArray) -> Any:
    """An option takes the kind of value that its default is."""
    if key == "trusted":
        return array.channels(value, "trusted")
    if key == "false_alarm" and not (value is None and default is None):
        return checked_false_alarm(value)
    if isinstance(default, bool):
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"{key} must be True or False, not {value!r}.")
        return bool(value)
    if isinstance(default, int):
        least = min(default, 1)
        if not is_integer(value) or not least <= value <= MAX_OPTION:
            raise InputError(
                f"{key} must be a whole number from {least} to {MAX_OPTION}, not {value!r}."
            )
        return int(value)
    if isinstance(default, str) and not isinstance(value, str):
        raise InputError(f"{key} must be a name such as {default!r}, not {value!r}.")
    if isinstance(default, float):
        return _number(value, lambda x: 0 <= x < np.inf, f"{key} must be a number, 0 or more")
    return tuple(value) if isinstance(value, list) else value


def checked_false_alarm(rate: Any) -> Any:
    """The chance that noise is taken for a source."""
    return _number(rate, lambda x: 0 < x < 1, "false_alarm is a chance between 0 and 1")


def _number(value: Any, is_allowed: Callable[[float], bool], rule: str) -> Any:
    """A float, unless it is inside the user's jit and cannot be read."""
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        if isinstance(value, jax.core.Tracer):
            return value
        value = value.item()
    if not isinstance(value, Real) or not is_allowed(float(value)):
        raise InputError(f"{rule}, not {value!r}.")
    return float(value)
