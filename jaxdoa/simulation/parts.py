"""The tables of a scenario that describe the world: array, sources, sensor errors and noise."""

import json
import math
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

import numpy as np
from jax.tree_util import Partial
from pydantic import Field, model_validator

from jaxdoa.core.described import Elements
from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import MAX_SENSORS, SensorArray
from jaxdoa.estimators.request import MAX_SOURCES
from jaxdoa.models.noise import AlphaStable, Gaussian, GaussianMixture, NoiseLaw, StudentT
from jaxdoa.simulation.draw import source_covariance
from jaxdoa.simulation.fields import NoiseField
from jaxdoa.simulation.settings import Settings

Positive = Annotated[float, Field(gt=0)]
Decibels = Annotated[float, Field(ge=-100, le=100)]
_Count = Annotated[int, Field(ge=1, le=MAX_SENSORS)]
_Variance = Annotated[float, Field(ge=1e-12, le=1e12)]
_Elevation = Annotated[float, Field(ge=-90, le=90)]
# Left out of a saved scenario that has no use for it.
_OPTIONAL: Any = Field(default=None, exclude_if=lambda value: value is None)

_LAWS: dict[str, tuple[type[NoiseLaw], tuple[str, ...]]] = {
    "gaussian": (Gaussian, ()),
    "mixture": (GaussianMixture, ("share", "ratio")),
    "student-t": (StudentT, ("dof",)),
    "alpha-stable": (AlphaStable, ("alpha",)),
}
_RECORDING_KEYS = ("file", "band", "sample_rate", "start", "duration")


ARRAYS: dict[str, SensorArray] = {}


def register_array(name: str, array: SensorArray) -> None:
    """Let scenarios use any array, as `array = {name = ...}`. A later one takes over the name."""
    if not isinstance(array, SensorArray) or array.is_traced:
        raise InputError(f"The array named {name!r} must be a jaxdoa.SensorArray, and not traced.")
    ARRAYS[name] = array


class Layout(Settings):
    """`[array]`: an array of a named kind, or listed positions."""

    kind: Literal["uniform", "nested", "coprime", "ring", "rectangle"] = "uniform"
    sensors: _Count | list[_Count] | None = None
    """A count, or a pair: nested levels' counts, coprime numbers, or columns and rows."""
    spacing: Positive = 0.5
    radius: Positive | None = _OPTIONAL
    positions: list[float] | list[list[float]] | None = None
    wavelength: Positive = 1.0
    coupling: list[Annotated[list[float], Field(min_length=2, max_length=2)]] | None = _OPTIONAL
    """Size and degrees of phase, for the nearest channels, the next, and so on. A ring closes."""
    elements: Literal["cardioid"] | None = _OPTIONAL
    """Facing away from the centre or, on a line, to the left of its axis."""
    name: str | None = _OPTIONAL
    """In place of all the rest: an array that was given to `register_array`."""

    def build(self) -> SensorArray:
        """The same object for the same settings, so that its search grid is built only once."""
        return ARRAYS[self.name] if self.name else _build_array(self.model_dump_json())

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name is not None:
            if self.name not in ARRAYS:
                raise InputError(f"No array is named {self.name!r}. Call register_array first.")
            if self.model_dump(exclude_defaults=True).keys() != {"name"}:
                raise InputError("With name, leave out the other keys.")
            return self
        if (self.sensors is None) == (self.positions is None):
            raise InputError("Give either sensors or positions.")
        if self.positions is not None and (self.kind, self.spacing) != ("uniform", 0.5):
            raise InputError("With positions, leave out kind and spacing.")
        is_ring = self.kind == "ring"
        if is_ring != (self.radius is not None) or (is_ring and self.spacing != 0.5):
            raise InputError(
                "A ring needs a radius in place of spacing, and no other kind has one."
            )
        if self.sensors is not None:
            shape = () if self.kind in ("uniform", "ring") else (2,)
            if np.shape(self.sensors) != shape:
                wanted = "a pair such as [3, 4]" if shape else "one number"
                raise InputError(
                    f"For a {self.kind} array sensors is {wanted}, not {self.sensors}."
                )
        if self.kind == "coprime" and math.gcd(*np.ravel(self.sensors)) > 1:  # type: ignore[arg-type]
            raise InputError(f"sensors must be coprime, but {self.sensors} share a factor.")
        self.build()
        return self


