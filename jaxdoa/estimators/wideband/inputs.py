"""Checks of what a user passes to `estimate_wideband`, and the search that follows from it."""

from dataclasses import replace
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdoa.core.errors import InputError, is_integer
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.grids import MAX_GRID_POINTS, Prepared, Search, prepare_search
from jaxdoa.core.result import Estimate
from jaxdoa.estimators.checks import MAX_SOURCES
from jaxdoa.estimators.wideband.contract import bin_grids
from jaxdoa.estimators.wideband.fields import coherences

MAX_BINS = 4096
_FEWEST_POINTS = 64
_MOST_SLOTS_BY_DEFAULT = 8


def checked_frequencies(frequencies: Any, shape: tuple[int, ...]) -> np.ndarray:
    """One frequency for each bin of snapshots of this shape."""
    if len(shape) < 3:
        raise InputError(
            f"Wide-band snapshots must have shape (..., bins, sensors, snapshots), not {shape}."
        )
    if isinstance(frequencies, jax.core.Tracer):
        raise InputError("The frequencies set the grid, so they must be fixed outside jit.")
    hertz = np.asarray(frequencies)
    if hertz.shape != shape[-3:-2]:
        raise InputError(
            f"The snapshots have {shape[-3]} bins, but the frequencies have shape {hertz.shape}."
        )
    if hertz.dtype.kind not in "iuf" or not (np.isfinite(hertz) & (hertz > 0)).all():
        raise InputError("Frequencies must be positive numbers, in Hz. Leave out the bin at 0 Hz.")
    if len(hertz) > MAX_BINS:
        raise InputError(f"{len(hertz)} bins are too many: the limit is {MAX_BINS}.")
    return hertz.astype(float)


def at_frequency(array: SensorArray, frequency: float, speed: Any) -> SensorArray:
    """The same object for the same arguments, so that its grid is built once."""
    if not isinstance(speed, Real) or not 0 < float(speed) < np.inf:
        raise InputError(f"The speed must be a positive number, not {speed!r}.")
    if array.is_traced:
        raise InputError("Estimators need fixed positions: make the SensorArray outside jit.")
    return _array(array.positions.tobytes(), len(array), float(speed) / frequency)


@lru_cache(maxsize=16)
def _array(positions: bytes, size: int, wavelength: float) -> SensorArray:
    return SensorArray(np.frombuffer(positions).reshape(size, -1), wavelength)


@lru_cache(maxsize=16)
def prepare_band_search(array: SensorArray, search: Search, dtype: Any) -> Prepared:
    """A line's aliases differ from bin to bin, so all of its directions are searched."""
    if not array.is_line:
        return prepare_search(array, search, dtype)
    if isinstance(search.grid, int):
        size = np.clip(2 * array.aperture * search.grid, _FEWEST_POINTS, MAX_GRID_POINTS)
        angles = np.rad2deg(np.arccos(np.linspace(1, -1, int(size) + 1)))
        search = search._replace(grid=tuple(angles.tolist()))
    prepared = prepare_search(array, search, dtype)
    never: Any = np.array(np.inf, prepared.manifold.period.dtype)
    return prepared._replace(manifold=replace(prepared.manifold, period=never))


class Tables(NamedTuple):
    """What depends on the array and the bins, and not on the data."""

    grids: Any
    fields: Any


@lru_cache(maxsize=2)
def prepare_tables(
    array: SensorArray, search: Search, dtype: Any, ratios: tuple[float, ...], with_fields: bool
) -> Tables:
    """Kept for the next frame, which costs less to solve than this does to make."""
    manifold = prepare_band_search(array, search, dtype).manifold
    real = manifold.grid.dtype
    fields = coherences(array, np.array(ratios)).astype(real) if with_fields else None
    with jax.ensure_compile_time_eval():
        return Tables(jax.jit(bin_grids)(manifold, np.array(ratios, real)), jax.device_put(fields))


def checked_slots(options: dict[str, Any], count: int | None, array: SensorArray) -> int:
    """How many sources the result has room for."""
    most, limit = options.get("max_sources"), min(len(array) - 1, MAX_SOURCES)
    if most is None:
        return count or default_slots(len(array))
    if count is not None:
        raise InputError("Give num_sources or max_sources, not both.")
    if not is_integer(most) or not 1 <= most <= limit:
        raise InputError(f"max_sources must be a whole number from 1 to {limit}, not {most!r}.")
    return int(most)


def default_slots(num_sensors: int) -> int:
    """Half the sensors are left to measure the noise."""
    return min(num_sensors // 2, _MOST_SLOTS_BY_DEFAULT)


def check_false_alarm(rate: Any) -> None:
    """Refuse what is not a chance. A value inside the user's jit cannot be read."""
    if not (0 < float(rate) < 1 if isinstance(rate, Real) else isinstance(rate, jax.Array)):
        raise InputError(f"false_alarm is a chance between 0 and 1, not {rate!r}.")


def start_angles(start: Any, batch: tuple[int, ...], count: int) -> Any:
    """Shape (..., 2, sources): angles and elevations in degrees, NaN where none is given."""
    library = jax.numpy if isinstance(getattr(start, "angles", start), jax.core.Tracer) else np
    if isinstance(start, Estimate):
        angles, elevations = start.angles, start.elevations
    else:
        try:
            angles = library.atleast_1d(library.asarray([] if start is None else start, float))
        except (TypeError, ValueError) as error:
            raise InputError(f"start must be an Estimate or angles in degrees: {error}") from error
        elevations = angles * np.nan
    if angles.shape[:-1] not in ((), batch) or angles.shape[-1] > count:
        raise InputError(
            f"start has shape {angles.shape}, but there are {count} sources and a batch of {batch}."
        )
    given = library.stack([angles, elevations], axis=-2)
    missing = library.full((*given.shape[:-1], count - given.shape[-1]), np.nan)
    return library.broadcast_to(library.concatenate([given, missing], -1), (*batch, 2, count))
