"""Steps from one direction to another, in the unit of `beamwidth`, on any chart."""

import jax.numpy as jnp
from jax import Array

from jaxdoa.core.charts import Plane, Sphere
from jaxdoa.core.manifold import Directions, Manifold

# A peak may lie this many beamwidths beyond a plane's horizon. It is brought back only at the end.
_BEYOND_HORIZON = 0.5


def unit_lengths(directions: Directions, manifold: Manifold) -> Array | float:
    """How far a unit of each coordinate moves a direction. Azimuths shrink toward a pole."""
    if not isinstance(manifold, Sphere):
        return 1.0
    return jnp.stack([jnp.cos(directions[1]), jnp.ones_like(directions[1])])


def advance(directions: Directions, step: Array, manifold: Manifold) -> Directions:
    """The directions after a step, held to the range of the grid."""
    if isinstance(manifold, Sphere):
        # Along a great circle, which passes a pole like any other point.
        around, up = directions
        outward, height = jnp.cos(up) - step[1] * jnp.sin(up), jnp.sin(up) + step[1] * jnp.cos(up)
        turn = jnp.arctan2(step[0], outward)
        return jnp.stack([around + turn, jnp.arctan2(height, jnp.hypot(step[0], outward))])
    moved = directions + step
    if isinstance(manifold, Plane):
        reach = 1 + _BEYOND_HORIZON * manifold.beamwidth
        return reach * manifold.in_sight(moved / reach)
    return manifold.in_sight(moved) if manifold.wraps else jnp.clip(moved, *grid_ends(manifold))


def grid_ends(manifold: Manifold) -> tuple[Array, Array]:
    """The lowest and highest of a grid of one coordinate."""
    first, last = manifold.grid[0], manifold.grid[-1]
    return jnp.minimum(first, last), jnp.maximum(first, last)
