"""What a method is given, and what it gives back. Methods are written for one trial."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from jax import Array
from jaxtyping import Bool, Complex, Float

from jaxdoa.core.manifold import Directions
from jaxdoa.core.result import Status


class Trial(NamedTuple):
    """One trial's data, finite, and scaled so that the mean power of a sample is near 1."""

    snapshots: Complex[Array, "n l"]
    covariance: Complex[Array, "n n"]
    """The mean outer product of the snapshots."""
    levels: Float[Array, " n"]
    """Its diagonal."""
    unit: Float[Array, ""]
    """What the user's samples were divided by."""

    @property
    def num_snapshots(self) -> int:
        return self.snapshots.shape[1]


class Step(NamedTuple):
    """One row of a solver's history, in the units of `Fit`."""

    directions: Directions
    gains: Complex[Array, " n"]
    noise: Float[Array, " n"]
    spectrum: Float[Array, " k"]
    objective: Float[Array, ""]


class Fit(NamedTuple):
    """A method's answer in the trial's scaled units, with the sources in any order.

    `estimate` sorts the sources, converts to degrees and the user's units, and flags faults.
    """

    directions: Directions
    """Arguments of `Manifold.steering`: on a line, cosines."""
    variances: Float[Array, "*coordinates z"]
    """Of the directions, apart from the ramp's."""
    powers: Float[Array, " z"]
    noise: Float[Array, " n"]
    spectrum: Float[Array, " k"]
    valid: Bool[Array, " z"] | bool = True
    gains: Complex[Array, " n"] | None = None
    ramp_variance: Array | float = 0.0
    steps: Array | int = 0
    status: Array | int = Status.OK
    dof: Array | None = None
    waveforms: Complex[Array, "z l"] | None = None
    """As heard at the array's centre."""
    weights: Float[Array, "n l"] | None = None
    history: Step | None = None
    gain_std: Float[Array, " n"] | None = None
    phase_std: Float[Array, " n"] | None = None
    gain_spread: Array | None = None
    phase_spread: Array | None = None
    rejected: Array | None = None
    diffuse: Array | None = None
    misfit: Array | None = None
    expects_all: bool = True
    """Whether a slot that is not valid means that a source is missing."""


@dataclass(frozen=True)
class Method:
    """A direction finder: `solve(trial, manifold, num_sources, *, options...) -> Fit`.

    The keyword-only parameters of `solve` are the options that `estimate` accepts for it.
    Floats and arrays are traced, so changing one does not compile again; the rest are static.
    """

    solve: Callable[..., Fit]
    grid: int | tuple[float, ...] = 8
    """The default grid: points for each beamwidth, or angles in degrees."""
    needs_snapshots: bool = False
    """False if the covariance is enough."""
    counts: bool = False
    """True if it can find the number of sources, so that `num_sources` may be None."""
    needs_line: bool = False
    needs_uniform_line: bool = False
    is_thin: bool = False
    """True if it works on matrices of sensors x sources, and never inverts a larger one."""
    spectrum_is_power: bool = True
    max_sources: Callable[..., int] = lambda array: len(array) - 1
    """The most sources that it can find with a given `SensorArray`."""
    tests_plainness: bool = False
    """For shipped methods: the covariance is enough only if a long trial is shown to be plain."""
    max_sensors: int | None = None
    """By default 1024, or 4096 if it `is_thin`."""
