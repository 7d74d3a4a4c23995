"""Tells sources from noise, be it white, diffuse, or rougher than its snapshots would make it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri
from jaxtyping import Bool, Complex, Float

from jaxdoa.core.manifold import Directions, Manifold
from jaxdoa.core.matrices import add_diagonal, adjoint, diagonal, rescale, squared, unit_phasor
from jaxdoa.core.peaks import ranks
from jaxdoa.estimators.wideband.contract import Band
from jaxdoa.estimators.wideband.fields import Field

# A search across one beamwidth is worth about this many independent looks.
_LOOKS_IN_A_BEAM = 2.0
# A bin's width and a source's motion smear it. Two points fit that better, by up to this share.
_SMEARED_SHARE = 0.01
# No real field is even: it may be this many times as loud in one beam as its model says.
_UNEVENNESS = 1.5
_CLEAR_FIELD_STDS = 3.0
# A field that differs from white noise by less than this share of its square is taken for that.
_LEAST_CONTRAST = 0.05


class Verdict(NamedTuple):
    """What the data make of some sources, each judged after those of more merit."""

    margins: Float[Array, " z"]
    """`evidence` against all the noise. A source is detected if this is positive."""
    plain_margins: Float[Array, " z"]
    """The same if what the sources leave were white noise."""
    field: Field
    misfit: Float[Array, ""]
    """The standard deviations by which what is left differs from that field and white noise."""


class _Parts(NamedTuple):
    """One bin's power, along each source and outside them all. Fields have a power of 1."""

    beams: Float[Array, " z"]
    rest: Float[Array, ""]
    scatter: Float[Array, ""]
    """The squared distance of the rest from white noise."""
    field_beams: Float[Array, "2 z"]
    field_rest: Float[Array, " 2"]
    field_scatter: Float[Array, " 2"]
    overlap: Float[Array, " 2"]
    """The inner product of those two differences from white noise."""


def threshold(false_alarm: Array | float, bins: int, manifold: Manifold) -> Array:
    """The `evidence` that noise reaches this seldom, anywhere in the search."""
    beams = jnp.maximum((2 if manifold.offsets.ndim == 1 else 2 * jnp.pi) / manifold.beamwidth, 1)
    looks = _LOOKS_IN_A_BEAM * beams
    looks = looks if manifold.grid.ndim == 1 else looks + looks**2 / (2 * jnp.pi)
    deviations = -ndtri(false_alarm / looks)
    # In half the bins noise adds nothing, and in the rest χ²/2. This is the tail of such a sum.
    return bins / 4 + deviations * (5 * bins / 16) ** 0.5 + deviations**2 / 2


def evidence(ratios: Float[Array, "b k"], length: Array | int, others: Array | int) -> Array:
    """The log-likelihood that a source adds, if the noise is known from so many `others` beams.

    `ratios` is the power in its direction over what would be there without it, so a loud bin
    counts for no more than a quiet one.
    """
    excess = jnp.maximum(ratios - 1, 0)
    return length * ((others + 1) * jnp.log1p(excess / (others + 1)) - jnp.log1p(excess)).sum(0)


def smear(band: Band, sources: Directions, places: Directions) -> Float[Array, "b z k"]:
    """The share of each source's beam that may spill into each of these places."""

    def for_bin(manifold: Manifold) -> Array:
        beams = manifold.distances(sources, places) / manifold.beamwidth
        return _SMEARED_SHARE / (jnp.maximum(manifold.beamwidth, 1) ** 2 * (2 * beams**2).clip(1))

    return jax.vmap(for_bin)(band.manifolds)


