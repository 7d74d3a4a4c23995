"""From a recording to its sources and the state of its sensors, with what to beware of."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxdoa.core.errors import InputError
from jaxdoa.core.result import Estimate, Fault, Status
from jaxdoa.estimators.api import estimate
from jaxdoa.recordings.recording import Recording
from jaxdoa.recordings.snapshots import Narrowband, narrowband

# In beamwidths.
_SMEAR_OF_NOTE = 0.25
_SHIFT_OF_NOTE = 0.05
_BROADSIDE_WITHIN = 0.01
_SMALLEST_APERTURE_WAVELENGTHS = 0.1


class Located(NamedTuple):
    """The sources that were found, strongest first, and all that they were found from."""

    angles: Float[np.ndarray, " z"]
    """Degrees from the array's axis, each for the source's own frequency."""
    frequencies: Float[np.ndarray, " z"]
    estimate: Estimate
    """In NumPy arrays. Its angles and spectrum take every source to be at `band.frequency`."""
    band: Narrowband
    channels: Sequence[int]

    @property
    def common_offset(self) -> float:
        """What blind calibration leaves unknown: a standard error in degrees at broadside."""
        return float(np.rad2deg(self.estimate.ramp_std))

    @property
    def aliases(self) -> list[list[float]]:
        """For each source, the other angles that give the same data."""
        array = self.band.array
        if array.pitch is None:
            return [[] for _ in self.angles]
        turns = np.arange(1, 2 * array.pitch + 1)
        periods = self.band.frequency / self.frequencies / array.pitch
        others = _cosines(self.angles)[:, None] + np.outer(periods, [*turns[::-1], *-turns])
        return [np.rad2deg(np.arccos(row[np.abs(row) <= 1])).tolist() for row in others]

    @property
    def compass_bearings(self) -> Float[np.ndarray, "z 2"] | None:
        """Of level sources either side of a level line, if x is east and y north."""
        east, north, up = self.band.array.axis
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


def locate(
    recording: Recording,
    positions: Any,
    *,
    speed: float,
    band: tuple[float, float],
    num_sources: int = 1,
    method: str = "selfcal",
    trusted: Sequence[int] = (),
    keep_dc: bool = False,
    **options: Any,
) -> Located:
    """`narrowband`, then `estimate` with `options`. `trusted` counts channels as the files do."""
    if len(trusted):
        options["trusted"] = recording.rows(trusted)
    narrow = narrowband(recording, positions, speed=speed, band=band, keep_dc=keep_dc)
    found = jax.device_get(estimate(narrow.snapshots, narrow.array, method, num_sources, **options))
    if found.status >= Status.FAILED:
        raise InputError(Status(int(found.status)).advice)
    cosines = _cosines(found.angles[found.valid])
    frequencies = _own_frequencies(narrow, found, cosines)
    angles = np.rad2deg(np.arccos(np.clip(cosines * narrow.frequency / frequencies, -1, 1)))
    return Located(angles, frequencies, found, narrow, recording.channels)


def _cosines(angles: Any) -> np.ndarray:
    return np.cos(np.deg2rad(np.asarray(angles, float)))


def _own_frequencies(narrow: Narrowband, found: Estimate, cosines: np.ndarray) -> np.ndarray:
    """The data fix only frequency times cosine, and sources in one band differ in frequency."""
    levels = narrow.covariance.diagonal().real
    usable = (levels > 0) & (np.asarray(found.faults) & Fault.DEAD == 0)
    scale = usable / np.sqrt(np.where(usable, levels, 1))
    steering = np.exp(2j * np.pi * np.outer(narrow.array.offsets, cosines))
    beams = np.linalg.pinv((scale * np.asarray(found.gains))[:, None] * steering) * scale
    power, moment = (
        ((beams @ matrix) * beams.conj()).sum(axis=1).real
        for matrix in (narrow.covariance, narrow.moment)
    )
    # Noise that is flat across the band adds to a beam's power, and nothing to its moment.
    noise = np.abs(beams) ** 2 @ np.asarray(found.noise, float)
    signal = np.maximum(power - noise, power / 2)
    low, high = narrow.band
    bounds = min(low, narrow.frequency), max(high, narrow.frequency)
    return np.clip((low + high) / 2 + moment / signal, *bounds)


def _about_the_fit(located: Located) -> Iterator[str]:
    status, aperture = Status(int(located.estimate.status)), located.band.array.aperture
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


def _about_each_source(located: Located) -> Iterator[str]:
    narrow, aperture = located.band, located.band.array.aperture
    sources = zip(located.angles, located.frequencies, located.aliases, strict=True)
    for angle, frequency, aliases in sources:
        source, beams = f"The source at {angle:.1f}°", abs(_cosines(angle)) * aperture
        if aliases:
            limit = narrow.frequency / (2 * (narrow.array.pitch or 0))
            yield (
                f"{source} could as well be at {' or '.join(f'{x:.1f}°' for x in aliases)}: above "
                f"{limit:.4g} Hz these sensors are more than half a wavelength apart."
            )
        if beams < _BROADSIDE_WITHIN:
            yield f"{source} reaches all channels at once, as hum or crosstalk in the wiring would."
        if beams * abs(frequency / narrow.frequency - 1) > _SHIFT_OF_NOTE:
            yield (
                f"{source} is at {frequency:.6g} Hz. The spectrum is for {narrow.frequency:.6g} "
                "Hz, so its peak lies to one side."
            )
        if (smear := beams * narrow.width / narrow.frequency) > _SMEAR_OF_NOTE:
            yield (
                f"{source} is smeared over up to {smear:.2f} beamwidths by the width of the band, "
                "which can pass for a second source or for wrong gains. A narrower band is safer."
            )
