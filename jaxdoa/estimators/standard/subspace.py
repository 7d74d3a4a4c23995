"""The signal subspace of a covariance, by orthogonal iteration."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Complex, Float

from jaxdoa.core.execution import at
from jaxdoa.core.loop import iterate
from jaxdoa.core.matrices import adjoint, diagonal, squared

# The iteration stops once its own error is this share of the error that the noise causes.
_SHARE_OF_SAMPLING_ERROR = 0.03
_MAX_STEPS = 1000
_WEAK_SHARE = 3e-3


class Subspace(NamedTuple):
    """Orthonormal columns. Those beyond the covariance's rank are zero and not `present`."""

    basis: Complex[Array, "n z"]
    present: Bool[Array, " z"]
    steps: Array


def rounding_level(covariance: Complex[Array, "n n"]) -> Float[Array, ""]:
    """How far rounding may have moved an eigenvalue."""
    return 2 * jnp.finfo(covariance.dtype).eps * diagonal(covariance).sum()


def orthonormalize(columns: Complex[Array, "n z"], shortest: float = 0.0) -> Complex[Array, "n z"]:
    """Modified Gram-Schmidt. A column with no more than `shortest` left of it becomes zero."""
    position = jnp.arange(columns.shape[1])

    def remove(k: Array, rows: Array) -> Array:
        row = at(rows, k)
        overlaps = (rows * row.conj()).sum(axis=1)
        power = lax.dynamic_index_in_dim(overlaps, k, allow_negative_indices=False).real
        shares = jnp.where(position > k, overlaps * (1 / _or_endless(power, shortest)), 0)
        return rows - shares[:, None] * row

    rows = lax.fori_loop(0, len(position) - 1, remove, columns.T)
    return rows.T * lax.rsqrt(_or_endless(squared(rows).sum(axis=1), shortest))


def _or_endless(power: Array, shortest: float) -> Array:
    """Dividing by infinity gives zero, and unlike a choice after dividing, no NaN derivative."""
    return jnp.where(power > shortest**2, power, jnp.inf)


def signal_subspace(
    covariance: Complex[Array, "n n"], num_sources: int, num_snapshots: int
) -> Subspace:
    """The span of the eigenvectors with the `num_sources` largest eigenvalues."""
    size, given, covariance = len(covariance), covariance, lax.stop_gradient(covariance)
    total, rounding = diagonal(covariance).sum(), rounding_level(covariance)

    def step(state: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        basis, before = state
        # The small shift keeps the columns independent when the covariance is singular.
        image = covariance @ basis + rounding * basis
        inner = adjoint(basis) @ image
        levels = diagonal(inner)
        noise = jnp.maximum(total - levels.sum(), 0) / (size - num_sources)
        sampling = levels * noise * size / num_snapshots
        allowed = _SHARE_OF_SAMPLING_ERROR**2 * sampling + (2 * rounding) ** 2
        residual = squared(image - basis @ inner).sum(axis=0)
        # The start can miss the signal, and then looks settled, so one step is never enough.
        change = (residual / allowed).max() + 2 * (before[0] < 0)
        # One pass leaves a very weak column leaning on a strong one. A loop is free where unneeded.
        first_pass = (levels.min() < _WEAK_SHARE * total, orthonormalize(image))
        again = lax.while_loop(lambda x: x[0], lambda x: (~x[0], orthonormalize(x[1])), first_pass)
        return (again[1], levels), change

    start = _generic_basis(size, num_sources).astype(covariance.dtype)
    no_levels = jnp.full(num_sources, -1, total.dtype)
    run = iterate(step, (jnp.asarray(start), no_levels), tolerance=1.0, max_steps=_MAX_STEPS)
    basis, levels = run.state
    present = levels > 2 * rounding
    return Subspace(jnp.where(present, _following(basis, given), 0), present, run.steps)


@jax.custom_jvp
def _following(basis: Complex[Array, "n z"], covariance: Complex[Array, "n n"]) -> Array:
    """The basis, with the derivative of its span. The iteration's own would settle too slowly."""
    return basis


@_following.defjvp
def _turn(values: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    basis, covariance = values
    (levels, vectors), count = jnp.linalg.eigh(covariance), basis.shape[1]
    noise, signal = vectors[:, :-count], vectors[:, -count:]
    gaps = jnp.maximum(levels[-count:] - levels[:-count, None], rounding_level(covariance))
    return basis, noise @ (adjoint(noise) @ tangents[1] @ signal / gaps) @ (adjoint(signal) @ basis)


def _generic_basis(size: int, count: int) -> np.ndarray:
    """Chirps, which overlap with a source in any direction."""
    rates = np.sqrt(2) + np.sqrt(5) * np.arange(count)
    return np.linalg.qr(np.exp(1j * np.outer(np.arange(1, size + 1) ** 2, rates)))[0]
