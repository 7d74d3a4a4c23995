"""`estimate`: one call for every method and any batch."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdoa.core.errors import InputError
from jaxdoa.core.execution.batching import Window, map_blocks, map_trials
from jaxdoa.core.execution.compiling import is_transforming, tuned_jits
from jaxdoa.core.execution.devices import stays_in_place
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.grids import prepare_search
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.result import Estimate
from jaxdoa.estimators.checks import checked_covariance, checked_snapshots
from jaxdoa.estimators.contract import Method, Trial
from jaxdoa.estimators.options import split_options
from jaxdoa.estimators.report import report
from jaxdoa.estimators.request import (
    calibrating,
    checked_count,
    checked_dtype,
    checked_search,
    require_distant,
)
from jaxdoa.estimators.scaling import from_covariance, from_snapshots
from jaxdoa.estimators.shortcut import has_shortcut, take_shortcut
from jaxdoa.estimators.table import SHIPPED, find_method


def estimate(
    snapshots: Any,
    array: SensorArray,
    method: str = "auto",
    num_sources: int | None = None,
    **options: Any,
) -> Estimate:
    """Find the sources, their directions, and the state of the sensors.

    Args:
        snapshots: Complex, of shape (..., sensors, snapshots). Leading axes are a batch.
        array: The sensors' positions, in the order of the channels.
        method: A name from `jaxdoa.METHODS`.
        num_sources: How many sources to report. `auto` counts them if this is None.
        options: The method's own keywords, such as `trusted=[0]`, and any of these:
        sector: The first and last angle at which to report sources. Azimuths run anticlockwise.
            For `music` and `ml`, `num_sources` must count the sources outside it too.
        elevation: Off a line: True to search for it, or its known value in degrees. By default 0.
        slowness: True to search for the apparent speed across a level array, with the azimuth.
        ranges: The nearest and furthest range to search, from the array's centre, in the
            positions' unit. The second may be infinite.
        grid: Points to search for each beamwidth, or the angles themselves, in degrees.
        dtype: "complex64" or "complex128". If JAX's 64-bit mode is off, the second runs in a
            scope of its own and returns NumPy arrays.
    """
    return _run(checked_snapshots(snapshots, array), None, array, method, num_sources, **options)


def estimate_from_covariance(
    covariance: Any,
    array: SensorArray,
    num_snapshots: int,
    method: str = "auto",
    num_sources: int | None = None,
    **options: Any,
) -> Estimate:
    """As `estimate`, given the mean of y yᴴ over `num_snapshots` snapshots y."""
    covariance = checked_covariance(covariance, array, num_snapshots)
    if find_method(method).needs_snapshots or options.get("waveforms"):
        wanted = "waveforms=True" if options.get("waveforms") else method
        raise InputError(f"{wanted} needs the snapshots themselves: call jaxdoa.estimate.")
    return _run(covariance, int(num_snapshots), array, method, num_sources, **options)


class _Program(NamedTuple):
    """All that is compiled in."""

    method: Method
    num_sources: int | None
    options: tuple[tuple[str, Any], ...]
    covariance_length: int | None
    """The number of snapshots, if the data are covariances."""
    slowness: bool


def _run(
    data: Any,
    num_snapshots: int | None,
    array: SensorArray,
    name: str,
    num_sources: int | None,
    /,
    *,
    grid: Any = None,
    elevation: bool | float = False,
    sector: Any = None,
    slowness: bool = False,
    ranges: Any = None,
    dtype: Any = "complex64",
    **options: Any,
) -> Estimate:
    method = find_method(name)
    count = checked_count(num_sources, name, method, array)
    static, traced = split_options(calibrating(name, ranges, options), name, method, array)
    grid = method.grid if grid is None else grid
    require_distant(name, method, ranges)
    search = checked_search(array, grid, elevation, sector, slowness, ranges)
    dtype, is_in_place = checked_dtype(dtype), stays_in_place(data) or is_transforming()
    is_nested = data.ndim > 3 and not is_in_place
    rows = data.reshape(-1, *data.shape[-2:]) if is_nested else data

    def run() -> Estimate:
        manifold, *grid_points = prepare_search(array, search, dtype)

        def solve(given: Any, covariance_length: int | None) -> Estimate:
            program = _Program(method, count, static, covariance_length, search.slowness)
            if given.ndim == 2:
                return _estimate_one(program, manifold, traced, given)
            solve_many = partial(_estimate_many, program, manifold, traced)
            return solve_many(given) if is_in_place else map_blocks(solve_many, given)

        # A registered method may read the snapshots without saying so.
        if name in SHIPPED and has_shortcut(rows, method, options):
            found = take_shortcut(rows, method, dtype, solve)
        else:
            found = solve(rows, num_snapshots)
        found = _with_batch(found, data.shape[:-2]) if is_nested else found
        return with_grid(found, *grid_points)

    return in_precision(run, dtype, data)


def in_precision(run: Callable[[], Estimate], dtype: np.dtype, data: Any) -> Estimate:
    """`run()`, in JAX's 64-bit mode if `dtype` needs it."""
    if dtype == np.complex64 or jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        return run()
    if isinstance(data, jax.core.Tracer):
        raise InputError("Inside jit or grad, complex128 needs `jax.enable_x64(True)` outside.")
    with jax.enable_x64(True):
        return jax.device_get(run())


def _estimate(
    program: _Program, manifold: Manifold, traced: dict[str, Any], data: Array | Window
) -> Estimate:
    method, count = program.method, program.num_sources
    *batch, sensors, columns = data.shape
    options = dict(program.options) | {
        k: jnp.asarray(x, manifold.grid.dtype) for k, x in traced.items()
    }

    def prepare(raw: Array) -> Trial:
        raw = raw.astype(manifold.grid_steering.dtype)
        if program.covariance_length:
            return from_covariance(raw, program.covariance_length)
        return from_snapshots(raw, method.needs_snapshots)

    def solve(trial: Trial) -> Estimate:
        fit = method.solve(trial, manifold, count, **options)
        found = report(fit, trial, manifold, method.spectrum_is_power)
        return with_speeds(found) if program.slowness else found

    elements = _size_in_lanes(method, count, columns, manifold)
    # A GPU would otherwise multiply float32 with a 10-bit mantissa.
    with jax.default_matmul_precision("highest"):
        if not batch:
            return solve(prepare(data))  # type: ignore[arg-type]
        trials = data if isinstance(data, Window) else data.reshape(-1, sensors, columns)
        return _with_batch(map_trials(prepare, solve, trials, elements), batch)


def _size_in_lanes(
    method: Method, count: int | None, num_snapshots: int, manifold: Manifold
) -> int:
    """The elements of the largest matrix, or of one that would weigh on lanes as much."""
    sensors = manifold.num_sensors
    width = 3 * max(count or 0, sensors // 32) if method.is_thin else sensors
    # A method that counts reads the snapshots in a few rounds only, and not in every step.
    columns = num_snapshots // 2 if method.needs_snapshots else method.counts * num_snapshots // 12
    return max(sensors * max(width, columns), manifold.num_points // 3)


_estimate_one, _estimate_many = tuned_jits(_estimate)


def with_grid(found: Estimate, angles: Any, elevations: Any, ranges: Any) -> Estimate:
    return found._replace(grid=angles, grid_elevations=elevations, grid_ranges=ranges)


def with_speeds(found: Estimate) -> Estimate:
    """A wave that arrives from above or below crosses a level array faster than it travels."""
    return found._replace(speed_ratios=1 / jnp.cos(jnp.deg2rad(found.elevations)))


def _with_batch(found: Estimate, batch: Any) -> Estimate:
    return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), found)
