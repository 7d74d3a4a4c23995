"""Eigenvalues of small matrices, by routines that batch on any device."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Complex, Float

from jaxdoa.core.execution import at
from jaxdoa.core.matrices import add_diagonal, diagonal, squared
from jaxdoa.estimators.standard.roots import find_roots, polynomial_roots

# Beyond this size, a characteristic polynomial's coefficients lose too many digits.
_LARGEST_BY_COEFFICIENTS = 4


def eigenvalues(matrix: Complex[Array, "z z"]) -> Complex[Array, " z"]:
    """In no order. No three may be equal."""
    size = len(matrix)
    if size == 1:
        return matrix[0]
    # Centring and scaling spread a cluster of eigenvalues, which keeps their digits.
    centre = jnp.trace(matrix) / size
    centred = add_diagonal(matrix, -centre)
    spread = jnp.sqrt(squared(centred).sum() / size + jnp.finfo(matrix.dtype).tiny)
    scaled = centred * (1 / spread)
    if size <= _LARGEST_BY_COEFFICIENTS:
        return centre + spread * polynomial_roots(_characteristic(scaled)).state
    return centre + spread * find_roots(_determinants, _hessenberg(scaled), size).state


def _characteristic(matrix: Complex[Array, "z z"]) -> Complex[Array, " z+1"]:
    """The coefficients of det(x I − matrix), by the Faddeev-LeVerrier recursion."""
    coefficients, product = [jnp.ones((), matrix.dtype), -jnp.trace(matrix)], matrix
    for k in range(2, len(matrix) + 1):
        product = matrix @ add_diagonal(product, coefficients[-1])
        coefficients.append(-jnp.trace(product) / k)
    return jnp.stack(coefficients[::-1])


def _hessenberg(matrix: Complex[Array, "z z"]) -> Complex[Array, "z z"]:
    """A similar matrix with zeros below the subdiagonal, by Householder's reflections."""
    rows, tiny = jnp.arange(len(matrix)), jnp.finfo(matrix.dtype).eps ** 2

    def reflect(k: Array, matrix: Array) -> Array:
        below = jnp.where(rows > k, at(matrix, k, 1), 0)
        first = at(below, k + 1)
        first = jnp.where(squared(first) > tiny, first, 1)
        length = jnp.sqrt((squared(below).sum() + tiny) / squared(first))
        normal = below + jnp.where(rows == k + 1, first * length, 0)
        normal *= lax.rsqrt(squared(normal).sum() / 2)
        matrix -= jnp.outer(normal, normal.conj() @ matrix)
        return matrix - jnp.outer(matrix @ normal, normal.conj())

    return lax.fori_loop(0, len(matrix) - 2, reflect, matrix)


def _determinants(hessenberg: Complex[Array, "z z"], points: Complex[Array, " r"]) -> Array:
    """det(x I − H) and its slope, to a factor at each point: Hyman's method, with no division."""
    rows = jnp.arange(len(hessenberg))[:, None, None]

    def extend(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        earlier, last = state
        terms = jnp.where(rows == k, last, earlier)
        # The factor keeps a product of many terms in range.
        size = squared(terms).sum(axis=(0, 1)) + jnp.finfo(points.dtype).tiny
        factor, column = lax.stop_gradient(lax.rsqrt(size)), at(hessenberg, k, 1)
        grown = points * last + jnp.pad(last[:1], ((1, 0), (0, 0)))
        grown -= (column[:, None, None] * terms).sum(axis=0)
        return terms * (factor * at(column, k + 1)), grown * factor

    one = jnp.stack([jnp.ones_like(points), jnp.zeros_like(points)])
    return lax.fori_loop(0, len(rows), extend, (0 * rows * one, one))[1]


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
