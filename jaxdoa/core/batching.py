"""Runs a function of one trial over a batch, in chunks that suit the device."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdoa.core.lanes import vmap_last

# XLA's CPU compiler unrolls shorter inner loops instead of vectorising them.
LANES = 64
# A trial whose largest matrix is above this keeps a CPU's vector units busy on its own.
_LANE_ELEMENTS = 320
_ACCELERATOR_CHUNK_ELEMENTS = 2**25
_FEWEST_LANES = 12
_CACHED_ELEMENTS = 2**16
_BLOCK_BYTES = 2**25
_MOST_BLOCK_TRIALS = 2048
_ALIGNMENT_BYTES = 64
_LARGEST_BLOCK_BYTES = 2**26


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Window:
    """A batch that starts at `offset` in a flat buffer."""

    flat: Array
    offset: Array
    shape: tuple[int, ...] = field(metadata={"static": True})


def _rows(trials: Array | Window, start: Array | int, count: int) -> Array:
    if not isinstance(trials, Window):
        return lax.dynamic_slice_in_dim(trials, start, count)
    size = prod(trials.shape[1:])
    rows = lax.dynamic_slice_in_dim(trials.flat, trials.offset + start * size, count * size)
    return rows.reshape(count, *trials.shape[1:])


def map_trials(
    prepare: Callable[[Array], Any],
    solve: Callable[[Any], Any],
    trials: Array | Window,
    elements: int,
) -> Any:
    """`solve(prepare(trial))` for each trial along the first axis, in bounded memory.

    `prepare` reads the raw data and is always mapped with the batch first, as the data lie.
    `elements` is the size of the largest matrix that `solve` works on for one trial.
    """
    count, samples = trials.shape[0], prod(trials.shape[1:])

    def prepare_one(index: Array) -> Any:
        return prepare(_rows(trials, index, 1)[0])

    def in_lanes(start: Array | int) -> Any:
        size = min(count, LANES)
        if size * samples <= _CACHED_ELEMENTS:
            prepared = jax.vmap(prepare)(_rows(trials, start, size))
        else:
            prepared = lax.map(prepare_one, start + jnp.arange(size))
        filled = (
            jax.tree.map(lambda x: x[np.arange(LANES) % size], prepared)
            if size < LANES
            else prepared
        )
        solved = vmap_last(solve)(jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), filled))
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0)[:size], solved)

    if jax.default_backend() != "cpu":
        size = min(count, max(1, _ACCELERATOR_CHUNK_ELEMENTS // max(elements, samples)))
        whole = jax.vmap(lambda trial: solve(prepare(trial)))
        return _map_chunks(lambda start: whole(_rows(trials, start, size)), count, size)
    if elements > _LANE_ELEMENTS or count < _FEWEST_LANES:
        return lax.map(lambda index: solve(prepare_one(index)), jnp.arange(count))
    return in_lanes(0) if count <= LANES else _map_chunks(in_lanes, count, LANES)


def _map_chunks(chunk_from: Callable[[Array], Any], count: int, size: int) -> Any:
    """The last chunk overlaps the one before it, so that no padded copy of the data is made."""
    shapes = jax.eval_shape(chunk_from := jax.jit(jax.checkpoint(chunk_from)), jnp.int32(0))

    def fill(chunk: Array, results: Any) -> Any:
        start = jnp.minimum(chunk * size, count - size).astype(jnp.int32)
        place = partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(place, results, chunk_from(start))

    empty = jax.tree.map(lambda x: jnp.zeros((count, *x.shape[1:]), x.dtype), shapes)
    return lax.fori_loop(0, -(-count // size), fill, empty)


def map_blocks(function: Callable[[Any], Any], trials: np.ndarray) -> Any:
    """`function` of a batch that lies on the host, sent to the device a block at a time.

    Memory is then bounded, and one compiled program serves any length.
    """
    count, trial_bytes = len(trials), trials[0].size * np.dtype(np.complex64).itemsize
    room = min(_BLOCK_BYTES, _MOST_BLOCK_TRIALS * trial_bytes)
    room = room if jax.default_backend() == "cpu" else 8 * _ACCELERATOR_CHUNK_ELEMENTS
    size = max(1, room // trial_bytes // LANES) * LANES
    size = min(size, max(1, max(room, _LARGEST_BLOCK_BYTES) // trial_bytes))
    if count <= size:
        return function(trials)
    if size > LANES and count < 16 * size:
        # The last block overlaps the one before, and the end ones are copied. Among few blocks,
        # that waste is worth a program of its own. A call costs about as much as a few trials.
        size = min(range(LANES, size + 1, LANES), key=lambda n: -(-count // n) * (n + 8) + n // 2)
    results = None
    for start in range(0, count, size):
        first = min(start, count - size)
        block = jax.tree.map(np.asarray, function(_window(trials, first, size)))
        if start == 0:
            results = jax.tree.map(lambda x: np.empty((count, *x.shape[1:]), x.dtype), block)
        for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(block), strict=True):
            whole[first : first + size] = part
    return jax.device_put(results)


def _window(trials: np.ndarray, first: int, count: int) -> np.ndarray | Window:
    """JAX reads host memory in place only from an aligned address, so start a little early."""
    if not trials.flags.c_contiguous:
        return trials[first : first + count]
    flat, slack = trials.reshape(-1), _ALIGNMENT_BYTES // trials.itemsize
    start, length = first * trials[0].size, min(count * trials[0].size + slack, trials.size)
    early = flat[start:].ctypes.data % _ALIGNMENT_BYTES // trials.itemsize
    begin = min(max(start - early, 0), flat.size - length)
    offset: Any = np.int32(start - begin)
    return Window(flat[begin : begin + length], offset, (count, *trials.shape[1:]))  # type: ignore[arg-type]
