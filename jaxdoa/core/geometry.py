"""Where the sensors are, and the conventions for angles."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Complex, Float

from jaxdoa.core.errors import InputError, is_integer
from jaxdoa.core.matrices import phasor

MAX_SENSORS = 4096
LINE_CONVENTION = "degrees from the array's axis, 0 to 180; 90 is broadside"

# Positions are surveyed and typed with rounding: these are the departures still counted as none.
_OFF_LINE_SHARE_OF_APERTURE = 1e-3
_OFF_LATTICE_WAVELENGTHS = 1e-3


def plane_wave_phases(offsets: Float[Array, " n"], cosines: Float[Array, " z"]) -> Array:
    """A sensor nearer the source hears it sooner, which a forward FFT shows as a phase lead."""
    return 2 * jnp.pi * offsets[:, None] * cosines


def steering(offsets: Float[Array, " n"], cosines: Float[Array, " z"]) -> Complex[Array, "n z"]:
    """The response of sensors at `offsets` wavelengths along a line to sources at `cosines`."""
    return phasor(plane_wave_phases(offsets, cosines))


class SensorArray:
    """Sensor positions, one row a channel, and the wavelength in the same unit.

    `positions` has shape (N,), (N, 2) or (N, 3). Positions of shape (N,) lie along x, and may be
    traced by JAX, to differentiate a bound.

    >>> SensorArray([0.0, 2.0, 4.0], wavelength=4.0).offsets
    array([0. , 0.5, 1. ])
    """

    def __init__(self, positions: Any, wavelength: float = 1.0) -> None:
        if not isinstance(wavelength, int | float | np.number | np.ndarray | Array) or not (
            np.ndim(wavelength) == 0 and np.isrealobj(wavelength) and 0 < wavelength < np.inf
        ):
            raise InputError(f"The wavelength must be one positive number, not {wavelength!r}.")
        self.wavelength = float(wavelength)
        self.is_traced = isinstance(positions, jax.core.Tracer)
        if self.is_traced and positions.ndim != 1:
            raise InputError("Positions that JAX traces must have shape (N,).")
        self.positions: Any = positions if self.is_traced else _checked_positions(positions)

    @classmethod
    def uniform_line(
        cls, num_sensors: int, spacing: float = 0.5, wavelength: float = 1.0
    ) -> "SensorArray":
        """Evenly spaced sensors along x, the first at the origin."""
        return cls(np.arange(num_sensors) * spacing, wavelength)

    def __len__(self) -> int:
        return len(self.positions)

    def __repr__(self) -> str:
        return f"SensorArray({len(self)} sensors, wavelength={self.wavelength:g})"

    @cached_property
    def axis(self) -> Float[np.ndarray, " 3"]:
        """The line's unit vector: toward +x, or +y if it has no x part, or else +z."""
        if self.positions.ndim == 1:
            return np.array([1.0, 0.0, 0.0])
        centred = self.positions - self.positions.mean(axis=0)
        axis = np.linalg.svd(centred, full_matrices=False)[2][0]
        along = centred @ axis
        stray = np.linalg.norm(centred - np.outer(along, axis), axis=1)
        if stray.max() > _OFF_LINE_SHARE_OF_APERTURE * np.ptp(along):
            raise InputError(
                f"The sensors are not on one line: channel {stray.argmax()} is {stray.max():.3g} "
                "off it. Only line arrays are supported."
            )
        leading = axis[np.abs(axis) > _OFF_LINE_SHARE_OF_APERTURE][0]
        return np.pad(axis * np.sign(leading), (0, 3 - len(axis)))

    @property
    def offsets(self) -> Any:
        """Each sensor's distance along the axis from the origin, in wavelengths."""
        if self.positions.ndim == 1:
            return self.positions / self.wavelength
        return self.positions @ self.axis[: self.positions.shape[1]] / self.wavelength

    @cached_property
    def aperture(self) -> float:
        """The distance between the end sensors, in wavelengths."""
        return float(np.ptp(self.offsets))

    @cached_property
    def pitch(self) -> float | None:
        """The longest step, in wavelengths, of which every spacing is a multiple, if any."""
        offsets = self.offsets - self.offsets.min()
        gaps = np.diff(np.sort(offsets))
        shortest = gaps[gaps > _OFF_LINE_SHARE_OF_APERTURE * gaps.max()].min()
        for parts in range(1, 9):
            steps = np.round(gaps / (shortest / parts)).sum()
            pitch = self.aperture / steps
            if np.abs(offsets - pitch * np.round(offsets / pitch)).max() < _OFF_LATTICE_WAVELENGTHS:
                return float(pitch)
        return None

    @cached_property
    def is_uniform(self) -> bool:
        """Whether the sensors are evenly spaced, in any channel order."""
        even = np.linspace(self.offsets.min(), self.offsets.max(), len(self))
        return bool(np.abs(np.sort(self.offsets) - even).max() < _OFF_LATTICE_WAVELENGTHS)

    @cached_property
    def is_symmetric(self) -> bool:
        """Whether the array is its own mirror image about its centre."""
        along = np.sort(self.offsets)
        return bool(np.ptp(along + along[::-1]) < 2 * _OFF_LATTICE_WAVELENGTHS)

    def channels(self, numbers: Any, name: str) -> tuple[int, ...]:
        """`numbers` as distinct, rising channels of this array. `name` is for the error."""
        given = list(numbers) if isinstance(numbers, Iterable) else [numbers]
        if not all(is_integer(n) and 0 <= n < len(self) for n in given):
            raise InputError(f"{name} must list channels from 0 to {len(self) - 1}, not {numbers}.")
        return tuple(sorted({int(n) for n in given}))

    def steering(self, angles: ArrayLike) -> Complex[Array, "n z"]:
        """The response of each sensor to a unit source at each angle, in degrees from the axis."""
        cosines = jnp.cos(jnp.deg2rad(jnp.atleast_1d(jnp.asarray(angles, float))))
        return steering(jnp.asarray(self.offsets), cosines)


def _checked_positions(positions: Any) -> np.ndarray:
    try:
        checked = np.asarray(positions).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(f"Positions must be an array of real numbers: {error}") from error
    if checked.ndim == 2 and checked.shape[1] == 1:
        checked = checked[:, 0]
    if checked.ndim not in (1, 2) or checked.shape[1:] not in ((), (2,), (3,)):
        raise InputError(
            f"Positions must have shape (N,), (N, 2) or (N, 3), one row a sensor, not "
            f"{checked.shape}."
        )
    if not 2 <= len(checked) <= MAX_SENSORS:
        raise InputError(f"An array needs 2 to {MAX_SENSORS} sensors, not {len(checked)}.")
    if not np.isfinite(checked).all():
        raise InputError("Positions must be finite, but some are NaN or infinite.")
    if not np.ptp(checked, axis=0).any():
        raise InputError("All the sensors are in one place, so the array has no aperture.")
    checked.flags.writeable = False
    return checked
