"""One damped Newton step on the log-posterior of a scene, with Fisher's matrix as the curvature."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, diagonal, solve
from jaxdoa.estimators import ramp
from jaxdoa.estimators.scene import Scene, prior_precisions, settle

# The longest step in each part of a scene: beamwidths, then logs, logs and radians.
_LIMITS = (0.25, 1.5, 0.7, 0.7)
# Curvature added in the same units, for parts that the data leave free.
_DAMPING = (1.0, 0.1, 0.3, 0.3)
_PINNED = 1e20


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
    variances: Float[Array, " z"]
    """Of the directions, with the ramp held."""
    shares: Float[Array, " n"]
    """How far the data, not the prior, set each gain: 0 to 1."""


def at_rest(scene: Scene, plan: Plan) -> Move:
    """The state before the first step."""
    ones = jnp.ones_like(scene.directions)
    step = jnp.zeros_like(_flatten(scene, plan))
    return Move(scene, step, ones[0], ones[0], ones, jnp.full_like(scene.phases, plan.calibrate))


def newton_step(last: Move, slope: Scene, fisher: Array, manifold: Manifold, plan: Plan) -> Move:
    """`slope` and `fisher` are the gradient and information of one snapshot at `last.scene`."""
    scene, fisher = last.scene, plan.length * fisher
    count, size = len(scene.directions), len(scene.phases)
    zeros, free = jnp.zeros_like(scene.directions), ~ramp.is_trusted(plan.trusted, size)
    precisions = [jnp.where(free, x, _PINNED) for x in prior_precisions(scene)]
    prior = _flatten(Scene(zeros, zeros, *precisions), plan)
    total = plan.length * _flatten(slope, plan) - prior * _flatten(scene, plan)

    damping = _fill(scene, _DAMPING, manifold.beamwidth**-2, plan)
    rounding = 30 * jnp.finfo(fisher.dtype).eps * diagonal(fisher)
    readouts = _readouts(scene, manifold, plan, len(fisher))
    system = add_diagonal(fisher, prior + damping + rounding)
    solved = solve(system, jnp.concatenate([total[None], readouts]).T).T
    step, variances = solved[0], (solved[1:] * readouts).sum(axis=1)
    decrement = (step * total).sum()

    # The real curvature can be far above the expected one. A gradient that turns back shows it.
    overshot = (total * last.step).sum() < -0.3 * last.rate * last.decrement
    rate = jnp.where(overshot, last.rate / 2, jnp.minimum(1.25 * last.rate, 1))
    limit = _fill(scene, _LIMITS, manifold.beamwidth, plan)
    step = jnp.clip(rate * step, -limit, limit)
    moved = _flatten(scene, plan) + step
    if not plan.calibrate:
        scene = scene._replace(directions=moved[:count], log_powers=moved[count:])
        return Move(scene, step, rate, decrement, variances, last.shares)
    scene = Scene(*jnp.split(moved, [count, 2 * count, 2 * count + size]))
    on_phases = diagonal(fisher)[-size:]
    shares = jnp.where(free, on_phases / (on_phases + 2), 1)
    return Move(settle(scene, manifold, plan.trusted), step, rate, decrement, variances, shares)


def _flatten(scene: Scene, plan: Plan) -> Array:
    return jnp.concatenate(scene if plan.calibrate else scene[:2])


def _fill(scene: Scene, values: tuple[float, ...], direction_unit: Array, plan: Plan) -> Array:
    parts = Scene(*map(jnp.full_like, scene, values))
    return _flatten(parts._replace(directions=parts.directions * direction_unit), plan)


def _readouts(scene: Scene, manifold: Manifold, plan: Plan, parameters: int) -> Array:
    """Each row adds up a direction and the phases' ramp: the sum that the data determine."""
    rows = jnp.eye(len(scene.directions), parameters, dtype=scene.phases.dtype)
    if not plan.calibrate or len(plan.trusted) > 1:
        return rows
    line = ramp.fit_ramp(manifold.offsets, ramp.inlier_weights(scene.phases), plan.trusted)
    return rows + jnp.concatenate([rows[0, : -len(line.slope)] * 0, line.slope])
