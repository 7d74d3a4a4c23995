"""Tells echoes from wrong gains.

Both leave a residual that follows the sources' waveforms, but that of wrong gains is spread over
all directions. So echoes are kept if they take away more of it than chance would, however far above
the noise it stands. They are added on trial, because several may be needed before it falls.

With very few snapshots all sources are coherent, and are found in this way.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxdoa.core.matrices import diagonal, squared
from jaxdoa.estimators.auto.model import Model
from jaxdoa.estimators.auto.residual import Residual
from jaxdoa.estimators.auto.sensors import GainErrors
from jaxdoa.estimators.auto.significance import Detector
from jaxdoa.estimators.inference.noise import geometric_mean

# An echo is tried only where the residual has at least this many times its share.
_PROMISING = 3.0
# Gain errors are seldom quite independent, so an echo must add this much log-likelihood more.
_MARGIN = 3.0
# An echo has three real parameters, which is this many of the sensors' complex gains.
_PARAMETERS = 1.5


class Probation(NamedTuple):
    is_open: Array
    credit: Array
    """The log-likelihood that the echoes on trial have added, less their cost."""
    mismatch: Array
    """The log of the residual's size, before the last echo was added."""
    fallback: Model
    """What to go back to if they never pay."""


def judge_echoes(
    probation: Probation,
    model: Model,
    residual: Residual,
    errors: GainErrors,
    ratio: Array,
    detector: Detector,
    may_calibrate: bool,
) -> tuple[Probation, Array]:
    """How the echoes added so far stand, and whether to try one with this `ratio` to its share."""
    count, size, tied = model.num_sources, len(model.levels), diagonal(residual.following).sum()
    freedom, log_looks = size - _PARAMETERS * count, jnp.log(detector.looks.sum())
    # Errors of phase or of size alone look like pairs of echoes, but have half the freedom.
    in_size = (errors.errors.real**2 * errors.precisions).sum() / (errors.scores.sum() + 1e-20)
    evenness = 2 * jnp.sqrt(in_size * (1 - in_size).clip(0) + 1e-4)
    evenness = jnp.where(residual.can_be_split, evenness, 1)
    mismatch = jnp.log(tied * evenness * geometric_mean(model.levels) + 1e-30)
    cost = detector.threshold + model.params.directions.ndim * log_looks + _MARGIN
    credit = probation.credit + freedom.clip(0) * (probation.mismatch - mismatch) - cost
    credit = jnp.where(probation.is_open, credit, 0).clip(max=0)

    if not may_calibrate:
        # With the gains known, echoes that leave only noise have no rival.
        credit = jnp.where(residual.can_be_split & (residual.discount == 0), 0, credit)

    # Only wrong gains leave the same pattern for each of several independent sources.
    rank = tied**2 / (squared(residual.following).sum(axis=1).sum() + 1e-30)
    by_sensor = errors.scores * residual.levels / residual.num_snapshots
    is_gains = (rank > 1.2) & ((by_sensor * (1 - residual.q.leverage)).sum() > 0.7 * tied)
    is_gains &= detector.significance(ratio, 1, size - count) < detector.threshold
    # Nor is an echo heard by one sensor alone.
    is_gains |= residual.can_be_split & (by_sensor.max() > (0.5 + 1.2 / (size - count)) * tied)
    is_large = (residual.discount > 0) | ~residual.can_be_split
    least = jnp.maximum(_PROMISING, log_looks + 0.5) if may_calibrate else 1
    is_promising = is_large & ~is_gains & (ratio > least)
    has_hope = (credit > -1.5 * cost) & (freedom > _PARAMETERS + 0.4)
    return Probation(credit < 0, credit, mismatch, probation.fallback), is_promising & has_hope
