"""Solves long trials from their covariances, which fit in lanes where their snapshots would not.

The host chooses each trial's way, so that only a program that is needed is compiled.
"""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdoa.core.execution.batching import Window, map_blocks, map_trials
from jaxdoa.core.execution.compiling import is_transforming, tuned_jits
from jaxdoa.core.result import Estimate
from jaxdoa.estimators.contract import Method
from jaxdoa.estimators.detection.gaussianity import is_iid_gaussian, is_long
from jaxdoa.estimators.scaling import roughly_scaled

# With fewer snapshots for each sensor, passing covariances on costs more than it saves.
_SNAPSHOTS_A_SENSOR = 64
# Beyond this, or its inverse, a covariance in the user's units might not fit in single precision.
_LARGEST_SIZE = 1e12
_MOST_COPIED_BYTES = 2**26


def has_shortcut(data: Any, method: Method, options: Mapping[str, Any]) -> bool:
    """JAX's own arrays have none, since reading a result would stall the work on them."""
    (*batch, sensors, num_snapshots), is_on_host = data.shape, isinstance(data, np.ndarray)
    needs_snapshots = method.needs_snapshots or options.get("waveforms") or options.get("weights")
    if (
        needs_snapshots
        or not is_long(sensors, num_snapshots)
        or not is_on_host
        or is_transforming()
    ):
        return False
    return method.tests_plainness or (
        bool(batch) and num_snapshots >= _SNAPSHOTS_A_SENSOR * sensors
    )


def take_shortcut(
    snapshots: np.ndarray,
    method: Method,
    dtype: np.dtype,
    solve: Callable[[Any, int | None], Estimate],
) -> Estimate:
    """`solve(snapshots, None)` for one trial or a row of them, by `solve(covariances, length)`."""
    num_snapshots, is_batch = snapshots.shape[-1], snapshots.ndim > 2
    program = dtype, method.tests_plainness
    if method.tests_plainness:
        # The first trial is likely to be like the rest.
        covariance, is_enough = _summarise_one(program, snapshots[0] if is_batch else snapshots)
        if not is_enough:
            return solve(snapshots, None)
        if not is_batch:
            return solve(covariance, num_snapshots)
    summarise = partial(_summarise_many, program)
    covariances, is_enough = jax.device_get(map_blocks(summarise, snapshots, never_pads=True))
    found, others = solve(covariances, num_snapshots), np.flatnonzero(~is_enough)
    if not len(others):
        return found
    found, most = jax.tree.map(np.array, found), max(1, _MOST_COPIED_BYTES // snapshots[0].nbytes)
    for rows in np.split(others, range(most, len(others), most)):
        again = solve(snapshots[rows], None)
        for whole, part in zip(jax.tree.leaves(found), jax.tree.leaves(again), strict=True):
            whole[rows] = part
    return jax.device_put(found)


def _summarise(program: tuple[np.dtype, bool], snapshots: Array | Window) -> tuple[Array, Array]:
    """Each trial's covariance, and whether that is enough. If not, NaN stops the solver."""
    dtype, tests_plainness = program

    def summary(raw: Any) -> tuple[Array, Array]:
        trial = roughly_scaled(raw.astype(dtype))
        size = trial.unit * jnp.sqrt(trial.levels.mean())
        is_enough = jnp.maximum(size, 1 / size) < _LARGEST_SIZE
        is_enough &= is_iid_gaussian(trial) if tests_plainness else True
        # Silence and NaN get the same status either way.
        is_enough |= ~(size > 0)
        return trial.covariance * jnp.where(is_enough, trial.unit**2, jnp.nan), is_enough

    with jax.default_matmul_precision("highest"):
        if not isinstance(snapshots, Window):
            return summary(snapshots)
        return map_trials(summary, lambda same: same, snapshots, prod(snapshots.shape[1:]))


_summarise_one, _summarise_many = tuned_jits(_summarise)
