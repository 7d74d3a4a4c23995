"""Simulated snapshots, drawn from the model that the estimators and bounds assume."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.bounds.checks import checked_elevations, checked_ranges, namespace
from jaxdoa.core.angles import unit_vectors
from jaxdoa.core.errors import InputError, is_integer
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.matrices import adjoint
from jaxdoa.core.responses import Response, steering
from jaxdoa.models import gaussian
from jaxdoa.models.noise import Gaussian

_GAUSSIAN = Gaussian()


class Simulated(NamedTuple):
    """Simulated data, with a leading axis if `trials` was given."""

    snapshots: Complex[Array, "... sensors snapshots"]
    waveforms: Complex[Array, "... sources snapshots"]
    """Each source as a sensor of gain 1 at the origin hears it."""


class Scene(NamedTuple):
    """Everything about one trial except its waveforms and its samples of noise."""

    places: Float[Array, "n *d"]
    angles: Float[Array, " z"]
    source_covariance: Complex[Array, "z z"]
    gains: Complex[Array, " n"]
    noise: Float[Array, " n"]
    noise_law: Any
    elevations: Float[Array, " z"] | None = None
    """None on a line."""
    duty: Float[Array, " z"] | None = None
    noise_field: Complex[Array, "n n"] | None = None
    response: Response | None = None
    inverse_ranges: Float[Array, " z"] | None = None
    """In inverse wavelengths."""


def simulate(
    key: Array,
    array: SensorArray,
    angles: Any,
    *,
    num_snapshots: int,
    elevations: Any = None,
    ranges: Any = None,
    powers: Any = 1.0,
    noise: Any = 1.0,
    gains: Any = None,
    noise_law: Any = _GAUSSIAN,
    correlation: Any = 0.0,
    duty: Any = None,
    noise_field: Any = None,
    trials: int | None = None,
) -> Simulated:
    """Draw snapshots of circular Gaussian sources in noise.

    Args:
        key: A JAX random key. Each trial depends only on it and on the trial's index.
        array: The sensors.
        angles: Degrees from a line's axis, or else of azimuth, one for each source.
        num_snapshots: Snapshots in a trial.
        elevations: Degrees: one number, or one for each source. By default 0. A line takes none.
        ranges: From the array's centre, in the positions' unit: one, or one for each source. By
            default infinite. A near source's power is that at the centre.
        powers: The variance of the sources: one number, or one for each.
        noise: The variance at the sensors' output, after the gains: one number, or one for each.
            It multiplies the power of `noise_law`'s samples.
        gains: Each sensor's complex response. By default 1.
        noise_law: A law from `jaxdoa.models.noise`, or a pytree with `sample(key, shape)`.
        correlation: The correlation coefficient of each pair of sources, 1 if they are coherent,
            or the whole matrix of them.
        duty: Makes the sources trains of clicks, with the same mean power: the share of the
            snapshots in which they sound. One number, or one for each.
        noise_field: The covariance, before the gains, of further Gaussian noise that sensors share.
        trials: If given, the length of a leading batch axis.
    """
    sizes = {"num_snapshots": num_snapshots, "trials": 1 if trials is None else trials}
    for name, size in sizes.items():
        if not (is_integer(size) and size > 0):
            raise InputError(f"{name} must be a whole number, 1 or more, not {size!r}.")
    count, sensors = np.size(angles), len(array)
    powers = _each("powers", powers, count, "source", low=0)
    low, high = (0, 180) if array.is_line else (-np.inf, np.inf)
    elevations = checked_elevations(elevations, count, array.is_line)
    scene = Scene(
        array.places,
        _each("angles", angles, count, "source", low, high),
        source_covariance(powers, correlation),
        _each("gains", 1 if gains is None else gains, sensors, "sensor") + 0j,
        _each("noise", noise, sensors, "sensor", low=0),
        noise_law,
        None if array.is_line else _each("elevations", elevations.squeeze(), count, "source"),
        None if duty is None else _each("duty", duty, count, "source", 1e-6, 1),
        None if noise_field is None else _checked_field(noise_field, sensors),
        array.response,
        None
        if ranges is None
        else array.wavelength / checked_ranges(ranges, count, array).reshape(count),
    )
    return _simulate(key, scene, num_snapshots, trials)


def source_covariance(powers: Any, correlation: Any) -> Any:
    """The sources' covariance, from their powers and one coefficient or a matrix of them."""
    count, xp = len(powers), namespace(correlation)
    matrix = xp.asarray(correlation) + 0j
    if matrix.ndim == 0:
        above = xp.triu(xp.full((count, count), matrix), 1)
        matrix = xp.eye(count) + above + above.conj().T
    if matrix.shape != (count, count):
        raise InputError(f"correlation must be one number or a {count} x {count} matrix.")
    if xp is np and not (_is_covariance(matrix) and np.allclose(matrix.diagonal(), 1)):
        raise InputError(
            f"No {count} sources can have the correlation {correlation}: its matrix must be "
            "Hermitian and positive semidefinite, with ones on the diagonal."
        )
    return (powers[:, None] * powers) ** 0.5 * matrix


