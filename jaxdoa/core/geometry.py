"""Where the sensors are."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Complex, Float

from jaxdoa.core.angles import AZIMUTH_CONVENTION, LINE_CONVENTION, unit_vectors
from jaxdoa.core.errors import InputError, is_integer
from jaxdoa.core.matrices import phasor

MAX_SENSORS = 4096
MAX_DENSE_SENSORS = 1024
"""For work on several matrices of sensors x sensors, which then stays under 1.5 GB."""

# Positions are surveyed and typed with rounding: these are the departures still counted as none.
_OFF_LINE_SHARE_OF_APERTURE = 1e-3
_OFF_LATTICE_WAVELENGTHS = 1e-3
# An array thinner than this, in wavelengths, cannot tell its two sides apart.
_FLAT = 0.05


def plane_wave_phases(places: Float[Array, "n *d"], vectors: Float[Array, "*d z"]) -> Array:
    """Phases at `places`, in wavelengths, for waves from `vectors`: on a line, offsets and cosines.

    A sensor nearer the source hears it sooner, which a forward FFT shows as a phase lead.
    """
    terms = 2 * jnp.pi * places[..., None] * vectors
    return terms if places.ndim == 1 else terms.sum(axis=1)


def steering(places: Float[Array, "n *d"], vectors: Float[Array, "*d z"]) -> Complex[Array, "n z"]:
    """The sensors' response to those waves."""
    return phasor(plane_wave_phases(places, vectors))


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
        return cls(np.arange(_count(num_sensors)) * spacing, wavelength)

    @classmethod
    def ring(cls, num_sensors: int, radius: float, wavelength: float = 1.0) -> "SensorArray":
        """Sensors on a circle about the origin, anticlockwise from +x."""
        turns = 2 * np.pi * np.arange(_count(num_sensors)) / num_sensors
        return cls(radius * np.stack([np.cos(turns), np.sin(turns)], axis=1), wavelength)

    @classmethod
    def rectangle(
        cls, columns: int, rows: int, spacing: float = 0.5, wavelength: float = 1.0
    ) -> "SensorArray":
        """A grid in the x-y plane, row by row along x, with the first sensor at the origin."""
        return cls(
            spacing * np.indices((_count(rows), _count(columns)))[::-1].reshape(2, -1).T, wavelength
        )

    def __len__(self) -> int:
        return len(self.positions)

    def __repr__(self) -> str:
        return f"SensorArray({len(self)} sensors, wavelength={self.wavelength:g})"

    @property
    def coordinates(self) -> Any:
        """Shape (N, 3): x, y and z of each sensor, in wavelengths."""
        columns = self.positions.reshape(len(self), -1) / self.wavelength
        return (jnp if self.is_traced else np).pad(columns, ((0, 0), (0, 3 - columns.shape[1])))

    @cached_property
    def principal_axes(self) -> Float[np.ndarray, "dimensions 3"]:
        """Unit vectors along which the sensors spread: one for a line, two for a plane."""
        if self.positions.ndim == 1:
            return np.array([[1.0, 0.0, 0.0]])
        centred = self.coordinates - self.coordinates.mean(axis=0)
        axes = np.linalg.svd(centred, full_matrices=False)[2]
        reaches = np.abs(centred @ axes.T).max(axis=0)
        return axes[reaches > 2 * _OFF_LINE_SHARE_OF_APERTURE * reaches[0]]

    @property
    def is_line(self) -> bool:
        return len(self.principal_axes) == 1

    @property
    def is_level(self) -> bool:
        """Whether the sensors span a horizontal plane, which cannot tell above from below."""
        axes = self.principal_axes
        return len(axes) == 2 and bool(np.abs(axes[:, 2]).max() < 2 * _OFF_LINE_SHARE_OF_APERTURE)

    @cached_property
    def sensed_axes(self) -> Float[np.ndarray, "dimensions 3"]:
        """As `principal_axes`, without one along which the array is too thin to sense a phase."""
        axes = self.axis[None] if self.is_line else self.principal_axes
        is_flat = np.ptp(self.coordinates @ axes[-1]) < _FLAT * min(1, self.aperture)
        return axes[:2] if is_flat else axes

    @property
    def convention(self) -> str:
        """What an angle means for this array."""
        return LINE_CONVENTION if self.is_line else AZIMUTH_CONVENTION

    @cached_property
    def axis(self) -> Float[np.ndarray, " 3"]:
        """A line's unit vector: toward +x, or +y if it has no x part, or else +z."""
        if not self.is_line:
            raise InputError("This needs sensors that lie on one line, and these do not.")
        axis = self.principal_axes[0]
        return axis * np.sign(axis[np.abs(axis) > _OFF_LINE_SHARE_OF_APERTURE][0])

    @property
    def offsets(self) -> Any:
        """Each sensor's distance along the axis from the origin, in wavelengths."""
        return self.coordinates @ self.axis

    @cached_property
    def aperture(self) -> float:
        """The longest distance between two sensors, in wavelengths."""
        if self.is_line:
            return float(np.ptp(self.offsets))
        points = self.coordinates
        return float(max(np.linalg.norm(points - point, axis=1).max() for point in points))

    @cached_property
    def pitch(self) -> float | None:
        """The longest step, in wavelengths, of which every spacing on a line is a multiple."""
        if not self.is_line:
            return None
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
        """Whether the sensors are evenly spaced along a line, in any channel order."""
        if not self.is_line:
            return False
        even = np.linspace(self.offsets.min(), self.offsets.max(), len(self))
        return bool(np.abs(np.sort(self.offsets) - even).max() < _OFF_LATTICE_WAVELENGTHS)

    @cached_property
    def is_symmetric(self) -> bool:
        """Whether the array is a line, and its own mirror image about its centre."""
        if not self.is_line:
            return False
        along = np.sort(self.offsets)
        return bool(np.ptp(along + along[::-1]) < 2 * _OFF_LATTICE_WAVELENGTHS)

    def channels(self, numbers: Any, name: str) -> tuple[int, ...]:
        """`numbers` as distinct, rising channels of this array. `name` is for the error."""
        numbers = numbers.tolist() if isinstance(numbers, np.ndarray | Array) else numbers
        given = list(numbers) if isinstance(numbers, Iterable) else [numbers]
        if not all(is_integer(n) and 0 <= n < len(self) for n in given):
            raise InputError(f"{name} must list channels from 0 to {len(self) - 1}, not {numbers}.")
        return tuple(sorted({int(n) for n in given}))

    def steering(self, angles: ArrayLike, elevations: ArrayLike = 0.0) -> Complex[Array, "n z"]:
        """The response of each sensor to a unit source at each angle: see `convention`."""
        radians = jnp.deg2rad(jnp.atleast_1d(jnp.asarray(angles, float)))
        if self.is_line:
            return steering(jnp.asarray(self.offsets), jnp.cos(radians))
        vectors = unit_vectors(radians, jnp.deg2rad(jnp.asarray(elevations, float)))
        return steering(jnp.asarray(self.coordinates), vectors)


def _count(sensors: Any) -> int:
    if not is_integer(sensors) or not 1 <= sensors <= MAX_SENSORS:
        raise InputError(f"A count of sensors is a whole number to {MAX_SENSORS}, not {sensors!r}.")
    return sensors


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
