"""How a direction enters a bound. On a line, the unknown is the cosine of the angle from the axis.

The cosine is measured as well along the axis as anywhere, so a source there spoils no other bound.
"""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Complex, Float

from jaxdoa.core.geometry import steering
from jaxdoa.core.matrices import adjoint, squared

_SAME_RESPONSE = 1e-12


def from_angles(angles: Float[Array, " z"]) -> Float[Array, " z"]:
    return jnp.cos(jnp.deg2rad(angles))


def on_axis(angles: Float[Array, " z"]) -> Bool[Array, " z"]:
    """Where the response does not change with the angle."""
    return (angles == 0) | (angles == 180)


def degrees_per_unit(angles: Float[Array, " z"]) -> Float[Array, " z"]:
    """How far each angle moves with its direction. Finite, but meaningless, `on_axis`."""
    sines = jnp.sin(jnp.deg2rad(jnp.where(on_axis(angles), 90, angles)))
    return jnp.rad2deg(1 / jnp.abs(sines))


def response(offsets: Float[Array, " n"], directions: Float[Array, " z"]) -> Complex[Array, "n z"]:
    return steering(offsets, directions)


def coincide(offsets: Float[Array, " n"], directions: Float[Array, " z"]) -> Bool[Array, " z"]:
    """Where a source has the response of another, be it in the same direction or an alias."""
    responses = response(offsets, directions)
    likeness = squared(adjoint(responses) @ responses / len(offsets))
    return (likeness > 1 - _SAME_RESPONSE).sum(axis=1) > 1


def ramps(offsets: Float[Array, " n"]) -> Float[Array, "k n"]:
    """The patterns of phase error that look like a shift of every source."""
    return offsets[None]
