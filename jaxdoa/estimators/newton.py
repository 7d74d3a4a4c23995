"""One damped Newton step on the log-posterior of a scene, with Fisher's matrix as the curvature."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, diagonal, solve
from jaxdoa.estimators import ramp
from jaxdoa.estimators.scene import Scene, phase_votes, prior_precisions, settle

# The longest step in each part of a scene: beamwidths, then logs, logs and radians.
_LIMITS = (0.25, 1.5, 0.7, 0.7)
# Curvature added in the same units, for parts that the data leave free.
_DAMPING = (1.0, 0.1, 0.3, 0.3)
_PINNED = 1e20
# The phases' spread is known only roughly, so it is taken wide, which keeps their weights even.
_SPREAD_MARGIN = 6.0


@dataclass(frozen=True)
class Plan:
    """What is fitted, and from how many snapshots."""

    length: int
    calibrate: bool = False
    trusted: tuple[int, ...] = ()


class Move(NamedTuple):
    """The outcome of one step."""

    scene: Scene
    step: Float[Array, " parameters"]
    rate: Float[Array, ""]
    """The share of the full step that was taken."""
    decrement: Float[Array, ""]
    """The squared length of the full step, in standard errors."""
    variances: Float[Array, "*coordinates z"]
    """Of the directions, with the ramp held."""
    shares: Float[Array, " n"]
    """How far the data, not the prior, set each gain: 0 to 1."""
    reliability: Float[Array, " n"]
    """The weight of each phase in the ramp: low where it is uncertain beside the phases' spread."""


def at_rest(scene: Scene, plan: Plan) -> Move:
    """The state before the first step."""
    one, ones = jnp.ones((), scene.phases.dtype), jnp.ones_like(scene.directions)
    step = jnp.zeros_like(_flatten(scene, plan))
    return Move(
        scene,
        step,
        one,
        one,
        ones,
        jnp.full_like(scene.phases, plan.calibrate),
        jnp.ones_like(scene.phases),
    )


def newton_step(
    last: Move,
    slope: Scene,
    fisher: Array,
    manifold: Manifold,
    plan: Plan,
    held: Array | bool = False,
) -> Move:
    """`slope` and `fisher` are the gradient and information of one snapshot at `last.scene`.

    If `held`, the gains stay as they are.
    """
    scene, fisher = last.scene, plan.length * fisher
    size, zeros = len(scene.phases), Scene(*map(jnp.zeros_like, scene))
    free = ~(ramp.is_trusted(plan.trusted, size) | held)
    precisions = [jnp.where(free, x, _PINNED) for x in prior_precisions(scene, last.reliability)]
    prior = _flatten(Scene(*zeros[:2], *precisions), plan)
    total = plan.length * _flatten(slope, plan) - prior * _flatten(scene, plan)

    damping = _fill(scene, _DAMPING, manifold.beamwidth**-2, plan)
    rounding = 30 * jnp.finfo(fisher.dtype).eps * diagonal(fisher)
    readouts = _readouts(last, manifold, plan, len(fisher))
    system = add_diagonal(fisher, prior + damping + rounding)
    solved = solve(system, jnp.concatenate([total[None], readouts]).T).T
    step, variances = solved[0], (solved[1:] * readouts).sum(axis=1).reshape(scene.directions.shape)
    decrement = (step * total).sum()

    # The real curvature can be far above the expected one. A gradient that turns back shows it.
    overshot = (total * last.step).sum() < -0.3 * last.rate * last.decrement
    rate = jnp.where(overshot, last.rate / 2, jnp.minimum(1.25 * last.rate, 1))
    limit = _fill(scene, _LIMITS, manifold.beamwidth, plan)
    step = jnp.clip(rate * step, -limit, limit)
    scene = _unflatten(_flatten(scene, plan) + step, scene, plan)
    if not plan.calibrate:
        return Move(scene, step, rate, decrement, variances, last.shares, last.reliability)
    on_phases = diagonal(fisher)[-size:]
    shares = jnp.where(free, on_phases / (on_phases + 2), 1)
    votes = phase_votes(scene, last.reliability)
    # A geometric mean, so that an uncertain phase cannot raise its own weight by being far off.
    squares = ramp.wrapped(scene.phases) ** 2 + 1 / (1 + jnp.abs(on_phases))
    spread = jnp.exp((votes * jnp.log(squares)).sum() / votes.sum())
    reliability = on_phases / (1 + on_phases * _SPREAD_MARGIN * spread)
    reliability /= reliability.max()
    scene = settle(scene, manifold, plan.trusted, reliability)
    return Move(scene, step, rate, decrement, variances, shares, reliability)


def _flatten(scene: Scene, plan: Plan) -> Array:
    return jnp.concatenate([part.ravel() for part in (scene if plan.calibrate else scene[:2])])


def _unflatten(vector: Array, like: Scene, plan: Plan) -> Scene:
    fitted = like if plan.calibrate else like[:2]
    parts = jnp.split(vector, np.cumsum([part.size for part in fitted[:-1]]))
    return Scene(parts[0].reshape(like.directions.shape), *parts[1:], *like[len(parts) :])


def _fill(scene: Scene, values: tuple[float, ...], direction_unit: Array, plan: Plan) -> Array:
    parts = Scene(*map(jnp.full_like, scene, values))
    return _flatten(parts._replace(directions=parts.directions * direction_unit), plan)


def _readouts(move: Move, manifold: Manifold, plan: Plan, parameters: int) -> Array:
    """Each row adds up a direction and the phases' ramp: the sum that the data determine."""
    scene = move.scene
    rows = jnp.eye(scene.directions.size, parameters, dtype=scene.phases.dtype)
    if not plan.calibrate:
        return rows
    offsets = ramp.ramp_offsets(manifold, scene.directions)
    slope = ramp.fit_ramp(offsets, phase_votes(scene, move.reliability), plan.trusted).slope
    slope = jnp.repeat(jnp.atleast_2d(slope), len(scene.log_powers), axis=0)
    return jnp.concatenate([rows[:, : -len(scene.phases)], slope], axis=1)
