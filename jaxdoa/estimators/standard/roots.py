"""Roots of polynomials and eigenvalues of tiny matrices, without a LAPACK call for each trial."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Complex, Float

from jaxdoa.core.loop import Run, fixed_point, iterate
from jaxdoa.core.matrices import add_diagonal, diagonal, squared

# Aberth's method cubes its error, so a last step of this share of the roots' spacing leaves none.
_LAST_STEP = 3e-4
_MAX_STEPS = 60
# Beyond this size, a characteristic polynomial loses too many digits.
_LARGEST_BY_POLYNOMIAL = 4


def polynomial_roots(
    coefficients: Complex[Array, " m"], radius: float = 1.0, mirrored: bool = False
) -> Run[Array]:
    """Aberth's iteration from a circle of `radius`. Coefficients start with the constant.

    If `mirrored`, the roots come in pairs z and 1 / z*, and only the inner one of each is sought.
    """
    degree = len(coefficients) - 1
    count = degree // 2 if mirrored else degree
    both = _with_derivative(lax.stop_gradient(coefficients))
    others = ~np.eye(count, dtype=bool)

    def step(roots: Array) -> tuple[Array, Array]:
        value, slope = _evaluate(both, roots)
        column = roots[:, None]
        pushes = jnp.where(others, _reciprocal(roots - column), 0)
        if mirrored:
            pushes += column.conj() * _reciprocal(roots * column.conj() - 1)
        moves = value * _reciprocal(slope - value * pushes.sum(axis=0))
        moved = roots - moves
        if mirrored:
            moved /= jnp.maximum(squared(moved), 1)
        # A guess that lands beside another, or its own mirror, moves little though it is no root.
        distances = jnp.maximum(squared(moves), 0.01 * squared(value * _reciprocal(slope)))
        return moved, jnp.sqrt(distances.max()) * count

    # An odd turn keeps the starts off the axes of symmetric polynomials, where they would stay.
    circle = radius * np.exp(2j * np.pi * (np.arange(count) + 0.3) / count)
    start = jnp.asarray(circle, coefficients.dtype)
    run = iterate(step, start, tolerance=2 * np.pi * _LAST_STEP, max_steps=_MAX_STEPS)
    return run._replace(state=fixed_point(_newton_step, run.state, coefficients))


def _newton_step(roots: Complex[Array, " r"], coefficients: Complex[Array, " m"]) -> Array:
    value, slope = _evaluate(_with_derivative(coefficients), roots)
    return roots - value * lax.stop_gradient(_reciprocal(slope))


def _with_derivative(coefficients: Complex[Array, " m"]) -> Complex[Array, "m 2"]:
    derivative = coefficients[1:] * np.arange(1, len(coefficients), dtype=np.float32)
    return jnp.stack([coefficients, jnp.pad(derivative, (0, 1))], axis=1)


def _evaluate(coefficients: Complex[Array, "m p"], points: Complex[Array, " r"]) -> Array:
    """Estrin's scheme, which halves the degree in each pass, for p polynomials at r points."""
    terms = coefficients[:, :, None]
    while len(terms) > 1:
        pairs = jnp.pad(terms, ((0, len(terms) % 2), (0, 0), (0, 0)))
        pairs = pairs.reshape(-1, 2, *terms.shape[1:])
        terms, points = pairs[:, 0] + pairs[:, 1] * points, points * points
    return terms[0]


def _reciprocal(z: Array) -> Array:
    """1 / z, and 0 at 0, without the branches of a complex division."""
    scale = 1 / jnp.maximum(squared(z), jnp.finfo(z.dtype).tiny)
    return lax.complex(z.real * scale, -z.imag * scale)


def eigenvalues(matrix: Complex[Array, "z z"]) -> Complex[Array, " z"]:
    """Of any square matrix, in no order."""
    size = len(matrix)
    if size == 1:
        return matrix[0]
    if size > _LARGEST_BY_POLYNOMIAL:
        return jnp.linalg.eigvals(matrix)
    # Centring and scaling spread a cluster of eigenvalues, which keeps their digits.
    centre = jnp.trace(matrix) / size
    centred = add_diagonal(matrix, -centre)
    spread = jnp.sqrt(squared(centred).sum() / size + jnp.finfo(matrix.dtype).tiny)
    return centre + spread * polynomial_roots(_characteristic(centred * (1 / spread))).state


def _characteristic(matrix: Complex[Array, "z z"]) -> Complex[Array, " z+1"]:
    """The coefficients of det(x I − matrix), by the Faddeev-LeVerrier recursion."""
    coefficients, product = [jnp.ones((), matrix.dtype), -jnp.trace(matrix)], matrix
    for k in range(2, len(matrix) + 1):
        product = matrix @ add_diagonal(product, coefficients[-1])
        coefficients.append(-jnp.trace(product) / k)
    return jnp.stack(coefficients[::-1])


def hermitian_eigen(
    matrix: Complex[Array, "z z"],
) -> tuple[Float[Array, " z"], Complex[Array, "z z"]]:
    """Eigenvalues in no order, and eigenvectors as columns. Up to 2 × 2 in closed form."""
    if len(matrix) == 1:
        return diagonal(matrix), jnp.ones_like(matrix)
    if len(matrix) > 2:
        return tuple(jnp.linalg.eigh(matrix))
    (first, second), coupling = diagonal(matrix), matrix[1, 0]
    half_gap = (first - second) / 2
    radius = jnp.sqrt(half_gap**2 + squared(coupling) + jnp.finfo(matrix.dtype).tiny)
    tangent = coupling * (1 / (half_gap + jnp.copysign(radius, half_gap)))
    shift = (tangent * coupling.conj()).real
    rotation = jnp.array([[1, -tangent.conj()], [tangent, 1]]) * lax.rsqrt(1 + squared(tangent))
    return jnp.stack([first + shift, second - shift]), rotation
