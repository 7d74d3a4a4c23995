import subprocess
import sys

import jax
import numpy as np
import pytest

from jaxdoa import InputError, SensorArray
from jaxdoa.simulation import RecordedNoise, Scenario, draw_trials, simulate

ARRAY = SensorArray([0, 0.5, 1.5, 2.0])
KEY = jax.random.key(0)
BASE = Scenario(array={"sensors": 4}, sources={"angles": [60, 100]}, num_snapshots=25, snr=0)
COUNT = 2000


def response(offsets, angles):
    return np.exp(2j * np.pi * np.outer(offsets, np.cos(np.deg2rad(angles))))


def pooled_covariance(snapshots):
    snapshots = np.asarray(snapshots, complex)
    return np.einsum("tnl,tml->nm", snapshots, snapshots.conj()) / snapshots[:, 0].size


def draw(changes, **options):
    return draw_trials(BASE.replace(changes), COUNT, **options)


@pytest.mark.parametrize("correlation", [0, 0.6j, 1])
def test_simulated_snapshots_have_the_covariance_asked_for(correlation):
    gains, noise = np.array([1, 1.5j, 0.5, -1]), [1, 2, 0.5, 3]
    options = {"powers": [1, 4], "noise": noise, "gains": gains, "correlation": correlation}
    drawn = simulate(KEY, ARRAY, [50, 100], num_snapshots=50, trials=COUNT, **options)
    sources = np.array([[1, 2 * correlation], [2 * np.conj(correlation), 4]])
    heard = gains[:, None] * response(ARRAY.offsets, [50, 100])
    expected = heard @ sources @ heard.conj().T + np.diag(noise)
    np.testing.assert_allclose(pooled_covariance(drawn.snapshots), expected, atol=0.15)
    left = pooled_covariance(drawn.snapshots - heard @ np.asarray(drawn.waveforms))
    np.testing.assert_allclose(left, np.diag(noise), atol=0.04)
    if correlation == 1:
        np.testing.assert_allclose(drawn.waveforms[:, 1], 2 * drawn.waveforms[:, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"powers": [1, 2, 3]}, "powers must be one number or 2"),
        ({"noise": -1}, "noise must lie"),
        ({"gains": np.nan}, "gains must be finite"),
        ({"correlation": 1.5}, "positive semidefinite"),
        ({"trials": 0}, "trials must be"),
    ],
)
def test_simulate_names_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        simulate(KEY, ARRAY, [50, 100], num_snapshots=5, **options)


def test_simulate_loads_no_heavy_library():
    code = "import sys; from jaxdoa.simulation import simulate; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"xarray", "pandas", "pydantic"} & set(loaded)


@pytest.mark.parametrize("through_gains", [True, False])
def test_snr_is_power_times_the_mean_inverse_variance(through_gains):
    variance, gains = np.array([6, 2, 0.5, 1]), np.array([1, 2j, -0.5, 1])
    changes = {
        "snr": 3,
        "sources.levels_db": [0, -10],
        "errors": {"amplitudes": np.abs(gains), "phases": np.angle(gains, deg=True)},
        "noise": {"variance": variance, "through_gains": through_gains},
    }
    heard = gains[:, None] * response(np.arange(4) / 2, [60, 100])
    powers = 10**0.3 / np.mean(1 / variance) * np.array([1, 0.1])
    noise = variance * (np.abs(gains) ** 2 if through_gains else 1)
    expected = heard * powers @ heard.conj().T + np.diag(noise)
    np.testing.assert_allclose(pooled_covariance(draw(changes).snapshots), expected, atol=0.2)


def test_random_errors_are_uniform_and_spare_trusted_sensors():
    errors = {"phase_std": 40, "amplitude_std": 0.2, "trusted": [0]}
    gains = np.asarray(draw({"errors": errors}).truth.gains)
    assert (gains[:, 0] == 1).all()
    for spread, std in ((np.angle(gains[:, 1:], deg=True), 40), (np.abs(gains[:, 1:]) - 1, 0.2)):
        np.testing.assert_allclose(spread.std(axis=0), std, rtol=0.04)
        assert np.abs(spread).max() == pytest.approx(std * 3**0.5, rel=0.01)


@pytest.mark.parametrize("each", [False, True])
def test_jitter_moves_the_sources_together_or_apart(each):
    shifts = draw({"sources.jitter": 2, "sources.jitter_each": each}).truth.angles - np.r_[60, 100]
    assert np.abs(shifts).max() == pytest.approx(2, abs=0.02)
    assert np.corrcoef(shifts.T)[0, 1] == pytest.approx(0 if each else 1, abs=0.06)


def test_a_trial_depends_only_on_the_seed_and_its_index():
    changes = {"sources.jitter": 1, "errors.phase_std": 20}
    whole = draw(changes).snapshots
    with jax.enable_x64(True):
        part = draw_trials(BASE.replace(changes), 3, start=70).snapshots
    np.testing.assert_allclose(part, whole[70:73], atol=1e-5)
    assert np.abs(draw(changes | {"seed": 1}).snapshots - whole).mean() > 1


def test_a_mixture_has_its_share_of_impulses():
    noise = {"law": "mixture", "share": 0.3, "ratio": 30, "variance": 2}
    power = np.abs(draw({"snr": -100, "noise": noise}).snapshots) ** 2
    assert power.mean() == pytest.approx(2 * 9.7, rel=0.02)


def test_recorded_noise_keeps_time_and_channels_and_never_repeats_in_a_trial():
    times = np.arange(100)
    recording = 7 * np.exp(2j * np.pi * times / 100) * np.array([[1], [1j]])
    noise = draw({"snr": -100, "noise.law": "recorded"}, recorded_noise=recording).snapshots
    np.testing.assert_allclose(np.abs(noise), 1, atol=1e-3)
    np.testing.assert_allclose(noise[:, 1], 1j * noise[:, 0], atol=1e-3)
    cut = np.round(np.angle(noise[:, ::2]) * 50 / np.pi).astype(int) % 100
    assert (np.diff(cut) % 100 == 1).all()
    assert all(len(np.unique(trial)) == 50 for trial in cut)
    assert len(np.unique(cut[:, 0, 0])) == 100


@pytest.mark.parametrize(
    ("recording", "message"),
    [(np.ones((2, 99)), "complex"), (np.zeros((2, 99), complex), "zero"), ([1j] * 99, "length")],
)
def test_unusable_recorded_noise_is_refused(recording, message):
    with pytest.raises(InputError, match=message):
        RecordedNoise.of(recording).sample(KEY, (4, 25))
