"""What the steps off the grid ask of a noise law, so that every law shares those steps."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import rescale, squared
from jaxdoa.estimators.newton import Move, Plan, newton_step
from jaxdoa.estimators.scene import Scene
from jaxdoa.estimators.scoring import Posterior, information

# Powers settle last, so a step in them is measured in the standard errors of so many snapshots.
_SNAPSHOTS_FOR_POWERS = 100


class Reading(NamedTuple):
    """What a noise law makes of the data, given a scene. All is for one whitened snapshot."""

    slope: Scene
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
    """What is worked out for the last reading only."""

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

    def read(self, scene: Scene, noise: Any, shares: Array) -> Reading: ...

    def conclude(self, reading: Reading) -> Conclusion: ...


def take_step(
    data: Data, plan: Plan, held: Array, move: Move, noise: Any
) -> tuple[tuple[Move, Reading], Array]:
    """One Newton step, the reading that it was taken from, and how far both were from settling."""
    reading = data.read(move.scene, noise, move.shares)
    slopes = data.manifold.phase_slopes(move.scene.directions)
    fisher = information(reading.posterior, slopes, plan.calibrate)
    before, move = move.scene, newton_step(move, reading.slope, fisher, data.manifold, plan, held)
    length = move.decrement
    if not plan.calibrate and plan.length > _SNAPSHOTS_FOR_POWERS:
        steps = (move.scene.log_powers - before.log_powers) / move.rate
        of_powers = jnp.abs((steps * reading.slope.log_powers).sum())
        length = jnp.abs(length - plan.length * of_powers) + _SNAPSHOTS_FOR_POWERS * of_powers
    return (move, reading), length + reading.change


def survey(
    reading: Reading, leftover: Array, gains: Array, manifold: Manifold
) -> tuple[Array, Array]:
    """At each grid point, the power left over what is expected, and the power that arrives."""
    q, seen = reading.posterior, (gains * reading.whitening).conj()
    total = manifold.beam_powers(seen)
    taken = manifold.scan_product(seen[:, None] * q.filter, seen[:, None] * q.response)
    # Beside a source almost nothing is expected, so rounding or a last step would stand out.
    least = 0.02 + 4 * jnp.finfo(seen.dtype).eps * squared(q.response).sum()
    expected = jnp.abs(total - taken) + least * total
    ratios = jnp.abs(manifold.scan(rescale(leftover, seen))) / expected
    return ratios, ratios / expected
