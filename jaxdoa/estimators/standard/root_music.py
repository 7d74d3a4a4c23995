"""Root-MUSIC: on evenly spaced sensors, MUSIC's nulls are the roots of a polynomial."""

import math

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Complex, Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, squared
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.standard.averaging import average
from jaxdoa.estimators.standard.music import NoiseProjector
from jaxdoa.estimators.standard.roots import polynomial_roots
from jaxdoa.estimators.standard.search import Minima, coincide, following, lowest, polish
from jaxdoa.estimators.standard.sources import describe
from jaxdoa.estimators.standard.subspace import signal_subspace

# Rounding would split a double root along the circle. Lifting the polynomial splits it across.
_LIFT_IN_EPSILONS = 4
_DEEP_NULL_IN_LIFTS = 10
# Most roots are no source, and lie near a radius of exp(−this / N), so the search starts there.
_SPURIOUS_DEPTH = 2.5


def root_music(
    trial: Trial,
    manifold: Manifold,
    num_sources: int,
    *,
    forward_backward: bool = False,
    smoothing: int = 0,
) -> Fit:
    """The roots of aᴴ Π a, as a polynomial in the phase step z, that are nearest to real angles."""
    covariance, used = average(trial.covariance, manifold, num_sources, forward_backward, smoothing)
    signal = signal_subspace(covariance, num_sources, trial.num_snapshots)
    projector, size = NoiseProjector(signal.basis, used), manifold.num_sensors - smoothing
    lift = _LIFT_IN_EPSILONS * float(jnp.finfo(covariance.dtype).eps)

    ordered = NoiseProjector(signal.basis[manifold.order][:size], jnp.ones(size, used.dtype))
    coefficients = _diagonal_sums(add_diagonal(ordered.matrix(), lift))
    run = polynomial_roots(coefficients, math.exp(-_SPURIOUS_DEPTH / size), mirrored=True)

    cosines, turn = cosines_of(run.state, manifold), phase_step(manifold)
    beyond_endfire = turn * jnp.maximum(jnp.abs(cosines) - 1, 0)
    depths = jnp.log(squared(run.state)) / 2
    directions, distances = lowest(Minima(cosines, depths**2 + beyond_endfire**2), num_sources)
    valid = signal.present & ~jnp.isinf(distances)
    directions = _sharpen(directions, valid, projector, manifold, lift * size)

    spectrum = projector.heights(manifold.scan(projector.matrix()))
    return describe(trial, manifold, directions, valid, spectrum)._replace(steps=run.steps)


def phase_step(manifold: Manifold) -> Float[Array, ""]:
    """The phase from one sensor to the next, for a source at endfire."""
    return 2 * jnp.pi * jnp.ptp(manifold.offsets) / (manifold.num_sensors - 1)


def cosines_of(ratios: Complex[Array, " z"], manifold: Manifold) -> Float[Array, " z"]:
    """The directions in which neighbouring sensors' responses have these ratios."""
    return jnp.angle(ratios) / phase_step(manifold)


def _diagonal_sums(matrix: Complex[Array, "n n"]) -> Complex[Array, " 2*n-1"]:
    """From the bottom left corner to the top right, by shearing the diagonals into columns."""
    size = len(matrix)
    flat = jnp.pad(matrix[::-1], ((0, 0), (0, size))).reshape(-1)
    return flat[:-size].reshape(size, -1).sum(axis=0)


def _sharpen(
    directions: Float[Array, " z"],
    valid: Bool[Array, " z"],
    projector: NoiseProjector,
    manifold: Manifold,
    lift: float,
) -> Float[Array, " z"]:
    """Where a null is so deep that the lift moved its root, the null itself is the root."""
    nulls = polish(projector.form, manifold, directions)
    alone = (coincide(nulls.directions, manifold) & valid).sum(axis=1) == 1
    deep = nulls.values < _DEEP_NULL_IN_LIFTS * lift
    return jnp.where(
        alone & deep, following(projector.form, manifold, nulls.directions), directions
    )
