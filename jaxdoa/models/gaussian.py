"""Independent snapshots y = g ∘ (A s) + n, with circular Gaussian noise.

`steering` is A, `gains` is g, and `noise` is the variance of n at each sensor's output.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.core.matrices import add_diagonal, adjoint, invert


class Factors(NamedTuple):
    """The arguments of `covariance`: everything that sets the law of a snapshot."""

    steering: Complex[Array, "n z"]
    gains: Complex[Array, " n"]
    source_covariance: Complex[Array, "z z"]
    noise: Float[Array, " n"]

    @property
    def response(self) -> Complex[Array, "n z"]:
        return self.gains[:, None] * self.steering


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
    """The mean log-density under covariance `model` of snapshots whose mean y yᴴ is `scatter`."""
    precision, log_det = invert(model)
    return -len(model) * jnp.log(jnp.pi) - log_det - (precision * scatter.conj()).real.sum()


def expected_log_likelihood(model: Factors, truth: Factors) -> Float[Array, ""]:
    """`log_likelihood(covariance(*model), covariance(*truth))`, from the smaller matrices.

    By Woodbury's identity, the inverse of B P Bᴴ + D is D⁻¹ − D⁻¹ B K Bᴴ D⁻¹, with
    K = (I + P Bᴴ D⁻¹ B)⁻¹ P. That needs no N × N matrix, and holds for a singular P.
    """
    sensors, sources = model.steering.shape
    if sources >= sensors:
        return log_likelihood(covariance(*model), covariance(*truth))
    weighted = model.response * (1 / model.noise)[:, None]
    inner = add_diagonal(model.source_covariance @ (adjoint(model.response) @ weighted), 1.0)
    overlap = adjoint(weighted) @ truth.response
    scatter = overlap @ truth.source_covariance @ adjoint(overlap)
    scatter += adjoint(weighted) @ (truth.noise[:, None] * weighted)
    explained = (_inverse(inner) @ model.source_covariance * scatter.T).real.sum()
    powers = _powers(truth.response, truth.source_covariance) + truth.noise
    return _noise_log_likelihood(model.noise, powers) + explained - jnp.linalg.slogdet(inner)[1]


def expected_log_likelihood_given_waveforms(
    model: Factors,
    mixing: Complex[Array, "z z"],
    truth: Factors,
    true_mixing: Complex[Array, "z z"],
) -> Float[Array, ""]:
    """The mean log-density under `model` of snapshots from `truth`, with waveforms held fixed.

    Each side's waveforms are its mixing matrix times one set, whose sample covariance is
    `truth.source_covariance`. Waveforms outside that span say nothing of the other unknowns.
    """
    residual = mean(truth.steering, truth.gains, true_mixing)
    residual -= mean(model.steering, model.gains, mixing)
    powers = _powers(residual, truth.source_covariance) + truth.noise
    return _noise_log_likelihood(model.noise, powers)


def _powers(response: Array, source_covariance: Array) -> Float[Array, " n"]:
    return (response @ source_covariance * response.conj()).real.sum(axis=1)


def _noise_log_likelihood(noise: Array, powers: Array) -> Float[Array, ""]:
    return -(jnp.log(jnp.pi * noise) + powers / noise).sum()


@jax.custom_jvp
def _inverse(matrix: Array) -> Array:
    """`inv`, whose own derivative would call LAPACK again for every tangent."""
    return jnp.linalg.inv(matrix)


_inverse.defjvps(lambda tangent, inverse, _: -inverse @ tangent @ inverse)
