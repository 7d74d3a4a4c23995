"""What a calibrating solver leaves unknown of the gains, and of the ramp that turns all sources."""

import jax.numpy as jnp

from jaxdoa.core.manifold import Manifold
from jaxdoa.estimators.contract import Fit
from jaxdoa.estimators.inference import ramp
from jaxdoa.estimators.inference.newton import ScoringState
from jaxdoa.estimators.inference.parameters import BROAD, Spreads, phase_votes, prior_precisions


def with_calibration(
    fit: Fit,
    scoring: ScoringState,
    manifold: Manifold,
    trusted: tuple[int, ...],
    learnt: Spreads | None = None,
) -> Fit:
    """`fit` with the gains of the last `scoring`, their standard errors, and the ramp's variance.

    The spread of the sensors' errors is that of the fitted ones, unless it has been `learnt`.
    """
    params, votes = scoring.params, phase_votes(scoring.params, scoring.reliability)
    offsets, free = params.ramp_offsets(manifold), ~ramp.is_trusted(trusted, len(votes))
    line = ramp.fit_ramp(offsets, votes, trusted)
    on_amplitudes, on_phases = jnp.stack(learnt) ** 2 if learnt else (None, None)
    ramp_variance = ramp.ramp_variance(params.phases, offsets, votes, trusted, on_phases)
    squares = jnp.stack(
        [
            ramp.spread_of(params.log_amplitudes, offsets, votes, on_amplitudes),
            ramp.spread_of(params.phases, offsets, votes, on_phases),
        ]
    )

    precisions = jnp.stack(prior_precisions(params, scoring.reliability, learnt or BROAD))
    own = 1 / (jnp.abs(scoring.on_gains) + precisions)
    # Gains are measured against the trusted sensors, or else against the mean of all.
    common = ((line.level**2 * own).sum(axis=1) if trusted else squares / votes.sum())[:, None]
    tilt = jnp.atleast_2d(line.arms**2 * ramp_variance[..., None]).sum(axis=0)
    variances = (own + common) * free
    return fit._replace(
        gains=params.gains,
        ramp_variance=ramp_variance,
        gain_std=jnp.sqrt(variances[0]),
        phase_std=jnp.sqrt(variances[1] + tilt * free),
    )
