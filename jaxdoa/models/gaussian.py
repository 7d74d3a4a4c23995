"""Independent snapshots y = g ∘ (A s) + n, with circular Gaussian noise.

`steering` is A, `gains` is g, and `noise` is the variance of n at each sensor's output.
"""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.core.matrices import add_diagonal, adjoint, invert


def mean(
    steering: Complex[Array, "n z"], gains: Complex[Array, " n"], waveforms: Complex[Array, "z l"]
) -> Complex[Array, "n l"]:
    """The snapshots without their noise."""
    return (gains[:, None] * steering) @ waveforms


def covariance(
    steering: Complex[Array, "n z"],
    gains: Complex[Array, " n"],
    source_covariance: Complex[Array, "z z"],
    noise: Float[Array, " n"],
) -> Complex[Array, "n n"]:
    """The covariance of a snapshot when the sources are Gaussian too."""
    response = gains[:, None] * steering
    return add_diagonal(response @ source_covariance @ adjoint(response), noise)


def log_likelihood(
    model: Complex[Array, "n n"], scatter: Complex[Array, "n n"]
) -> Float[Array, ""]:
    """The mean log-density of snapshots with covariance `model` and mean outer product `scatter`."""
    precision, log_det = invert(model)
    return -len(model) * jnp.log(jnp.pi) - log_det - (precision * scatter.conj()).real.sum()
