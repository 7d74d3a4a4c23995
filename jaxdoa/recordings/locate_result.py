"""What `locate` found, with what to beware of."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdoa.core.angles import compass_bearing
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.result import Doubt, Estimate, Fault, Status
from jaxdoa.estimators.diagnosis import Diagnosis
from jaxdoa.estimators.diagnosis.ambiguities import Ambiguities, Direction, in_words
from jaxdoa.recordings.directions import cosines, vectors_of
from jaxdoa.recordings.layout import LARGEST_UNIT_IN_METRES, about_the_layout
from jaxdoa.recordings.narrowband import Narrowband
from jaxdoa.recordings.recording import channels_are
from jaxdoa.recordings.wideband import Wideband

# In beamwidths.
_SMEAR_OF_NOTE = 0.25
_SHIFT_OF_NOTE = 0.05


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
    diagnosis: Diagnosis
    """The doubts, their likely cause, and each source's mirror image and aliases."""

    @property
    def common_offset(self) -> float:
        """What blind calibration leaves unknown: a standard error in degrees at broadside."""
        return round(float(np.rad2deg(self.estimate.ramp_std)), 4)

    @property
    def ranges(self) -> Float[np.ndarray, " z"]:
        """Metres from the array's centre: infinite if distant, and NaN if not searched."""
        found = self.estimate
        return (
            np.nan * self.angles
            if found.ranges is None
            else np.asarray(found.ranges[found.valid], float)
        )

    @property
    def _ambiguities(self) -> list[Ambiguities]:
        unnamed = [
            Ambiguities(x, None, [], np.inf) for x in zip(self.angles, self.elevations, strict=True)
        ]
        return self.diagnosis.twins or unnamed

    @property
    def aliases(self) -> list[list[Any]]:
        """For each source, what gives the same data: angles, or off a line (azimuth, elevation)."""
        return [
            [alias[0] if self.array.is_line else alias for alias in twins.aliases]
            for twins in self._ambiguities
        ]

    @property
    def mirrors(self) -> list[Direction | None]:
        """For each source, the azimuth and elevation of its image in a flat array, if any."""
        return [twins.mirror for twins in self._ambiguities]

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
        layout = about_the_layout(self.array, self.channels, _spans_the_array(self))
        return [*self.band.warnings, *layout, *_about_the_fit(self), *_about_each_source(self)]


def _spans_the_array(located: Located) -> bool:
    """Whether a source shows the delays across the array that its positions imply."""
    found = located.estimate
    vectors = vectors_of(located.array, found.angles, found.elevations)[found.valid]
    is_slow = np.linalg.norm(vectors, axis=1) > LARGEST_UNIT_IN_METRES
    return bool(is_slow.any() and found.status == Status.OK)


def _about_the_fit(located: Located) -> Iterator[str]:
    status = Status(int(located.estimate.status))
    # The doubts say more than these statuses do.
    if status not in (Status.OK, Status.UNMODELLED, Status.ALIASED):
        yield status.advice
    yield from located.diagnosis.reasons
    if not located.diagnosis.twins:
        yield from (x.advice for x in located.diagnosis.doubts & Doubt.ALIASED)
    sensors = list(zip(located.channels, located.sensor_flags, strict=True))
    for fault in dict.fromkeys(word for _, flags in sensors for word in flags):
        yield f"{channels_are(channel for channel, flags in sensors if fault in flags)} {fault}."
    ratios = located.estimate.speed_ratios
    if ratios is not None and (ratios < 1.001).any():
        yield "A speed is at the lowest that was searched, half of the one given. Lower --speed."


def _about_each_source(located: Located) -> Iterator[str]:
    array, band, found = located.array, located.band, located.estimate
    # The wave's slowness along the array, over that of a wave that travels along it.
    slownesses = cosines(located.angles if array.is_line else found.elevations[found.valid])
    sources = zip(located._ambiguities, located.frequencies, slownesses, strict=True)
    for twins, frequency, slowness in sources:
        source, beams = f"The source at {twins.source[0]:.1f}°", abs(slowness) * array.aperture
        if twins.aliases:
            yield (
                f"The source at {in_words([twins.source])} could as well be at "
                f"{in_words(twins.aliases)}: above {frequency * twins.limit:.3g} Hz these sensors "
                "are too far apart to tell."
            )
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
