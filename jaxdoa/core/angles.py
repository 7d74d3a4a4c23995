"""The conventions for angles, and conversions between them. x is east, y north and z up."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

LINE_CONVENTION = "degrees from the array's axis, 0 to 180; 90 is broadside"
AZIMUTH_CONVENTION = "degrees of azimuth, anticlockwise from +x, 0 to 360; elevation is above x-y"


def unit_vectors(azimuths: Array, elevations: Array) -> Float[Array, "3 ..."]:
    """Vectors that point at these directions, given in radians."""
    azimuths, elevations = jnp.broadcast_arrays(azimuths, elevations)
    flat = jnp.cos(elevations)
    return jnp.stack([flat * jnp.cos(azimuths), flat * jnp.sin(azimuths), jnp.sin(elevations)])


def compass_bearing(azimuths: Any) -> Any:
    """Degrees clockwise from north. Given compass bearings, it returns azimuths.

    >>> float(compass_bearing(60))
    30.0
    """
    return np.mod(90.0 - np.asarray(azimuths), 360)


def from_broadside(angles: Any) -> Any:
    """Degrees from a line's broadside, positive toward the end that its axis points to."""
    return 90.0 - np.asarray(angles)
