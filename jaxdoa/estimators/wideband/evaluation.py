"""How a fit stands after a round: what each source adds, and where one more would go."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxdoa.core.execution import stored
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import diagonal, squared
from jaxdoa.estimators.detection.thresholds import FALSE_ALARM
from jaxdoa.estimators.inference.e_step import Conclusion, Statistics, residual_spectrum
from jaxdoa.estimators.inference.newton import Plan
from jaxdoa.estimators.wideband.contract import Band, over_grids
from jaxdoa.estimators.wideband.detection import (
    SourceTests,
    envelope,
    evidence,
    examine,
    smear,
    threshold,
)
from jaxdoa.estimators.wideband.fields import Field
from jaxdoa.estimators.wideband.model import BandModel
from jaxdoa.estimators.wideband.steps import Progress

# In beamwidths: a beam's steepest slope over its curvature at the peak.
_LARGEST_BIAS = 0.26


class FitSettings(NamedTuple):
    """How a fit is to run."""

    plan: Plan
    tolerance: Array | float
    max_steps: int
    false_alarm: Array | float | None
    """None to fill every slot, whether or not the data hold a source for it."""
    gain_threshold: Array | float = 0.0
    """The `gain_score_test` at which the gains are fitted."""
    fits_field: bool = False
    outside: int = 0
    """How many sources may be placed outside the sector."""


class RoundResult(NamedTuple):
    """Where one round ended."""

    progress: Progress
    objective: Float[Array, ""]
    spectra: Float[Array, "b k"]
    power_corrections: Float[Array, "b z"]
    needs: Float[Array, " z"]
    """The log-likelihood that each source adds, beyond what one made of noise would."""
    surplus: Float[Array, ""]
    """The same for the best further source."""
    biases: Float[Array, " z"]
    """How far that source, if it is real, may have drawn each direction."""
    converged: Array
    field: Field
    """The one that the fit allowed for."""
    tests: SourceTests


def evaluate_round(
    band: Band,
    manifold: Manifold,
    rules: FitSettings,
    progress: Progress,
    bin_stats: Statistics,
    conclusions: Conclusion,
    field: Field,
) -> tuple[RoundResult, BandModel]:
    """How the fit stands, and the model with the best further source in its spare slot."""
    model = progress.model
    num_snapshots = rules.plan.num_snapshots
    is_counting = rules.false_alarm is not None
    rate = FALSE_ALARM if rules.false_alarm is None else rules.false_alarm
    least = threshold(rate, manifold)
    responses = stored(model.bin_params(band.relative).gains)
    ratios, spectra = over_grids(
        residual_spectrum, band.manifolds, bin_stats, conclusions.leftover, responses
    )
    clear = ratios
    if is_counting:
        beams = squared(bin_stats.posterior.response).sum(axis=1)
        clear /= 1 + (beams[..., None] * smear(band, model.directions, manifold.grid)).sum(axis=1)
    needs = evidence(1 / jax.vmap(diagonal)(bin_stats.posterior.covariance), num_snapshots, least)
    needs = jnp.where(model.present, needs, -jnp.inf)
    spare = is_least(needs)
    outside = (model.present & ~spare & ~jnp.asarray(manifold.in_sector(model.directions))).sum()
    allowed = manifold.in_sector(manifold.grid) | (outside < rules.outside)
    gains = jnp.where(allowed, evidence(clear, num_snapshots, least), -jnp.inf)

    point = jnp.argmax(gains)
    powers = spectra[:, point] * (1 - 1 / jnp.maximum(ratios[:, point], 1.05))
    extended = model._replace(
        directions=jnp.where(spare, manifold.grid[..., point, None], model.directions),
        present=model.present | spare,
        log_powers=jnp.where(spare, jnp.log(powers + 1e-12)[:, None], model.log_powers),
    )
    shares = (powers.sum() / jnp.exp(model.log_powers).sum(axis=0)).clip(0, 1)
    gaps = manifold.distances(model.directions, manifold.grid[..., point, None])[:, 0]
    width = jnp.minimum(manifold.beamwidth * band.relative.max() / band.relative.mean(), 1)
    biases = _LARGEST_BIAS * width * shares * envelope(gaps / width)
    ones = jnp.ones_like(needs)
    tests = SourceTests(ones, ones, ones, field, ones[0])
    if is_counting:
        # The newcomer is judged last, so that it takes nothing from the others.
        is_tried = spare & ~model.present & (gains.max() > -(len(ratios) ** 0.5))
        merits = jnp.where(is_tried, jnp.finfo(needs.dtype).min, needs)
        directions = jnp.where(is_tried, extended.directions, model.directions)
        tests = examine(band, directions, merits, responses, model.noise.levels, least)
    objective = num_snapshots * bin_stats.log_likelihood.sum() + model.log_prior
    corrections, no = conclusions.power_factors, jnp.bool_(False)
    placed = RoundResult(
        progress, objective, spectra, corrections, needs, gains.max(), biases, no, field, tests
    )
    return placed, extended


def is_least(values: Float[Array, " z"]) -> Bool[Array, " z"]:
    """True for one slot only."""
    return jnp.arange(len(values)) == jnp.argmin(values)
