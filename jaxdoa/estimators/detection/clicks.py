"""Tells the clicks of an impulsive source from impulses in the noise."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxdoa.core.execution import stored
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import squared, squared_parts, times_parts, together
from jaxdoa.core.peaks import place_of_max

# A sample with less weight than this counts as an impulse. Gaussian noise's average is 1.
REJECTED_WEIGHT = 0.3
# -log of the chance that some snapshot of noise is let through as a click.
_SURPRISE = 6.0
# The share of the sensors over which a click's power is spread, at the least.
_SPREAD = 0.6


def are_clicks(
    residual: Float[Array, "2 n l"],
    scales: Float[Array, " n"],
    weights: Float[Array, "n l"],
    gains: Array | float,
    manifold: Manifold,
) -> Bool[Array, " l"]:
    """Disbelieved snapshots that are like the least believed, if that one is a click.

    It is if it is a plane wave, or, whatever the gains, if it is heard all along the array and
    has its like.
    """
    (_, size, num_snapshots), whitening, belief = residual.shape, scales**-0.5, weights.mean(axis=0)
    loudest, seen = whitening * together(residual[..., place_of_max(-belief)]), gains * whitening
    beams = squared(stored(seen * loudest.conj()) @ manifold.grid_steering)
    wave = seen * manifold.steering(manifold.grid[..., place_of_max(beams), None])[:, 0]
    patterns = jnp.stack([wave, loudest])
    along = squared_parts(times_parts(patterns.conj() * whitening, residual))
    total = squared(patterns).sum(axis=1, keepdims=True) * ((1 / scales) @ squared_parts(residual))
    chances = num_snapshots + manifold.num_points / 4
    least = 1 - jnp.exp(-(_SURPRISE + jnp.log(chances)) / (size - 1))
    as_wave, as_loudest = (along > least * total) & (belief < REJECTED_WEIGHT)
    is_spread = squared(loudest).sum() ** 2 > _SPREAD * size * (squared(loudest) ** 2).sum()
    return as_wave | (as_loudest & is_spread & (as_loudest.sum() > 1))
