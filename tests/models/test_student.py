"""The Student-t formulas against quadrature of the density that defines them."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from jaxdoa.models import student

pytestmark = pytest.mark.parametrize(("dof", "size"), [(0.7, 1), (4.0, 1), (3.0, 8), (30.0, 4)])


def log_density(half, log_scale, energy, size):
    """Of `size` complex samples with this summed |x|², without the -size log π."""
    gammas = special.gammaln(half + size) - special.gammaln(half) - size * np.log(half)
    return gammas - size * log_scale - (half + size) * np.log1p(energy / np.exp(log_scale) / half)


def scores(half, energy, size, step=1e-5):
    """Derivatives by ν/2 and by the log of the squared scale."""
    moves = step * np.eye(2)
    ahead = [log_density(half + a, b, energy, size) for a, b in moves]
    behind = [log_density(half - a, -b, energy, size) for a, b in moves]
    return np.subtract(ahead, behind) / (2 * step)


def test_weight_and_density_are_those_of_the_gamma_mixture(dof, size):
    prior, energy = stats.gamma(dof / 2, scale=2 / dof), 2.5
    mass, moment = (
        integrate.quad(lambda w, n=n: prior.pdf(w) * w**n * np.exp(-w * energy), 0, np.inf)[0]
        for n in (size, size + 1)
    )
    weight = student.expected_weights(dof, energy, size)
    assert weight == pytest.approx(moment / mass, rel=1e-4)
    assert student.log_density(dof, np.log(weight), size) == pytest.approx(np.log(mass), abs=1e-4)


def test_tail_score_is_the_mean_derivative(dof, size):
    energies = np.array([0.01, 1.0, 7.0, 300.0])
    weights = student.expected_weights(dof, energies, size)
    score = student.tail_score(dof, weights.mean(), np.log(weights).mean(), size)
    assert score == pytest.approx(scores(dof / 2, energies, size)[0].mean(), abs=1e-4)


def test_information_is_the_covariance_of_the_scores(dof, size):
    logs, step = np.linspace(-30, 90, 6000, retstep=True)
    energies = np.exp(logs)
    mass = stats.f(2 * size, dof, scale=size).pdf(energies) * energies * step
    score = scores(dof / 2, energies, size)
    (tail, mixed), (_, scale) = score * mass @ score.T
    np.testing.assert_allclose(student.information(dof, size), (tail, scale, mixed), rtol=2e-3)
