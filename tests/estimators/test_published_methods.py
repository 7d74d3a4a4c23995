"""The published and comparison methods on simulated data, in complex64."""

from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxdoa
from benchmarks.oracle import steering
from jaxdoa.core.errors import InputError
from jaxdoa.core.result import Fault, Status
from jaxdoa.estimators.published.eigenstructure import subspace_gains

ARRAY = jaxdoa.SensorArray.uniform_line(8)
ANGLES = np.array([70.3, 109.8])
# These phases hold no ramp, so blind calibration can find the true angles.
GAINS = np.array([1, 1.2, 0.8, 1.3, 0.9, 0.75, 1.1, 1.25]) * np.exp(
    1j * np.deg2rad([0, 25, -20, -15, 25, -20, 15, -5])
)
CALIBRATING = ["selfcal-grid", "asbl", "sbac", "wf-music", "eg-sbl"]
# The prior of 1e-4 for samples of size 4, as in the paper's simulations.
PAPERS_SCALE = 6e-6
SNRS = [-10, 10, 20, 40]
SILENT, NOT_FINITE = len(SNRS), len(SNRS) + 1


def normal(rng, *shape):
    return rng.normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)


def draw(snr, gains=GAINS, impulses=0.0):
    """The snapshots, the waveforms, and where impulses fell. The noise has variance 1."""
    rng = np.random.default_rng(0)
    waveforms = normal(rng, 2, 50) * [[1.5], [1]] * 10 ** (snr / 20)
    hit = rng.random((8, 50)) < impulses
    noise = normal(rng, 8, 50) * np.where(hit, 30, 1)
    signal = np.reshape(gains, (-1, 1)) * steering(ARRAY.offsets, ANGLES) @ waveforms
    return signal + noise, waveforms, hit


def batch(**scene):
    """A trial at each SNR, one with a silent channel, and one with a NaN."""
    trials = np.array([draw(snr, **scene)[0] for snr in [*SNRS, 20, 20]])
    trials[SILENT, 3], trials[NOT_FINITE, 2, 5] = 0, np.nan
    return trials


@cache
def solved(method, prior=1e-4):
    if method == "robust-grid":
        trials = batch(gains=1, impulses=0.1)
        return jaxdoa.estimate(trials, ARRAY, method, 2, weights=True, waveforms=True)
    options = {"selfcal-grid": {"waveforms": True, "prior": prior}, "asbl": {"noise": 0.0}}
    return jaxdoa.estimate(batch(), ARRAY, method, 2, **options.get(method, {}))


@pytest.mark.parametrize("method", [*CALIBRATING, "robust-grid"])
def test_it_finds_the_sources_up_to_40_db_and_is_finite_below(method):
    found = solved(method)
    for values in found.angles, found.std, found.powers, found.gains, found.noise, found.spectrum:
        assert np.isfinite(values[:NOT_FINITE]).all()
    errors = np.abs(found.angles[1:NOT_FINITE] - ANGLES)
    assert errors.max() < (0.75 if method == "robust-grid" else 2)
    assert (errors < 3 * found.std[1:NOT_FINITE]).all()
    assert found.std[:NOT_FINITE].min() > 0.27  # a 1° grid's own error
    assert found.faults[SILENT, 3] & Fault.DEAD
    assert found.status[NOT_FINITE] == Status.NOT_FINITE


def unseen(found):
    """The ratio of fitted to true gains at 20 dB, without the ramp that the angles took up."""
    shift = np.mean(np.cos(np.deg2rad(ANGLES)) - np.cos(np.deg2rad(found.angles[2])))
    return found.gains[2] / GAINS * np.exp(-2j * np.pi * ARRAY.offsets * shift)


@pytest.mark.parametrize("method", CALIBRATING)
def test_it_recovers_the_gains_and_reports_the_ramps_uncertainty(method):
    found = solved(method, PAPERS_SCALE) if method == "selfcal-grid" else solved(method)
    left = unseen(found)
    assert found.gains[2, 0] == 1
    assert np.std(left / left.mean()) < np.std(GAINS / GAINS.mean()) / 2.5
    # What phases with a spread of 20° leave. A ramp that the fit has kept adds to it.
    assert 0.7 < found.ramp_std[2] / (np.deg2rad(20) / np.pi / np.sqrt(140)) < 2


@pytest.mark.parametrize("method", ["selfcal-grid", "robust-grid"])
def test_waveforms_and_powers_are_the_sources(method):
    found, waveforms = solved(method, PAPERS_SCALE), draw(20)[1]
    common_gain = np.abs(found.gains[2] / GAINS).mean() if method == "selfcal-grid" else 1
    errors = np.linalg.norm(common_gain * found.waveforms[2] - waveforms, axis=1)
    assert (errors < 0.25 * np.linalg.norm(waveforms, axis=1)).all()
    heard = np.mean(np.abs(found.waveforms[2]) ** 2, axis=1)
    np.testing.assert_allclose(found.powers[2], heard, rtol=0.05)


def test_robust_grid_rejects_the_impulses():
    found, hit = solved("robust-grid"), draw(10, impulses=0.1)[2]
    assert np.median(found.weights[1][hit]) < 0.05 * np.median(found.weights[1][~hit])
    assert found.dof[1] < 3


def test_asbl_takes_the_noise_in_the_users_units_or_estimates_it():
    np.testing.assert_allclose(solved("asbl").noise[:3], 1, rtol=0.2)
    found = jaxdoa.estimate(1e3 * batch(), ARRAY, "asbl", 2, noise=2e6)
    np.testing.assert_allclose(found.noise[1:3], 2e6, rtol=1e-4)


def test_the_energy_split_leaves_out_a_weak_source():
    rng = np.random.default_rng(0)
    waveforms = normal(rng, 2, 50) * [[30], [5]]
    snapshots = steering(ARRAY.offsets, ANGLES) @ waveforms + normal(rng, 8, 50)
    by_energy = jaxdoa.estimate(snapshots, ARRAY, "wf-music", 2, split="energy")
    by_count = jaxdoa.estimate(np.stack([snapshots] * 6), ARRAY, "wf-music", 2)
    assert by_energy.spectrum[110] < 20 < 200 < by_count.spectrum[0, 110]


@settings(max_examples=20, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**16))
def test_the_gain_step_is_exact_for_the_true_subspace(seed):
    rng = np.random.default_rng(seed)
    gains = np.r_[1, rng.uniform(0.5, 2, 7) * np.exp(1j * rng.uniform(-3, 3, 7))]
    a = steering(ARRAY.offsets, rng.uniform([30, 100], [80, 150]))
    response = gains[:, None] * a
    projector = np.eye(8) - response @ np.linalg.pinv(response)
    found = subspace_gains(jnp.asarray(projector), jnp.asarray(a))
    np.testing.assert_allclose(found, gains, atol=0.05)


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        ("robust-grid", {"weigh_by": "samples"}, "Did you mean 'sample'"),
        ("wf-music", {"split": "90%"}, "Unknown split"),
        ("asbl", {"noise": -1.0}, "noise must be a number"),
        ("asbl", {"noise": jnp.ones(8)}, "noise must be a number"),
    ],
)
def test_bad_options_are_named(method, options, cause):
    with pytest.raises(InputError, match=cause):
        jaxdoa.estimate(draw(10)[0], ARRAY, method, 2, **options)
