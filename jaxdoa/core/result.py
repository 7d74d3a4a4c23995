"""What an estimate holds."""

from enum import IntEnum, IntFlag
from typing import NamedTuple

from jax import Array
from jaxtyping import Bool, Complex, Float, Int


class Status(IntEnum):
    """How one trial ended. Where several codes apply, the highest is given."""

    OK = 0
    UNMODELLED = 1
    ALIASED = 2
    MAX_STEPS = 3
    MISSING_SOURCES = 4
    FAILED = 5
    NO_SIGNAL = 6
    NOT_FINITE = 7

    @property
    def advice(self) -> str:
        """What the code means, and what to do about it."""
        return _ADVICE[self]


_ADVICE = {
    Status.OK: "The method ran to its end.",
    Status.UNMODELLED: (
        "The model does not explain the data. They may hold more sources than were reported, or "
        "the array may be described wrongly: see the doubts, and call jaxdoa.diagnose."
    ),
    Status.ALIASED: (
        "The sensors are half a wavelength or more apart, and another direction fits as well. "
        "A lower frequency, a wider band or a sector would tell them apart."
    ),
    Status.MAX_STEPS: (
        "The solver had not settled at its last step. Ask for fewer sources, or, in Python, "
        "raise max_steps."
    ),
    Status.MISSING_SOURCES: (
        "Fewer sources were found than asked for. Use only those marked valid."
    ),
    Status.FAILED: "The arithmetic broke down. Try fewer sources, or dtype='complex128'.",
    Status.NO_SIGNAL: "Fewer than two channels hold anything but zeros. Check the recording.",
    Status.NOT_FINITE: "The data hold NaN or infinity. Remove or fill those samples.",
}


class Doubt(IntFlag):
    """Why a bearing may mislead. `estimate` sets the first six, and `diagnose` adds causes."""

    MIRRORED = 1
    ALIASED = 2
    COMMON = 4
    FAINT = 8
    MISFIT = 16
    LARGE_ERRORS = 32
    SCALE = 64
    ORDER = 128

    @property
    def advice(self) -> str:
        """What each of these doubts means, and what to do about it."""
        return " ".join(_DOUBT_ADVICE[doubt] for doubt in self)


_DOUBT_ADVICE = {
    Doubt.MIRRORED: "A flat array cannot tell its two sides apart, so a mirror image fits as well.",
    Doubt.ALIASED: _ADVICE[Status.ALIASED],
    Doubt.COMMON: (
        "A signal reaches all channels at once. It may be hum or crosstalk in the wiring, or "
        "copies of one channel, as well as a source at broadside."
    ),
    Doubt.FAINT: "No source stands out of the noise, so the bearings may be chance.",
    Doubt.MISFIT: (
        "The data hold more than the sources reported, such as weaker or coherent arrivals, or "
        "noise that the sensors share."
    ),
    Doubt.LARGE_ERRORS: (
        "The sensors' responses are too far apart to be ordinary errors, so the bearings cannot "
        "be trusted. Check the speed, the positions and the channels' order, or calibrate."
    ),
    Doubt.SCALE: "The data fit another speed or spacing much better. Check both, and their units.",
    Doubt.ORDER: "The data fit another order of the channels much better. Check the wiring.",
}


class Fault(IntFlag):
    """What is wrong with one sensor."""

    DEAD = 1
    """It hears the sources at least 12 dB below the median sensor."""
    INVERTED = 2
    """Its phase is more than 120° from the others'."""
    NOISY = 4
    """Its noise is at least 10 dB above the median sensor's."""
    LOUD = 8
    """It hears the sources at least 12 dB above the median sensor."""


class History(NamedTuple):
    """A solver's state after each step. Rows past `Estimate.steps` repeat the last one."""

    angles: Float[Array, "... steps sources"]
    gains: Complex[Array, "... steps sensors"]
    noise: Float[Array, "... steps sensors"]
    spectrum: Float[Array, "... steps grid"]
    objective: Float[Array, "... steps"]
    """The log-likelihood or variational bound that the solver raises, up to a constant."""


