"""The array manifold, which estimators, bounds and simulation all take from here.

For a source in the direction d, at the range r from the array's centre,

    a = C (e(d) ∘ w),    w_n = (r / r_n) exp(-j 2π (r_n - r)),

where r_n is its distance from sensor n, in wavelengths, e is the elements' pattern and C their
coupling. Far away, w_n becomes the plane wave exp(j 2π p_n · d). See Van Trees, Optimum Array
Processing, chapter 2.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.core.matrices import phasor

# In ranges squared. A source that touches a sensor is heard 40 dB up, and not infinitely.
_NEAREST_APPROACH = 1e-4


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Response:
    """How an array departs from identical, isotropic and uncoupled sensors."""

    coupling: Complex[Array, "n n"] | None
    elements: Any
    """None, or a `jax.tree_util.Partial` of unit vectors (3, z) and a frequency, giving (n, z)."""
    frequency: Float[Array, ""]
    frame: Float[Array, "d+1 3"] | None
    """If directions come as d cosines: their axes, and then the side on which the sources lie."""
    includes_phases: bool = field(metadata={"static": True})
    """Whether `elements` is the whole response to a distant source, as a measured table is."""

    def unit_vectors(self, vectors: Float[Array, "*d z"]) -> Float[Array, "3 z"]:
        if self.frame is None:
            return vectors
        cosines = jnp.atleast_2d(vectors)
        height = jnp.sqrt(jnp.maximum(1 - (cosines**2).sum(axis=0), 1e-12))
        return (self.frame[:, :, None] * jnp.vstack([cosines, height])[:, None]).sum(axis=0)


def plane_wave_phases(places: Float[Array, "n *d"], vectors: Float[Array, "*d z"]) -> Array:
    """Phases at `places`, in wavelengths, for waves from `vectors`: on a line, offsets and cosines.

    A sensor nearer the source hears it sooner, which a forward FFT shows as a phase lead.
    """
    terms = 2 * jnp.pi * places[..., None] * vectors
    return terms if places.ndim == 1 else terms.sum(axis=1)


def steering(
    places: Float[Array, "n *d"],
    vectors: Float[Array, "*d z"],
    response: Response | None = None,
    inverse_ranges: Float[Array, " z"] | None = None,
) -> Complex[Array, "n z"]:
    """The sensors' response to unit sources. An inverse range of 0, or none, is a plane wave."""
    waves = phasor(plane_wave_phases(places, vectors))
    if response is not None and response.includes_phases:
        waves = jnp.ones_like(waves)
    if inverse_ranges is not None:
        waves *= _curvature(places - places.mean(axis=0), vectors, inverse_ranges)
    if response is not None and response.elements is not None:
        pattern = response.elements(response.unit_vectors(vectors), response.frequency)
        waves *= jnp.asarray(pattern).astype(waves.dtype)
    if response is not None and response.coupling is not None:
        waves = jnp.matmul(response.coupling.astype(waves.dtype), waves, precision="highest")
    return waves


def _curvature(offsets: Array, vectors: Array, u: Float[Array, " z"]) -> Complex[Array, "n z"]:
    """A spherical wave over the plane one, in a form that is smooth through u = 1 / r = 0."""
    along = plane_wave_phases(offsets, vectors) / (2 * jnp.pi)
    excess = u * (offsets.reshape(len(offsets), -1) ** 2).sum(axis=1, keepdims=True) - 2 * along
    ratios = jnp.sqrt(jnp.maximum(1 + u * excess, _NEAREST_APPROACH))
    return phasor(-2 * jnp.pi * (excess / (1 + ratios) + along)) * (1 / ratios)
