"""Where the sensors are, and how they respond."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike
from jaxtyping import Complex, Float

from jaxdoa.core import described
from jaxdoa.core.angles import AZIMUTH_CONVENTION, LINE_CONVENTION, unit_vectors
from jaxdoa.core.described import Elements
from jaxdoa.core.errors import InputError, is_integer
from jaxdoa.core.measured import Coverage, smooth_table
from jaxdoa.core.responses import Response, steering

MAX_SENSORS = 4096
MAX_DENSE_SENSORS = 1024
"""For work on several matrices of sensors x sensors, which then stays under 1.5 GB."""

# Positions are surveyed and typed with rounding: these are the departures still counted as none.
_OFF_LINE_SHARE_OF_APERTURE = 1e-3
_OFF_LATTICE_WAVELENGTHS = 1e-3
# An array thinner than this, in wavelengths, cannot tell its two sides apart.
_FLAT = 0.05
_FIELDS = ("positions", "wavelength", "coupling", "frequency", "elements")


@jax.tree_util.register_pytree_node_class
class SensorArray:
    """Sensor positions, one row a channel, and the wavelength in the same unit.

    It is a pytree. Its positions, wavelength and coupling may be traced by JAX in `steering`,
    `crb` and `simulate`, but not in an estimator, whose grid depends on them.

    Args:
        positions: Of shape (N,), (N, 2) or (N, 3). Those of shape (N,) lie along x.
        coupling: A known (N, N) matrix C. The data are then C a, for the uncoupled response a.
        elements: The sensors' patterns: a JAX function from unit vectors (3, k) to (N, k).

    >>> SensorArray([0.0, 2.0, 4.0], wavelength=4.0).offsets
    array([0. , 0.5, 1. ])
    """

    def __init__(
        self, positions: Any, wavelength: float = 1.0, *, coupling: Any = None, elements: Any = None
    ) -> None:
        self.wavelength: Any = (
            wavelength if _is_traced(wavelength) else _checked_wavelength(wavelength)
        )
        self.positions: Any = _checked_positions(positions)
        self.coupling = (
            None if coupling is None else described.checked_coupling(coupling, len(self))
        )
        self.frequency: Any = 1.0
        """In Hz, if the response depends on it."""
        if elements is not None and not isinstance(elements, Elements):
            elements = Elements(described.as_partial(elements))
            described.probed(elements.function, self.frequency, len(self))
        self.elements: Elements | None = elements
        if (
            elements is None
            and not _is_traced(positions)
            and not np.ptp(self.positions, axis=0).any()
        ):
            raise InputError("All the sensors are in one place, so the array has no aperture.")

    @classmethod
    def from_table(
        cls,
        angles: Any,
        responses: Any,
        *,
        elevations: Any = None,
        frequencies: Any = None,
        positions: Any = None,
        wavelength: float | None = None,
    ) -> "SensorArray":
        """From measured responses. Each direction may have any phase that all sensors share.

        Args:
            angles: Degrees of azimuth. With `positions` on a line, 0 to 180 are from its axis.
            responses: Of shape (sensors, angles), or (frequencies, sensors, angles).
            elevations: One for each angle, in degrees. By default 0.
            frequencies: In Hz. The array is at the first, until `at_frequency` chooses another.
            positions: Needed only for ranges, or to make a line. Otherwise they are fitted.
            wavelength: Of a table at one frequency, in the positions' unit. With it, the
                directions may be further apart.
        """
        azimuths, heights, hertz, values = described.checked_table(
            angles, responses, elevations, frequencies
        )
        leads, given = np.zeros((values.shape[1], 3)), None
        is_by_azimuth = (
            positions is None or heights.any() or not 0 <= azimuths.min() < azimuths.max() <= 180
        )
        if positions is not None:
            given = cls(positions, wavelength or 1.0)
            if len(given) != len(leads):
                raise InputError(f"The table has {len(leads)} sensors, but {len(given)} positions.")
            leads = given.coordinates / hertz[0] if wavelength and len(hertz) == 1 else leads
            # A line's table is kept in a frame of its own, in which the axis is x.
            if given.is_line and not is_by_azimuth:
                leads = leads @ given._line_frame.T @ np.eye(2, 3)
        function, leads, coverage = smooth_table(azimuths, heights, hertz, values, leads)
        if frequencies is None:
            if coverage.rough:
                raise described.too_coarse()
            coverage = coverage._replace(frequencies=None)
        if given is not None and not wavelength:
            size = np.linalg.norm(given.coordinates - given.coordinates.mean(axis=0))
            wavelength = float(size / (np.linalg.norm(leads) * hertz[0] or 1))
        elements = Elements(function, True, coverage, given is not None, True, bool(is_by_azimuth))
        return cls._of_response(elements, leads, hertz[0], positions, wavelength)

    @classmethod
    def from_function(
        cls,
        response: Any,
        *,
        positions: Any = None,
        wavelength: float = 1.0,
        frequency: float | None = None,
    ) -> "SensorArray":
        """From any differentiable response to a distant source.

        Args:
            response: A JAX function from unit vectors (3, k) to complex responses (sensors, k).
            positions: Needed only for ranges, or to make a line. Otherwise they are fitted.
            wavelength: In the positions' unit.
            frequency: In Hz. If given, it is the function's second argument, and bands can be used.
        """
        function, hertz = described.as_partial(response, frequency is not None), frequency or 1.0
        coverage = Coverage(frequencies=None if frequency is None else (0.0, np.inf))
        described.probed(function, hertz, None if positions is None else len(positions))
        elements = Elements(
            function, True, coverage, positions is not None, False, positions is None
        )
        leads = described.leads_of(function, hertz)
        return cls._of_response(elements, leads, hertz, positions, wavelength)

    @classmethod
    def _of_response(
        cls, elements: Elements, leads: Any, frequency: float, positions: Any, wavelength: Any
    ) -> "SensorArray":
        given = (leads, 1 / frequency) if positions is None else (positions, wavelength)
        return cls(*given, elements=elements)._replace(frequency=float(frequency))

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

    def at_frequency(self, frequency: float, speed: float) -> "SensorArray":
        """The same array at this frequency in Hz. The speed is in the positions' unit a second."""
        if self.elements is not None:
            described.require_covered(self.coverage, frequency, frequency)
            if self.coverage.frequencies is None:
                wavelength = speed / frequency if self.has_positions else self.wavelength
                return self._replace(wavelength=wavelength)
        speed = speed if self.has_positions else 1.0
        return self._replace(wavelength=_checked_wavelength(speed / frequency), frequency=frequency)

    def scaled(self, ratio: Any) -> "SensorArray":
        """The same array at `ratio` times its frequency, which may be traced."""
        return self._replace(wavelength=self.wavelength / ratio, frequency=self.frequency * ratio)

    def select(self, channels: Sequence[int]) -> "SensorArray":
        """Only these channels, in this order."""
        rows, elements = np.asarray(channels), self.elements
        if rows.tolist() == list(range(len(self))):
            return self
        if self.coupling is not None:
            raise InputError(
                "Coupled sensors cannot be left out, since the others still hear them."
            )
        if elements is not None:
            elements = elements._replace(
                function=Partial(_Rows(tuple(rows.tolist())), elements.function)
            )
        chosen = SensorArray(self.positions[rows], self.wavelength, elements=elements)
        return chosen._replace(frequency=self.frequency)

    def _replace(self, **changes: Any) -> "SensorArray":
        """Without the checks, or what has been worked out."""
        kept = {name: x for name, x in vars(self).items() if name in (*_FIELDS, "_fixed_axis")}
        return self._unchecked(**kept | changes)

    @classmethod
    def _unchecked(cls, **fields: Any) -> "SensorArray":
        array = object.__new__(cls)
        vars(array).update(fields)
        return array

    def tree_flatten(self) -> tuple[tuple[Any, ...], Any]:
        """Whether it is a line, and along what, stays fixed while the positions are traced."""
        function, *about = self.elements or (None,)
        axes = None
        if getattr(self.positions, "ndim", 1) > 1 and not self.is_traced:
            is_one = isinstance(self.positions, np.ndarray) and self.positions.shape[1:] in (
                (2,),
                (3,),
            )
            axes = tuple(self.axis.tolist()) if is_one and self.is_line else None
        axes = vars(self).get("_fixed_axis", axes)
        leaves = self.positions, self.wavelength, self.coupling, self.frequency, function
        return leaves, (axes, tuple(about))

    @classmethod
    def tree_unflatten(cls, fixed: Any, leaves: Any) -> "SensorArray":
        (axis, about), (*values, function) = fixed, leaves
        elements = Elements(function, *about) if about else None
        fields = dict(zip(_FIELDS, (*values, elements), strict=True))
        return cls._unchecked(**fields, _fixed_axis=axis)

    def __len__(self) -> int:
        return len(self.positions)

    def __repr__(self) -> str:
        return f"SensorArray({len(self)} sensors, wavelength={self.wavelength})"

    @property
    def is_traced(self) -> bool:
        return (
            _is_traced(self.positions) or _is_traced(self.wavelength) or _is_traced(self.coupling)
        )

    @property
    def is_ideal(self) -> bool:
        """Whether the sensors are identical, isotropic and uncoupled."""
        return self.response is None

    @property
    def has_positions(self) -> bool:
        """False if they were fitted to a table or a function."""
        return self.elements is None or self.elements.has_positions

    def require_positions(self) -> None:
        """Refuse ranges on an array whose positions were only fitted."""
        if not self.has_positions:
            raise InputError("Ranges need the sensors' positions. Give them with the response.")

    @property
    def is_table(self) -> bool:
        return self.elements is not None and self.elements.is_table

    @property
    def coverage(self) -> Coverage:
        """The directions and frequencies at which the response is known."""
        return self.elements.coverage if self.elements else Coverage()

    @property
    def response(self) -> Response | None:
        """As `core.responses.steering` takes it, with `places`. None for an ideal array."""
        if type(self).steering is not SensorArray.steering:
            raise InputError(
                f"{type(self).__name__} overrides steering, which estimators and bounds do not "
                "call. Give the response to SensorArray.from_function instead."
            )
        if self.elements is None and self.coupling is None:
            return None
        function, includes_phases = self.elements[:2] if self.elements else (None, False)
        frame: Any = (np.eye(2, 3) if self.is_table else self._line_frame) if self.is_line else None
        frequency: Any = (
            self.frequency if _is_traced(self.frequency) else np.float64(self.frequency)
        )
        return Response(self.coupling, function, frequency, frame, includes_phases)

    @property
    def places(self) -> Any:
        """In wavelengths: `offsets` on a line, and otherwise `coordinates`."""
        return self.offsets if self.is_line else self.coordinates

    @property
    def _line_frame(self) -> Float[np.ndarray, "2 3"]:
        """The axis, and the level side to its left, where a line's sources are taken to be."""
        side = np.cross([0, 0, 1], self.axis) if abs(self.axis[2]) < 0.999 else np.eye(3)[0]
        side = side - self.axis * (side @ self.axis)
        return np.stack([self.axis, side / np.linalg.norm(side)])

    @property
    def coordinates(self) -> Any:
        """Shape (N, 3): x, y and z of each sensor, in wavelengths."""
        columns = self.positions.reshape(len(self), -1) / self.wavelength
        return (jnp if self.is_traced else np).pad(columns, ((0, 0), (0, 3 - columns.shape[1])))

    @cached_property
    def principal_axes(self) -> Float[np.ndarray, "dimensions 3"]:
        """Unit vectors along which the sensors spread: one for a line, two for a plane."""
        if self.positions.ndim == 1 and self.elements and self.elements.is_by_azimuth:
            return np.eye(3)[:2]
        if self.positions.ndim == 1 or vars(self).get("_fixed_axis"):
            return np.array([vars(self).get("_fixed_axis") or [1.0, 0.0, 0.0]])
        if _is_traced(self.positions):
            return np.eye(3)[: self.positions.shape[1]]
        centred = np.pad(self.positions, ((0, 0), (0, 3 - self.positions.shape[1])))
        centred = centred - centred.mean(axis=0)
        axes = np.linalg.svd(centred, full_matrices=False)[2]
        reaches = np.abs(centred @ axes.T).max(axis=0)
        axes = axes[reaches > 2 * _OFF_LINE_SHARE_OF_APERTURE * reaches[0]]
        # A response that is given by azimuth keeps its angles, though its phases be a line's.
        return (
            axes
            if len(axes) > bool(self.elements and self.elements.is_by_azimuth)
            else np.eye(3)[:2]
        )

    @property
    def is_line(self) -> bool:
        return len(self.principal_axes) == 1

    @property
    def is_level(self) -> bool:
        """Whether the sensors span a horizontal plane, which cannot tell above from below."""
        axes = self.spanned_axes
        return len(axes) == 2 and bool(np.abs(axes[:, 2]).max() < 2 * _OFF_LINE_SHARE_OF_APERTURE)

    @cached_property
    def spanned_axes(self) -> Float[np.ndarray, "dimensions 3"]:
        """As `principal_axes`, but all three if the response tells a plane's sides apart."""
        return np.eye(3) if self._is_one_sided(self.principal_axes) else self.principal_axes

    def _is_one_sided(self, axes: np.ndarray) -> bool:
        if self.elements is None or len(axes) != 2:
            return False
        if self.is_table:
            return self.coverage.elevations[0] < 0
        return described.differs_across(self.elements.function, self.frequency, np.cross(*axes))

    @cached_property
    def sensed_axes(self) -> Float[np.ndarray, "dimensions 3"]:
        """As `spanned_axes`, without one along which the array is too thin to sense a phase."""
        axes = self.axis[None] if self.is_line else self.principal_axes
        is_flat = np.ptp(self.coordinates @ axes[-1]) < _FLAT * min(1, self.aperture)
        axes = axes[:2] if is_flat else axes
        return np.eye(3) if self._is_one_sided(axes) else axes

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
        """The longest distance between two sensors, in wavelengths, or what patterns are worth."""
        points = self.coordinates
        if self.is_line:
            length = np.ptp(self.offsets)
        else:
            length = max(np.linalg.norm(points - point, axis=1).max() for point in points)
        if self.elements is None:
            return float(length)
        return max(
            float(length), described.aperture_of_pattern(self.elements.function, self.frequency)
        )

    @cached_property
    def pitch(self) -> float | None:
        """The longest step, in wavelengths, of which every spacing on a line is a multiple."""
        if not self.is_line or self.elements is not None:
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

    def steering(
        self, angles: ArrayLike, elevations: ArrayLike = 0.0, ranges: ArrayLike | None = None
    ) -> Complex[Array, "n z"]:
        """The response of each sensor to a unit source at each angle: see `convention`.

        `ranges` are from the array's centre, in the positions' unit. By default they are infinite.
        """
        radians = jnp.deg2rad(jnp.atleast_1d(jnp.asarray(angles, float)))
        up = jnp.deg2rad(jnp.asarray(elevations, float))
        vectors = jnp.cos(radians) if self.is_line else unit_vectors(radians, up)
        inverse = None if ranges is None else self.wavelength / jnp.asarray(ranges, float)
        # Not `self.response`, so that a subclass may build on this.
        response = SensorArray._unchecked(**vars(self)).response
        return steering(jnp.asarray(self.places), vectors, response, inverse)