class Estimate(NamedTuple):
    """Sources, strongest first, and sensors, for each trial. Every method returns this."""

    angles: Float[Array, "... sources"]
    """Degrees from a line's axis, or of azimuth on any other array. NaN where not `valid`."""
    elevations: Float[Array, "... sources"]
    """Degrees above the x-y plane, found or assumed. NaN on a line."""
    std: Float[Array, "... sources"]
    """Standard error of each angle in degrees, with `ramp_std` included."""
    powers: Float[Array, "... sources"]
    """Variance of each source at a sensor of gain 1, in the data's units squared."""
    valid: Bool[Array, "... sources"]
    gains: Complex[Array, "... sensors"]
    """Each sensor's response: divide by it to correct. 1 if the method does not calibrate."""
    noise: Float[Array, "... sensors"]
    """Noise variance at each sensor's output. For Student-t noise, its squared scale."""
    faults: Int[Array, "... sensors"]
    """`Fault` bits."""
    spectrum: Float[Array, "... grid"]
    """Power in each direction of `grid`. For the subspace methods, a height without units."""
    grid: Float[Array, " grid"]
    """Degrees, as `angles`."""
    ramp_std: Float[Array, "..."]
    """The uncertainty in cos(angle), common to all sources, that blind calibration leaves."""
    steps: Int[Array, "..."]
    status: Int[Array, "..."]
    """`Status` codes."""
    doubts: Int[Array, "..."]
    """`Doubt` bits."""
    dof: Float[Array, "..."] | None = None
    """Degrees of freedom of the Student-t noise. Infinite if `auto` finds the noise Gaussian."""
    waveforms: Complex[Array, "... sources snapshots"] | None = None
    """With `waveforms=True`: each source as a sensor of gain 1 at the origin would hear it."""
    weights: Float[Array, "... sensors snapshots"] | None = None
    """With `weights=True`: how far each sample was believed. Impulses are near 0."""
    history: History | None = None
    """With `history=True`."""
    elevation_std: Float[Array, "... sources"] | None = None
    """If the elevation was searched."""
    grid_elevations: Float[Array, " grid"] | None = None
    """If the elevation was searched. The grid is then a list of points, in no useful order."""
    speed_ratios: Float[Array, "... sources"] | None = None
    """With `slowness=True`: apparent speed across the array, over the speed of the wave."""
    delays: Float[Array, "... sensors"] | None = None
    """For a wide band: each sensor's delay in seconds."""
    bin_powers: Float[Array, "... sources bins"] | None = None
    """For a wide band: each source's power in each bin."""
    gain_std: Float[Array, "... sensors"] | None = None
    """If gains are fitted: the standard error of each one's size, as a share of it."""
    phase_std: Float[Array, "... sensors"] | None = None
    """If gains are fitted: the standard error of each one's phase in degrees, ramp included."""
    gain_spread: Float[Array, "..."] | None = None
    """From `auto`: the rms error of the sensors' gains, as a share. 0 if the data show none."""
    phase_spread: Float[Array, "..."] | None = None
    """From `auto`: the rms error of the sensors' phases, in degrees. 0 if the data show none."""
    rejected: Float[Array, "..."] | None = None
    """The share of the samples that were taken for impulses."""
    diffuse: Float[Array, "..."] | None = None
    """From `auto`: the share of the noise that is a field, which neighbouring sensors share."""
    misfit: Float[Array, "..."] | None = None
    """From `auto`: the standard deviations by which the data differ from the fitted model."""
    ranges: Float[Array, "... sources"] | None = None
    """If searched: from the array's centre. Infinite if it cannot be told from a distant source."""
    range_std: Float[Array, "... sources"] | None = None
    grid_ranges: Float[Array, " grid"] | None = None
    """If searched. The grid is then a list of points."""
