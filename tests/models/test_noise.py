import jax
import numpy as np
import pytest
from scipy import integrate, stats

from jaxdoa import InputError
from jaxdoa.models.noise import AlphaStable, Gaussian, GaussianMixture, StudentT

SAMPLES = 40_000
draw = jax.jit(lambda law: law.sample(jax.random.key(1), (SAMPLES,)))
LAWS = [
    (Gaussian(), lambda x: stats.norm.cdf(x * 2**0.5)),
    (StudentT(1.0), lambda x: stats.t.cdf(x * 2**0.5, 1)),
    (StudentT(5.0), lambda x: stats.t.cdf(x * 2**0.5, 5)),
    (
        GaussianMixture(0.3, 30.0),
        lambda x: 0.7 * stats.norm.cdf(x * 2**0.5) + 0.3 * stats.norm.cdf(x * (2 / 30) ** 0.5),
    ),
]


@pytest.mark.parametrize(("law", "cdf"), LAWS)
def test_samples_follow_the_law_and_its_density(law, cdf):
    samples = np.asarray(draw(law))
    assert stats.kstest(samples.real, cdf).pvalue > 1e-3
    assert stats.kstest(samples.imag, cdf).pvalue > 1e-3
    powers = np.linspace(0, 4, 2001)
    share = integrate.trapezoid(np.pi * np.exp(law.log_density(powers)), powers)
    assert np.mean(np.abs(samples) ** 2 < 4) == pytest.approx(share, abs=0.008)


@pytest.mark.parametrize("alpha", [0.8, 1.0, 1.5, 2.0])
def test_alpha_stable_noise_has_its_characteristic_function(alpha):
    samples = np.asarray(draw(AlphaStable(alpha)))
    for frequency in (0.5, 1j, 1 + 2j):
        measured = np.cos((np.conj(frequency) * samples).real).mean()
        assert measured == pytest.approx(np.exp(-(abs(frequency / 2) ** alpha)), abs=0.012)


def test_a_law_can_be_mapped_over():
    laws = jax.vmap(StudentT)(np.array([1.0, 4.0]))
    mapped = jax.vmap(lambda law: law.log_density(2.0))(laws)
    np.testing.assert_allclose(mapped, -np.log(np.pi * np.array([5**1.5, 2**3])), rtol=1e-5)


@pytest.mark.parametrize(
    ("law", "values", "name"),
    [
        (StudentT, [0], "dof"),
        (StudentT, [np.nan], "dof"),
        (StudentT, ["3"], "dof"),
        (GaussianMixture, [30, 0.3], "share"),
        (GaussianMixture, [0.3, 0], "ratio"),
        (AlphaStable, [2.5], "alpha"),
    ],
)
def test_impossible_laws_are_refused(law, values, name):
    with pytest.raises(InputError, match=name):
        law(*values)