def examine(
    band: Band,
    directions: Directions,
    merits: Float[Array, " z"],
    gains: Complex[Array, "b n"],
    levels: Float[Array, "b n"],
    least: Array,
) -> Verdict:
    """Judge sources, given the sensors' gains and noise. A merit of -inf marks an empty slot.

    `least` is the `threshold`.
    """
    size, length, rank = levels.shape[1], band.num_snapshots, ranks(merits)
    order = jnp.argsort(rank)
    directions, present = directions[..., order], merits[order] > -jnp.inf
    others = jnp.maximum(size - present.sum(), 1).astype(levels.dtype)
    whitening = lax.rsqrt(levels)
    sizes = jnp.abs(gains) * whitening
    steering = jax.vmap(lambda x: x.steering(directions))(band.manifolds)
    # With the gains' phases moved into the data, the fields stay real.
    scaled = jax.vmap(rescale)(band.trials.covariance, whitening * unit_phasor(gains).conj())
    parts = jax.vmap(_split, (0, 1, 0, 0, None, None))(
        scaled, band.fields, sizes, steering, present, others
    )
    rounding = 30 * jnp.finfo(levels.dtype).eps * parts.beams.sum(axis=1) + 1e-12
    rest = jnp.maximum(parts.rest, rounding)
    kind, powers = _fit_field(parts, rest, others, length)
    white = jnp.maximum(rest - powers * parts.field_rest[:, kind], 0) / others

    # Bursts, echoes and sources left out make the rest lumpy, as fewer snapshots would.
    left = parts.scatter - powers * (
        2 * parts.overlap[:, kind] - powers * parts.field_scatter[:, kind]
    )
    is_heard = parts.rest > 10 * rounding
    freedom, heard = jnp.maximum(others**2 - 1, 1), jnp.maximum(is_heard.sum(), 1)
    roughness = jnp.where(is_heard, left / rest**2, 0).sum() / heard
    roughness *= (length * others**2 + others) / freedom
    worth = jnp.maximum(length / jnp.maximum(roughness, 1), 1)

    before = jnp.triu(jnp.ones((len(rank),) * 2, levels.dtype), 1)
    spilt = (parts.beams[..., None] * smear(band, directions, directions) * before).sum(axis=1)
    noise = white[:, None] + _UNEVENNESS * powers[:, None] * parts.field_beams[:, kind]
    margins = evidence(parts.beams / (noise + spilt), worth, others) - least
    plain = evidence(parts.beams / (rest[:, None] / others + spilt), length, others) - least
    crowding = (band.fields[kind] ** 2).sum(axis=2).mean(axis=1)
    field = Field(kind, jnp.sqrt(powers)[:, None] * gains, crowding)
    misfit = jnp.where(others > 1, (roughness - 1) * jnp.sqrt(heard * freedom / 2), 0)
    return Verdict(margins[rank], plain[rank], field, misfit)


def _split(
    covariance: Complex[Array, "n n"],
    shapes: Float[Array, "2 n n"],
    sizes: Float[Array, " n"],
    steering: Complex[Array, "n z"],
    present: Bool[Array, " z"],
    others: Array,
) -> _Parts:
    basis = _orthonormal(sizes[:, None] * steering * present)
    image = covariance @ basis
    inner = adjoint(basis) @ image
    rest = diagonal(covariance).sum() - diagonal(inner).sum()
    half = image - basis @ add_diagonal(inner, rest / others) / 2
    taken = jnp.hstack([half, basis]) @ adjoint(jnp.hstack([basis, half]))
    lumps = add_diagonal(covariance - taken, -rest / others)

    fields = shapes * sizes[:, None] * sizes
    images = lax.complex(fields @ basis.real, fields @ basis.imag)
    inners = (basis.conj()[:, :, None] * images[:, :, None]).sum(axis=1)
    beams = jax.vmap(diagonal)(inners)
    rests = (sizes**2).sum() - beams.sum(axis=1)
    squares = (fields**2).sum(axis=(1, 2))
    outside = squares - 2 * squared(images).sum(axis=(1, 2)) + squared(inners).sum(axis=(1, 2))
    scatters = jnp.maximum(outside - rests**2 / others, _LEAST_CONTRAST * outside) + 1e-5 * squares
    overlaps = (fields * lumps.real).sum(axis=(1, 2))
    return _Parts(diagonal(inner), rest, squared(lumps).sum(), beams, rests, scatters, overlaps)


def _orthonormal(columns: Complex[Array, "n z"]) -> Complex[Array, "n z"]:
    """Gram and Schmidt's basis. A column that adds nothing to those before it becomes zeros."""
    least = 1e-8 * squared(columns).sum(axis=0).max() + 1e-30

    def take_out(k: Array, basis: Array) -> Array:
        column = lax.dynamic_slice_in_dim(basis, k, 1, axis=1)
        unit = column * lax.rsqrt(squared(column).sum() + least)
        place, shares = jnp.arange(basis.shape[1]), (unit.conj() * basis).sum(axis=0)
        return jnp.where(place == k, unit, basis - (place > k) * shares * unit)

    return lax.fori_loop(0, columns.shape[1], take_out, columns)


def _fit_field(parts: _Parts, rest: Array, others: Array, length: int) -> tuple[Array, Array]:
    """The kind that explains more, and its power in each bin by least squares, if it is clear."""
    errors = rest[:, None] / others * jnp.sqrt(parts.field_scatter / length)
    scores = parts.overlap / errors
    kind = jnp.argmax((scores.clip(0) ** 2).sum(axis=0)).astype(jnp.int32)
    most = rest / jnp.maximum(parts.field_rest[:, kind], 1e-12)
    powers = (parts.overlap / parts.field_scatter)[:, kind].clip(0, most)
    return kind, powers * (scores[:, kind].sum() > _CLEAR_FIELD_STDS * len(rest) ** 0.5)