@lru_cache(maxsize=64)
def _build_array(settings: str) -> SensorArray:
    layout = Layout.model_construct(**json.loads(settings))
    ideal, coupling, elements = _ideal_array(layout), None, None
    if layout.coupling is not None:
        lags = np.abs(np.subtract.outer(*[range(len(ideal))] * 2))
        lags = np.minimum(lags, len(ideal) - lags) if layout.kind == "ring" else lags
        by_lag = [1, *(size * np.exp(1j * np.deg2rad(phase)) for size, phase in layout.coupling), 0]
        coupling = np.take(by_lag, lags, mode="clip")
    if layout.elements is not None:
        facing = ideal.coordinates - ideal.coordinates.mean(axis=0)
        facing = np.cross([[0, 0, 1]] * len(ideal), ideal.axis) if ideal.is_line else facing
        facing /= np.linalg.norm(facing, axis=1, keepdims=True).clip(1e-9)
        elements = Elements(Partial(_cardioids, facing))
    return SensorArray(ideal.positions, ideal.wavelength, coupling=coupling, elements=elements)


def _cardioids(facing: Any, vectors: Any, _: Any) -> Any:
    return (1 + (facing[:, :, None] * vectors).sum(axis=1)) / 2


def _ideal_array(layout: Layout) -> SensorArray:
    match layout.kind, layout.sensors:
        case "ring", int(count):
            return SensorArray.ring(count, layout.radius or 0, layout.wavelength)
        case "rectangle", [columns, rows]:
            if columns * rows > MAX_SENSORS:
                raise InputError(f"An array can have {MAX_SENSORS} sensors, not {columns * rows}.")
            return SensorArray.rectangle(columns, rows, layout.spacing, layout.wavelength)
        case "nested", [inner, outer]:
            steps = np.union1d(np.arange(inner), (inner + 1) * np.arange(1, outer + 1) - 1)
        case "coprime", [first, second]:
            low, high = sorted((first, second))
            steps = np.union1d(low * np.arange(high), high * np.arange(2 * low))
        case _, int(count):
            steps = np.arange(count)
        case _:
            return SensorArray(layout.positions, layout.wavelength)
    return SensorArray(steps * layout.spacing, layout.wavelength)


