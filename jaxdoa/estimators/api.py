"""`estimate`: one call for every method and any batch."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdoa.core.batching import map_trials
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
        return _estimate(snapshots, manifold, traced, chosen, count, static)

    if dtype == np.complex64 or jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        return run()
    if isinstance(snapshots, jax.core.Tracer):
        raise InputError(
            "Inside jit or grad, complex128 needs `with jax.enable_x64(True)` outside."
        )
    with jax.enable_x64(True):
        return jax.device_get(run())


@partial(jax.jit, static_argnums=(3, 4, 5))
def _estimate(
    snapshots: Array,
    manifold: Manifold,
    traced: dict[str, Any],
    method: Method,
    num_sources: int,
    static: tuple[tuple[str, Any], ...],
) -> Estimate:
    *batch, sensors, length = snapshots.shape
    traced = jax.tree.map(lambda x: jnp.asarray(x, manifold.grid.dtype), traced)

    def prepare(raw: Array) -> Trial:
        return from_snapshots(raw.astype(manifold.grid_steering.dtype))

    def solve(trial: Trial) -> Estimate:
        fit = method.solve(trial, manifold, num_sources, **dict(static), **traced)
        return report(fit, trial, manifold, method.spectrum_is_power)

    elements = sensors * max(sensors, length if method.needs_snapshots else 0)
    # A GPU would otherwise multiply float32 with a 10-bit mantissa.
    with jax.default_matmul_precision("highest"):
        if batch:
            found = map_trials(prepare, solve, snapshots.reshape(-1, sensors, length), elements)
            found = jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), found)
        else:
            found = solve(prepare(snapshots))
    return found._replace(grid=jnp.rad2deg(jnp.arccos(manifold.grid)))
