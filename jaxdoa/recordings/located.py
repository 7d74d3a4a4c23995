"""What `locate` found, with what to beware of."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdoa.core.angles import compass_bearing
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.result import Estimate, Fault, Status
from jaxdoa.recordings.snapshots import Narrowband
from jaxdoa.recordings.wideband import Wideband

# In beamwidths.
_SMEAR_OF_NOTE = 0.25
_SHIFT_OF_NOTE = 0.05
_BROADSIDE_WITHIN = 0.01
_SMALLEST_APERTURE_WAVELENGTHS = 0.1
# The thickness of an array that cannot tell its two sides apart, in wavelengths.
_FLAT = 0.05


class Located(NamedTuple):
    """The sources that were found, strongest first, and all that they were found from."""

    angles: Float[np.ndarray, " z"]
    """Degrees from a line's axis, or else of azimuth, each for the source's own frequency."""
    elevations: Float[np.ndarray, " z"]
    """Degrees, found or given. NaN on a line, and if the speed was fitted instead."""
    speeds: Float[np.ndarray, " z"]
    """Apparent speeds across the array in metres a second, or NaN if they were not fitted."""
    frequencies: Float[np.ndarray, " z"]
    estimate: Estimate
    """In NumPy arrays. For a narrow band, it takes every source to be at `frequency`."""
    band: Narrowband | Wideband
    frequency: float
    """In Hz: the one that the gains refer to."""
    array: SensorArray
    """With the wavelength of `frequency`."""
    channels: Sequence[int]
    rejected: float
    """The share of the samples that were taken out as impulses."""

    @property
    def common_offset(self) -> float:
        """What blind calibration leaves unknown: a standard error in degrees at broadside."""
        return round(float(np.rad2deg(self.estimate.ramp_std)), 4)

    @property
    def aliases(self) -> list[list[float]]:
        """For each source on a line, the other angles that give the same data."""
        pitch, is_wide = self.array.pitch, isinstance(self.band, Wideband)
        if pitch is None or (is_wide and self.estimate.status < Status.ALIASED):
            return [[] for _ in self.angles]
        periods = self.frequency / self.frequencies / pitch
        turns = np.arange(1, 2 / periods.min(initial=np.inf) + 1)
        others = cosines(self.angles)[:, None] + np.outer(periods, [*turns[::-1], *-turns])
        return [np.rad2deg(np.arccos(row[np.abs(row) <= 1])).tolist() for row in others]

    @property
    def mirrors(self) -> list[tuple[float, float] | None]:
        """For each source, the azimuth and elevation of its image in a flat array, if any."""
        centred = self.array.coordinates - self.array.coordinates.mean(axis=0)
        normal = np.linalg.svd(centred, full_matrices=False)[2][-1]
        is_flat = np.ptp(centred @ normal) < _FLAT * min(1, self.array.aperture)
        vectors = _unit_vectors(self.angles, self.elevations)
        east, north, up = (vectors - 2 * np.outer(vectors @ normal, normal)).T
        azimuths = np.rad2deg(np.arctan2(north, east)) % 360
        elevations = np.rad2deg(np.arcsin(up.clip(-1, 1)))
        exists = is_flat & (np.abs(vectors @ normal) > 0.01)
        if self.estimate.elevation_std is None:
            exists &= np.abs(elevations - self.elevations) < 1
        return [
            (float(azimuth), float(elevation)) if is_real else None
            for azimuth, elevation, is_real in zip(azimuths, elevations, exists, strict=True)
        ]

    @property
    def compass_bearings(self) -> Float[np.ndarray, "z ways"] | None:
        """If x is east and y north. A level line gives two, for level sources on either side."""
        if not self.array.is_line:
            return compass_bearing(self.angles)[:, None]
        east, north, up = self.array.axis
        if abs(up) > np.sin(np.deg2rad(1)):
            return None
        return (np.rad2deg(np.arctan2(east, north)) + np.outer(self.angles, [-1, 1])) % 360

    @property
    def sensor_flags(self) -> list[list[str]]:
        """For each sensor, its faults in words."""
        return [[str(x.name).lower() for x in Fault(int(bits))] for bits in self.estimate.faults]

    @property
    def warnings(self) -> list[str]:
        """Everything that should temper trust in the angles."""
        return [*self.band.warnings, *_about_the_fit(self), *_about_each_source(self)]


def cosines(degrees: Any) -> np.ndarray:
    """In float64."""
    return np.cos(np.deg2rad(np.asarray(degrees, float)))


def _unit_vectors(azimuths: np.ndarray, elevations: np.ndarray) -> Float[np.ndarray, "z 3"]:
    flat = cosines(elevations)
    parts = flat * cosines(azimuths), flat * cosines(90 - azimuths), cosines(90 - elevations)
    return np.stack(parts, axis=1)


def _about_the_fit(located: Located) -> Iterator[str]:
    status, aperture = Status(int(located.estimate.status)), located.array.aperture
    # Aliases are named source by source.
    if status not in (Status.OK, Status.ALIASED):
        yield status.advice
    sensors = list(zip(located.channels, located.sensor_flags, strict=True))
    for fault in dict.fromkeys(word for _, flags in sensors for word in flags):
        *others, last = (str(channel) for channel, flags in sensors if fault in flags)
        which = f"Channels {', '.join(others)} and {last} are" if others else f"Channel {last} is"
        yield f"{which} {fault}."
    if aperture < _SMALLEST_APERTURE_WAVELENGTHS:
        yield (
            f"The array is only {aperture:.2g} wavelengths long. Check the speed, the band, and "
            "that the positions are in metres."
        )
    ratios = located.estimate.speed_ratios
    if ratios is not None and (ratios < 1.001).any():
        yield "A speed is at the lowest that was searched, half of the one given. Lower --speed."


def _about_each_source(located: Located) -> Iterator[str]:
    array, band, found = located.array, located.band, located.estimate
    # The wave's slowness along the array, over that of a wave that travels along it.
    slownesses = cosines(located.angles if array.is_line else found.elevations[found.valid])
    sources = zip(located.angles, located.frequencies, located.aliases, slownesses, strict=True)
    for angle, frequency, aliases, slowness in sources:
        source, beams = f"The source at {angle:.1f}°", abs(slowness) * array.aperture
        if aliases:
            limit = located.frequency / (2 * (array.pitch or 0))
            yield (
                f"{source} could as well be at {' or '.join(f'{x:.1f}°' for x in aliases)}: above "
                f"{limit:.4g} Hz these sensors are more than half a wavelength apart."
            )
        if beams < _BROADSIDE_WITHIN and (array.is_line or array.is_level):
            yield f"{source} reaches all channels at once, as hum or crosstalk in the wiring would."
        if isinstance(band, Wideband):
            continue
        if array.is_line and beams * abs(frequency / band.frequency - 1) > _SHIFT_OF_NOTE:
            yield (
                f"{source} is at {frequency:.6g} Hz. The spectrum is for {band.frequency:.6g} "
                "Hz, so its peak lies to one side."
            )
        if (smear := beams * band.width / band.frequency) > _SMEAR_OF_NOTE:
            yield (
                f"{source} is smeared over up to {smear:.2f} beamwidths by the width of the band, "
                "which can pass for a second source or for wrong gains. A narrower band is safer."
            )
