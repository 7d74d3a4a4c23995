"""Routines for the small Hermitian matrices of one trial."""

from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Complex, Float, Inexact

from jaxdoa.core.execution.lanes import at, is_in_lanes, stored

# Up to this many bytes in a row, elimination over a batch beats a LAPACK call for each matrix.
_ELIMINATION_ROW_BYTES, _ELIMINATION_ROW_BYTES_IN_LANES = 160, 320
_FEW_ROWS = 9
_FEW_GRAM_ROWS, _LONG_GRAM_ROWS = 12, 256


def squared(x: Array) -> Array:
    """|x|², without the square root that `abs` would take."""
    return x.real**2 + x.imag**2 if jnp.iscomplexobj(x) else x**2


def adjoint(matrix: Array) -> Array:
    """The conjugate transpose."""
    return matrix.conj().T


def phasor(phase: Array) -> Array:
    """exp(j phase)."""
    return lax.complex(jnp.cos(phase), jnp.sin(phase))


def unit_phasor(x: Array) -> Array:
    """x / |x|, and 0 where x is 0."""
    return x * lax.rsqrt(squared(x) + jnp.finfo(x.dtype).tiny)


def complex_diagonal(matrix: Inexact[Array, "n n"]) -> Inexact[Array, " n"]:
    """The diagonal, as a strided slice: `jnp.diagonal` is a gather."""
    size = len(matrix)
    return lax.slice(matrix.reshape(-1), (0,), (size * size,), (size + 1,))


def diagonal(matrix: Inexact[Array, "n n"]) -> Float[Array, " n"]:
    """The real diagonal of a Hermitian matrix."""
    return complex_diagonal(matrix).real


def add_diagonal(matrix: Inexact[Array, "n n"], values: Array | float) -> Inexact[Array, "n n"]:
    """The matrix with `values` added along its diagonal."""
    return matrix + jnp.eye(len(matrix), dtype=matrix.real.dtype) * values


def rescale(matrix: Inexact[Array, "n n"], factors: Inexact[Array, " n"]) -> Inexact[Array, "n n"]:
    """diag(factors) matrix diag(factors)ᴴ."""
    return matrix * (factors[:, None] * factors.conj())


def from_blocks(rows: list[list[Array]]) -> Array:
    """`jnp.block`. Outside lanes, XLA would not vectorise formulas that it fused into this."""
    return jnp.block(rows if is_in_lanes() else [list(map(stored, row)) for row in rows])


def pack(matrix: Complex[Array, "n n ..."]) -> Float[Array, "n n ..."]:
    """A Hermitian matrix as n² reals. Inner products between matrices are preserved."""
    return matrix.real + matrix.imag


def unpack(packed: Float[Array, "n n"]) -> Complex[Array, "n n"]:
    """The inverse of `pack`: the symmetric part is real, the antisymmetric part imaginary."""
    return lax.complex((packed + packed.T) / 2, (packed - packed.T) / 2)


def hermitian(matrix: Complex[Array, "n n"]) -> Complex[Array, "n n"]:
    """Without the skew part that rounding adds, which `pack` would turn into a mirror image."""
    return (matrix + adjoint(matrix)) * 0.5


def apart(matrix: Complex[Array, "n m"]) -> Float[Array, "2 n m"]:
    """Real and imaginary parts, apart. Products of long rows are several times faster this way."""
    # XLA vectorises this choice, but not a `stack`.
    return jnp.where(np.arange(2).reshape(2, *[1] * matrix.ndim) == 0, matrix.real, matrix.imag)


def together(parts: Float[Array, "2 n m"]) -> Complex[Array, "n m"]:
    """The inverse of `apart`."""
    return lax.complex(parts[0], parts[1])


def squared_parts(parts: Float[Array, "2 n m"]) -> Float[Array, "n m"]:
    """squared(together(parts))."""
    return parts[0] ** 2 + parts[1] ** 2


def times_rows(matrix: Float[Array, "k n"], rows: Float[Array, "n m"]) -> Float[Array, "k m"]:
    """matrix @ rows. A short sum is spelt out, so that XLA fuses it into what reads it."""
    if len(rows) > _FEW_ROWS or len(rows) > len(matrix):
        return matrix @ rows
    return reduce(jnp.add, map(jnp.outer, stored(matrix.T), stored(rows)))


def times_parts(
    matrix: Complex[Array, "k n"], parts: Float[Array, "2 n m"]
) -> Float[Array, "2 k m"]:
    """apart(matrix @ together(parts)), by one real product."""
    real = jnp.block([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])
    return times_rows(real, parts.reshape(-1, parts.shape[-1])).reshape(2, len(matrix), -1)


