"""Student-t noise: each snapshot has weights, and so a posterior, of its own."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Complex, Float

from jaxdoa.core.execution import stored, vmap_inner
from jaxdoa.core.loop import when
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import (
    add_diagonal,
    adjoint,
    apart,
    correlate,
    diagonal,
    gram,
    invert,
    pack,
    squared,
    squared_parts,
    times_parts,
    times_rows,
    together,
    unpack,
)
from jaxdoa.estimators.inference.e_step import Conclusion, Statistics
from jaxdoa.estimators.inference.parameters import Parameters
from jaxdoa.estimators.inference.scoring import Posterior, gradient, moments, posterior
from jaxdoa.estimators.inference.student_noise import StudentNoise, mean_of, step_noise
from jaxdoa.models import student

_HEAVY_DOF = 4.0


class SourcePosteriors(NamedTuple):
    """q(x) for every snapshot."""

    means: Float[Array, "2 z l"]
    covariances: Float[Array, "zz l"]
    """Packed."""
    log_dets: Float[Array, " l"]


def source_posteriors(
    b: Array, snapshots: Float[Array, "2 n l"], noise: StudentNoise
) -> SourcePosteriors:
    """Σ = (I + Bᴴ Λ B)⁻¹ and μ = Σ Bᴴ Λ y, for a whitened snapshot y and its weights Λ."""

    def for_snapshot(packed: Array, beams: Array) -> SourcePosteriors:
        covariance, log_det = invert(add_diagonal(unpack(packed.reshape(b.shape[1], -1)), 1.0))
        mean = (covariance * together(beams)).sum(axis=1)
        return SourcePosteriors(apart(mean), pack(covariance).reshape(-1), log_det)

    weights = jnp.broadcast_to(noise.weights, snapshots.shape[1:])
    beams = times_parts(adjoint(b) * lax.rsqrt(noise.levels), weights * snapshots)
    return vmap_inner(for_snapshot)(_pairs(b) @ weights, beams)


def _pairs(b: Array) -> Float[Array, "zz n"]:
    """bᴴ b for each row b, packed into a column."""
    return pack(adjoint(b)[:, None] * b.T).reshape(-1, len(b))


def _corrections(q: Posterior, mean_squares: Array, inflation: Array) -> tuple[Array, Array]:
    """Factors on the powers and on the directions' variances, from the estimator's linear response.

    q(x) takes the weights as known, which makes it too sure of weak sources, and their powers low.
    `inflation` is the influence function's variance over its slope: 1 in Gaussian noise.
    """
    passed = add_diagonal(-q.covariance, 1.0)
    from_noise = inflation * diagonal(passed @ q.covariance)
    powers = jnp.clip((mean_squares - from_noise) / squared(passed).sum(axis=1), 0.5, 2)
    expected = powers * squared(passed).sum(axis=1) + from_noise
    return powers, inflation * expected / (diagonal(passed) * powers**2)


class _Weighing(NamedTuple):
    """q(x) for some weights, what it leaves of the whitened samples, and their new weights."""

    x: SourcePosteriors
    residual: Float[Array, "2 n l"]
    errors: Float[Array, "n l"]
    """The squared residual, with the floor."""
    energy: Float[Array, "n l"]
    """The same, with the doubt that q(x) leaves."""
    weights: Float[Array, "n l"]


class _Residue(NamedTuple):
    residual: Float[Array, "2 n l"]
    errors: Float[Array, "n l"]
    total_shape: Float[Array, ""]
    """Of each weight's Gamma posterior."""
    curvature: Float[Array, ""]
    mean_squares: Float[Array, " z"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ImpulsiveData:
    """Snapshots, and the least scale² that the noise may have."""

    snapshots: Float[Array, "2 n l"]
    floor: Float[Array, " n"]
    manifold: Manifold
    group: int = field(metadata={"static": True})
    """How many samples share a weight: one, or a whole snapshot."""
    gaps: Float[Array, " l"]

    def e_step(self, params: Parameters, noise: StudentNoise, shares: Array) -> Statistics:
        """One round of q(x), then q(λ), and from them the gradient and the next scales and ν."""
        (_, size, num_snapshots), shape = self.snapshots.shape, noise.dof / 2 + self.group
        whitening = lax.rsqrt(noise.levels)
        b = stored(whitening[:, None] * params.response(self.manifold))

        def stretch(old: Array) -> Array:
            new = self._weigh(b, noise._replace(weights=old), False).weights
            return new * (new * lax.rsqrt(new * old)).clip(0.5, 2)

        # In heavy tails the weights settle slowest, so they get a round of their own, stretched.
        ahead = when(noise.dof < _HEAVY_DOF, stretch, noise.weights)
        x, residual, errors, energy, weights = self._weigh(b, noise._replace(weights=ahead), True)

        count = b.shape[1]
        spread = jnp.broadcast_to(weights, errors.shape) @ x.covariances.T
        spread = jax.vmap(unpack)(spread.reshape(size, count, count))
        r_x, x_x = (
            correlate(left, x.means) / num_snapshots for left in (weights * residual, x.means)
        )
        residual_moment = r_x - (b[:, :, None] * spread).sum(axis=1) / num_snapshots
        second = x_x + unpack(x.covariances.mean(axis=1).reshape(count, count))
        source_energy, slopes = diagonal(second), self.manifold.phase_slopes(params.directions)

        # An M-estimator's curvature is the mean slope of its influence function, weight x residual.
        mean_weight, mean_log_weight = mean_of(weights), mean_of(jnp.log(weights))
        curvature = mean_weight - mean_of(weights**2 * errors) / shape
        q = posterior(b * jnp.sqrt(curvature))
        # q(x) was fitted to the old weights. Take out the part of this moment that refitting would.
        residual_moment -= (
            jnp.sqrt(curvature)
            * q.filter
            @ (adjoint(b) @ residual_moment - add_diagonal(second, -1.0))
        )

        weighed, leverage = noise._replace(weights=weights), q.leverage.mean()
        log_step, dof = step_noise(weighed, energy, mean_weight, mean_log_weight, leverage)
        levels = jnp.maximum(noise.levels * jnp.exp(log_step), self.floor)
        log_density = student.log_density(noise.dof, mean_log_weight, self.group) / self.group
        divergence = x.log_dets.mean() + source_energy.sum()
        return Statistics(
            score=gradient(b, residual_moment, source_energy, slopes),
            posterior=q,
            whitening=whitening * jnp.sqrt(curvature),
            log_likelihood=size * log_density - jnp.log(noise.levels).sum() - divergence,
            noise=StudentNoise(levels, dof, weights),
            change=(jnp.log(levels / noise.levels) ** 2).mean(),
            residue=_Residue(residual, errors, shape, curvature, diagonal(x_x)),
        )

    def conclude(self, stats: Statistics) -> Conclusion:
        residual, errors, shape, curvature, mean_squares = stats.residue
        weights, leverage = stats.noise.weights, stats.posterior.leverage.mean()
        drops = weights**2 * errors / shape
        # Fitting the sources flattens the influence function, most where it is steep.
        steepness = mean_of((weights - drops) ** 2 + drops**2 / self.group) / curvature**2
        kept = 1 - jnp.minimum(leverage * steepness, (1 + leverage) / 2)
        variance = mean_of(drops) * shape * (1 - leverage) / kept**2
        r_r = gram(together(weights * residual)) / errors.shape[1]
        # q(x) was fitted to the old weights, so what it leaves along the sources shows nothing.
        leftover = moments(stats.posterior, r_r).r_r * (1 / variance)
        return Conclusion(
            leftover, *_corrections(stats.posterior, mean_squares, variance / curvature)
        )

    def _weigh(
        self, b: Complex[Array, "n z"], noise: StudentNoise, keeps_residual: bool
    ) -> _Weighing:
        x, scales = source_posteriors(b, self.snapshots, noise), jnp.sqrt(noise.levels)[:, None]
        residual = (self.snapshots - times_parts(scales * b, x.means)) * (1 / scales)
        residual = stored(residual) if keeps_residual else residual
        errors = squared_parts(residual) + (self.floor / noise.levels)[:, None] + self.gaps
        # Folded into the product, the transpose would send it to a kernel eight times slower.
        energy = errors + times_rows(lax.optimization_barrier(_pairs(b).T), x.covariances)
        grouped = energy if self.group == 1 else energy.sum(axis=0, keepdims=True)
        weights = student.expected_weights(noise.dof, grouped, self.group)
        return _Weighing(x, residual, errors, energy, weights)
