"""Runs a function of one trial over a batch, in chunks that suit the device."""

from collections.abc import Callable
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
_BLOCK_BYTES = 2**22
_LARGEST_BLOCK_BYTES = 2**26


def map_trials(
    prepare: Callable[[Array], Any], solve: Callable[[Any], Any], trials: Array, elements: int
) -> Any:
    """`solve(prepare(trial))` for each trial along the first axis, in bounded memory.

    `prepare` reads the raw data and is always mapped with the batch first, as the data lie.
    `elements` is the size of the largest matrix that `solve` works on for one trial.
    """
    count = len(trials)

    def whole(trial: Array) -> Any:
        return solve(prepare(trial))

    def in_lanes(chunk: Array) -> Any:
        fits_cache = chunk.size <= _CACHED_ELEMENTS
        prepared = jax.vmap(prepare)(chunk) if fits_cache else lax.map(prepare, chunk)
        prepared = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), prepared)
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), vmap_last(solve)(prepared))

    if jax.default_backend() != "cpu":
        size = max(1, _ACCELERATOR_CHUNK_ELEMENTS // max(elements, trials[0].size))
        return _map_chunks(jax.vmap(whole), trials, min(size, count))
    if elements > _LANE_ELEMENTS or count < _FEWEST_LANES:
        return lax.map(whole, trials)
    if count < LANES:
        padded = trials[jnp.arange(LANES) % count]
        return jax.tree.map(lambda x: x[:count], in_lanes(padded))
    return _map_chunks(in_lanes, trials, LANES)


def _map_chunks(function: Callable[[Array], Any], trials: Array, size: int) -> Any:
    """The last chunk overlaps the one before it, so that no padded copy of the data is made."""
    count = len(trials)
    chunks = -(-count // size)
    shapes = jax.eval_shape(function := jax.jit(jax.checkpoint(function)), trials[:size])

    def fill(chunk: Array, results: Any) -> Any:
        start = jnp.minimum(chunk * size, count - size)
        done = function(lax.dynamic_slice_in_dim(trials, start, size))
        return jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, start, 0),
            results,
            done,
        )

    empty = jax.tree.map(lambda x: jnp.zeros((count, *x.shape[1:]), x.dtype), shapes)
    return lax.fori_loop(0, chunks, fill, empty)


def map_blocks(function: Callable[[Any], Any], trials: np.ndarray) -> Any:
    """`function` of a batch that lies on the host, sent to the device a block at a time.

    The copy then stays in the processor's cache, and one compiled program serves any length.
    """
    count, trial_bytes = len(trials), trials[0].size * np.dtype(np.complex64).itemsize
    room = _BLOCK_BYTES if jax.default_backend() == "cpu" else 8 * _ACCELERATOR_CHUNK_ELEMENTS
    size = max(1, room // trial_bytes // LANES) * LANES
    size = min(size, max(1, max(room, _LARGEST_BLOCK_BYTES) // trial_bytes))
    if count <= size:
        return function(trials)
    if (blocks := -(-count // size)) < 8:
        # The last block overlaps the one before. Among few blocks, that waste is worth evening out.
        size = min(size, -(-count // (blocks * LANES)) * LANES)
    results = None
    for start in range(0, count, size):
        first = min(start, count - size)
        block = jax.tree.map(np.asarray, function(trials[first : first + size]))
        results = results or jax.tree.map(lambda x: np.empty((count, *x.shape[1:]), x.dtype), block)
        for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(block), strict=True):
            whole[first : first + size] = part
    return jax.device_put(results)
