"""What is unknown in the array's model, and the Fisher matrix of it at one point of a sweep."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Complex, Float

from jaxdoa.bounds import directions
from jaxdoa.bounds.directions import TracedArray
from jaxdoa.bounds.fisher import fisher_matrix
from jaxdoa.core.matrices import add_diagonal, adjoint, diagonal, phasor, rescale, unpack
from jaxdoa.core.responses import steering
from jaxdoa.models import gaussian

MODELS = ("stochastic", "uncorrelated", "deterministic")
_RIDGE = 1e-8


class Point(NamedTuple):
    """The true values at one point of a sweep."""

    angles: Float[Array, " z"]
    source_covariance: Complex[Array, "z z"]
    noise: Float[Array, " levels"]
    gains: Complex[Array, " n"]
    num_snapshots: Float[Array, ""]
    phase_std: Float[Array, ""]
    """Degrees. Infinite if there is no prior."""
    elevations: Float[Array, " z"] | None = None
    ranges: Float[Array, " z"] | None = None


POINT_RANKS = (1, 2, 1, 1, 0, 0, 1, 1)
"""How many axes each field of a `Point` has. Any before those belong to the sweep."""


class Parts(NamedTuple):
    """A vector of unknowns by its parts. Each is a departure from the truth."""

    directions: Any
    """The angles' steps, and then those of the inverse ranges, in inverse wavelengths."""
    sources: Any
    noise: Any
    """Relative to each level."""
    amplitudes: Any
    """Relative to each uncertain sensor's amplitude."""
    phases: Any
    """Radians."""


@dataclass(frozen=True)
class Unknowns:
    """Which quantities the data must supply. Nothing else shapes the compiled program."""

    model: str
    num_sensors: int
    num_sources: int
    num_levels: int
    uncertain: tuple[int, ...]
    """The channels whose gains are unknown."""
    ramp_is_free: bool = False
    """Whether neither trusted sensors nor `fix_ramp` settle the phases' tilt."""
    ways: int = 1
    """The unknown angles of each source: 2 with its elevation."""
    has_ranges: bool = False

    @property
    def sizes(self) -> Parts:
        count, gains = self.num_sources, len(self.uncertain)
        sources = {"uncorrelated": count, "stochastic": count**2, "deterministic": 2 * count**2}
        return Parts(
            (self.ways + self.has_ranges) * count,
            sources[self.model],
            self.num_levels,
            gains,
            gains,
        )

    def __len__(self) -> int:
        return sum(self.sizes)

    def split(self, vector: Array) -> Parts:
        return Parts(*jnp.split(vector, np.cumsum(self.sizes)[:-1]))

    def join(self, parts: Parts) -> Array:
        """The inverse of `split`. A single number stands for a whole part."""
        return jnp.concatenate(list(map(jnp.broadcast_to, parts, [(n,) for n in self.sizes])))

    def by_channel(self, values: Array) -> Array:
        """Values for the uncertain sensors in their channels' places, and zeros elsewhere."""
        if not self.uncertain:
            return jnp.zeros(self.num_sensors)
        places = np.zeros(self.num_sensors, int)
        places[list(self.uncertain)] = 1 + np.arange(len(values))
        return jnp.pad(values, (1, 0))[places]

    def on_phases(self, values: Array) -> Array:
        """A vector that is zero but for the phases."""
        return self.join(Parts(0.0, 0.0, 0.0, 0.0, values))

    def true_directions(self, sensors: TracedArray, point: Point) -> directions.Directions:
        return directions.from_angles(sensors, point.angles, point.elevations, self.ways)


def inverse_ranges(sensors: TracedArray, point: Point) -> Array | None:
    return None if point.ranges is None else sensors.wavelength / point.ranges


def snapshot_fisher(sensors: TracedArray, point: Point, unknowns: Unknowns) -> Float[Array, "p p"]:
    """The information that one snapshot in Gaussian noise holds on the unknowns."""
    count, truth = unknowns.num_sources, unknowns.true_directions(sensors, point)
    size, nearness = unknowns.num_sensors, inverse_ranges(sensors, point)
    # From a far-off origin, a change of direction is almost all a change of the source's phase.
    at_centre = rescale(point.source_covariance, steering(sensors.centre, truth.vectors)[0])
    basis, to_basis = _orthonormalising(sensors.steering(truth.vectors, nearness))

    def factors(moved: Parts) -> gaussian.Factors:
        gains, sources = point.gains, at_centre
        if unknowns.uncertain:
            amplitudes, phases = map(unknowns.by_channel, (moved.amplitudes, moved.phases))
            gains *= (1 + amplitudes) * phasor(phases)
        if unknowns.model == "uncorrelated":
            sources = add_diagonal(sources, moved.sources)
        sources = to_basis @ sources @ adjoint(to_basis)
        if unknowns.model == "stochastic":
            sources += unpack(moved.sources.reshape(count, count))
        turns, closer = jnp.split(moved.directions, [unknowns.ways * count])
        response = (
            sensors.steering(truth.moved(turns), None if nearness is None else nearness + closer)
            @ basis
        )
        noise = jnp.broadcast_to(point.noise * (1 + moved.noise), size)
        return gaussian.Factors(response, gains, sources, noise)

    def mixing(moved: Parts) -> Complex[Array, "z z"]:
        real, imaginary = moved.sources.reshape(2, count, count)
        return add_diagonal(real + 1j * imaginary, 1.0)

    def expected_log_likelihood(model_vector: Array, true_vector: Array) -> Array:
        model, true = unknowns.split(model_vector), unknowns.split(true_vector)
        if unknowns.model == "deterministic":
            return gaussian.expected_log_likelihood_given_waveforms(
                factors(model), mixing(model), factors(true), mixing(true)
            )
        return gaussian.expected_log_likelihood(factors(model), factors(true))

    elements = count * max(count, size)
    return fisher_matrix(expected_log_likelihood, jnp.zeros(len(unknowns)), elements)


def _orthonormalising(response: Complex[Array, "n z"]) -> tuple[Array, Array]:
    """A mixing of the sources that makes their responses orthonormal, and its inverse.

    No bound depends on it, but close sources would lose twice the digits without it.
    """
    sensors, sources = response.shape
    identity = jnp.eye(sources, dtype=response.dtype)
    if sources >= sensors:
        return identity, identity
    overlaps = lax.stop_gradient(adjoint(response) @ response / sensors)
    factor = adjoint(jnp.linalg.cholesky(add_diagonal(overlaps, _RIDGE * diagonal(overlaps).max())))
    return solve_triangular(factor, identity), factor
