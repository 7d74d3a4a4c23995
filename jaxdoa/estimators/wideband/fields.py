"""Diffuse noise: a field from all sides, which nearby sensors share at low frequency."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float, Int

from jaxdoa.core.matrices import add_diagonal, rescale, squared


class Field(NamedTuple):
    """The diffuse part of the noise."""

    kind: Int[Array, ""]
    """Which of the `isotropic.coherences` it has."""
    amplitudes: Complex[Array, "b n"]
    """At each sensor's output. Zeros if the noise is not shared."""
    crowding: Float[Array, " b"]
    """Its power in a typical beam, over that of white noise which is as loud."""

    @property
    def in_beams(self) -> Float[Array, "b n"]:
        """The white noise that would be as loud in a beam."""
        return self.crowding[:, None] * squared(self.amplitudes)

    def whitened(self, covariances: Complex[Array, "b n n"], shapes: Array) -> Array:
        """The covariances with `in_beams` in place of the field, for a solver of white noise.

        That takes out the field's pull on the sources, and leaves each bin its proper weight.
        """
        shared = jax.vmap(rescale)(shapes[self.kind], self.amplitudes)
        return jax.vmap(add_diagonal)(covariances - shared, self.in_beams)

    def true_noise(self, levels: Float[Array, "b n"]) -> Float[Array, "b n"]:
        """Each sensor's whole noise, from the `levels` that were fitted to `whitened` data."""
        added = self.in_beams - squared(self.amplitudes)
        return jnp.maximum(levels - added, levels / self.crowding[:, None])


def no_field(levels: Float[Array, "b n"]) -> Field:
    """For noise that the sensors do not share."""
    return Field(jnp.int32(0), levels * 0j, jnp.ones_like(levels[:, 0]))
