"""The tests that find a source, lose one, or show that sources are coherent."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, diagonal, invert, rescale, squared
from jaxdoa.core.peaks import place_of_max, ranks
from jaxdoa.estimators.auto.model import Model, picked
from jaxdoa.estimators.auto.residual import Residual

# Closer to a source than where this share of a steering vector is left, nothing can be told.
_LEAST_LEFT = 0.03
# A new source starts where this much is left, if it can: close in, its power is ill defined.
_COMFORTABLE = 0.1
# A fitted field is not believed to cancel more of the sensors' own noise than this.
_QUIETEST = 0.3
# Without the short baselines, a beam has sidelobes that let in this share of a broad field.
_LEAK = 0.25
# A source with less than this share of what wrong gains leave must wait until they are fitted.
_DROWNED = 0.15
# Sources that stand for a field: the beamwidths between them, and the last one's ratio.
_CROWDED, _FADING = 1.5, 3.0
# Beamwidths between two coherent sources that have run together.
_COLLAPSED = 0.05
# Of the mean level. With less, a source between grid points would be cancelled.
_CAPON_LOADING = 0.03
_COHERENCE_EVIDENCE = 9.0
# Wrong gains can make independent sources look this alike.
_SURE_COHERENCE = 0.2


class Candidate(NamedTuple):
    """Where one more source would do most good."""

    direction: Float[Array, "*coordinates 1"]
    log_power: Array
    ratio: Array
    """The power there, over its fair share."""
    energy: Array
    """What it would take from the whitened residual."""


class ResidualSpectrum(NamedTuple):
    source: Candidate
    echo: Candidate
    spectrum: Float[Array, " k"]
    """The power that one more source would get."""


def capon_weights(covariance: Array, manifold: Manifold) -> Array | float:
    """Where a new source should start, if beams alone could mislead.

    Any response may have sidelobes so high that two sources' add up to more than either source.
    Capon's spectrum has no such peak. An ideal array's are low enough, and it is spared the cost.
    """
    if manifold.is_ideal:
        return 1.0
    loaded = add_diagonal(covariance, _CAPON_LOADING * diagonal(covariance).mean())
    return 1 / manifold.scan(invert(loaded)[0])


def residual_spectrum(
    residual: Residual, model: Model, manifold: Manifold, is_broad: Array, weights: Array | float
) -> ResidualSpectrum:
    """Scan the residual for a source of its own, and for an echo of those that are known."""
    q, seen = residual.q, residual.seen.conj()
    total = manifold.beam_powers(seen)
    left = total - manifold.scan_product(seen[:, None] * q.filter, seen[:, None] * q.response)
    is_open, left = left > _LEAST_LEFT * total, jnp.maximum(left, _LEAST_LEFT * total)
    free, following, noise = (
        manifold.scan(rescale(matrix, seen))
        for matrix in (residual.free, residual.following, residual.noise.r_r)
    )
    white = left * (squared(seen) * residual.levels).sum() / squared(seen).sum()
    rounding = 4 * jnp.finfo(left.dtype).eps * diagonal(residual.data.x_x)
    rounding = total * (rounding * squared(q.response).sum(axis=0)).sum()
    strongest = jnp.where(model.num_sources > 0, model.params.log_powers.max(), jnp.inf)

    def best(
        power: Array, expected: Array, scale: Array, weights: Array | float = 1.0
    ) -> Candidate:
        gain = jnp.where(is_open, (power - expected - rounding) / scale, -1)
        merit = weights * gain * left / (left + _COMFORTABLE * total)
        chosen = jnp.arange(len(merit)) == place_of_max(merit)
        excess, room = picked(jnp.stack([jnp.abs(power - expected), left]), chosen)[:, 0]
        log_power = jnp.minimum(jnp.log(excess / room**2 + 1e-10), strongest)
        return Candidate(picked(manifold.grid, chosen), log_power, 1 + gain.max(), excess / room)

    fair = left * (diagonal(residual.following).sum() + 1e-20) / residual.dimensions
    leak = is_broad * _LEAK * (noise**2).mean()
    scale = jnp.sqrt(jnp.maximum(noise, _QUIETEST * white) ** 2 + leak)
    excess = jnp.maximum(free - noise, 0.5 * white * residual.num_snapshots**-0.5)
    spectrum = excess / (left + _COMFORTABLE * total) ** 2
    return ResidualSpectrum(
        best(free, noise, scale, weights), best(following, fair, fair), spectrum
    )


def is_drowned(candidate: Candidate, residual: Residual, model: Model) -> Array:
    """Whether it is so much weaker than what wrong gains leave that it would be used to fit that.

    Noise in the fitted waveforms also lets a share of that pass for a source of its own.
    """
    noisiness = diagonal(residual.noise.x_x) / (diagonal(residual.data.x_x) + 1e-30)
    share = _DROWNED + 2 * (noisiness * model.params.present).max()
    return candidate.energy < share * residual.discount * diagonal(residual.following).sum()


def needs(residual: Residual) -> Float[Array, " z"]:
    """The ratio that each source's direction would show in the residual spectrum without it."""
    white = diagonal(residual.q.covariance) * residual.levels.min()
    noise = jnp.maximum(diagonal(residual.noise.x_x), _QUIETEST * white)
    ratios = diagonal(residual.data.x_x) / noise
    return ratios / (ratios + residual.dimensions) * (residual.dimensions + 1)


def are_crowded(model: Model, manifold: Manifold, needs: Array, wants_more: Array) -> Array:
    """Whether sources lie in a row with no gap, and fade out. Real ones end well above the noise.

    They then stand for a broad field or, if coherent, for more arrivals than can be resolved.
    """
    near, present = _near(model, manifold, _CROWDED), model.params.present
    crowded = (near & (near.sum(axis=1) > 2)).any(axis=1)
    fades = jnp.where(wants_more, present.all(), (crowded & (needs < _FADING)).any())
    # A false alarm beside a real pair must not make a crowd.
    return fades & (crowded.sum() > 3)


def are_unresolved(model: Model, manifold: Manifold) -> Bool[Array, " z"]:
    """Coherent sources that are too close to a stronger one. Their powers would mean nothing."""
    near = _near(model, manifold, jnp.where(model.is_smeared, 1, _COLLAPSED))
    rank = ranks(model.params.log_powers)
    return (near & (rank < rank[:, None])).any(axis=1) & model.is_coherent


def _near(model: Model, manifold: Manifold, beamwidths: Array | float) -> Bool[Array, "z z"]:
    directions, present = model.params.directions, model.params.present
    near = manifold.distances(directions, directions) < beamwidths * manifold.beamwidth
    return near & present & present[:, None]


def likeness(residual: Residual, model: Model, manifold: Manifold) -> tuple[Array, Array]:
    """The greatest squared correlation between any two waveforms, and between two well apart."""
    scale = jnp.where(model.params.present, diagonal(residual.data.x_x), jnp.inf) ** -0.5
    alike = squared(rescale(residual.data.x_x - residual.noise.x_x, scale))
    alike = jnp.where(np.eye(len(scale), dtype=bool), 0, alike).clip(max=0.9999)
    return alike.max(), jnp.where(_near(model, manifold, _CROWDED), 0, alike).max()


def are_coherent(alike: Array, num_snapshots: Array, dispersion: Array) -> Array:
    """Whether two waveforms are alike. A slight likeness must also stand above the `dispersion`."""
    evidence = (1 - num_snapshots) * jnp.log1p(-alike)
    return evidence > _COHERENCE_EVIDENCE * jnp.where(alike > _SURE_COHERENCE, 1, dispersion)
