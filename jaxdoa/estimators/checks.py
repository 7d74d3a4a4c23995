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
from jaxdoa.estimators.contract import Method

MAX_SOURCES = 64


def checked_snapshots(snapshots: Any, array: SensorArray) -> Any:
    """The snapshots as an array of shape (..., sensors, snapshots)."""
    if not isinstance(array, SensorArray):
        raise InputError(f"The array must be a jaxdoa.SensorArray, not {type(array).__name__}.")
    if not isinstance(snapshots, jax.Array):
        try:
            snapshots = np.asarray(snapshots)
        except ValueError as error:
            raise InputError(f"The snapshots are not a rectangular array: {error}") from error
    shape, sensors = snapshots.shape, len(array)
    if snapshots.dtype.kind != "c":
        raise InputError(
            f"Snapshots must be complex, not {snapshots.dtype}. Real samples cannot tell an angle "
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
    if shape[-1] == sensors and _is_covariance(snapshots):
        raise InputError(
            "These snapshots are a Hermitian matrix, so they look like a covariance. Pass the "
            "snapshots themselves, or call jaxdoa.estimate_from_covariance."
        )
    return snapshots


def _is_covariance(square: Any) -> bool:
    if isinstance(square, jax.core.Tracer):
        return False
    first = np.asarray(square).reshape(-1, *square.shape[-2:])[0]
    return bool(np.abs(first - first.conj().T).max() < 1e-5 * np.abs(first).max())


def checked_count(num_sources: Any, name: str, method: Method, array: SensorArray) -> int:
    """The number of sources, if the method can find that many with this array."""
    if method.needs_uniform_line and not array.is_uniform:
        raise InputError(f"{name} needs evenly spaced sensors, and these are not. Try music.")
    if not is_integer(num_sources) or num_sources < 1:
        raise InputError(f"num_sources must be a whole number, 1 or more, not {num_sources!r}.")
    most = min(method.max_sources(array), MAX_SOURCES)
    if num_sources > most:
        raise InputError(
            f"Too many sources: with these {len(array)} sensors {name} finds at most {most}, "
            f"not {num_sources}."
        )
    return int(num_sources)


def checked_grid(grid: Any) -> int | tuple[float, ...]:
    """Points for each beamwidth, or rising angles, in a form that can be hashed."""
    if is_integer(grid) and grid >= 2:
        return int(grid)
    angles = np.asarray(grid)
    usable = angles.ndim == 1 and len(angles) >= 3 and angles.dtype.kind in "iuf"
    if not (usable and angles[0] >= 0 and angles[-1] <= 180 and (np.diff(angles) > 0).all()):
        raise InputError(
            "grid must be a number of points for each beamwidth, 2 or more, or at least three "
            "rising angles between 0 and 180 degrees."
        )
    return tuple(angles.tolist())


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
    static, traced = {}, {}
    for key, value in sorted(options.items()):
        if key not in defaults:
            raise unknown_name(f"keyword for {name}:", key, [*defaults, "grid", "dtype"])
        value = _checked_option(key, value, defaults[key], array)
        is_number = isinstance(value, float | np.floating | np.ndarray | jax.Array)
        (traced if is_number else static)[key] = value
    return tuple(static.items()), traced


def _checked_option(key: str, value: Any, default: Any, array: SensorArray) -> Any:
    """An option takes the kind of value that its default is."""
    if key == "trusted":
        return array.channels(value, "trusted")
    if isinstance(default, bool):
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"{key} must be True or False, not {value!r}.")
        return bool(value)
    if isinstance(default, int):
        least = min(default, 1)
        if not is_integer(value) or value < least:
            raise InputError(f"{key} must be a whole number, {least} or more, not {value!r}.")
        return int(value)
    if isinstance(default, float) and not isinstance(value, jax.Array):
        if not isinstance(value, Real) or not 0 <= float(value) < np.inf:
            raise InputError(f"{key} must be a number, 0 or more, not {value!r}.")
        return float(value)
    return tuple(value) if isinstance(value, list) else value
