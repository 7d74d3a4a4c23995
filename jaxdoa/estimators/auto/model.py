"""What `auto` believes of one trial."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Complex, Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.peaks import ranks
from jaxdoa.estimators.scene import VACANT, Scene, Spreads
from jaxdoa.estimators.scoring import Posterior, posterior

# Sources this much louder in the prior have free waveforms: their posterior is least squares.
FREE_WAVEFORMS = 1e3


class Model(NamedTuple):
    """A scene with spare slots, and which freedoms it has been given."""

    scene: Scene
    levels: Float[Array, " n"]
    """The noise at each sensor. While the gains are held, it includes what their errors leave."""
    pooling: Float[Array, ""]
    """How alike those levels are: the weight of their common value, in snapshots."""
    calibrates: Array
    spreads: Spreads
    is_coherent: Array
    """Whether the sources' waveforms may depend on each other."""

    @property
    def count(self) -> Float[Array, ""]:
        return self.scene.present.sum().astype(self.levels.dtype)

    @property
    def whitening(self) -> Float[Array, " n"]:
        return lax.rsqrt(self.levels)

    def posterior(self, manifold: Manifold, is_free: Array | bool) -> Posterior:
        """Of the sources, which are independent unless their waveforms are free."""
        boost = jnp.where(is_free, FREE_WAVEFORMS**0.5, 1).astype(self.levels.dtype)
        return posterior(boost * self.whitening[:, None] * self.scene.response(manifold))


class Covariances(NamedTuple):
    """The data, as the Gaussian model sees them."""

    total: Complex[Array, "n n"]
    """With the impulses taken out, and with `floor` added to its diagonal."""
    field: Complex[Array, "n n"]
    """The part that is diffuse noise, without its diagonal."""
    floor: Float[Array, " n"]


def first_model(levels: Float[Array, " n"], manifold: Manifold, slots: int) -> Model:
    """No sources, and perfect sensors whose `levels` are all noise."""
    directions, zeros = jnp.repeat(manifold.grid[..., :1], slots, axis=-1), jnp.zeros_like(levels)
    scene = Scene(directions, jnp.full(slots, VACANT, levels.dtype), zeros, zeros)
    one, no = jnp.ones((), levels.dtype), jnp.bool_(False)
    return Model(scene, audible(levels), one, no, Spreads(one, one), no)


def audible(levels: Array) -> Array:
    """No lower than the median, or a silent channel would seem to prove that nothing is there."""
    typical = (levels * (ranks(levels) == len(levels) // 2)).sum()
    return jnp.maximum(levels, typical)


def with_source(scene: Scene, direction: Array, log_power: Array) -> Scene:
    """One more source, in the first vacant slot."""
    slot = jnp.arange(len(scene.log_powers)) == scene.present.sum()
    return scene._replace(
        directions=jnp.where(slot, direction, scene.directions),
        log_powers=jnp.where(slot, log_power, scene.log_powers),
    )


def without_source(scene: Scene, index: Array) -> Scene:
    """The last source takes the slot, so that those present still come first."""
    slots = jnp.arange(len(scene.log_powers))
    last = slots == scene.present.sum() - 1

    def moved(values: Array) -> Array:
        return jnp.where(slots == index, (last * values).sum(axis=-1, keepdims=True), values)

    log_powers = jnp.where(last, VACANT, moved(scene.log_powers))
    return scene._replace(directions=moved(scene.directions), log_powers=log_powers)
