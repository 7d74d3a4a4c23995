"""Gaussian noise, for which the data enter only through their covariance."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Complex, Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, adjoint, diagonal, rescale
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.inference.e_step import Conclusion, Statistics
from jaxdoa.estimators.inference.newton import Plan
from jaxdoa.estimators.inference.noise import Pooling, floor_of, reestimate_noise
from jaxdoa.estimators.inference.parameters import Parameters
from jaxdoa.estimators.inference.scoring import gradient, moments, posterior
from jaxdoa.estimators.inference.stages import solve_in_stages


class GaussianNoise(NamedTuple):
    levels: Float[Array, " n"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GaussianData:
    """A sample covariance, with the noise `floor` already added to its diagonal."""

    covariance: Complex[Array, "n n"]
    floor: Float[Array, " n"]
    manifold: Manifold
    num_snapshots: int = field(metadata={"static": True})
    pooling: Pooling = field(metadata={"static": True})

    def e_step(self, params: Parameters, noise: GaussianNoise, shares: Array) -> Statistics:
        """The sources' posterior moments, and from them the gradient and the next noise levels."""
        whitening = lax.rsqrt(noise.levels)
        q = posterior(whitening[:, None] * params.response(self.manifold))
        x_x, r_x, _, r_r = moments(q, rescale(self.covariance, whitening))

        slopes = self.manifold.phase_slopes(params.directions)
        # Fitting a sensor's gain uses up one of its snapshots.
        freedom = (self.num_snapshots - shares) * (1 - q.leverage)
        residual = self.num_snapshots * noise.levels * r_r
        response = jnp.exp(2 * params.log_amplitudes)
        levels = reestimate_noise(noise.levels, residual, freedom, self.pooling, response)
        levels = jnp.maximum(levels, self.floor)
        misfit = r_r.sum() + diagonal(x_x).sum()
        return Statistics(
            score=gradient(q.response, r_x - q.filter, diagonal(x_x + q.covariance), slopes),
            posterior=q,
            whitening=whitening,
            log_likelihood=-jnp.log(noise.levels).sum() - q.log_det - misfit,
            noise=GaussianNoise(levels),
            change=(jnp.log(levels / noise.levels) ** 2).mean(),
        )

    def conclude(self, stats: Statistics) -> Conclusion:
        leftover = moments(stats.posterior, rescale(self.covariance, stats.whitening)).r_r
        ones = jnp.ones_like(stats.score.log_powers)
        return Conclusion(leftover, ones, ones)


def fit_gaussian(
    trial: Trial,
    manifold: Manifold,
    num_sources: int,
    plan: Plan,
    pooling: Pooling,
    *,
    tolerance: float,
    max_steps: int,
    waveforms: bool,
    history: bool,
) -> Fit:
    """Uncorrelated sources in Gaussian noise, with or without the gains."""
    floor = floor_of(lax.stop_gradient(diagonal(trial.covariance)))
    loaded = add_diagonal(trial.covariance, floor)

    fit, params, noise = solve_in_stages(
        GaussianData(loaded, floor, manifold, plan.num_snapshots, pooling),
        trial.covariance,
        num_sources,
        plan,
        first_noise=lambda grid: GaussianNoise(grid.output_noise),
        gaussian=True,
        pooling=pooling,
        tolerance=tolerance,
        max_steps=max_steps,
        history=history,
    )
    if not waveforms:
        return fit
    whitening = lax.rsqrt(noise.levels)[:, None]
    filters = adjoint(whitening * posterior(whitening * params.response(manifold)).filter)
    return fit._replace(waveforms=jnp.sqrt(fit.powers)[:, None] * filters @ trial.snapshots)
