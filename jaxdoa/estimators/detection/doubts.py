"""Reasons to doubt one trial's answer that cost next to nothing. `diagnose` finds the rest."""

import math

import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex

from jaxdoa.core.ambiguity import WIDEST_MISS
from jaxdoa.core.charts import Chart, blind_variance
from jaxdoa.core.manifold import Directions, Manifold
from jaxdoa.core.matrices import squared, unit_phasor
from jaxdoa.core.result import Doubt, Status
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.detection.sources import Likeness, likeness, mean_is_loudest, stands_out
from jaxdoa.estimators.detection.thresholds import UNEXPLAINED

# The mean cosine of the phase errors must reach this, for 48° rms. On a small array some beam
# lines up even random phases as well as that, so more is asked of it, up to that for 33°.
_LEAST_MEAN_COSINE = (0.7, 0.85)
_ODDS_OF_LINING_UP = 0.04
_LIVE_POWER = 0.06
_INVERTED_COSINE = -0.9
# A source is at broadside if it is within its error of it, but at least and at most this near.
_AT_ONCE_BEAMWIDTHS = (0.03, 0.1)


def with_doubts(fit: Fit, trial: Trial, manifold: Manifold) -> tuple[Fit, Array]:
    """The fit with the variances and the status that its doubts call for, and the `Doubt` bits."""
    assert isinstance(manifold, Chart)
    directions = manifold.in_sight(fit.directions)
    is_narrow = trial.covariance.ndim == 2
    alike = likeness(fit, trial) if is_narrow else Likeness()
    # A method that counts has tested its sources against the noise already.
    is_tested = not is_narrow or not fit.expects_all or fit.misfit is not None
    faint = False if is_tested else ~stands_out(fit, trial, manifold, alike.repeats)
    variances = fit.variances * jnp.where(alike.repeats, trial.num_snapshots, 1)
    variances = jnp.maximum(variances, (faint | alike.identical) * blind_variance(manifold))

    spreads = jnp.atleast_2d(variances + jnp.asarray(fit.ramp_variance)[..., None]).sum(axis=0)
    reach = jnp.minimum(3 * jnp.sqrt(spreads), manifold.beamwidth * WIDEST_MISS) + 1e-6
    mirrored, aliased = manifold.ambiguities(directions, reach)
    aliased = jnp.any(aliased & fit.valid) & is_narrow | (fit.status == Status.ALIASED)
    common = jnp.any(fit.valid & _arrives_at_once(directions, reach, manifold)) | alike.identical
    stray = is_narrow and not manifold.is_linear and mean_is_loudest(fit, trial, manifold)
    implausible = 2 * (trial.levels == 0).sum() > manifold.num_sensors
    implausible |= fit.gains is not None and _are_implausible(fit.gains)
    misfit = (fit.status == Status.UNMODELLED) | alike.repeats
    misfit |= fit.misfit is not None and fit.misfit > UNEXPLAINED
    doubts = {
        Doubt.MIRRORED: jnp.any(mirrored & fit.valid),
        Doubt.ALIASED: aliased,
        Doubt.COMMON: common | stray,
        Doubt.FAINT: faint,
        Doubt.MISFIT: misfit,
        Doubt.LARGE_ERRORS: implausible,
    }
    unmodelled = int(Status.UNMODELLED) * (alike.identical | alike.repeats | stray | implausible)
    status = jnp.maximum(jnp.maximum(fit.status, unmodelled), int(Status.ALIASED) * aliased)
    bits = sum(int(doubt) * jnp.asarray(holds, jnp.int32) for doubt, holds in doubts.items())
    return fit._replace(variances=variances, status=status), jnp.asarray(bits)


def _arrives_at_once(directions: Directions, reach: Array, manifold: Manifold) -> Array | bool:
    if not manifold.is_linear:
        return False
    within = reach.clip(*(manifold.beamwidth * share for share in _AT_ONCE_BEAMWIDTHS))
    return jnp.atleast_2d(directions**2).sum(axis=0) < within**2


def _are_implausible(gains: Complex[Array, " n"]) -> Array:
    """Whether the phases stray more than sensors' do. An inverted channel counts as half wrong."""
    live, cosines = squared(gains) > _LIVE_POWER, unit_phasor(gains).real
    by_chance = math.sqrt(math.log(len(gains) / _ODDS_OF_LINING_UP) / len(gains))
    least = min(max(by_chance, _LEAST_MEAN_COSINE[0]), _LEAST_MEAN_COSINE[1])
    return jnp.where(live & (cosines > _INVERTED_COSINE), cosines, 0).sum() < least * live.sum()
