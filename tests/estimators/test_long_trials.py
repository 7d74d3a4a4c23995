"""A long trial on the host is solved from its covariance, if that says it all."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxdoa
from jaxdoa.estimators import shortcut
from jaxdoa.estimators.detection.gaussianity import is_iid_gaussian
from jaxdoa.estimators.scaling import roughly_scaled

SENSORS, LENGTH, ANGLES = 6, 600, np.array([70, 110])
ARRAY = jaxdoa.SensorArray.uniform_line(SENSORS)
STEERING = np.exp(1j * np.pi * np.outer(np.arange(SENSORS), np.cos(np.deg2rad(ANGLES))))
seeded = settings(derandomize=True, deadline=None, max_examples=15)
seeds, levels = st.integers(0, 2**32 - 1), st.sampled_from([0.1, 3, 30])
passes = jax.jit(lambda snapshots: is_iid_gaussian(roughly_scaled(snapshots)))


def normal(rng, *shape):
    return rng.normal(size=(*shape, 2)) @ [1, 1j]


def trial(seed, level=3.0, spoil=lambda rng, noise: noise):
    rng = np.random.default_rng(seed)
    noise = spoil(rng, normal(rng, SENSORS, LENGTH))
    return (level * STEERING @ normal(rng, 2, LENGTH) + noise).astype(np.complex64)


def impulses(rng, noise):
    return noise * np.where(rng.random(noise.shape) < 0.02, 6, 1)


def one_burst(rng, noise):
    return noise * np.where(np.arange(LENGTH) == rng.integers(LENGTH), 1000, 1)


def one_crackling_sensor(rng, noise):
    return np.vstack([noise[:1] * np.where(rng.random(LENGTH) < 0.03, 10, 1), noise[1:]])


def oversampled(rng, noise):
    return noise + 0.5 * np.roll(noise, 1, axis=1)


def echoing(rng, noise):
    return noise + 0.5 * np.roll(noise, rng.integers(2, 5), axis=1)


@seeded
@given(seeds, levels, st.booleans())
def test_gaussian_snapshots_are_plain_whatever_the_gains(seed, level, has_dead_channel):
    gains = 10 ** normal(np.random.default_rng(seed), SENSORS, 1)
    gains[0] *= not has_dead_channel
    assert passes(gains * trial(seed, level))


@pytest.mark.parametrize("spoil", [impulses, one_burst, one_crackling_sensor, oversampled, echoing])
@seeded
@given(seeds, levels, st.booleans())
def test_other_noise_is_not_plain_however_loud_the_sources(spoil, seed, level, has_dead_channel):
    snapshots = trial(seed, level, spoil)
    snapshots[-1] *= not has_dead_channel
    assert not passes(snapshots)


@pytest.mark.parametrize("method", ["auto", "esprit"])
def test_each_trial_of_a_mixed_batch_gets_the_answer_of_its_snapshots(method, monkeypatch):
    monkeypatch.setattr(shortcut, "_MOST_COPIED_BYTES", 2 * trial(0).nbytes)
    odd = [trial(1, spoil=impulses), trial(2) * 1e-15, trial(3) * 1e15, 0 * trial(4)]
    batch = np.stack([trial(0), *odd, np.nan * trial(5)])
    found = jaxdoa.estimate(batch.reshape(2, 3, SENSORS, LENGTH), ARRAY, method, 2)
    with monkeypatch.context() as without:
        without.setattr(shortcut, "is_long", lambda *_: False)
        expected = jaxdoa.estimate(batch, ARRAY, method, 2)
    assert found.status.ravel().tolist() == expected.status.tolist()
    np.testing.assert_allclose(np.sort(expected.angles[:4]), [ANGLES] * 4, atol=0.2)
    for name in ("angles", "std", "powers", "noise"):
        mine, theirs = getattr(found, name), getattr(expected, name)
        np.testing.assert_allclose(mine.reshape(theirs.shape), theirs, rtol=2e-3)
    if method == "auto":
        assert jnp.isfinite(found.dof.ravel()[:3]).tolist() == [False, True, False]


def test_a_plain_trial_compiles_no_program_for_snapshots():
    asked = []
    for snapshots in (trial(0), trial(0, spoil=impulses)):
        method, dtype = jaxdoa.METHODS["auto"], np.dtype(np.complex64)
        shortcut.take_shortcut(snapshots, method, dtype, lambda x, n: asked.append((x.shape, n)))
    assert asked == [((SENSORS, SENSORS), LENGTH), ((SENSORS, LENGTH), None)]


def test_a_registered_method_still_gets_the_snapshots(monkeypatch):
    def first_power(trial, manifold, num_sources):
        fit = jaxdoa.METHODS["cbf"].solve(trial, manifold, num_sources)
        return fit._replace(powers=jnp.abs(trial.snapshots[0, :1]) ** 2)

    monkeypatch.setitem(jaxdoa.METHODS, "first-power", jaxdoa.Method(first_power))
    batch = np.stack([trial(0), trial(1)])
    found = jaxdoa.estimate(batch, ARRAY, "first-power", 1)
    np.testing.assert_allclose(found.powers, np.abs(batch[:, 0, :1]) ** 2, rtol=1e-4)
