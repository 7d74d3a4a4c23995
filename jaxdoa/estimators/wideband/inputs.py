"""Checks of what a user passes to `estimate_wideband`."""

from functools import lru_cache
from numbers import Real
from typing import Any

import jax
import numpy as np

from jaxdoa.core.errors import InputError, is_integer
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.result import Estimate
from jaxdoa.estimators.detection.thresholds import default_slots
from jaxdoa.estimators.request import MAX_SOURCES

_MAX_BINS = 4096
_MAX_COVARIANCE_ELEMENTS = 2**24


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
    if len(hertz) > most_bins(shape[-2]):
        raise InputError(
            f"{len(hertz)} bins are too many for {shape[-2]} sensors: the limit is "
            f"{most_bins(shape[-2])}."
        )
    return hertz.astype(float)


def most_bins(num_sensors: int, elements: int = _MAX_COVARIANCE_ELEMENTS) -> int:
    """Whose covariances hold no more than so many `elements`."""
    return min(_MAX_BINS, elements // num_sensors**2)


def checked_width(width: Any) -> float:
    if not isinstance(width, Real) or not 0 <= float(width) < np.inf:
        raise InputError(f"bin_width must be a number of hertz, 0 or more, not {width!r}.")
    return float(width)


def at_frequency(array: SensorArray, frequency: float, speed: Any) -> SensorArray:
    """The same object for the same arguments, so that its grid is built once."""
    if not isinstance(speed, Real) or not 0 < float(speed) < np.inf:
        raise InputError(f"The speed must be a positive number, not {speed!r}.")
    if array.is_traced:
        raise InputError("Estimators need fixed positions: make the SensorArray outside jit.")
    if not array.is_ideal:
        return _described_array(array, float(frequency), float(speed))
    return _array(array.positions.tobytes(), len(array), float(speed) / frequency)


_described_array = lru_cache(maxsize=16)(SensorArray.at_frequency)


@lru_cache(maxsize=16)
def _array(positions: bytes, size: int, wavelength: float) -> SensorArray:
    return SensorArray(np.frombuffer(positions).reshape(size, -1), wavelength)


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
