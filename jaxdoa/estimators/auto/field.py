"""Diffuse noise: sound from all around, or from a broad region, which is no source.

Its covariance is that of an isotropic field, spherical or cylindrical, plus anything at all between
sensors that are close together. The second part is any field that is smooth over four beamwidths.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.core.loop import iterate
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, diagonal, rescale, solve, squared
from jaxdoa.estimators.detection.isotropic import coherences
from jaxdoa.estimators.inference.scoring import Posterior, moments

NONE, ISOTROPIC, BROAD = range(3)

_EVIDENCE = 4.0
_SHORT_BASELINE = 0.25
_BROAD_RATIO = 2.0
_BROAD_STEPS = 12


class Shapes(NamedTuple):
    """For each pair of sensors, with 0 on the diagonal."""

    isotropic: Float[Array, "2 n n"]
    """The correlation in a spherical and in a cylindrical field."""
    short: Float[Array, "n n"]
    """1 if they are within a quarter of the aperture."""


def field_shapes(manifold: Manifold) -> Shapes:
    places = manifold.offsets.reshape(manifold.num_sensors, -1)
    distances = jnp.sqrt(((places[:, None] - places) ** 2).sum(axis=2))
    apart = 1 - jnp.eye(len(places), dtype=places.dtype)
    return Shapes(
        apart * coherences(places), apart * (distances < _SHORT_BASELINE * distances.max())
    )


def is_isotropic(
    excess: Complex[Array, "n n"], seen: Array, shapes: Shapes, rival: Array, num_snapshots: Array
) -> Array:
    """Whether a field explains more of the whitened `excess` than chance or the `rival` source.

    `seen` are the whitened gains, and `rival` is the ratio of the source's power to its share.
    """
    plain, weights = rescale(excess, seen.conj()).real, jnp.outer(squared(seen), squared(seen))
    energy = jnp.maximum(
        *(
            _total(shape * plain).clip(0) ** 2 / _total((shape**2 + 0.01 / len(seen)) * weights)
            for shape in shapes.isotropic
        )
    )
    return (
        (energy > (rival - 1) ** 2) & (num_snapshots * energy > 2 * _EVIDENCE) & (num_snapshots > 1)
    )


def is_broad(excess: Complex[Array, "n n"], shapes: Shapes) -> Array:
    """Point sources add as much on long baselines as on short ones, and a broad field does not."""
    size, energy, pairs = len(excess), squared(excess), shapes.short.sum()
    long = _total((1 - shapes.short) * energy) / (size * (size - 1) - pairs)
    return _total(shapes.short * energy) > _BROAD_RATIO * pairs * long


def fit_field(
    excess: Complex[Array, "n n"], q: Posterior, seen: Array, shapes: Shapes, kind: Array
) -> Complex[Array, "n n"]:
    """The whitened field that explains most of `excess`, once the sources are projected out."""
    outside = q.outside
    fields, projected = [rescale(shape, seen) for shape in shapes.isotropic], []
    for field in fields:
        left = moments(q, field).r_r
        projected.append(left - outside * (diagonal(left).sum() / diagonal(outside).sum()))
    gram = jnp.array([[_total((a.conj() * b).real) for a in projected] for b in projected])
    overlaps = jnp.array([[_total((a.conj() * excess).real)] for a in projected])
    ridge = 1e-3 * (diagonal(gram).sum() + (squared(seen) ** 2).mean())
    shares = solve(add_diagonal(gram, ridge), overlaps)[:, 0]
    rest = excess - shares[0] * projected[0] - shares[1] * projected[1]

    def relax(short: Array) -> tuple[Array, Array]:
        return short + 1.6 * shapes.short * (rest - moments(q, short).r_r), jnp.ones(())

    most = _BROAD_STEPS * (kind == BROAD)
    short = iterate(relax, jnp.zeros_like(rest), tolerance=0, max_steps=most).state
    return shares[0] * fields[0] + shares[1] * fields[1] + short


def _total(matrix: Array) -> Array:
    return matrix.sum(axis=1).sum()
