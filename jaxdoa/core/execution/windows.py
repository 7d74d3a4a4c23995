"""A block of a batch on the host, in a buffer whose shape does not depend on the batch's length."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxdoa.core.execution.devices import by_trial

_ALIGNMENT_BYTES = 64


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Window:
    """Room for a batch of `shape` in a flat buffer, or an equal part of it on each device."""

    flat: Array
    span: Array
    """On each device: where in the buffer its trials start, and how many there are."""
    shape: tuple[int, ...] = field(metadata={"static": True})


def rows(trials: Array | Window, start: Array | int, count: int) -> Array:
    """`count` trials from `start` on."""
    if not isinstance(trials, Window):
        return lax.dynamic_slice_in_dim(trials, start, count)
    size = prod(trials.shape[1:])
    flat = lax.dynamic_slice_in_dim(trials.flat, trials.span[0] + start * size, count * size)
    return flat.reshape(count, *trials.shape[1:])


def window(trials: np.ndarray, parts: list[range], room: int, reach: int) -> Window:
    """Each of `parts` on a device of its own, with room for `room` trials.

    `reach` trials are read at once, even from a part that has fewer.
    """
    flats, offsets = zip(*(_buffer(trials, part, room, reach) for part in parts), strict=True)
    span: Any = np.array([*zip(offsets, map(len, parts), strict=True)], np.int32).ravel()
    shape = (len(parts) * room, *trials.shape[1:])
    if len(parts) == 1:
        return Window(flats[0], span, shape)
    sharding = by_trial()
    shards = jax.device_put(list(flats), list(sharding.mesh.devices))
    flat = jax.make_array_from_single_device_arrays((sum(map(len, flats)),), sharding, shards)
    return Window(flat, span, shape)


def _buffer(trials: np.ndarray, part: range, room: int, reach: int) -> tuple[np.ndarray, int]:
    """An aligned view that holds `part`, or failing that a copy, and where `part` starts in it."""
    dtype, size = jax.dtypes.canonicalize_dtype(trials.dtype), prod(trials.shape[1:])
    line = _ALIGNMENT_BYTES // dtype.itemsize
    length = (-(-room * size // line) + 1) * line
    if trials.flags.c_contiguous and trials.dtype == dtype:
        flat, start = trials.reshape(-1), part.start * size
        # JAX reads in place only from an aligned address, and a view must lie within the array.
        early = flat.ctypes.data % _ALIGNMENT_BYTES // flat.itemsize
        first = min(start, len(flat) - length)
        first -= (early + first) % line
        if first >= 0 and start + max(reach, len(part)) * size <= first + length:
            return flat[first : first + length], start - first
    # The room that is never written costs no memory.
    padded, given = aligned_empty((length,), dtype), trials[part.start : part.stop]
    padded[: given.size].reshape(given.shape)[...] = given
    return padded, 0


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.empty`, at an address from which JAX reads in place."""
    spare = np.empty(prod(shape) * dtype.itemsize + _ALIGNMENT_BYTES, np.uint8)
    return np.ndarray(shape, dtype, spare, -spare.ctypes.data % _ALIGNMENT_BYTES)
