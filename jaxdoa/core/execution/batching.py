"""Runs a function of one trial over a batch, on every device, in chunks that suit them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from math import log, prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxprs_in_params

from jaxdoa.core.execution import devices
from jaxdoa.core.execution.lanes import vmap_last
from jaxdoa.core.execution.windows import Window, aligned_empty, rows, window

# XLA's CPU compiler unrolls shorter inner loops instead of vectorising them.
LANES = 64
# A trial whose largest matrix is above this keeps a CPU's vector units busy on its own.
_LANE_ELEMENTS = 1024
_FEWEST_LANES = 12
_CACHED_ELEMENTS = 2**16
_BLOCK_BYTES = 2**25
_MOST_BLOCK_TRIALS = 2048
_SHORT_BLOCK_TRIALS = 256
_LARGEST_BLOCK_BYTES = 2**26
# Copying so much takes about as long as two more calls.
_CHEAPLY_COPIED_BYTES = 2**21
_LARGEST_ACCELERATOR_BLOCK_BYTES = 2**29
# An accelerator's memory holds this many of a block, or of a chunk's largest value.
_ARRAYS_IN_MEMORY = 64
_PROBE_TRIALS = 2**16

_first_counts: dict[tuple[int, ...], int] = {}


def runs_in_lanes(count: int, elements: int) -> bool:
    """Whether `map_trials` solves such a batch `LANES` at a time."""
    return devices.is_on_cpu() and elements <= _LANE_ELEMENTS and count >= _FEWEST_LANES


def accelerator_block_bytes() -> int:
    """How much data an accelerator is given at a time."""
    return min(devices.memory_bytes() // _ARRAYS_IN_MEMORY, _LARGEST_ACCELERATOR_BLOCK_BYTES)


def map_trials(
    prepare: Callable[[Array], Any],
    solve: Callable[[Any], Any],
    trials: Array | Window,
    elements: int,
) -> Any:
    """`solve(prepare(trial))` for each trial along the first axis, in bounded memory.

    `prepare` reads the raw data and is always mapped with the batch first, as the data lie.
    `elements` is the size of the largest matrix that `solve` works on for one trial. Trials that
    lie on a mesh of devices are shared among them.
    """
    here = partial(_map_on_one_device, prepare, solve, elements)
    mesh = jax.typeof(jax.tree.leaves(trials)[0]).sharding.mesh
    if mesh.size <= 1 or mesh.manual_axes or trials.shape[0] % mesh.size:
        return here(trials)

    def on_share(share: Any) -> Any:
        shape = (trials.shape[0] // mesh.size, *trials.shape[1:])
        return here(replace(share, shape=shape) if isinstance(share, Window) else share)

    return devices.on_each_device(on_share, mesh, False)(trials)


def _map_on_one_device(
    prepare: Callable[[Array], Any],
    solve: Callable[[Any], Any],
    elements: int,
    trials: Array | Window,
) -> Any:
    room, samples = trials.shape[0], prod(trials.shape[1:])
    count: Any = trials.span[1] if isinstance(trials, Window) else room

    def prepare_one(index: Array) -> Any:
        return prepare(rows(trials, index, 1)[0])

    def in_lanes(start: Array | int) -> Any:
        size = min(room, LANES)
        if _rows_at_once(room, samples) == size:
            prepared = jax.vmap(prepare)(rows(trials, start, size))
        else:
            prepared = _map_each(lambda index: prepare_one(start + index), count, size)
        filled = jax.tree.map(lambda x: jnp.moveaxis(_filled(x, count, LANES), 0, -1), prepared)
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0)[:size], vmap_last(solve)(filled))

    if runs_in_lanes(room, elements):
        return in_lanes(0) if room <= LANES else _map_chunks(in_lanes, count, room, LANES)
    if devices.is_on_cpu():
        return _map_each(lambda index: solve(prepare_one(index)), count, room)
    together = jax.vmap(jax.jit(lambda trial: solve(prepare(trial))))
    chunks = -(-room // _most_together(together, rows(trials, 0, 1)))
    size = -(-room // chunks)
    return _map_chunks(
        lambda start: together(_filled(rows(trials, start, size), count, size)), count, room, size
    )


def _rows_at_once(room: int, samples: int) -> int:
    """The most trials that are read together. A CPU reads large ones singly, in its cache."""
    if not devices.is_on_cpu():
        return room
    return min(room, LANES) if min(room, LANES) * samples <= _CACHED_ELEMENTS else 1


def _filled(batch: Array, count: Array | int, size: int) -> Array:
    """`size` rows, with real trials in place of any past `count`, which might never settle."""
    if len(batch) < size:
        return batch[np.arange(size) % jnp.clip(count, 1, len(batch))]
    if isinstance(count, int):
        return batch
    is_real = (jnp.arange(size) < count).reshape(-1, *[1] * (batch.ndim - 1))
    return jnp.where(is_real, batch, batch[:1])


def _most_together(function: Callable[[Array], Any], example: Array) -> int:
    """How many trials an accelerator has room for, judged by the largest value that they need."""

    def sizes(jaxpr: Any) -> Iterator[int]:
        for step in jaxpr.eqns:
            yield from (v.aval.size * v.aval.dtype.itemsize for v in step.outvars)
            for inner in jaxprs_in_params(step.params):
                yield from sizes(inner)

    # Beside so many trials, the values that they share do not count.
    probe = jax.ShapeDtypeStruct((_PROBE_TRIALS, *example.shape[1:]), example.dtype)
    largest = max(sizes(jax.make_jaxpr(function)(probe).jaxpr))
    return max(1, devices.memory_bytes() // _ARRAYS_IN_MEMORY * _PROBE_TRIALS // largest)


def _map_each(function: Callable[[Array], Any], count: Array | int, room: int) -> Any:
    if isinstance(count, int):
        return lax.map(function, jnp.arange(room))

    def alone(index: Array) -> Any:
        return jax.tree.map(lambda x: x[None], function(index))

    return _map_chunks(alone, jnp.minimum(count, room), room, 1)


def _map_chunks(
    chunk_from: Callable[[Array], Any], count: Array | int, room: int, size: int
) -> Any:
    """The last chunk overlaps the one before it, so that no padded copy of the data is made."""
    shapes = jax.eval_shape(chunk_from := jax.jit(jax.checkpoint(chunk_from)), jnp.int32(0))

    def fill(chunk: Array, results: Any) -> Any:
        start = jnp.minimum(chunk * size, jnp.maximum(count - size, 0)).astype(jnp.int32)
        place = partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(place, results, chunk_from(start))

    empty = jax.tree.map(lambda x: jnp.zeros((room, *x.shape[1:]), x.dtype), shapes)
    return lax.fori_loop(0, -(-count // size), fill, empty)


def map_blocks(function: Callable[[Window], Any], trials: Any, never_pads: bool = False) -> Any:
    """`function` of a batch that lies on the host, sent to the devices a block at a time.

    Memory is then bounded, and on a CPU three compiled programs serve every length. A batch that
    is shorter than its block is copied. `never_pads` avoids that, but compiles for more lengths.
    """
    trials, available = np.asarray(trials), len(devices.local_devices())
    count, used = len(trials), available if len(trials) >= available else 1
    room = _block_room(-(-count // used), trials[0].size * np.dtype(np.complex64).itemsize)
    edge = 0
    if never_pads and devices.is_on_cpu():
        room = min(room, 4 ** int(log(max(count - 1, 1), 4)))
        # No aligned view reaches the array's ends, so each end is copied as a block of one trial.
        edge = int(count > 2 and room * trials[0].nbytes > _CHEAPLY_COPIED_BYTES)
    edges = sorted({0, *range(edge, count - edge, used * room), count - edge, count})

    def start(block: range) -> tuple[list[range], Any]:
        share = -(-len(block) // used)
        parts = [block[k * share : (k + 1) * share] for k in range(used)]
        return parts, function(window(trials, parts, room, _rows_at_once(room, trials[0].size)))

    if used == 1 and count <= room:
        return _trimmed(start(range(count))[1], count, (room, *trials.shape[1:]))
    results: Any = None
    started: Any = chain(map(start, map(range, edges, edges[1:])), [None])
    # The next block is under way while this one is read.
    for (parts, found), _ in pairwise(started):
        leaves, structure = jax.tree.flatten(found)
        results = results or [aligned_empty((count, *x.shape[1:]), x.dtype) for x in leaves]
        for whole, block in zip(results, map(np.asarray, leaves), strict=True):
            for k, part in enumerate(parts):
                whole[part.start : part.stop] = block[k * room :][: len(part)]
    return jax.tree.unflatten(structure, jax.device_put(results))


def _trimmed(found: Any, count: int, block_shape: tuple[int, ...]) -> Any:
    """A program cuts results quicker than the host, but is worth compiling for one length only."""
    if _first_counts.setdefault(block_shape, count) == count:
        return _first_rows(found, count)
    return jax.device_put(jax.tree.map(lambda x: np.asarray(x)[:count], found))


@partial(jax.jit, static_argnums=1)
def _first_rows(found: Any, count: int) -> Any:
    return jax.tree.map(lambda x: lax.slice_in_dim(x, 0, count), found)


def _block_room(count: int, trial_bytes: int) -> int:
    """One of a few sizes, since each is compiled. A CPU spends no time on the room left over."""
    if not devices.is_on_cpu():
        return min(1 << (count - 1).bit_length(), max(1, accelerator_block_bytes() // trial_bytes))
    most = max(1, min(_BLOCK_BYTES // trial_bytes, _MOST_BLOCK_TRIALS) // LANES) * LANES
    most = min(most, max(1, _LARGEST_BLOCK_BYTES // trial_bytes))
    return min([most, *(n for n in (_FEWEST_LANES - 1, _SHORT_BLOCK_TRIALS) if n >= count)])
