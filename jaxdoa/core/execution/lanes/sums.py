"""Sums and matrix products, in forms that XLA vectorises across the lanes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdoa.core.execution.lanes.layout import at
from jaxdoa.core.execution.lanes.storing import stored

# XLA does not vectorise a longer sum across the lanes, so that becomes a loop of additions.
LONGEST_FUSED_SUM = 12
# So does a matrix product with more multiplications than this in each lane.
_MOST_FUSED = 5000


def product(left: Array, right: Array, left_axis: int, right_axis: int) -> Array:
    """A matrix product in every lane, as a sum of outer products."""

    def outer(a: Array, b: Array, shared: int = 0) -> Array:
        a_end, end = a.ndim - 1, a.ndim + b.ndim - shared - 2
        return jnp.expand_dims(a, range(a_end, end)) * jnp.expand_dims(b, range(shared, a_end))

    terms, lanes = left.shape[left_axis], left.shape[-1]
    if terms > LONGEST_FUSED_SUM or left.size * right.size > _MOST_FUSED * terms * lanes**2:
        return add_up(lambda k: outer(at(left, k, left_axis), at(right, k, right_axis)), terms)
    left, right = (
        stored(x) if other.size > terms * lanes else x
        for x, other in [(left, right), (right, left)]
    )
    return outer(jnp.moveaxis(left, left_axis, 0), jnp.moveaxis(right, right_axis, 0), 1).sum(0)


def add_up(term: Callable[[Any], Array], count: int) -> Array:
    zeros = jnp.zeros_like(jax.eval_shape(term, 0))
    return lax.fori_loop(0, count, lambda k, total: total + term(k), zeros)
