"""Powers, noise and standard errors, for sources at directions that any method has found.

The model is R = A P Aᴴ + σ² I, with a full source covariance P. Q is an orthonormal basis of the
steering vectors A, D their derivatives by each coordinate in turn, and Π = I − Q Qᴴ.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Complex, Float

from jaxdoa.core.charts import blind_variance
from jaxdoa.core.manifold import Directions, Manifold
from jaxdoa.core.matrices import add_diagonal, adjoint, diagonal, invert, squared
from jaxdoa.core.peaks import line_spectrum
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.standard.subspace import orthonormalize, rounding_level

# A steering vector with less than this share of its length outside the others' span adds nothing.
_LEAST_NEW_SHARE = 1e-3
_DAMPING_IN_EPSILONS = 32


class Projection(NamedTuple):
    """The covariance as seen from a set of directions. Absent sources have zero columns."""

    inner: Complex[Array, "z z"]
    """Qᴴ R Q."""
    unmix: Complex[Array, "z z"]
    """Q unmix holds the beams that pass one source each and null the others."""
    leak: Complex[Array, "p z"]
    """Dᴴ Π R Q, which is zero if the directions explain the covariance."""
    curvature: Complex[Array, "p p"]
    """Dᴴ Π D."""


def span(
    manifold: Manifold, directions: Directions, present: Bool[Array, " z"]
) -> tuple[Complex[Array, "n z"], Complex[Array, "n z"]]:
    """A and Q."""
    steering = jnp.where(present, manifold.steering(directions), 0)
    return steering, orthonormalize(steering, _LEAST_NEW_SHARE * manifold.num_sensors**0.5)


def project(
    covariance: Complex[Array, "n n"],
    manifold: Manifold,
    directions: Directions,
    present: Bool[Array, " z"],
) -> Projection:
    """Everything about the sources that the likelihood and its derivatives need."""
    steering, basis = span(manifold, directions, present)
    tangents = 1j * manifold.phase_slopes(directions) * steering
    tangents = tangents if directions.ndim == 1 else jnp.concatenate(list(tangents), axis=1)
    tangents -= basis @ (adjoint(basis) @ tangents)
    image, mix = covariance @ basis, adjoint(basis) @ steering
    inner = adjoint(basis) @ image
    overlaps = add_diagonal(adjoint(mix) @ mix, _damping(mix) * manifold.num_sensors)
    return Projection(
        inner=inner,
        unmix=mix @ invert(overlaps)[0],
        # Projecting both sides keeps the rounding of strong sources out of the product.
        leak=adjoint(tangents) @ (image - basis @ inner),
        curvature=adjoint(tangents) @ tangents,
    )


def score_and_fisher(
    seen: Projection, beams: Complex[Array, "z z"], weight: Array
) -> tuple[Float[Array, " p"], Float[Array, "p p"]]:
    """The log-likelihood's gradient in the directions, and their Fisher matrix.

    `beams` is `unmix` shrunk to the share of its output that is signal. `weight` is L / σ².
    """
    beams = jnp.tile(beams, len(seen.leak) // len(beams))
    score = 2 * weight * (seen.leak * beams.T).real.sum(axis=1)
    signal = adjoint(beams) @ seen.inner @ beams
    return score, 2 * weight * (seen.curvature * signal.T).real


def bound_of(fisher: Float[Array, "p p"], manifold: Manifold) -> Float[Array, "p p"]:
    """The Cramér-Rao bound, which for an absent source is no wider than all directions."""
    floor = _damping(fisher) * jnp.abs(diagonal(fisher)) + 1 / blind_variance(manifold)
    return invert(add_diagonal(fisher, floor))[0]


def describe(
    trial: Trial,
    manifold: Manifold,
    directions: Directions,
    valid: Bool[Array, " z"],
    spectrum: Float[Array, " k"] | None = None,
) -> Fit:
    """The whole answer for these directions. The default spectrum has a line for each source.

    A variance has three parts: the bound; the squared distance to the likelihood's peak, which
    shows what this method loses against it; and the chance that the source is only noise.
    """
    size, num_snapshots, count = manifold.num_sensors, trial.num_snapshots, valid.sum()
    directions = manifold.in_sight(directions)
    seen = project(trial.covariance, manifold, directions, valid)
    rounding = rounding_level(trial.covariance)

    # A snapshot's dimensions that are left to the noise. A direction uses up half of one in all.
    spare = (size - count - count / (2 * num_snapshots)).astype(rounding.dtype)
    outside = diagonal(trial.covariance).sum() - diagonal(seen.inner).sum()
    noise = jnp.maximum(outside, rounding / 2) / jnp.where(spare > 0, spare, 1)

    outputs = (seen.unmix.conj() * (seen.inner @ seen.unmix)).real.sum(axis=0)
    noise_gains = squared(seen.unmix).sum(axis=0)
    powers = jnp.maximum(outputs - (noise + rounding) * noise_gains, 0)
    snr = jnp.where(powers > 0, powers / (noise * noise_gains), 0)
    score, fisher = score_and_fisher(seen, seen.unmix * (snr / (1 + snr)), num_snapshots / noise)
    bound = bound_of(fisher, manifold)

    # The log-likelihood ratio for each source, against as many chances as there are beams.
    excess = snr * noise / (noise + rounding)
    evidence = num_snapshots * ((spare + 1) * jnp.log1p(excess / (spare + 1)) - jnp.log1p(excess))
    doubt = jax.nn.sigmoid(manifold.num_coordinates * jnp.log(size) - evidence)
    variances = (diagonal(bound) + (bound @ score) ** 2).reshape(directions.shape)
    return Fit(
        directions=directions,
        variances=variances + doubt * blind_variance(manifold),
        powers=powers,
        noise=jnp.full(size, noise),
        spectrum=line_spectrum(directions, powers, manifold) if spectrum is None else spectrum,
        valid=valid & (spare > 0),
    )


def _damping(matrix: Array) -> float:
    """The share of its diagonal that keeps a singular matrix positive through rounding."""
    return _DAMPING_IN_EPSILONS * float(jnp.finfo(matrix.dtype).eps)
