"""How alike two sensors hear a field that comes evenly from all sides."""

from math import factorial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

_BESSEL_SERIES = np.array([(-1) ** k / factorial(k) ** 2 for k in reversed(range(8))], np.float32)


def coherences(
    places: Float[Any, "n d"], ratios: Any = 1.0, library: Any = jnp
) -> Float[Any, "2 *ratios n n"]:
    """Of a spherical field and a level, cylindrical one, at these multiples of the frequency.

    `places` are in wavelengths. A line is given one coordinate, and so is taken to be level: if
    upright, it would take a level source for a field.
    """
    squares = (places[:, None] - places) ** 2
    through, across = (
        np.expand_dims(ratios, (-2, -1)).astype(places.dtype) * library.sqrt(x.sum(axis=2))
        for x in (squares, squares[..., :2])
    )
    return library.stack([library.sinc(2 * through), _bessel_j0(2 * np.pi * across, library)])


def _bessel_j0(x: Any, library: Any) -> Array:
    """For x ≥ 0. JAX's own fails in single precision, so in JAX this is a series, to 0.001."""
    if library is np:
        from scipy.special import j0

        return j0(x)
    far, angle = jnp.maximum(x, 3.5), x - jnp.pi / 4
    waves = (1 - 1 / (16 * far**2)) * jnp.cos(angle) + jnp.sin(angle) / (8 * far)
    near = jnp.polyval(_BESSEL_SERIES.astype(x.dtype), jnp.minimum(x, 3.5) ** 2 / 4)
    return jnp.where(x < 3.5, near, waves * jnp.sqrt(2 / (jnp.pi * far)))