def draw_trial(key: Array, scene: Scene, num_snapshots: int) -> Simulated:
    """One trial. Scenes that differ only in their levels scale the same random numbers."""
    for_sources, for_noise, for_field, for_clicks = jax.random.split(key, 4)
    unit_sources = _GAUSSIAN.sample(for_sources, (len(scene.angles), num_snapshots))
    if scene.duty is not None:
        unit_sources *= _clicks(for_clicks, scene.duty, num_snapshots)
    unit_noise = scene.noise_law.sample(for_noise, (len(scene.places), num_snapshots))
    vectors = direction_vectors(scene.angles, scene.elevations)
    response = steering(scene.places, vectors, scene.response, scene.inverse_ranges)
    with jax.default_matmul_precision("highest"):
        waveforms = _square_root(scene.source_covariance) @ unit_sources
        signal = gaussian.mean(response, scene.gains, waveforms)
        if scene.noise_field is not None:
            unit_field = _GAUSSIAN.sample(for_field, unit_noise.shape)
            signal += gaussian.mean(_square_root(scene.noise_field), scene.gains, unit_field)
    return Simulated(signal + jnp.sqrt(scene.noise)[:, None] * unit_noise, waveforms)


def direction_vectors(angles: Array, elevations: Array | None) -> Float[Array, "*d z"]:
    """Directions in degrees as `steering` takes them. Without elevations, a line's cosines."""
    radians = jnp.deg2rad(angles)
    return (
        jnp.cos(radians) if elevations is None else unit_vectors(radians, jnp.deg2rad(elevations))
    )


@partial(jax.jit, static_argnums=(2, 3))
def _simulate(key: Array, scene: Scene, num_snapshots: int, trials: int | None) -> Simulated:
    def trial(index: Array | int) -> Simulated:
        return draw_trial(jax.random.fold_in(key, index), scene, num_snapshots)

    return trial(0) if trials is None else jax.vmap(trial)(jnp.arange(trials))


def _clicks(key: Array, duty: Float[Array, " z"], length: int) -> Float[Array, "z l"]:
    """Envelopes of mean power 1. The clicks are evenly spaced, so that no trial lacks its share."""
    duty = duty[:, None]
    cycles = jax.random.uniform(key, duty.shape) + duty * jnp.arange(length)
    return (cycles % 1 < duty) * duty**-0.5


def _square_root(covariance: Complex[Array, "z z"]) -> Complex[Array, "z z"]:
    """Not Cholesky's, which coherent sources would break. Scaled, so that weak sources survive."""
    scale = jnp.sqrt(covariance.diagonal().real)
    safe = jnp.where(scale > 0, scale, 1)
    values, vectors = jnp.linalg.eigh(covariance / jnp.outer(safe, safe))
    values = jnp.where(values > 8 * len(values) * jnp.finfo(values.dtype).eps, values, 0)
    return (scale[:, None] * vectors * jnp.sqrt(values)) @ adjoint(vectors)


def _is_covariance(matrix: np.ndarray) -> bool:
    if not np.isfinite(matrix).all():
        return False
    rounding = 1e-6 * np.abs(matrix.trace())
    is_hermitian = np.allclose(matrix, matrix.conj().T, atol=rounding)
    return is_hermitian and bool((np.linalg.eigvalsh(matrix) >= -rounding).all())


def _checked_field(covariance: Any, sensors: int) -> Any:
    xp = namespace(covariance)
    matrix = xp.asarray(covariance)
    fits = matrix.shape == (sensors, sensors) and matrix.dtype.kind in "iufc"
    if not fits or (xp is np and not _is_covariance(matrix)):
        raise InputError(
            f"noise_field must be a {sensors} x {sensors} matrix, Hermitian and positive "
            "semidefinite."
        )
    return matrix + 0j


def _each(
    name: str, given: Any, count: int, owner: str, low: float | None = None, high: float = np.inf
) -> Any:
    """One value for each source or sensor. Those with a `low` are real."""
    xp = namespace(given)
    values = xp.asarray(given)
    kinds = "iufc" if low is None else "iuf"
    if values.dtype.kind not in kinds or values.shape not in ((), (count,)):
        raise InputError(f"{name} must be one number or {count}, one a {owner}, not {given!r}.")
    if xp is np and not np.isfinite(values).all():
        raise InputError(f"{name} must be finite, not {given!r}.")
    if xp is np and low is not None and ((values < low) | (values > high)).any():
        raise InputError(f"{name} must lie between {low} and {high}, not {given!r}.")
    return xp.broadcast_to(values * 1.0, (count,))
