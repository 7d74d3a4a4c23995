"""`crb`: the Cramér-Rao bound of an array, over any sweep."""

from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdoa.bounds import checks, directions
from jaxdoa.bounds.fisher import check_size, efficiencies
from jaxdoa.bounds.pointwise import bound_at
from jaxdoa.bounds.precision import in_float64
from jaxdoa.bounds.result import Bound
from jaxdoa.bounds.unknowns import MODELS, POINT_RANKS, Parts, Point, Unknowns
from jaxdoa.core.errors import InputError, unknown_name
from jaxdoa.core.execution.batching import map_trials
from jaxdoa.core.geometry import SensorArray
from jaxdoa.models.noise import NoiseLaw


def crb(
    array: SensorArray,
    angles: Any,
    source_covariance: Any,
    noise: Any,
    num_snapshots: Any,
    model: str = "stochastic",
    *,
    elevations: Any = None,
    fix_elevations: bool = False,
    ranges: Any = None,
    gains: Any = None,
    unknown_gains: bool = False,
    trusted: Any = (),
    fix_ramp: bool = False,
    phase_std: Any = None,
    noise_law: NoiseLaw | None = None,
) -> Bound:
    """The least standard deviation with which any unbiased estimator can find each quantity.

    Each `...` below is a sweep, and they broadcast together. The arithmetic is float64 whatever
    JAX's setting, also under `jit`, `vmap` and `grad`.

    Args:
        array: The sensors. Their positions, wavelength and coupling may be traced.
        angles: Of shape (..., sources), in degrees from a line's axis, or else of azimuth.
        source_covariance: Of shape (..., sources, sources), at the origin of the positions; or one
            power for each source, or one for all. For "deterministic", the sample covariance.
        noise: The variance at a sensor's output. A number, or shape (..., 1), is one unknown
            level for all sensors. Shape (..., sensors) is an unknown level for each.
        num_snapshots: Of shape (...).
        model: Gaussian sources of unknown covariance ("stochastic") or known to be independent
            ("uncorrelated"), or unknown waveforms ("deterministic").
        elevations: Of shape (..., sources), in degrees, and unknown too. Without them the sources
            are known to lie at 0. A line takes none.
        fix_elevations: Whether the elevations are known even so.
        ranges: Of shape (..., sources), from the array's centre, and unknown too. Without them
            the sources are known to be distant.
        gains: The true complex gains, of shape (..., sensors). 1 by default.
        unknown_gains: Whether the gains and phases must be estimated too.
        trusted: The channels whose gains are known even so.
        fix_ramp: Whether the phases' tilt along the array is known even so.
        phase_std: A Gaussian prior on each unknown phase, in degrees, of shape (...).
        noise_law: A known `StudentT` or `GaussianMixture`, for the deterministic model. `noise`
            is then its squared scale, or the variance of its background.

    >>> crb(SensorArray.uniform_line(10), [110, 120], 10**0.5, 1.0, 30).std.round(3)
    array([0.241, 0.261])
    """
    if not isinstance(array, SensorArray):
        raise InputError(f"The array must be a jaxdoa.SensorArray, not {type(array).__name__}.")
    if not isinstance(model, str) or model not in MODELS:
        raise unknown_name("model", model, MODELS)
    sensors, trusted = len(array), array.channels(trusted, "trusted")
    checks.check_flags(
        unknown_gains=unknown_gains, fix_ramp=fix_ramp, fix_elevations=fix_elevations
    )
    checks.check_gain_options(unknown_gains, fix_ramp, trusted, phase_std)
    law = checks.checked_law(noise_law, model)
    angles = checks.checked_angles(angles, array.is_line)
    noise = checks.checked_noise(noise, sensors)
    uncertain = tuple(sorted({*range(sensors)} - {*trusted})) if unknown_gains else ()
    is_free = not fix_ramp and directions.ramp_is_free(array, trusted)
    ways = 1 if elevations is None or fix_elevations else 2
    unknowns = Unknowns(
        model,
        sensors,
        angles.shape[-1],
        noise.shape[-1],
        uncertain,
        is_free,
        ways,
        ranges is not None,
    )
    check_size(len(unknowns))
    points = Point(
        angles,
        checks.checked_source_covariance(source_covariance, unknowns.num_sources, model),
        noise,
        checks.checked_gains(gains, sensors),
        checks.positive(num_snapshots, "num_snapshots"),
        np.array(np.inf) if phase_std is None else checks.positive(phase_std, "phase_std"),  # type: ignore[arg-type]
        checks.checked_elevations(elevations, unknowns.num_sources, array.is_line),
        checks.checked_ranges(ranges, unknowns.num_sources, array),
    )
    sweep = checks.sweep_shape(_leading_shapes(points))

    def compute() -> Bound:
        ramps = directions.ramps(array, uncertain) if fix_ramp and uncertain else None
        return _sweep(directions.TracedArray.of(array), ramps, points, law, unknowns, sweep)

    bound = in_float64(compute)
    return bound._replace(causes=bound.causes.astype(np.int32))


def _widened(values: Any) -> Any:
    return values.astype(jnp.promote_types(values.dtype, jnp.float64))


def _leading_shapes(points: Point) -> dict[str, tuple[int, ...]]:
    fields = zip(Point._fields, points, POINT_RANKS, strict=True)
    return {name: x.shape[: x.ndim - rank] for name, x, rank in fields if x is not None}


@partial(jax.jit, static_argnums=(4, 5))
def _sweep(
    sensors: directions.TracedArray,
    ramps: Array | None,
    points: Point,
    law: NoiseLaw | None,
    unknowns: Unknowns,
    sweep: tuple[int, ...],
) -> Bound:
    sensors, ramps, points, law = jax.tree.map(_widened, (sensors, ramps, points, law))
    points = points._replace(source_covariance=points.source_covariance + 0j)
    on_mean, on_level = (1.0, 1.0) if law is None else efficiencies(law)
    weights = jnp.sqrt(unknowns.join(Parts(on_mean, on_mean, on_level, on_mean, on_mean)))
    fixed = None if ramps is None else jax.vmap(unknowns.on_phases)(ramps)
    if not sweep:
        return bound_at(sensors, fixed, points, weights, unknowns)

    # What is not swept stays out of the batch, and whatever depends on it alone is computed once.
    def gather(index: Array) -> dict[str, Array]:
        place = jnp.unravel_index(index, sweep)
        return {
            name: getattr(points, name)[tuple(map(jnp.mod, place[-len(shape) :], shape))]
            for name, shape in _leading_shapes(points).items()
            if shape
        }

    def solve(swept: dict[str, Array]) -> Bound:
        return bound_at(sensors, fixed, points._replace(**swept), weights, unknowns)

    elements = len(unknowns) * max(len(unknowns), unknowns.num_sensors * unknowns.num_sources)
    bound = map_trials(gather, solve, jnp.arange(prod(sweep)), elements)  # type: ignore[arg-type]
    return jax.tree.map(lambda x: x.reshape(*sweep, -1), bound)
