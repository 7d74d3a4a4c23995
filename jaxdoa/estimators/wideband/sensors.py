"""Whether the sensors seem wrong, and a first guess at how."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdoa.core.matrices import phasor, squared
from jaxdoa.estimators.inference import ramp
from jaxdoa.estimators.inference.e_step import Statistics
from jaxdoa.estimators.inference.newton import Plan
from jaxdoa.estimators.wideband.model import BandModel, Bins

# Delays that `align` tries, in turns of phase from one edge of the band to the other.
_TRIED_TURNS = tuple(k / 8 for k in range(-16, 17))


def gain_score_test(bin_stats: Statistics, bins: Bins, plan: Plan) -> Float[Array, ""]:
    """A score test of every gain, phase and delay, in standard deviations above chance."""
    leverage = jax.vmap(lambda x: x.leverage)(bin_stats.posterior)
    linear = 2 * (1 - leverage) * (squared(bin_stats.posterior.response).sum(axis=2) - leverage)
    on_gains, on_phases = (jnp.abs(linear + x * leverage**2) + 1e-12 for x in (2, -2))
    detuning = bins.relative[:, None] - bins.relative @ on_phases / on_phases.sum(axis=0)
    slopes = (
        bin_stats.score.log_amplitudes,
        bin_stats.score.phases,
        detuning * bin_stats.score.phases,
    )
    curvatures = jnp.stack([on_gains, on_phases, detuning**2 * on_phases]).sum(axis=1)
    squares = plan.num_snapshots * jnp.stack(slopes).sum(axis=1) ** 2 / (curvatures + 1e-9)
    return (squares.sum() - squares.size) / (2 * squares.size) ** 0.5


def align(model: BandModel, bin_stats: Statistics, bins: Bins, plan: Plan) -> BandModel:
    """Each sensor regressed on the fitted sources, for errors beyond the reach of a local step."""
    energy = plan.num_snapshots * squared(bin_stats.posterior.response).sum(axis=2)
    gradient = jax.lax.complex(bin_stats.score.log_amplitudes, bin_stats.score.phases)
    turns = jnp.asarray(_TRIED_TURNS, energy.dtype)
    lags = 2 * jnp.pi * turns / (jnp.ptp(bins.relative) + 1e-12)
    sums = phasor(jnp.outer(lags, bins.relative - 1)) @ (energy + plan.num_snapshots * gradient / 2)
    fits = squared(sums) / energy.sum(axis=0)
    # A delay is taken only if it fits clearly better than none.
    best = jnp.argmax(jnp.where(turns[:, None] == 0, fits, fits / 1.5 - 8), axis=0)
    # The gains are drawn toward 1, which matters only for a sensor that hears almost nothing.
    factors = (jnp.take_along_axis(sums, best[None], 0)[0] + 4) / (energy.sum(axis=0) + 4)
    log_gains = jnp.log(squared(factors) + 1e-8) / 2
    errors = jnp.stack([log_gains, ramp.wrapped(jnp.angle(factors) + lags[best]), lags[best]])
    return model._replace(errors=errors * ~ramp.is_trusted(plan.trusted, len(factors)))
