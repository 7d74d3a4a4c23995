"""The goodness-of-fit test, and how far a poor fit weakens detections and widens error bars."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdoa.core.matrices import diagonal, rescale, squared
from jaxdoa.estimators.auto.model import Model
from jaxdoa.estimators.auto.residual import Residual
from jaxdoa.estimators.auto.sensors import GainErrors
from jaxdoa.estimators.auto.significance import Detector
from jaxdoa.estimators.detection.thresholds import UNEXPLAINED, deviations


class GoodnessOfFit(NamedTuple):
    misfit: Array
    """In standard deviations."""
    dispersion: Array
    """How many times its expected size the residual is, if that is significant. Else 1."""
    significances: Float[Array, " z"]
    """-log of the chance that a residual of that size made each source."""
    inflation: Float[Array, " z"]
    """What each direction's variance is multiplied by, for all that the steps leave out."""


def judge_fit(
    model: Model, residual: Residual, errors: GainErrors, needs: Array, detector: Detector
) -> GoodnessOfFit:
    """Adds up the squares of all that the model leaves of the covariance, in standard errors."""
    count = model.num_sources
    num_snapshots = residual.num_snapshots
    dimensions = residual.dimensions
    untied = (1 - count / num_snapshots).clip(0)
    between = residual.data.r_r - residual.following - untied * residual.noise.r_r
    between = squared(rescale(between, residual.levels**-0.5)).sum(axis=1).sum() / 2
    total = num_snapshots * (between + (diagonal(residual.following) / residual.levels).sum())
    terms = dimensions * (untied * dimensions / 2 + jnp.minimum(count, num_snapshots)) - count / 2
    # Its mean is known only to about a snapshot's worth, which tells once there are many terms.
    worth = 1 / (1 / terms.clip(0.5) + (2 / num_snapshots) ** 2)
    misfit = deviations(total / terms.clip(0.5) * worth.clip(0.5), worth)
    dispersion = jnp.where(misfit > UNEXPLAINED, total / terms.clip(0.5), 1)

    without_field = (squared(residual.q.filter) * residual.levels[:, None]).sum(axis=0)
    by_field = (diagonal(residual.noise.x_x) / (without_field + 1e-30)).clip(1)
    by_gains = 1 + jnp.where(model.calibrates, 0, errors.hidden_share(count))
    # The noise is itself estimated, so errors follow Student's t.
    by_noise = 1 / (1 - (count / 2 + 1.3) / (num_snapshots * dimensions)).clip(0.25)
    inflation = dispersion / model.dispersion * by_field * by_gains * by_noise
    significances = detector.significance(needs, num_snapshots / dispersion, dimensions + 1)
    return GoodnessOfFit(misfit, dispersion, significances, inflation)
