"""How a direction enters a bound.

On a line, the unknown is the cosine of the angle from the axis. Elsewhere it is a step along the
sphere toward more azimuth, and perhaps one toward more elevation. Either is measured as well where
its angle is not, on the axis or at the zenith, so a source there spoils no other bound.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Complex, Float

from jaxdoa.core.angles import unit_vectors
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.matrices import adjoint, squared
from jaxdoa.core.responses import Response, steering

_SAME_RESPONSE = 1e-12
_UNSEEN_SHARE_OF_APERTURE = 1e-12
_FLAT_SHARE_OF_APERTURE = 2e-3


class TracedArray(NamedTuple):
    """An array as traced values, in wavelengths from its centre."""

    offsets: Float[Array, "n *d"]
    centre: Float[Array, "1 *d"]
    """Where that lies, for a response that takes its phases from the positions."""
    response: Response | None
    wavelength: Float[Array, ""]

    @classmethod
    def of(cls, array: SensorArray) -> "TracedArray":
        centre, response = array.places.mean(axis=0, keepdims=True), array.response
        from_origin = centre * (response is None or not response.includes_phases)
        return cls(array.places - centre, from_origin, response, array.wavelength)

    def steering(self, vectors: Array, inverse_ranges: Array | None) -> Complex[Array, "n z"]:
        return steering(self.offsets, vectors, self.response, inverse_ranges)


class Directions(NamedTuple):
    """The true directions, and the one or two ways in which each is unknown."""

    vectors: Float[Array, "*d z"]
    tangents: Float[Array, "ways *d z"]
    degrees_per_unit: Float[Array, "ways z"]
    """How far each angle moves with its unknown. Finite, but meaningless, where `is_blind`."""
    is_blind: Bool[Array, "ways z"]
    """Where the response does not change with the angle."""

    def moved(self, steps: Float[Array, " ways*z"]) -> Float[Array, "*d z"]:
        shape = (len(self.tangents), *[1] * (self.vectors.ndim - 1), -1)
        return self.vectors + (self.tangents * steps.reshape(shape)).sum(axis=0)


def from_angles(sensors: TracedArray, angles: Array, elevations: Any, ways: int) -> Directions:
    places = sensors.offsets
    if places.ndim == 1:
        on_axis = (angles == 0) | (angles == 180)
        sines = jnp.sin(jnp.deg2rad(jnp.where(on_axis, 90, angles)))
        per_unit = jnp.rad2deg(1 / jnp.abs(sines))[None]
        cosines = jnp.cos(jnp.deg2rad(angles))
        return Directions(cosines, jnp.ones_like(per_unit), per_unit, on_axis[None])
    around, up = jnp.broadcast_arrays(jnp.deg2rad(angles), jnp.deg2rad(elevations))
    vectors, quarter = unit_vectors(around, up), jnp.pi / 2
    both = [unit_vectors(around + quarter, 0 * up), unit_vectors(around, up + quarter)]
    tangents = jnp.stack(both[:ways])
    seen = jnp.abs(places @ tangents).max(axis=1)
    # A step straight out of the sensors' plane shows only by shortening the part that is in it.
    unseen = seen < _UNSEEN_SHARE_OF_APERTURE * jnp.abs(places).max()
    unseen &= sensors.response is None or sensors.response.elements is None
    tangents = jnp.where(unseen[:, None], vectors, tangents)
    radii = jnp.stack([jnp.cos(up), jnp.ones_like(up)][:ways])
    at_pole = (jnp.abs(elevations) == 90) & (np.arange(ways) == 0)[:, None]
    return Directions(vectors, tangents, jnp.rad2deg(1 / radii), unseen | at_pole)


def coincide(responses: Complex[Array, "n z"]) -> Bool[Array, " z"]:
    """Where a source has the response of another, be it in the same direction or an alias."""
    responses *= (squared(responses).mean(axis=0) + 1e-300) ** -0.5
    likeness = squared(adjoint(responses) @ responses / len(responses))
    return (likeness > 1 - _SAME_RESPONSE).sum(axis=1) > 1


def ramp_is_free(array: SensorArray, trusted: Any) -> bool:
    """Whether a phase ramp can miss every trusted sensor, as it can unless they span the array."""
    channels, dimensions = sorted(set(trusted)), len(array.principal_axes)
    if array.is_line or len(channels) <= dimensions:
        return len(channels) <= dimensions
    arms = array.coordinates[channels] - array.coordinates[channels[0]]
    return bool(np.linalg.matrix_rank(arms, _FLAT_SHARE_OF_APERTURE * array.aperture) < dimensions)


def ramps(array: SensorArray, uncertain: tuple[int, ...]) -> Float[Array | np.ndarray, "k m"]:
    """The patterns of phase error that look like a shift of every source.

    They tilt about the trusted sensors, or else about the centre.
    """
    places, trusted = array.places, np.setdiff1d(range(len(array)), uncertain)
    arms = places[np.array(uncertain)] - (places[trusted] if len(trusted) else places).mean(axis=0)
    if array.is_line:
        return arms[None]
    patterns, sizes, _ = np.linalg.svd(arms @ array.principal_axes.T, full_matrices=False)
    return patterns.T[sizes > _UNSEEN_SHARE_OF_APERTURE * array.aperture]
