"""The conventions for angles, and conversions between them. x is east, y north and z up."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

LINE_CONVENTION = "degrees from the array's axis, 0 to 180; 90 is broadside"
AZIMUTH_CONVENTION = "degrees of azimuth, anticlockwise from +x, 0 to 360; elevation is above x-y"


def unit_vectors(azimuths: Any, elevations: Any, xp: Any = jnp) -> Float[Any, "3 ..."]:
    """Vectors that point at these directions, given in radians. `xp=np` keeps them on the host."""
    azimuths, elevations = xp.broadcast_arrays(azimuths, elevations)
    flat = xp.cos(elevations)
    return xp.stack([flat * xp.cos(azimuths), flat * xp.sin(azimuths), xp.sin(elevations)])


def angles_of(vectors: Float[Any, "3 ..."], xp: Any = jnp) -> tuple[Any, Any]:
    """Their azimuths and elevations, in degrees."""
    east, north, up = vectors
    azimuths = xp.rad2deg(xp.arctan2(north, east)) % 360
    return azimuths, xp.rad2deg(xp.arctan2(up, xp.hypot(east, north)))


def spiral(size: int) -> Float[np.ndarray, "2 size"]:
    """Azimuths and elevations in radians: Fibonacci's spiral, which covers the sphere evenly."""
    turns = np.arange(size) + 0.5
    return np.stack([np.pi * (1 + 5**0.5) * turns % (2 * np.pi), np.arcsin(1 - 2 * turns / size)])


def compass_bearing(azimuths: Any) -> Any:
    """Degrees clockwise from north. Given compass bearings, it returns azimuths.

    >>> float(compass_bearing(60))
    30.0
    """
    return np.mod(90.0 - np.asarray(azimuths), 360)


def from_broadside(angles: Any) -> Any:
    """Degrees from a line's broadside, positive toward the end that its axis points to."""
    return 90.0 - np.asarray(angles)
