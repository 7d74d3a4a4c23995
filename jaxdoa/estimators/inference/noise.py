"""Each sensor's noise level, drawn toward the others' when there are few snapshots."""

from typing import Literal

import jax.numpy as jnp
from jax import Array

Pooling = Literal["partial", "white"]

# The Gamma prior on a sensor's noise counts as this many snapshots at the common level.
_PRIOR_SNAPSHOTS = 1.0


def geometric_mean(values: Array) -> Array:
    """A typical value that one very loud or silent channel hardly moves."""
    return jnp.exp(jnp.log(values).mean())


def floor_of(levels: Array) -> Array:
    """The least noise that the working precision can tell from a signal of these powers."""
    share = 2.5e-5 if levels.dtype == jnp.float32 else 1e-10
    return share * (levels + share * geometric_mean(levels + share**3 * levels.mean()))


def reestimate_noise(
    noise: Array, residual: Array, freedom: Array, pooling: Pooling, response: Array | float = 1.0
) -> Array:
    """Each sensor's summed squared `residual` over its degrees of `freedom`, with the prior.

    Noise passes through the gain, so the prior's level follows each sensor's power `response`.
    """
    residual = jnp.maximum(residual, 0)
    if pooling == "white":
        return jnp.full_like(noise, residual.sum() / freedom.sum())
    common = response * geometric_mean(noise / response)
    return (residual + _PRIOR_SNAPSHOTS * common) / (freedom + _PRIOR_SNAPSHOTS)


def learn_pooling(levels: Array, freedom: Array) -> Array:
    """The weight, in snapshots, of a prior that explains how these measured `levels` scatter."""
    scatter = 1 / (freedom + 0.01) + 0.6 / (freedom + 0.01) ** 2
    weights, logs = 1 / (scatter + 1), jnp.log(levels)
    squares = (logs - (weights * logs).sum() / weights.sum()) ** 2 * len(logs) / (len(logs) - 1)
    spread = (weights * (squares - scatter)).sum() / weights.sum()
    # From a snapshot or two, that is so uncertain that it would mostly follow chance.
    spread -= jnp.sqrt(2 * ((weights * scatter**2) ** 2).sum()) / weights.sum()
    return 1 / jnp.clip(spread, 1e-4, 1 / _PRIOR_SNAPSHOTS)


def pool_levels(noise: Array, residual: Array, freedom: Array, pooling: Array) -> Array:
    """As `reestimate_noise`, for a prior of any weight, about the level that suits it best."""
    residual, weights = jnp.maximum(residual, 0), 1 / (noise * (freedom + pooling))
    common = (weights * residual).sum() / (weights * freedom).sum()
    return (residual + pooling * common) / (freedom + pooling)
