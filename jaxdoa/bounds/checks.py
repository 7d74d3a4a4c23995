"""Checks of what a user passes for a bound. Traced values are checked for shape alone."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import SensorArray
from jaxdoa.models.noise import AlphaStable, Gaussian, NoiseLaw

# Wide enough for a covariance that was computed in float32.
_ROUNDING = 1e-5


def namespace(values: Any) -> Any:
    """NumPy for values that can be checked now, and JAX for those being traced."""
    return jnp if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(values)) else np


def numbers(value: Any, name: str, kinds: str = "iuf") -> Any:
    """`value` as an array of finite numbers of one of NumPy's `kinds`."""
    try:
        array = namespace(value).asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a rectangular array of numbers: {error}") from error
    if array.dtype.kind not in kinds:
        wanted = "numbers" if "c" in kinds else "real numbers" if "f" in kinds else "whole numbers"
        raise InputError(f"{name} must hold {wanted}, not {value!r:.60}.")
    if not array.size:
        raise InputError(f"{name} is empty.")
    require(array, np.isfinite, f"{name} must be finite, but holds NaN or infinity.")
    return array


def require(values: Any, holds: Callable[[np.ndarray], Any], message: str) -> None:
    if not isinstance(values, jax.core.Tracer) and not np.all(holds(values)):
        raise InputError(message)


def positive(value: Any, name: str) -> Any:
    array = numbers(value, name)
    require(array, lambda x: x > 0, f"{name} must be above 0.")
    return array


def within(name: str, value: Any, low: float, high: float, whole: bool = False) -> float:
    """`value` as one number from `low` to `high`."""
    number = numbers(value, name, "iu" if whole else "iuf")
    if number.ndim or not low <= number <= high:
        raise InputError(f"{name} must be one number from {low:g} to {high:g}, not {value!r}.")
    return float(number)


def checked_angles(angles: Any, is_line: bool) -> Any:
    angles = numbers(angles, "angles")
    message = "angles must lie from 0 to 180: they are degrees from the axis, and 90 is broadside."
    if is_line:
        require(angles, lambda x: (x >= 0) & (x <= 180), message)
    return angles if angles.ndim else angles[None]


def checked_elevations(elevations: Any, count: int, is_line: bool) -> Any:
    """None on a line. Otherwise the last axis holds one for all sources, or one for each."""
    if is_line:
        if elevations is not None:
            raise InputError("A line measures only the angle from its axis: leave out elevations.")
        return None
    elevations = numbers(0.0 if elevations is None else elevations, "elevations")
    require(elevations, lambda x: np.abs(x) <= 90, "elevations must lie from -90 to 90 degrees.")
    if elevations.shape[-1:] not in ((), (1,), (count,)):
        raise InputError(f"elevations must have shape (..., {count}), not {elevations.shape}.")
    return elevations if elevations.ndim else elevations[None]


def checked_ranges(ranges: Any, count: int, array: SensorArray) -> Any:
    """The last axis holds one for each source. Infinity is a distant one."""
    if ranges is None:
        return None
    array.require_positions()
    xp = namespace(ranges)
    ranges = xp.atleast_1d(xp.asarray(ranges))
    if ranges.dtype.kind not in "iuf" or ranges.shape[-1] not in (1, count):
        raise InputError(f"ranges must be numbers of shape (..., {count}), not {ranges!r:.60}.")
    require(ranges, lambda x: x > 0, "ranges must be above 0, or infinite for a distant source.")
    return xp.broadcast_to(ranges * 1.0, (*ranges.shape[:-1], count))


def checked_source_covariance(given: Any, count: int, model: str) -> Any:
    """One power for all, a power for each source, or matrices; always returned as matrices."""
    given = numbers(given, "source_covariance", "iufc")
    if given.shape in ((), (count,)):
        given = given * np.eye(count)
    if given.shape[-2:] != (count, count):
        raise InputError(
            f"For {count} angles, source_covariance must be one power, {count} powers, or of shape "
            f"(..., {count}, {count}), not {given.shape}. To sweep the power, pass "
            f"powers[:, None, None] * np.eye({count})."
        )
    if isinstance(given, jax.core.Tracer):
        return given
    powers = np.einsum("...ii->...i", given).real
    if (powers < 0).any():
        raise InputError("source_covariance holds a negative power. Powers are not in decibels.")
    scale = np.sqrt(np.where(powers > 0, powers, np.maximum(powers.max(), 1e-100)))
    correlation = given / (scale[..., None] * scale[..., None, :])
    if np.abs(correlation - correlation.conj().mT).max() > _ROUNDING:
        raise InputError("source_covariance must be Hermitian: equal to its conjugate transpose.")
    if np.abs(np.triu(correlation, 1)).max() <= _ROUNDING:
        return given
    if model == "uncorrelated":
        raise InputError("The sources are correlated, so use model='stochastic'.")
    if np.linalg.eigvalsh(correlation).min() < -_ROUNDING:
        raise InputError("source_covariance has a negative eigenvalue: a correlation is above 1.")
    return given


def checked_noise(noise: Any, sensors: int) -> Any:
    """The last axis holds one level, or one for each sensor."""
    noise = positive(noise, "noise")
    if noise.shape[-1:] not in ((), (1,), (sensors,)):
        raise InputError(
            f"The last axis of noise must hold one level or {sensors}, one a sensor, not "
            f"{noise.shape[-1]}. To sweep one level, pass noise[:, None]."
        )
    return noise if noise.ndim else noise[None]


def checked_gains(gains: Any, sensors: int) -> Any:
    gains = np.ones(sensors) if gains is None else numbers(gains, "gains", "iufc")
    if gains.shape[-1:] != (sensors,):
        raise InputError(f"gains must have shape (..., {sensors}), not {gains.shape}.")
    return gains


def checked_law(law: Any, model: str) -> NoiseLaw | None:
    """None for Gaussian noise."""
    if law is None or isinstance(law, Gaussian):
        return None
    if isinstance(law, AlphaStable):
        raise InputError("Alpha-stable noise has no density in closed form, so it has no bound.")
    if not isinstance(law, NoiseLaw):
        raise InputError(f"noise_law must be a StudentT or a GaussianMixture, not {law!r}.")
    if model != "deterministic":
        raise InputError(f"The bound in {type(law).__name__} noise needs model='deterministic'.")
    return law


def check_flags(**flags: Any) -> None:
    for name, flag in flags.items():
        if not isinstance(flag, bool | np.bool_):
            raise InputError(f"{name} must be True or False, not {flag!r}.")


def check_gain_options(unknown_gains: Any, fix_ramp: Any, trusted: Any, phase_std: Any) -> None:
    given = {"trusted": trusted, "fix_ramp": fix_ramp, "phase_std": phase_std is not None}
    for name, is_given in given.items():
        if is_given and not unknown_gains:
            raise InputError(f"{name} says what is known of unknown gains: set unknown_gains=True.")


def sweep_shape(shapes: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    """The shape to which the leading axes of the named arguments broadcast."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} over {shape}" for name, shape in shapes.items() if shape)
        raise InputError(f"These sweeps do not broadcast together: {listed}.") from None
