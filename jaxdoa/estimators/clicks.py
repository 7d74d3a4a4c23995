"""Tells the clicks of an impulsive source from impulses in the noise."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import adjoint, squared, squared_parts, times_parts, together

# A sample with less weight than this counts as an impulse. Gaussian noise's average is 1.
REJECTED_WEIGHT = 0.3
# -log of the chance that some snapshot of noise is let through as a click.
_SURPRISE = 6.0


def are_clicks(
    residual: Float[Array, "2 n l"],
    scales: Float[Array, " n"],
    weights: Float[Array, "n l"],
    gains: Array | float,
    manifold: Manifold,
) -> Bool[Array, " l"]:
    """Disbelieved snapshots that are one plane wave, from the direction of the least believed."""
    (_, size, length), seen, belief = residual.shape, jnp.conj(gains / scales), weights.mean(axis=0)
    loudest = together(residual[..., jnp.argmin(belief)])
    beams = squared(adjoint(manifold.grid_steering) @ (seen * loudest))
    steering = manifold.steering(manifold.grid[..., jnp.argmax(beams), None])
    along = squared_parts(times_parts(adjoint(steering) * seen, residual))[0]
    total = (1 / scales) @ squared_parts(residual) * (squared(seen) * scales).sum()
    chances = length + manifold.num_points / 4
    least = 1 - jnp.exp(-(_SURPRISE + jnp.log(chances)) / (size - 1))
    return (along > least * total) & (belief < REJECTED_WEIGHT)