def correlate(left: Float[Array, "2 n m"], right: Float[Array, "2 k m"]) -> Complex[Array, "n k"]:
    """together(left) @ together(right)ᴴ, by one real product."""
    (_, rows, length), columns = left.shape, right.shape[1]
    real = (left.reshape(-1, length) @ right.reshape(-1, length).T).reshape(2, rows, 2, columns)
    return lax.complex(real[0, :, 0] + real[1, :, 1], real[1, :, 0] - real[0, :, 1])


def gram(rows: Complex[Array, "n m"]) -> Complex[Array, "n n"]:
    """rows rowsᴴ, by two real products where the complex one takes four."""
    if len(rows) <= _FEW_GRAM_ROWS and rows.shape[1] >= _LONG_GRAM_ROWS:
        # So few rows leave a vector half empty, and then one product of both parts is cheaper.
        return correlate(parts := apart(rows), parts)
    sums, mixed = rows.real + rows.imag, rows.imag @ rows.real.T
    return lax.complex(sums @ sums.T - mixed - mixed.T, mixed - mixed.T)


def invert(
    matrix: Inexact[Array, "n n"], *, eliminate: bool = False
) -> tuple[Inexact[Array, "n n"], Float[Array, ""]]:
    """The inverse and log-determinant of a positive definite matrix.

    With `eliminate`, LAPACK is not called, however large the matrix.
    """
    if len(matrix) <= 4:
        return _invert_by_bordering(matrix)
    if eliminate or _is_small(matrix):
        return _invert_by_elimination(matrix)
    half = whitener(matrix)
    return adjoint(half) @ half, -2 * jnp.log(diagonal(half)).sum()


def whitener(matrix: Inexact[Array, "n n"]) -> Inexact[Array, "n n"]:
    """The lower triangular W for which W matrix Wᴴ = I."""
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return solve_triangular(factor, jnp.eye(len(matrix), dtype=matrix.dtype), lower=True)


def solve(matrix: Inexact[Array, "n n"], right: Inexact[Array, "n m"]) -> Inexact[Array, "n m"]:
    """matrix⁻¹ right, for a positive definite matrix."""
    if len(matrix) <= 8:
        # A library's product costs more to call than this costs to run.
        return (invert(matrix)[0][:, :, None] * right).sum(axis=1)
    if _is_small(matrix):
        return invert(matrix)[0] @ right
    return cho_solve((lax.linalg.cholesky(matrix, symmetrize_input=False), True), right)


def _is_small(matrix: Array) -> bool:
    most = _ELIMINATION_ROW_BYTES_IN_LANES if is_in_lanes() else _ELIMINATION_ROW_BYTES
    return len(matrix) * matrix.dtype.itemsize <= most


def _invert_by_bordering(matrix: Array) -> tuple[Array, Array]:
    """Grow the inverse a row and a column at a time, as straight-line code on its entries."""
    inverse: list[list[Array]] = []
    log_det = jnp.zeros((), matrix.real.dtype)
    for k in range(len(matrix)):
        column = [sum(x * matrix[j, k] for j, x in enumerate(row)) for row in inverse]
        pivot = matrix[k, k].real - sum((matrix[k, j] * x).real for j, x in enumerate(column))
        edge = [*column, -jnp.ones((), matrix.dtype)]
        padded: list[list[Any]] = [*([*row, 0] for row in inverse), [0] * (k + 1)]
        inverse = [
            [x + a * jnp.conj(b) * (1 / pivot) for x, b in zip(row, edge, strict=True)]
            for row, a in zip(padded, edge, strict=True)
        ]
        log_det += jnp.log(pivot)
    return jnp.stack([jnp.stack(row) for row in inverse]), log_det


def _invert_by_elimination(matrix: Array) -> tuple[Array, Array]:
    """Gauss-Jordan sweeps, each one rank-one update, on the matrix scaled to a unit diagonal."""
    size, scale = len(matrix), lax.rsqrt(diagonal(matrix))

    # A sweep's two vectors travel in the loop's state. Computed beside the update that uses them,
    # they would be fused into it and recomputed for every element.
    def sweep(k: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        swept, column, row, log_det = state
        swept -= column[:, None] * row
        row = at(swept, k)
        pivot = at(row, k).real
        row -= jnp.arange(size) == k
        return swept, row.conj() * (1 / pivot), row, log_det + jnp.log(pivot)

    nothing = jnp.zeros(size, matrix.dtype)
    start = (rescale(matrix, scale), nothing, nothing, -2 * jnp.log(scale).sum())
    swept, column, row, log_det = lax.fori_loop(0, size, sweep, start)
    return rescale(add_diagonal(column[:, None] * row - swept, 2.0), scale), log_det
