"""Each Fisher matrix against a Monte Carlo mean of the score's outer product, in NumPy."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import SensorArray
from jaxdoa.bounds.directions import TracedArray
from jaxdoa.bounds.fisher import efficiencies, invert_fisher
from jaxdoa.bounds.unknowns import Point, Unknowns, snapshot_fisher
from jaxdoa.core.matrices import rescale
from jaxdoa.models import gaussian
from jaxdoa.models.noise import Gaussian, GaussianMixture, StudentT
from tests.bounds.bound_oracles import GAINS, NOISE

POSITIONS = np.array([0, 0.4, 1.1, 1.5, 2.3])
ANGLES = np.array([70.0, 100.0])
DRAWS = 20_000
LOG_DENSITIES = {
    Gaussian(): lambda p: -p,
    StudentT(3.0): lambda p: -2.5 * np.log(3 + 2 * p),
    GaussianMixture(0.3, 30.0): lambda p: np.log(0.7 * np.exp(-p) + 0.01 * np.exp(-p / 30)),
}
fisher_of = jax.jit(snapshot_fisher, static_argnums=2)


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


def complex_normal(random, *shape):
    return (random.normal(size=shape) + 1j * random.normal(size=shape)) / 2**0.5


def unknown_parts(unknowns, vector):
    cosines, sources, levels, amplitudes, phases = np.split(vector, np.cumsum(unknowns.sizes)[:-1])
    gains = GAINS[:5].copy()
    gains[list(unknowns.uncertain)] *= (1 + amplitudes) * np.exp(1j * phases)
    steering = np.exp(2j * np.pi * np.outer(POSITIONS, np.cos(np.deg2rad(ANGLES)) + cosines))
    noise = NOISE[: unknowns.num_levels] * (1 + levels) * np.ones(5)
    return gains[:, None] * steering, sources, noise


def without_sources(fisher, unknowns):
    """The information on the rest, which does not depend on how the sources are parametrised."""
    sources = np.arange(2, 2 + unknowns.sizes.sources)
    inner = np.linalg.solve(fisher[np.ix_(sources, sources)], fisher[sources])
    return np.delete(np.delete(fisher - fisher[:, sources] @ inner, sources, 0), sources, 1)


@pytest.mark.parametrize(
    ("model", "levels", "uncertain", "law"),
    [
        ("stochastic", 1, (), Gaussian()),
        ("stochastic", 5, (1, 2, 3), Gaussian()),
        ("uncorrelated", 5, (1, 2, 3), Gaussian()),
        *(("deterministic", 5, (1, 2, 3), law) for law in LOG_DENSITIES),
    ],
)
def test_the_scores_outer_product_averages_to_the_fisher_matrix(model, levels, uncertain, law):
    random, unknowns = np.random.default_rng(0), Unknowns(model, 5, 2, levels, uncertain, False)
    sources = np.diag([3, 2 + 0j]) + (model != "uncorrelated") * np.array([[0, 1j], [-1j, 0]])
    root = np.linalg.cholesky(sources)
    response, _, noise = unknown_parts(unknowns, np.zeros(len(unknowns)))
    data = noise[:, None] ** 0.5 * np.asarray(law.sample(jax.random.key(0), (DRAWS, 5, 2)))
    if model == "deterministic":
        data += response @ root * 2**0.5
    else:
        data += response @ root @ complex_normal(random, DRAWS, 2, 2)

    def log_density(vector):
        response, moved, noise = unknown_parts(unknowns, vector)
        if model == "deterministic":
            waveforms = root * 2**0.5 + moved.view(complex).reshape(2, 2)
            powers = np.abs(data - response @ waveforms) ** 2 / noise[:, None]
            return LOG_DENSITIES[law](powers).sum((1, 2)) - 2 * np.log(noise).sum()
        cross = np.array([[0, complex(*moved[2:])], [0, 0]])
        changed = sources + np.diag(moved[:2]) + cross + cross.conj().T
        covariance = response @ changed @ response.conj().T + np.diag(noise)
        spent = np.einsum("tnl,nm,tml->t", data.conj(), np.linalg.inv(covariance), data).real
        return -spent - 2 * np.linalg.slogdet(covariance)[1]

    steps = 1e-6 * np.eye(len(unknowns))
    scores = np.array([log_density(h) - log_density(-h) for h in steps]) / 2e-6
    measured = without_sources(scores @ scores.T / DRAWS / 2, unknowns)

    point = Point(ANGLES, sources, NOISE[:levels], GAINS[:5], 1.0, np.inf)
    on_mean, on_level = efficiencies(law)
    weights = np.repeat([on_mean, on_mean, on_level, on_mean, on_mean], unknowns.sizes) ** 0.5
    fisher = rescale(
        np.asarray(fisher_of(TracedArray.of(SensorArray(POSITIONS)), point, unknowns)), weights
    )
    fisher = without_sources(fisher, unknowns)
    scale = np.diag(fisher) ** -0.5
    np.testing.assert_allclose(rescale(measured, scale), rescale(fisher, scale), atol=0.06)


expected_log_likelihood = jax.jit(gaussian.expected_log_likelihood)
dense_log_likelihood = jax.jit(
    lambda *sides: gaussian.log_likelihood(*(gaussian.covariance(*side) for side in sides))
)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 2**32), st.integers(0, 3))
def test_the_bounds_likelihood_is_the_estimators(seed, rank):
    random = np.random.default_rng(seed)

    def factors():
        root = complex_normal(random, 3, rank)
        steering, gains = complex_normal(random, 6, 3), complex_normal(random, 6)
        return gaussian.Factors(steering, gains, root @ root.conj().T, random.uniform(0.1, 3, 6))

    sides = factors(), factors()
    np.testing.assert_allclose(expected_log_likelihood(*sides), dense_log_likelihood(*sides), 1e-10)


bound_of = jax.jit(lambda *given: invert_fisher(*given).std)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 2**32), st.integers(0, 7), st.booleans())
def test_only_what_touches_the_null_space_is_infinite(seed, lost, is_fixed):
    random = np.random.default_rng(seed)
    null = random.normal(size=8) * (np.arange(8) < lost)
    rows = random.normal(size=(20, 8))
    rows -= np.outer(rows @ null, null) / (null @ null or 1)
    rows[:, 0] *= lost != 1
    fisher, units, fixed = rows.T @ rows, 10 ** random.uniform(-9, 9, 8), random.normal(size=(1, 8))
    if is_fixed:
        free = np.linalg.svd(fixed)[2][1:]
        expected = np.diag(free.T @ np.linalg.inv(free @ fisher @ free.T) @ free) ** 0.5
    else:
        expected = np.where(null != 0, np.inf, np.diag(np.linalg.pinv(fisher, 1e-12)) ** 0.5)
    found = bound_of(rescale(fisher, units), fixed * units if is_fixed else None)
    np.testing.assert_allclose(found * units, expected, rtol=1e-6)
