"""The E-step that a noise law provides, and the iteration that every law shares."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import rescale, squared
from jaxdoa.estimators.inference.newton import Plan, ScoringState, newton_step
from jaxdoa.estimators.inference.parameters import Parameters
from jaxdoa.estimators.inference.scoring import Posterior, information

# Powers settle last, so a step in them is measured in the standard errors of so many snapshots.
_SNAPSHOTS_FOR_POWERS = 100


class Statistics(NamedTuple):
    """The E-step's statistics under a noise law, for one whitened snapshot."""

    score: Parameters
    posterior: Posterior
    """In the Gaussian noise that would give the likelihood the same curvature."""
    whitening: Float[Array, " n"]
    """One over that noise's standard deviation."""
    log_likelihood: Float[Array, ""]
    noise: Any
    """The noise's parameters after one more update. They have a field `levels`."""
    change: Float[Array, ""]
    """How far that update moved them."""
    residue: Any = None
    """What else the law needs for a `Conclusion`."""


class Conclusion(NamedTuple):
    """What is worked out for the last E-step only."""

    leftover: Complex[Array, "n n"]
    """The scatter of what the sources leave unexplained."""
    power_factors: Float[Array, " z"]
    """These take the bias out of the powers."""
    variance_factors: Float[Array, " z"]
    """The same for the directions' variances."""


class Data(Protocol):
    """One trial under a noise law. A pytree."""

    @property
    def manifold(self) -> Manifold: ...

    def e_step(self, params: Parameters, noise: Any, shares: Array) -> Statistics: ...

    def conclude(self, stats: Statistics) -> Conclusion: ...


def take_step(
    data: Data, plan: Plan, held: Array, scoring: ScoringState, noise: Any
) -> tuple[tuple[ScoringState, Statistics], Array]:
    """One E-step and one scoring step, and how far both were from converging."""
    stats = data.e_step(scoring.params, noise, scoring.shares)
    slopes = data.manifold.phase_slopes(scoring.params.directions)
    fisher = information(stats.posterior, slopes, plan.calibrate)
    before = scoring.params
    scoring = newton_step(scoring, stats.score, fisher, data.manifold, plan, held)
    decrement = scoring.decrement
    if not plan.calibrate and plan.num_snapshots > _SNAPSHOTS_FOR_POWERS:
        steps = (scoring.params.log_powers - before.log_powers) / scoring.rate
        of_powers = jnp.abs((steps * stats.score.log_powers).sum())
        decrement = (
            jnp.abs(decrement - plan.num_snapshots * of_powers) + _SNAPSHOTS_FOR_POWERS * of_powers
        )
    return (scoring, stats), decrement + stats.change


def residual_spectrum(
    stats: Statistics, leftover: Array, gains: Array, manifold: Manifold
) -> tuple[Array, Array]:
    """At each grid point, the power left over what is expected, and the power that arrives."""
    q, seen = stats.posterior, (gains * stats.whitening).conj()
    total = manifold.beam_powers(seen)
    taken = manifold.scan_product(seen[:, None] * q.filter, seen[:, None] * q.response)
    # Beside a source almost nothing is expected, so rounding or a last step would stand out.
    least = 0.02 + 4 * jnp.finfo(seen.dtype).eps * squared(q.response).sum()
    expected = jnp.abs(total - taken) + least * total
    ratios = jnp.abs(manifold.scan(rescale(leftover, seen))) / expected
    return ratios, ratios / expected
