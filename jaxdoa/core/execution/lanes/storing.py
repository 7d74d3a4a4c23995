"""Makes XLA write a value to memory."""

import jax
import jax.numpy as jnp
from jax import Array, lax


@jax.jit
def stored(x: Array) -> Array:
    """`x`, written to memory, where XLA would fuse its formula into every read of it.

    The CPU compiler drops optimisation barriers before it fuses, but cannot see through a loop.
    """
    return _through_idle_loop(x)


@jax.custom_jvp
def _through_idle_loop(x: Array) -> Array:
    never = lax.optimization_barrier(jnp.bool_(False))
    return lax.while_loop(lambda s: s[0], lambda s: (~s[0], jnp.zeros_like(s[1])), (never, x))[1]


_through_idle_loop.defjvps(lambda tangent, _, __: tangent)
