"""One damped step of Fisher scoring on the log-posterior."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, diagonal, solve
from jaxdoa.estimators.inference import ramp
from jaxdoa.estimators.inference.parameters import (
    BROAD,
    Parameters,
    Spreads,
    phase_votes,
    prior_precisions,
    settle,
)

# The longest step in each field of `Parameters`: beamwidths, then logs, logs and radians.
_LIMITS = (0.25, 1.5, 0.7, 0.7)
# Curvature added in the same units, for parts that the data leave free.
_DAMPING = (1.0, 0.1, 0.3, 0.3)
_PINNED = 1e20
# The phases' spread is known only roughly, so it is taken wide, which keeps their weights even.
_SPREAD_MARGIN = 6.0


@dataclass(frozen=True)
class Plan:
    """What is fitted, and from how many snapshots."""

    num_snapshots: int
    calibrate: bool = False
    trusted: tuple[int, ...] = ()
    fits_powers: bool = True

    @property
    def parts(self) -> int:
        """How many of a `Parameters`'s fields, from the first, are fitted."""
        return 4 if self.calibrate else 1 + self.fits_powers


class ScoringState(NamedTuple):
    """The outcome of one step."""

    params: Parameters
    score: Float[Array, " parameters"]
    """Of the log-posterior, where the step began."""
    rate: Float[Array, ""]
    """The share of the full step that was taken."""
    decrement: Float[Array, ""]
    """The squared length of the full step, in standard errors."""
    variances: Float[Array, "*coordinates z"]
    """Of the directions, with the ramp held."""
    shares: Float[Array, " n"]
    """How far the data, not the prior, set each gain: 0 to 1."""
    on_gains: Float[Array, "2 n"]
    """The information on each log-amplitude and phase, were all else known."""
    reliability: Float[Array, " n"]
    """The weight of each phase in the ramp: low where it is uncertain beside the phases' spread."""


def at_rest(params: Parameters, plan: Plan) -> ScoringState:
    """The state before the first step."""
    one, ones = jnp.ones((), params.phases.dtype), jnp.ones_like(params.directions)
    score = jnp.zeros_like(_flatten(params, plan))
    return ScoringState(
        params,
        score,
        one,
        one,
        ones,
        jnp.full_like(params.phases, plan.calibrate),
        jnp.ones_like(params.phases, shape=(2, len(params.phases))),
        jnp.ones_like(params.phases),
    )


def newton_step(
    last: ScoringState,
    score: Parameters,
    fisher: Array,
    manifold: Manifold,
    plan: Plan,
    held: Array | bool = False,
    learnt: Spreads | None = None,
) -> ScoringState:
    """`score` and `fisher` are the gradient and information of one snapshot at `last.params`.

    If `held`, the gains stay as they are. Their prior is broad, unless one has been `learnt`.
    """
    params, fisher = last.params, plan.num_snapshots * fisher
    size, zeros = len(params.phases), Parameters(*map(jnp.zeros_like, params))
    free = ~(ramp.is_trusted(plan.trusted, size) | held)
    precisions = prior_precisions(params, last.reliability, learnt or BROAD)
    prior, drawn = (
        _flatten(Parameters(*zeros[:2], *(jnp.where(free, x, fixed) for x in precisions)), plan)
        for fixed in (_PINNED, 0)
    )
    total = plan.num_snapshots * _flatten(score, plan) - drawn * _flatten(params, plan)

    damping = _fill(params, _DAMPING, manifold.beamwidth**-2, plan)
    rounding = 30 * jnp.finfo(fisher.dtype).eps * diagonal(fisher)
    readouts = _readouts(last, manifold, plan, len(fisher))
    system = add_diagonal(fisher, prior + damping + rounding)
    solved = solve(system, jnp.concatenate([total[None], readouts]).T).T
    step = solved[0]
    variances = (solved[1:] * readouts).sum(axis=1).reshape(params.directions.shape)
    decrement = (step * total).sum()

    rate = next_rate((step * last.score).sum(), last.rate, last.decrement)
    limit = _fill(params, _LIMITS, manifold.beamwidth, plan)
    step = jnp.clip(rate * step, -limit, limit) * (prior < _PINNED)
    params = _unflatten(_flatten(params, plan) + step, params, plan)
    scoring = last._replace(
        params=params, score=total, rate=rate, decrement=decrement, variances=variances
    )
    if not plan.calibrate:
        return scoring
    on_gains = diagonal(fisher)[-2 * size :].reshape(2, size)
    shares = jnp.where(free, on_gains[1] / (on_gains[1] + 2), 1)
    # A prior that has been learnt already shrinks the uncertain phases.
    reliability = (
        last.reliability if learnt else _reliability(params, on_gains[1], last.reliability)
    )
    params = settle(params, manifold, plan.trusted, reliability, learnt or BROAD)
    return scoring._replace(
        params=params, shares=shares, on_gains=on_gains, reliability=reliability
    )


def next_rate(turned: Array, last_rate: Array, last_decrement: Array) -> Array:
    """The share of the next step to take. `turned` is that step along the last gradient.

    The real curvature can be far above the expected one. A step that turns back shows it, and
    unlike a gradient it does not grow when the noise is found to be less.
    """
    overshot = turned < -0.3 * last_decrement
    return jnp.where(overshot, last_rate / 2, jnp.minimum(1.25 * last_rate, 1))


def _reliability(params: Parameters, on_phases: Array, last: Array) -> Array:
    votes = phase_votes(params, last)
    # A geometric mean, so that an uncertain phase cannot raise its own weight by being far off.
    squares = ramp.wrapped(params.phases) ** 2 + 1 / (1 + jnp.abs(on_phases))
    spread = jnp.exp((votes * jnp.log(squares)).sum() / votes.sum())
    reliability = on_phases / (1 + on_phases * _SPREAD_MARGIN * spread)
    return reliability / reliability.max()


def _flatten(params: Parameters, plan: Plan) -> Array:
    return jnp.concatenate([part.ravel() for part in params[: plan.parts]])


def _unflatten(vector: Array, like: Parameters, plan: Plan) -> Parameters:
    fitted = like[: plan.parts]
    parts = jnp.split(vector, np.cumsum([part.size for part in fitted[:-1]], dtype=int))
    return Parameters(parts[0].reshape(like.directions.shape), *parts[1:], *like[len(parts) :])


def _fill(
    params: Parameters, values: tuple[float, ...], direction_unit: Array, plan: Plan
) -> Array:
    parts = Parameters(*map(jnp.full_like, params, values))
    return _flatten(parts._replace(directions=parts.directions * direction_unit), plan)


def _readouts(scoring: ScoringState, manifold: Manifold, plan: Plan, parameters: int) -> Array:
    """Each row adds up a direction and the phases' ramp: the sum that the data determine."""
    params = scoring.params
    rows = jnp.eye(params.directions.size, parameters, dtype=params.phases.dtype)
    if not plan.calibrate:
        return rows
    votes = phase_votes(params, scoring.reliability)
    slope = ramp.fit_ramp(params.ramp_offsets(manifold), votes, plan.trusted).slope
    slope = jnp.repeat(jnp.atleast_2d(slope), len(params.log_powers), axis=0)
    return jnp.concatenate([rows[:, : -len(params.phases)], slope], axis=1)
