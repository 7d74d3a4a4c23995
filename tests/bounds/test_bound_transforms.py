import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdoa import SensorArray
from jaxdoa.bounds import crb
from jaxdoa.bounds.precision import in_float64
from tests.bounds.bound_oracles import closed_form

POSITIONS = np.array([0, 0.5, 1.25, 2.5])
# So close that float32 arithmetic would have no digit left.
ANGLES = np.array([90, 90.125])
SOURCES = np.array([[1, 0.5j], [-0.5j, 2]])


def total(positions, angles, noise):
    return crb(SensorArray(positions), angles, SOURCES, noise, 30).std.sum()


def oracle(values):
    return closed_form(values[:4], values[4:6], SOURCES, values[6], 30).sum()


def test_vmap_jit_and_grad_compose_with_64_bit_mode_off():
    noise = np.array([2.0**-10, 2.0**-14])
    function = jax.vmap(jax.jit(jax.value_and_grad(total, (0, 1, 2))), (None, None, 0))
    with jax.enable_x64(False):
        values, gradients = jax.device_get(function(POSITIONS, ANGLES, noise))
    for level, value, gradient in zip(noise, values, np.column_stack(gradients), strict=True):
        point, steps = np.r_[POSITIONS, ANGLES, level], 1e-4 * np.diag([1, 1, 1, 1, 1, 1, level])
        slopes = [(oracle(point + h) - oracle(point - h)) / (2 * h.sum()) for h in steps]
        assert value == pytest.approx(oracle(point), rel=1e-6)
        np.testing.assert_allclose(gradient, slopes, rtol=1e-4)


def test_a_sweep_with_infinite_bounds_keeps_the_gradient_of_the_finite_ones():
    angles = np.linspace(0, 90, 13)[:, None]

    def finite(noise):
        return crb(SensorArray(POSITIONS), angles, 1.0, noise, 30, "deterministic").std[1:].sum()

    with jax.enable_x64(True):
        function = jax.jit(jax.value_and_grad(finite))
        value, slope = function(2.0)
        assert value.dtype == np.float64 and float(slope) == pytest.approx(float(value) / 4)
        assert np.isnan(function(-2.0)[0])


def lost_in_float32(x):
    return in_float64(lambda: jnp.fmod(jnp.asarray(x, float) + 2.0**30, 2.0) ** 3)


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (jax.jit, 0.125),
        (jax.grad, 0.75),
        (lambda f: jax.grad(jax.jit(f)), 0.75),
        (jax.jacfwd, 0.75),
        (jax.hessian, 3),
        (lambda f: jax.jit(jax.grad(jax.grad(f))), 3),
        (lambda f: jax.grad(jax.checkpoint(f)), 0.75),
        (lambda f: jax.grad(lambda x: jax.lax.map(f, x * jnp.ones(2)).sum()), 1.5),
        (lambda f: jax.grad(lambda x: jax.vmap(f)(x * jnp.ones(2)).sum()), 1.5),
        (lambda f: jax.jit(lambda x: x * f(0.5)), 0.0625),
    ],
)
def test_float64_survives_every_transformation(transform, expected):
    with jax.enable_x64(False):
        result = transform(lost_in_float32)(0.5)
    assert result.dtype == np.float32 and result == expected
