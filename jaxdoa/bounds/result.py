"""What a bound holds, and why part of one may be infinite."""

from enum import IntFlag
from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float, Int


class Missing(IntFlag):
    """Why the data cannot identify a quantity."""

    RAMP = 1
    OFF_AXIS = 2
    SIGNAL = 4
    REFERENCE = 8
    SENSORS = 16

    @property
    def advice(self) -> str:
        """What is missing, and how to supply it."""
        return " ".join(_ADVICE[cause] for cause in self)


_ADVICE = {
    Missing.RAMP: (
        "A phase ramp along the array looks exactly like a shift of every source, and nothing "
        "fixes it: trust two sensors on a line, three that span a plane or four in 3-D, or set "
        "fix_ramp or phase_std."
    ),
    Missing.OFF_AXIS: (
        "A source lies where the response does not change with its angle: on a line's axis, in "
        "the plane of the sensors, or for an azimuth, at the zenith."
    ),
    Missing.SIGNAL: "A source has no power, or a sensor has no gain, so the data hold none of it.",
    Missing.REFERENCE: (
        "A factor common to all the gains looks exactly like a change of the sources: trust one "
        "sensor."
    ),
    Missing.SENSORS: (
        "The data cannot separate it from the other unknowns, to the precision of float64. There "
        "are too many sources for these sensors, or some coincide, alias or are coherent."
    ),
}
_QUANTITIES = ("std", "gain_std", "phase_std", "noise_std", "elevation_std")


class Bound(NamedTuple):
    """The least standard deviations of any unbiased estimator, at each point of a sweep.

    A known quantity has 0, and one that the data cannot identify has infinity.
    """

    std: Float[Array, "... sources"]
    """Of each angle from a line's axis, or of each azimuth, in degrees."""
    gain_std: Float[Array, "... sensors"]
    """Of each gain's magnitude."""
    phase_std: Float[Array, "... sensors"]
    """Of each gain's phase, in degrees."""
    noise_std: Float[Array, "... levels"]
    """Of each noise level, in its own units."""
    causes: Int[Array, "... fields"]
    """`Missing` bits for each of the four fields above, and for the elevations if unknown."""
    elevation_std: Float[Array, "... sources"] | None = None
    """Of each elevation, in degrees, if they are unknown."""
    range_std: Float[Array, "... sources"] | None = None
    """Of each range, in the positions' unit, if they were given. Infinite for a distant source."""

    @property
    def missing(self) -> dict[str, str]:
        """For each field that is infinite anywhere in the sweep, what is missing."""
        causes = np.bitwise_or.reduce(np.reshape(self.causes, (-1, self.causes.shape[-1])))
        pairs = zip(_QUANTITIES, causes.tolist(), strict=False)
        return {name: Missing(cause).advice for name, cause in pairs if cause}
