"""`estimate`: one call for every method and any batch."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdoa.core.batching import map_blocks, map_trials
from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.manifold import Manifold, build_manifold
from jaxdoa.core.result import Estimate
from jaxdoa.estimators import checks
from jaxdoa.estimators.contract import Method, Trial
from jaxdoa.estimators.report import from_snapshots, report
from jaxdoa.estimators.table import find_method


def estimate(
    snapshots: Any,
    array: SensorArray,
    method: str = "selfcal",
    num_sources: int | None = None,
    *,
    grid: Any = None,
    dtype: Any = "complex64",
    **options: Any,
) -> Estimate:
    """Find the directions of `num_sources` sources, and the state of the sensors.

    Args:
        snapshots: Complex, of shape (..., sensors, snapshots). Leading axes are a batch.
        array: The sensors' positions, in the order of the channels.
        method: A name from `jaxdoa.METHODS`.
        num_sources: How many sources to report.
        grid: Points to search for each beamwidth, or the angles themselves, in degrees.
        dtype: "complex64" or "complex128". If JAX's 64-bit mode is off, the second runs in a
            scope of its own and returns NumPy arrays.
        options: The method's own keywords, such as `trusted=[0]` or `waveforms=True`.
    """
    chosen = find_method(method)
    snapshots = checks.checked_snapshots(snapshots, array)
    count = checks.checked_count(num_sources, method, chosen, array)
    static, traced = checks.split_options(options, method, chosen, array)
    grid = chosen.grid if grid is None else checks.checked_grid(grid)
    dtype = checks.checked_dtype(dtype)

    def run() -> Estimate:
        manifold = build_manifold(array, grid, dtype)
        solve = partial(_estimate, manifold, traced, chosen, count, static)
        if snapshots.ndim == 2 or isinstance(snapshots, Array) or _is_tracing():
            found = solve(snapshots)
        else:
            found = map_blocks(solve, snapshots.reshape(-1, *snapshots.shape[-2:]))
            found = _with_batch(found, snapshots.shape[:-2]) if snapshots.ndim > 3 else found
        return found._replace(grid=manifold.angles)

    if dtype == np.complex64 or jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        return run()
    if isinstance(snapshots, jax.core.Tracer):
        raise InputError(
            "Inside jit or grad, complex128 needs `with jax.enable_x64(True)` outside."
        )
    with jax.enable_x64(True):
        return jax.device_get(run())


@partial(jax.jit, static_argnums=(2, 3, 4))
def _estimate(
    manifold: Manifold,
    traced: dict[str, Any],
    method: Method,
    num_sources: int,
    static: tuple[tuple[str, Any], ...],
    snapshots: Array,
) -> Estimate:
    *batch, sensors, length = snapshots.shape
    traced = jax.tree.map(lambda x: jnp.asarray(x, manifold.grid.dtype), traced)

    def prepare(raw: Array) -> Trial:
        return from_snapshots(raw.astype(manifold.grid_steering.dtype), method.needs_snapshots)

    def solve(trial: Trial) -> Estimate:
        fit = method.solve(trial, manifold, num_sources, **dict(static), **traced)
        return report(fit, trial, manifold, method.spectrum_is_power)

    columns = max(num_sources, sensors // 32) if method.is_thin else sensors
    elements = sensors * max(columns, length * method.needs_snapshots)
    # A GPU would otherwise multiply float32 with a 10-bit mantissa.
    with jax.default_matmul_precision("highest"):
        if not batch:
            return solve(prepare(snapshots))
        trials = snapshots.reshape(-1, sensors, length)
        return _with_batch(map_trials(prepare, solve, trials, elements), batch)


def _with_batch(found: Estimate, batch: Any) -> Estimate:
    return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), found)


def _is_tracing() -> bool:
    """Whether this call is inside the user's `jit`, where results cannot be read on the host."""
    return isinstance(jax.device_put(0), jax.core.Tracer)
