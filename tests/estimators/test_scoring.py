"""The hand-derived gradient and Fisher matrix against autodiff of the model's log-likelihood."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import SensorArray
from jaxdoa.core.grids import Search, prepare_search
from jaxdoa.estimators.inference import scoring
from jaxdoa.estimators.inference.gaussian import GaussianData, GaussianNoise
from jaxdoa.estimators.inference.parameters import Parameters
from jaxdoa.models import gaussian

OFFSETS = np.array([0.4, -1.3, 0.0, 1.5, -0.6])
SIZE = len(OFFSETS)


@partial(jax.jit, static_argnums=0)
def ours_and_autodiff(count, manifold, parameters, noise, scatter):
    def unpack(flat):
        return Parameters(*jnp.split(flat, [count, 2 * count, 2 * count + SIZE]))

    def covariance(flat):
        cosines, log_powers, log_amplitudes, phases = unpack(flat)
        steering = jnp.exp(2j * np.pi * jnp.outer(OFFSETS, cosines))
        gains = jnp.exp(log_amplitudes + 1j * phases)
        return gaussian.covariance(steering, gains, jnp.diag(jnp.exp(log_powers)), noise)

    def likelihood(flat, scatter):
        return gaussian.log_likelihood(covariance(flat), scatter)

    params = unpack(parameters)
    data = GaussianData(scatter, 0 * noise, manifold, 10, "partial")
    stats = data.e_step(params, GaussianNoise(noise), jnp.ones(SIZE))
    information = partial(
        scoring.information, stats.posterior, manifold.phase_slopes(params.directions)
    )
    value, slope = jax.value_and_grad(likelihood)(parameters, scatter)
    fisher = -jax.hessian(likelihood)(parameters, covariance(parameters))
    return {
        "value": (stats.log_likelihood - SIZE * np.log(np.pi), value),
        "gradient": (jnp.concatenate(stats.score), slope),
        "information": (information(True), fisher),
        "without gains": (information(False), fisher[: 2 * count, : 2 * count]),
    }


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 2**32 - 1))
def test_likelihood_gradient_and_information(seed):
    count, rng = 3, np.random.default_rng(seed)
    parameters, noise = rng.uniform(-1, 1, 2 * count + 2 * SIZE), 10 ** rng.uniform(-2, 1, SIZE)
    y = rng.normal(size=(SIZE, 10)) + 1j * rng.normal(size=(SIZE, 10))
    with jax.enable_x64(True):
        manifold = prepare_search(SensorArray(OFFSETS), Search(8), np.dtype("complex128")).manifold
        pairs = ours_and_autodiff(count, manifold, parameters, noise, y @ y.conj().T / 10)
        for name, (ours, expected) in pairs.items():
            np.testing.assert_allclose(ours, expected, rtol=1e-6, atol=1e-7, err_msg=name)
