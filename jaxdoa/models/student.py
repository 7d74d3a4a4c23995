"""Student-t noise as Gaussian noise whose precision is multiplied by a Gamma-distributed weight.

One weight covers `size` samples. Their `energy` is the sum of |residual|² over the squared scale.
"""

import jax.numpy as jnp
from jax import Array


def expected_weights(dof: Array, energy: Array, size: int) -> Array:
    """The mean of q(λ) = Gamma(ν/2 + size, ν/2 + energy)."""
    return (dof / 2 + size) / (dof / 2 + energy)


def tail_score(dof: Array, mean_weight: Array, mean_log_weight: Array, size: int) -> Array:
    """The mean derivative of the log-density by ν/2, from means of `expected_weights`."""
    half = dof / 2
    gammas = (1 / (half + jnp.arange(size))).sum() - jnp.log1p(size / half)
    return gammas + mean_log_weight + 1 - mean_weight


def information(dof: Array, size: int) -> tuple[Array, Array, Array]:
    """Fisher information of one weight's samples: on ν/2, on the log of the scale², and mixed."""
    half, total = dof / 2, dof / 2 + size
    tail = (1 / (half + jnp.arange(size)) ** 2).sum()
    tail -= size * (total + 2) / (half * total * (total + 1))
    return tail, size * half / (total + 1), -size / (total * (total + 1))


def log_density(dof: Array, mean_log_weight: Array, size: int) -> Array:
    """The mean log-density of one weight's samples at unit scale, without the -size log π."""
    half = dof / 2
    gammas = jnp.log1p(jnp.arange(size) / half).sum()
    return gammas + (half + size) * (mean_log_weight - jnp.log1p(size / half))
