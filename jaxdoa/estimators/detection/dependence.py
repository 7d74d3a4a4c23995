"""How much less than their number the snapshots are worth, when noise is not independent.

The covariance of two sensors' noise varies more if they are loud at the same moments, as in bursts,
or at the same frequencies, as in tones or when the samples come faster than the band needs.
"""

import math
from functools import reduce

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdoa.core.matrices import squared, squared_parts, together

# -log of the chance that independent snapshots seem to depend on earlier ones.
_SURPRISE = 7.0
_LAGS, _FEWEST_SNAPSHOTS_FOR_LAGS = 4, 128

Parts = Float[Array, "2 rows l"]


def clumping(powers: Float[Array, "n l"]) -> Array:
    """The mean product of two sensors' powers, over what it would be if they were independent."""
    powers, size = powers / (powers.mean(axis=1, keepdims=True) + 1e-20), len(powers)
    products = powers.sum(axis=0) ** 2 - (powers**2).sum(axis=0)
    return (products.mean() / (size * (size - 1))).clip(1)


def persists(residual: Parts, independent: Array | float) -> Array:
    """Whether snapshots resemble recent ones, if so many of the sensors are `independent`."""
    (real, imaginary), num_snapshots = residual, residual.shape[2]
    shares = 1 / (squared_parts(residual).sum(axis=1) + 1e-20)

    def likeness(lag: int) -> Array:
        a, b, c, d = real[:, lag:], imaginary[:, lag:], real[:, :-lag], imaginary[:, :-lag]
        along, across = ((x.sum(axis=1) * shares).mean() for x in (a * c + b * d, b * c - a * d))
        return along**2 + across**2

    # Tones can cancel at one lag, as those at ± a quarter of the snapshots' rate do at the first.
    lags = range(1, 1 + (_LAGS if num_snapshots >= _FEWEST_SNAPSHOTS_FOR_LAGS else 1))
    alike = reduce(jnp.maximum, map(likeness, lags))
    return alike * independent * num_snapshots > _SURPRISE + math.log(len(lags))


def persistence(residual: Parts) -> Array:
    """The `clumping` of the residual's spectra."""
    return clumping(squared(jnp.fft.fft(together(residual))))
