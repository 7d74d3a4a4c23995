"""What the sources leave of each bin's covariance, and the noise that would explain it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Complex, Float, Int

from jaxdoa.core.execution import stored
from jaxdoa.core.matrices import add_diagonal, adjoint, diagonal, pack, squared

# The most by which a field is taken to pass its model in one beam, as a share.
_UNEVENNESS = 1.5
_CLEAR_FIELD_STDS = 3.0
# A bin of any width puts up to this share of a source outside its beam, which is no misfit.
_LEAKED_SHARE = 0.002
# A field that differs from white noise by less than this share of its square is taken for that.
_LEAST_CONTRAST = 0.05


class PowerSplit(NamedTuple):
    """The power along each source and outside them: of the data, then of each field at power 1."""

    beams: Float[Array, "*b 3 z"]
    rest: Float[Array, "*b 3"]
    products: Float[Array, "*b 3 3"]
    """Between the rests' differences from white noise, over pairs of different sensors."""
    freedom: Float[Array, "*b"]
    """How many numbers such a difference holds. 0 if it is lost in rounding."""
    spills: Float[Array, "*b z z"]
    """Along each source (column): the power in each one's change with log frequency, as a share."""
    leaks: Float[Array, "*b z"]
    """The same, in all directions."""


class BinNoise(NamedTuple):
    """White noise and a diffuse field."""

    kind: Int[Array, ""]
    powers: Float[Array, " b"]
    """Of the field. Zeros unless it is clear."""
    in_beams: Float[Array, "2 b z"]
    """The most that the two may put along each source: if the roughness is the field's, and not."""
    roughness: Float[Array, ""]
    """How much more is left unexplained than so many snapshots would leave. At least 1."""
    misfit: Float[Array, ""]
    """The same, in standard deviations."""


def fit_noise(
    parts: PowerSplit, others: Array, num_snapshots: int, spreads: Float[Array, "b 1"]
) -> BinNoise:
    """Each field by least squares in each bin, outside the sources, where `others` beams remain.

    `spreads` are the variances of log frequency within the bins.
    """
    rest, rests = parts.rest[:, :1], parts.rest[:, 1:]
    overlaps, squares = parts.products[:, 0, 1:], jax.vmap(diagonal)(parts.products)[:, 1:]
    least = _LEAST_CONTRAST * rests**2 / others + 1e-6 * parts.beams[:, 1:].sum(axis=2) ** 2
    contrasts = jnp.maximum(squares, least) + 1e-20
    scores = overlaps * others / (rest * jnp.sqrt(contrasts / num_snapshots))
    kind = jnp.argmax((scores.clip(0) ** 2).sum(axis=0)).astype(jnp.int32)
    powers = (overlaps / contrasts).clip(0, rest / jnp.maximum(rests, 1e-12))
    freedom = parts.freedom.sum()

    def roughness_with(powers: Array, excused: Array | float = 0.0) -> Array:
        """Bursts, echoes and sources left out make the rest lumpy, as fewer snapshots would."""
        left = parts.products[:, :1, 0] - powers * (2 * overlaps - powers * squares)
        left = jnp.where(parts.freedom > 0, ((left - excused).clip(0) / rest**2)[:, kind], 0).sum()
        return ((num_snapshots * others**2 + others) * left + 1) / (freedom + 1)

    chance = jnp.sqrt(len(rest) * roughness_with(powers).clip(1))
    powers *= scores[:, kind].sum() > _CLEAR_FIELD_STDS * chance
    roughness = roughness_with(powers)
    # No real field is even. The roughness shows by how much, if there are sensors enough.
    shown = jnp.sqrt((roughness - 1).clip(0) / num_snapshots) * np.array([1, 0], np.float32)
    uneven = jnp.minimum(3 * (shown + 1 / others), _UNEVENNESS)[:, None, None]
    white = (rest - powers * rests).clip(1e-3 * rest) / others
    # One kind of field and a source or two can pass for the other kind.
    shared = powers[..., None] * parts.beams[:, 1:]
    usual = white[..., None] + shared
    in_beams = jnp.maximum(usual.max(axis=1), usual[:, kind] + uneven * shared[:, kind])
    shares = jnp.maximum(_LEAKED_SHARE, spreads * parts.leaks)
    leaked = (shares * parts.beams[:, 0]).sum(axis=1, keepdims=True) ** 2
    misfit = jnp.maximum(roughness_with(powers, leaked), jnp.minimum(roughness, 1)) - 1
    return BinNoise(
        kind, powers[:, kind], in_beams, roughness.clip(1), misfit * jnp.sqrt(freedom / 2)
    )


def split_bin(
    covariance: Complex[Array, "n n"],
    shapes: Float[Array, "2 n n"],
    sizes: Float[Array, " n"],
    steering: Complex[Array, "n z"],
    phases: Float[Array, "n z"],
    present: Bool[Array, " z"],
    others: Array,
) -> PowerSplit:
    """`shapes` are the fields' coherences, and `sizes` the gains' sizes over the noise's."""
    steering = stored(sizes[:, None] * steering * present)
    basis = _orthonormal(steering)
    changes = steering * phases * lax.rsqrt(sizes @ sizes)
    spills, leaks = squared(adjoint(changes) @ basis), squared(changes).sum(axis=0)

    def split(matrix: Complex[Array, "n n"]) -> tuple[Array, Array, Array]:
        image = matrix @ basis
        inner = adjoint(basis) @ image
        rest = diagonal(matrix).sum() - diagonal(inner).sum()
        half = stored(image - basis @ add_diagonal(inner, rest / others) / 2)
        taken = jnp.hstack([half, basis]) @ adjoint(jnp.hstack([basis, half]))
        # Unequal noise, and impulses that one sensor has alone, lie on the diagonal.
        lumps = jnp.where(np.eye(len(matrix), dtype=bool), 0, pack(matrix - taken))
        return diagonal(inner), rest, lumps.ravel()

    fields = shapes * sizes[:, None] * sizes
    beams, rest, lumps = jax.vmap(split)(stored(jnp.concatenate([covariance[None], fields])))
    on_diagonal = ((1 - squared(basis).sum(axis=1)) ** 2).sum()
    freedom = (others - 1) * (others + 1 - on_diagonal / others)
    rounding = 30 * jnp.finfo(rest.dtype).eps * beams[0].sum() + 1e-12
    freedom *= rest[0] > 10 * rounding
    return PowerSplit(beams, rest.at[0].max(rounding), lumps @ lumps.T, freedom, spills, leaks)


def _orthonormal(columns: Complex[Array, "n z"]) -> Complex[Array, "n z"]:
    """Gram and Schmidt's basis. A column that adds nothing to those before it becomes zeros."""
    least = 1e-8 * squared(columns).sum(axis=0).max() + 1e-30

    def take_out(k: Array, basis: Array) -> Array:
        column = lax.dynamic_slice_in_dim(basis, k, 1, axis=1)
        unit = column * lax.rsqrt(squared(column).sum() + least)
        place, shares = jnp.arange(basis.shape[1]), (unit.conj() * basis).sum(axis=0)
        return jnp.where(place == k, unit, basis - (place > k) * shares * unit)

    return lax.fori_loop(0, columns.shape[1], take_out, columns)
