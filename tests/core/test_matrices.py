"""The small-matrix routines against NumPy in double precision."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa.core import matrices

seeds = st.integers(0, 2**32 - 1)
quick = settings(max_examples=10, deadline=None, derandomize=True, database=None)
invert, solve = jax.jit(matrices.invert), jax.jit(matrices.solve)


def normal(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


# Each side of every size at which the algorithm changes.
@pytest.mark.parametrize(
    ("size", "dtype"),
    [
        *((n, np.complex64) for n in (1, 2, 4, 5, 9, 20, 21)),
        *((n, np.float32) for n in (3, 40, 41)),
    ],
)
@quick
@given(seed=seeds, decades=st.floats(0, 6))
def test_invert_and_solve_however_the_rows_are_scaled(size, dtype, seed, decades):
    rng = np.random.default_rng(seed)
    rows, right = normal(rng, size, 3 * size), normal(rng, size, 2)
    if dtype is np.float32:
        rows, right = rows.real, right.real
    core, scale = rows @ rows.conj().T / size, 10 ** rng.uniform(-decades, decades, (size, 1))
    matrix = scale * core * scale.T

    inverse, log_det = invert(matrix.astype(dtype))
    solved = solve(matrix.astype(dtype), (scale * right).astype(dtype))

    close = {"atol": 1e-4, "rtol": 1e-4}
    np.testing.assert_allclose(scale * inverse * scale.T, np.linalg.inv(core), **close)
    np.testing.assert_allclose(scale * solved, np.linalg.solve(core, right), **close)
    assert log_det == pytest.approx(np.linalg.slogdet(matrix)[1], abs=1e-3)


@quick
@given(seed=seeds)
def test_real_products_equal_the_complex_ones(seed):
    rng = np.random.default_rng(seed)
    a, b, c = normal(rng, 4, 7), normal(rng, 3, 7), normal(rng, 2, 4)
    product = matrices.together(matrices.times_parts(c, matrices.apart(a)))
    correlation = matrices.correlate(matrices.apart(a), matrices.apart(b))
    np.testing.assert_allclose(product, c @ a, atol=1e-4)
    np.testing.assert_allclose(correlation, a @ b.conj().T, atol=1e-4)
    np.testing.assert_allclose(matrices.gram(a), a @ a.conj().T, atol=1e-4)


@quick
@given(seed=seeds)
def test_packing_keeps_matrices_and_their_inner_products(seed):
    a, b = map(matrices.hermitian, normal(np.random.default_rng(seed), 2, 4, 4))
    np.testing.assert_allclose(matrices.unpack(matrices.pack(a)), a, atol=1e-6)
    assert (matrices.pack(a) * matrices.pack(b)).sum() == pytest.approx(np.trace(a @ b).real)


def test_diagonal_operations():
    rng = np.random.default_rng(0)
    a, d = normal(rng, 4, 4).astype(np.complex64), normal(rng, 4)
    np.testing.assert_array_equal(matrices.complex_diagonal(a), np.diag(a))
    np.testing.assert_allclose(matrices.add_diagonal(a, d.real), a + np.diag(d.real), atol=1e-6)
    np.testing.assert_allclose(matrices.rescale(a, d), np.diag(d) @ a @ np.diag(d.conj()))


def test_unit_phasor_of_zero_is_zero():
    values = np.array([0, 3 + 4j, -1e-10], np.complex64)
    np.testing.assert_allclose(matrices.unit_phasor(values), [0, 0.6 + 0.8j, -1], atol=1e-6)
