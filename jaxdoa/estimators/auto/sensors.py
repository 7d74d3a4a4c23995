"""Whether the sensors have errors, and how large those are."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import diagonal, rescale, squared
from jaxdoa.estimators.auto.model import Model
from jaxdoa.estimators.auto.residual import Residual
from jaxdoa.estimators.detection.thresholds import deviations
from jaxdoa.estimators.inference import ramp
from jaxdoa.estimators.inference.newton import ScoringState
from jaxdoa.estimators.inference.parameters import Spreads, phase_votes, prior_precisions, settle

# About one good array in 500 passes each of these, and then loses little but time.
_DEVIATIONS = 2.9
_LONE_FAULT = 6.5
_SPREAD_RANGE = (1e-3, 1.5)
_FAINTEST_GAIN = 0.03


class GainErrors(NamedTuple):
    """Each sensor's residual, regressed on the signal that it should have heard."""

    errors: Array
    precisions: Array

    @property
    def scores(self) -> Array:
        """Unit exponential variables, if the gains are right."""
        return squared(self.errors) * self.precisions

    def are_significant(self, count: Array) -> Array:
        size = len(self.errors)
        together = deviations(self.scores.sum(), size - count / 2) > _DEVIATIONS
        return (count > 0) & (together | (self.scores.max() > _LONE_FAULT + jnp.log(size)))

    def hidden_share(self, count: Array) -> Array:
        """What errors too small to be sure of may add to a variance, as a share of it."""
        terms = len(self.errors) - count / 2
        return (self.scores.sum() / terms - 1 - 0.5 * terms**-0.5).clip(0)


def regress_gains(residual: Residual) -> GainErrors:
    b, x_x = residual.q.response, residual.data.x_x
    signal = jnp.clip(1 - diagonal(residual.noise.x_x) / (diagonal(x_x) + 1e-30), 0, 1)
    heard = ((b @ rescale(x_x, signal)) * b.conj()).real.sum(axis=1) + 1e-20
    crossed = ((residual.data.r_x - residual.noise.r_x) * signal * b.conj()).sum(axis=1)
    left = jnp.maximum(1 - residual.q.leverage, 0.02)
    return GainErrors(
        crossed / (heard * left), residual.num_snapshots * heard * left / residual.levels
    )


def release_gains(
    model: Model, found: GainErrors, manifold: Manifold, trusted: tuple[int, ...]
) -> Model:
    """Start from the errors found, shrunk by their uncertainty. An inverted one starts inverted."""
    free = ~ramp.is_trusted(trusted, len(found.errors))
    variance = jnp.maximum(found.scores.sum() - len(free), 1) / found.precisions.sum()
    shared = variance * found.precisions / (1 + variance * found.precisions)
    gains = 1 + found.errors * jnp.maximum(shared, 1 - _LONE_FAULT / (found.scores + 1e-6))
    params = model.params._replace(
        log_amplitudes=jnp.log(squared(gains) + _FAINTEST_GAIN**2) / 2, phases=jnp.angle(gains)
    )
    spreads = Spreads(*[jnp.sqrt(variance).clip(*_SPREAD_RANGE)] * 2)
    params = settle(params, manifold, trusted, spreads=spreads)
    return model._replace(params=params, spreads=spreads, calibrates=jnp.bool_(True))


def learn_spreads(scoring: ScoringState, spreads: Spreads) -> Spreads:
    """MacKay's update: the errors' sum of squares, over how many of them the data determine."""
    params, size = scoring.params, len(scoring.shares)
    precisions = jnp.stack(prior_precisions(params, 1.0, spreads))
    determined = jnp.abs(scoring.on_gains) / (jnp.abs(scoring.on_gains) + precisions)
    # The common gain, the common phase and the ramp are the prior's to choose.
    counts = (
        determined[0].sum() * (1 - 1 / size),
        (determined[1] * phase_votes(params)).sum()
        * max(1 - (1 + params.directions.ndim) / size, 0.2),
    )
    squares = (precisions * jnp.stack([params.log_amplitudes, params.phases]) ** 2).sum(axis=1)
    # One more error of the present size keeps a spread from collapsing in a single step.
    return Spreads(
        *(
            (old * jnp.sqrt((total + 0.5) / (count + 0.5))).clip(*_SPREAD_RANGE)
            for old, total, count in zip(spreads, squares, counts, strict=True)
        )
    )