class Sources(Settings):
    """`[sources]`: circular Gaussian sources, in degrees from a line's axis or of azimuth."""

    angles: list[Annotated[float, Field(ge=0, le=360)]] = Field(max_length=MAX_SOURCES)
    """An empty list leaves noise alone."""
    elevations: list[_Elevation] | None = _OPTIONAL
    """One for each source, which the methods must find too."""
    known_elevation: _Elevation | None = _OPTIONAL
    """In place of `elevations`: that of all sources, which the methods are told. By default 0."""
    ranges: list[Positive] | None = _OPTIONAL
    """From the array's centre, which the methods must find too, from half the least outward."""
    levels_db: list[Decibels] | None = None
    """How far each source is above the scenario's `snr`."""
    duty: list[Annotated[float, Field(ge=1e-6, le=1)]] | None = _OPTIONAL
    """The share of the snapshots in which each sounds, as clicks of the same mean power."""
    correlation: float = Field(0.0, ge=-1, le=1)
    """Of every pair. Coherent sources have 1."""
    jitter: float = Field(0.0, ge=0)
    """Each trial moves the angles by up to this much either way, uniformly."""
    jitter_each: bool = False
    """Whether each source has a shift of its own."""

    def covariance(self) -> np.ndarray:
        """At a level of 0 dB for `snr`, and a noise of 1."""
        levels = np.array(self.levels_db or [0.0] * len(self.angles))
        return source_covariance(10 ** (levels / 10), self.correlation)

    def true_elevations(self) -> np.ndarray:
        return np.array(self.elevations or [self.known_elevation or 0.0] * len(self.angles))

    def check_against(self, array: SensorArray) -> None:
        """Refuse directions that this array cannot report."""
        if self.ranges:
            array.require_positions()
        if array.is_level and min(self.elevations or [0]) < 0:
            raise InputError("A level array cannot tell up from down: use elevations from 0 up.")
        if not array.is_line:
            return
        if self.elevations is not None or self.known_elevation is not None:
            raise InputError("A line measures only the angle from its axis: leave out elevations.")
        if not self.angles:
            return
        if max(self.angles) > 180:
            raise InputError(f"angles on a line lie from 0 to 180, not at {max(self.angles):g}.")
        if min(self.angles) < self.jitter or max(self.angles) > 180 - self.jitter:
            raise InputError(f"A jitter of {self.jitter} takes the angles outside 0 to 180.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("levels_db", "elevations", "ranges", "duty"):
            if (values := getattr(self, key)) is not None and len(values) != len(self.angles):
                raise InputError(f"{key} needs {len(self.angles)} values, one for each angle.")
        if self.elevations is not None and self.known_elevation is not None:
            raise InputError("Give either elevations or known_elevation.")
        self.covariance()
        return self


class Errors(Settings):
    """`[errors]`: each sensor's response. Random errors are uniform, and new in each trial."""

    amplitudes: list[Annotated[float, Field(ge=0, le=1e6)]] | None = None
    phases: list[float] | None = None
    """In degrees, as is `phase_std`."""
    amplitude_std: float = Field(0.0, ge=0, le=3**-0.5)
    """A share of the amplitude. Beyond the limit an amplitude could be negative."""
    phase_std: float = Field(0.0, ge=0, le=360)
    trusted: list[int] = Field(default_factory=list)
    """Sensors that get no random error, and whose responses the bound takes as known."""

    @property
    def are_random(self) -> bool:
        return bool(self.amplitude_std or self.phase_std)

    def fixed_gains(self, sensors: int) -> np.ndarray:
        amplitudes = np.array(self.amplitudes or [1.0] * sensors)
        return amplitudes * np.exp(1j * np.deg2rad(self.phases or 0.0))


class Noise(Settings):
    """`[noise]`: its law, and its level at each sensor."""

    law: Literal["gaussian", "mixture", "student-t", "alpha-stable", "recorded"] = "gaussian"
    variance: _Variance | list[_Variance] = 1.0
    """For a mixture, the background's. For the heavy-tailed laws, the squared scale."""
    through_gains: bool = True
    """Whether the sensors' errors act on the noise as they do on the sources."""
    field: NoiseField | None = _OPTIONAL
    share: float | None = None
    ratio: float | None = None
    dof: float | None = None
    alpha: float | None = None
    file: str | None = None
    band: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    sample_rate: Positive | None = None
    start: Annotated[float, Field(ge=0)] | None = None
    duration: Positive | None = None

    def build_law(self) -> NoiseLaw:
        """Any law but a recorded one, which needs its samples."""
        law, keys = _LAWS[self.law]
        return law(*(getattr(self, key) for key in keys))

    @model_validator(mode="after")
    def _check(self) -> Self:
        owners = {key: name for name, (_, keys) in _LAWS.items() for key in keys}
        for key, owner in (owners | dict.fromkeys(_RECORDING_KEYS, "recorded")).items():
            if getattr(self, key) is not None and owner != self.law:
                raise InputError(f"The key {key} goes with law = {owner!r}, not {self.law!r}.")
            if getattr(self, key) is None and owners.get(key) == self.law:
                raise InputError(f"The law {self.law!r} needs the key {key}.")
        if self.law != "recorded":
            self.build_law()
        return self
