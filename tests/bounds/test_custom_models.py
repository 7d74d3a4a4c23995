import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdoa import InputError, SensorArray
from jaxdoa.bounds import density_crb, gaussian_crb
from tests.bounds.bound_oracles import closed_form


def test_an_array_model_written_by_hand_gives_the_closed_form():
    array = SensorArray([0, 0.5, 1.3, 2])

    def moments(p):
        response = array.steering(p["angle"])
        return 0, p["power"] * response @ response.conj().T + p["noise"] * jnp.eye(4)

    bound = gaussian_crb(moments, {"angle": [70], "power": 2, "noise": 0.5}, 40)
    expected = closed_form(array.offsets, [70], 2 * np.eye(1), 0.5, 40)
    np.testing.assert_allclose(bound.std["angle"], expected, rtol=1e-10)
    assert not bound.missing


def test_a_real_straight_line_fit():
    times = np.arange(6.0)
    bound = gaussian_crb(lambda p: ((p[0] + p[1] * times)[None], p[2]), [1, 2, 0.3], real=True)
    design = np.column_stack([np.ones(6), times])
    np.testing.assert_allclose(bound.fisher[:2, :2], design.T @ design / 0.3)
    assert bound.std[2] == pytest.approx(0.3 * np.sqrt(2 / 6))


def test_parameters_that_only_act_together_are_named():
    bound = gaussian_crb(lambda p: (p["a"] * p["b"], p["noise"]), {"a": 2, "b": 3, "noise": 1}, 25)
    assert bound.std == {"a": np.inf, "b": np.inf, "noise": pytest.approx(0.2)}
    assert bound.missing.keys() == {"a", "b"}


def test_a_model_may_close_over_what_is_differentiated():
    def std(noise):
        return gaussian_crb(lambda level: (level, noise), 1.0, 8).std

    assert jax.jit(jax.value_and_grad(std))(4.0) == pytest.approx((0.5, 0.0625))


def cauchy(p, x):
    return jax.scipy.stats.cauchy.logpdf(x, p[0], p[1])


def test_any_density_by_samples_or_by_quadrature():
    expected = 3 * np.sqrt(2 / 50)
    samples = 1 + 3 * np.random.default_rng(0).standard_cauchy(20_000)
    np.testing.assert_allclose(density_crb(cauchy, [1, 3], samples, 50).std, expected, rtol=0.02)
    nodes, weights = np.polynomial.legendre.leggauss(30)
    exact = density_crb(cauchy, [1, 3], 1 + 3 * np.tan(nodes * np.pi / 2), 50, weights=weights)
    np.testing.assert_allclose(exact.std, expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gaussian_crb(lambda p: p, 1.0), "a pair"),
        (lambda: gaussian_crb(lambda p: (p, -1.0), 1.0), "positive definite"),
        (lambda: gaussian_crb(lambda p: (p, jnp.eye(3)), [1, 2]), "does not go with"),
        (lambda: gaussian_crb(lambda p: (p, 1.0), 1j), "real numbers"),
        (lambda: gaussian_crb(lambda p: (p * 1j, 1.0), 1.0, real=True), "complex"),
        (lambda: gaussian_crb(lambda p: (0, 1.0), {}), "at least one parameter"),
        (lambda: density_crb(cauchy, [1, 3], [0.5]), "more samples"),
        (lambda: density_crb(lambda p, x: p * x, [1, 3], np.ones(9)), "one real number"),
        (lambda: density_crb(cauchy, [1, 3], np.ones(9), weights=np.ones(3)), "one a sample"),
    ],
)
def test_bad_models_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
