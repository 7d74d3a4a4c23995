"""The tests that find a source, lose one, or show that sources are coherent."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import diagonal, rescale, squared
from jaxdoa.estimators.auto.model import Model
from jaxdoa.estimators.auto.residual import Residual

# Closer to a source than where this share of a steering vector is left, nothing can be told.
_LEAST_LEFT = 0.03
# A new source starts where this much is left, if it can: close in, its power is ill defined.
_COMFORTABLE = 0.1
# A fitted field is not believed to cancel more of the sensors' own noise than this.
_QUIETEST = 0.3
_LEAK = 0.25
_CROWDED = 1.5


class Candidate(NamedTuple):
    """Where one more source would do most good."""

    direction: Float[Array, "*coordinates 1"]
    log_power: Array
    ratio: Array
    """The power there, over its fair share."""
    energy: Array
    """What it would take from the whitened residual."""


class Survey(NamedTuple):
    independent: Candidate
    echo: Candidate
    spectrum: Float[Array, " k"]
    """The power that one more source would get."""


def survey(
    residual: Residual, model: Model, manifold: Manifold, length: Array, is_broad: Array
) -> Survey:
    """Scan the residual for a source of its own, and for an echo of those that are known."""
    q, seen = residual.q, (model.scene.gains * model.whitening).conj()
    total = squared(seen).sum()
    left = total - manifold.scan_product(seen[:, None] * q.filter, seen[:, None] * q.response)
    is_open, left = left > _LEAST_LEFT * total, jnp.maximum(left, _LEAST_LEFT * total)
    free, following, noise = (
        manifold.scan(rescale(matrix, seen))
        for matrix in (residual.free, residual.following, residual.noise.r_r)
    )
    white = left * (squared(seen) * residual.levels).sum() / total
    rounding = 4 * jnp.finfo(left.dtype).eps * total * diagonal(residual.data.x_x)
    rounding = (rounding * squared(q.response).sum(axis=0)).sum()
    strongest = jnp.where(model.count > 0, model.scene.log_powers.max(), jnp.inf)

    def best(power: Array, expected: Array, scale: Array) -> Candidate:
        gain = jnp.where(is_open, (power - expected - rounding) / scale, -1)
        merit = gain * left / (left + _COMFORTABLE * total)
        chosen = jnp.arange(len(left)) == jnp.argmax(merit)
        energy = chosen * jnp.abs(power - expected) / left
        log_power = jnp.minimum(jnp.log((energy / left).sum() + 1e-10), strongest)
        direction = (chosen * manifold.grid).sum(axis=-1, keepdims=True)
        return Candidate(direction, log_power, 1 + gain.max(), energy.sum())

    fair = left * (diagonal(residual.following).sum() + 1e-20) / (len(seen) - model.count)
    # Without the short baselines, a beam has sidelobes through which a broad field's noise leaks.
    leak = is_broad * _LEAK * (noise**2).mean()
    return Survey(
        best(free, noise, jnp.sqrt(jnp.maximum(noise, _QUIETEST * white) ** 2 + leak)),
        best(following, fair, fair),
        jnp.maximum(free - noise, 0.5 * white * length**-0.5) / (left + _COMFORTABLE * total) ** 2,
    )


def needs(residual: Residual, dimensions: Array) -> Float[Array, " z"]:
    """The ratio that each source's direction would show in a survey made without it."""
    white = diagonal(residual.q.covariance) * residual.levels.min()
    noise = jnp.maximum(diagonal(residual.noise.x_x), _QUIETEST * white)
    ratios = diagonal(residual.data.x_x) / noise
    return ratios / (ratios + dimensions) * (dimensions + 1)


def are_crowded(model: Model, manifold: Manifold) -> Bool[Array, " z"]:
    """Sources in a row of three or more with no gap, as a broad field would be fitted."""
    directions, present = model.scene.directions, model.scene.present
    near = manifold.distances(directions, directions) < _CROWDED * manifold.beamwidth
    near &= present & present[:, None]
    return (near & (near.sum(axis=1) > 2)).any(axis=1)


def coherence(residual: Residual, model: Model) -> Array:
    """The greatest squared correlation between two sources' waveforms."""
    powers, present = diagonal(residual.data.x_x), model.scene.present
    scale = jnp.where(present, powers, jnp.inf) ** -0.5
    alike = squared(rescale(residual.data.x_x - residual.noise.x_x, scale))
    return jnp.where(np.eye(len(powers), dtype=bool), 0, alike).max().clip(max=0.9999)