@dataclass(frozen=True)
class _Rows:
    rows: tuple[int, ...]

    def __call__(self, function: Partial, vectors: Array, frequency: Array) -> Array:
        return function(vectors, frequency)[np.array(self.rows)]


def _is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _checked_wavelength(wavelength: Any) -> float:
    if not isinstance(wavelength, int | float | np.number | np.ndarray | Array) or not (
        np.ndim(wavelength) == 0 and np.isrealobj(wavelength) and 0 < wavelength < np.inf
    ):
        raise InputError(f"The wavelength must be one positive number, not {wavelength!r}.")
    return float(wavelength)


def as_array(sensors: Any) -> SensorArray:
    """An array as it is, or else the ideal one at these positions."""
    return sensors if isinstance(sensors, SensorArray) else SensorArray(sensors)


def _count(sensors: Any) -> int:
    if not is_integer(sensors) or not 1 <= sensors <= MAX_SENSORS:
        raise InputError(f"A count of sensors is a whole number to {MAX_SENSORS}, not {sensors!r}.")
    return sensors


def _checked_positions(positions: Any) -> np.ndarray:
    try:
        checked = positions
        if not _is_traced(positions):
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
    if _is_traced(checked):
        return checked
    if not np.isfinite(checked).all():
        raise InputError("Positions must be finite, but some are NaN or infinite.")
    checked.flags.writeable = False
    return checked
