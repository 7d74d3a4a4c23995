"""The sources' posterior when each snapshot has noise of its own: M = A P Aᴴ + diag(s / λ)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Complex, Float

from jaxdoa.core.execution.batching import LANES, map_trials
from jaxdoa.core.matrices import (
    add_diagonal,
    adjoint,
    diagonal,
    gram,
    hermitian,
    invert,
    rescale,
    squared,
)


class SnapshotPosterior(NamedTuple):
    """All that the updates need of q(X)."""

    innovations: Complex[Array, "n l"]
    """M⁻¹ y. The posterior mean is P Aᴴ times this."""
    residuals: Float[Array, "n l"]
    """⟨|y - A x|²⟩"""
    surplus: Complex[Array, "n n"]
    """The mean over snapshots of M⁻¹ y yᴴ M⁻¹ - M⁻¹."""
    log_likelihood: Float[Array, ""]
    """Of all snapshots, up to a constant."""


def by_sample(
    signal: Complex[Array, "n n"],
    scales: Float[Array, " n"],
    weights: Float[Array, "n l"],
    snapshots: Complex[Array, "n l"],
) -> SnapshotPosterior:
    """One N x N inverse a snapshot. They are summed block by block, so few are held at once."""
    sensors, num_snapshots = snapshots.shape
    noise = scales[:, None] / weights

    def fetch(column: Array) -> tuple[Array, Array, Array]:
        return (
            snapshots[:, column % num_snapshots],
            noise[:, column % num_snapshots],
            column < num_snapshots,
        )

    def solve(snapshot: tuple[Array, Array, Array]) -> tuple[Array, ...]:
        y, variance, counts = snapshot
        precision, log_det = invert(add_diagonal(signal, variance))
        return precision @ y, diagonal(precision), log_det, jnp.where(counts, precision, 0)

    def add_block(total: Array, columns: Array) -> tuple[Array, list[Array]]:
        *kept, precisions = map_trials(fetch, solve, columns, sensors**2)
        return total + precisions.sum(axis=0), kept

    blocks = -(-num_snapshots // LANES)
    width = min(num_snapshots, LANES)
    columns = jnp.arange(blocks * width).reshape(blocks, width)
    total, kept = lax.scan(add_block, jnp.zeros_like(signal), columns)
    z, own, log_det = (x.reshape(-1, *x.shape[2:])[:num_snapshots].T for x in kept)
    residuals = squared(noise * z) + noise * jnp.maximum(1 - noise * own, 0)
    log_likelihood = -log_det.sum() - (snapshots.conj() * z).real.sum()
    return SnapshotPosterior(
        z, residuals, (gram(z) - hermitian(total)) * (1 / num_snapshots), log_likelihood
    )


def by_snapshot(
    signal: Complex[Array, "n n"],
    scales: Float[Array, " n"],
    weights: Float[Array, "1 l"],
    snapshots: Complex[Array, "n l"],
) -> SnapshotPosterior:
    """With Vᴴ A P Aᴴ V = diag(e) and Vᴴ diag(s) V = I, each M⁻¹ is V diag(1 / (e + 1/λ)) Vᴴ."""
    whiten = lax.rsqrt(scales)
    e, rotation = jnp.linalg.eigh(rescale(signal, whiten))
    e, v = jnp.maximum(e, 0)[:, None], whiten[:, None] * rotation
    inverses = 1 / (e + 1 / weights)
    rotated = adjoint(v) @ snapshots
    z = v @ (inverses * rotated)
    noise = scales[:, None] / weights
    residuals = squared(noise * z) + noise * (squared(rotation) @ (e * inverses))
    log_likelihood = (jnp.log(inverses / scales[:, None]) - inverses * squared(rotated)).sum()
    total = hermitian((v * inverses.sum(axis=1)) @ adjoint(v))
    return SnapshotPosterior(z, residuals, (gram(z) - total) * (1 / z.shape[1]), log_likelihood)
