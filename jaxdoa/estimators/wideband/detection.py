"""Tells sources from noise, be it white, diffuse, or rougher than its snapshots would make it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Complex, Float

from jaxdoa.core.execution import stored
from jaxdoa.core.manifold import Directions, Manifold
from jaxdoa.core.matrices import rescale, unit_phasor
from jaxdoa.core.peaks import ranks
from jaxdoa.estimators.detection.thresholds import deviations
from jaxdoa.estimators.wideband.contract import Band
from jaxdoa.estimators.wideband.fields import Field
from jaxdoa.estimators.wideband.residuals import fit_noise, split_bin

# With two tests, a search across one beamwidth is worth about this many independent looks.
_LOOKS_IN_A_BEAM = 3.5
# A bin's width and a source's motion smear it. Two points fit that better, by up to this share.
_SMEARED_SHARE = 0.01
# A flat spectrum spreads over a Hann bin with a variance of 1/3 of its width squared. Twice that
# is allowed for, since no spectrum is flat.
_LEAK_VARIANCE = 2 / 3
# For each snapshot of a field: the log-likelihood that one of its echoes may add.
_ECHO_EVIDENCE = 0.01


class SourceTests(NamedTuple):
    """What the data make of some sources, each judged after those of more merit."""

    margins: Float[Array, " z"]
    """`evidence` against all the noise. A source is detected if this is positive."""
    fair_margins: Float[Array, " z"]
    """The same if what looks like an uneven field is sources that are not yet placed."""
    plain_margins: Float[Array, " z"]
    """The same if what the sources leave were white noise."""
    field: Field
    misfit: Float[Array, ""]
    """The standard deviations by which what is left differs from that field and white noise."""


def threshold(false_alarm: Array | float, manifold: Manifold) -> Array:
    """The standard deviations that noise reaches this seldom, anywhere in the search."""
    beams = 1 + (2 if manifold.offsets.ndim == 1 else 2 * jnp.pi) / manifold.beamwidth
    looks = _LOOKS_IN_A_BEAM * beams
    looks += (manifold.grid.ndim - 1) * looks**2 / (2 * jnp.pi)
    # The normal quantile of a small chance, to within 0.05.
    square = 2 * jnp.log(looks / false_alarm)
    return jnp.sqrt(jnp.maximum(square - jnp.log(2 * jnp.pi * square) + 0.15, 0))


def evidence(
    ratios: Float[Array, "b k"],
    num_snapshots: Array | int,
    least: Array,
    others: Array | float = 1e3,
) -> Float[Array, " k"]:
    """The log-likelihood that a source adds, less what noise adds at the threshold `least`.

    `ratios` is the power in its direction over what would be there without it, so a loud bin
    counts for no more than a quiet one. The noise is known from so many `others` beams.
    """
    bins, excess = len(ratios), jnp.maximum(ratios - 1, 0)
    fitted = num_snapshots * ((others + 1) * jnp.log1p(excess / (others + 1)) - jnp.log1p(excess))
    # In half the bins noise adds nothing, and in the rest χ²/2: this is the tail of such a sum.
    spread = (5 * bins / 16) ** 0.5
    margins = fitted.sum(axis=0) - (bins / 4 + least * spread + 0.37 * (least**2 - 1))
    # A faint source that fills the band shows sooner in the mean, which is near a gamma variate.
    variance = 1 / (num_snapshots * others * (others + 1))
    mean = jnp.log1p(1 / others) + variance / 2
    total = jnp.log1p(ratios.clip(0) / others).sum(axis=0) * (mean / variance)
    return jnp.maximum(margins, spread * (deviations(total, bins * mean**2 / variance) - least))


def envelope(beams: Array) -> Array:
    """How a source's hold on another direction falls off, with their distance in beamwidths."""
    return 1 / jnp.maximum(2 * beams**2, 1)


def smear(band: Band, sources: Directions, places: Directions) -> Float[Array, "b z k"]:
    """The share of each source's beam that may spill into each of these places."""

    def for_bin(manifold: Manifold) -> Array:
        beams = manifold.distances(sources, places) / manifold.beamwidth
        return _SMEARED_SHARE * envelope(beams) / jnp.maximum(manifold.beamwidth, 1) ** 2

    return jax.vmap(for_bin)(band.manifolds)


def examine(
    band: Band,
    directions: Directions,
    merits: Float[Array, " z"],
    gains: Complex[Array, "b n"],
    levels: Float[Array, "b n"],
    least: Array,
) -> SourceTests:
    """Judge sources, given the sensors' gains and noise. A merit of -inf marks an empty slot.

    `least` is the `threshold`.
    """
    size, num_snapshots, rank = levels.shape[1], band.num_snapshots, ranks(merits)
    order = jnp.argsort(rank)
    directions, present = directions[..., order], merits[order] > -jnp.inf
    others = jnp.maximum(size - present.sum(), 1).astype(levels.dtype)
    whitening = lax.rsqrt(levels)
    sizes = jnp.abs(gains) * whitening
    steering, phases = jax.vmap(lambda x: (x.steering(directions), x.phases(directions)))(
        band.manifolds
    )
    # With the gains' phases moved into the data, the fields stay real.
    turns = stored(whitening * unit_phasor(gains).conj())
    scaled = jax.vmap(rescale)(band.trials.covariance, turns)
    parts = jax.vmap(split_bin, (0, 1, 0, 0, 0, None, None))(
        scaled, band.fields, sizes, steering, phases, present, others
    )
    beams, rest = parts.beams[:, 0], parts.rest[:, 0]
    spreads = _LEAK_VARIANCE * (band.width / band.relative[:, None]) ** 2
    noise = fit_noise(parts, others, num_snapshots, spreads)

    before = jnp.triu(jnp.ones((len(rank),) * 2, levels.dtype), 1)
    # A bin's width also leaks into the grating lobes, which lie at any distance.
    shares = jnp.maximum(smear(band, directions, directions), spreads[..., None] * parts.spills)
    spilt = (beams[..., None] * shares * before).sum(axis=1)
    plain = evidence(beams / (rest[:, None] / others + spilt), num_snapshots, least, others)
    worth = jnp.maximum((num_snapshots + 1 / others) / noise.roughness - 1 / others, 1)
    # That count of snapshots is itself an estimate.
    least += (1 - 1 / noise.roughness) / 2
    echo = _ECHO_EVIDENCE * worth * (noise.powers * parts.rest[:, 1 + noise.kind] / rest).sum()
    ratios = beams / (noise.in_beams + spilt)
    margins, fair = jax.vmap(evidence, (0, None, None, None))(ratios, worth, least, others) - echo
    crowding = (band.fields[noise.kind] ** 2).sum(axis=2).mean(axis=1)
    field = Field(noise.kind, jnp.sqrt(noise.powers)[:, None] * gains, crowding)
    return SourceTests(margins[rank], fair[rank], plain[rank], field, noise.misfit)
