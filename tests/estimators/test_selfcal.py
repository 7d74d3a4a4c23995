"""`selfcal` on data made from time delays, through sensors with every kind of fault."""

import jax
import numpy as np
import pytest
from delayed_waves import LINE, WAVELENGTH, draw, errors, heard, snapshots

from jaxdoa import Fault, SensorArray, Status, estimate

ARRAY = SensorArray(LINE, WAVELENGTH)
ANGLES, TRIALS = [60.0, 110.0], (11,)


def selfcal(data, count=2, array=ARRAY, **options):
    return jax.device_get(estimate(data, array, "selfcal", count, **options))


def with_channel(channel, signal_gain, noise_gain):
    signal, noise, _ = draw(1, ANGLES, trials=TRIALS)
    signal[:, channel] *= signal_gain
    noise[:, channel] *= noise_gain
    return signal + noise


def random_gains(seed, trusted=()):
    amplitudes, phases = np.random.default_rng(seed).normal(size=(2, *TRIALS, 8))
    gains = np.exp(0.15 * amplitudes + 1j * np.deg2rad(20) * phases)
    gains[:, list(trusted)] = 1
    return gains


FAULTS = {
    "inverted": (-1, 1, Fault.INVERTED),
    "zeros": (0, 0, Fault.DEAD),
    "own noise": (0, 1, Fault.DEAD),
    "weak": (0.03, 0.03, Fault.DEAD),
    "noisy": (1, 30, Fault.NOISY),
    "loud": (30, 30, Fault.LOUD),
}


@pytest.mark.parametrize("channel", [0, 3])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_channel_is_flagged_and_no_other(fault, channel):
    *gains, flag = FAULTS[fault]
    faults = selfcal(with_channel(channel, *gains)).faults
    assert (faults[:, channel] & flag).all()
    assert not np.delete(faults, channel, axis=1).any()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_end_channel_does_not_move_the_bearings(fault):
    found = selfcal(with_channel(0, *FAULTS[fault][:2]))
    assert np.abs(errors(found, ANGLES)).max() < 0.25


def test_a_dead_channel_hardly_widens_the_standard_errors():
    assert np.median(selfcal(with_channel(0, 0, 0)).std) < 0.3


def test_trusted_channels_give_true_bearings_and_responses():
    trusted = (0, 7)
    gains = random_gains(0, trusted)
    gains[:, 2] = 2 * np.exp(1j * np.deg2rad(30))
    found = selfcal(snapshots(2, ANGLES, trials=TRIALS, gains=gains), trusted=trusted)
    assert np.abs(errors(found, ANGLES)).max() < 0.15
    np.testing.assert_allclose(found.gains, gains, rtol=0.06)
    np.testing.assert_allclose(np.mean(found.noise / np.abs(gains) ** 2, axis=0), 0.01, rtol=0.2)
    assert (found.gains[:, trusted] == 1).all()
    assert not found.ramp_std.any()


@pytest.mark.parametrize("options", [{}, {"trusted": [0]}, {"trusted": [0, 7]}], ids=str)
def test_standard_errors_include_the_ramp(options):
    scores = []
    for seed in range(20):
        gains = random_gains(seed, options.get("trusted", ()))
        data = snapshots(100 + seed, ANGLES, trials=TRIALS, gains=gains, powers=np.array([4, 1]))
        found = selfcal(data, **options)
        scores.append((found.angles - ANGLES) / found.std)
    assert 0.88 < np.mean(np.abs(scores) < 1.96) < 0.99


@pytest.mark.parametrize("angle", [8.0, 60.0, 90.0, 150.0])
def test_the_gains_do_not_swallow_a_lone_source(angle):
    found = selfcal(snapshots(3, [angle], trials=TRIALS), 1)
    assert np.abs(found.angles - angle).max() < 0.15 / np.sin(np.deg2rad(angle))
    assert np.abs(found.gains - 1).max() < 0.06


@pytest.mark.parametrize("angle", [0.0, 180.0])
def test_endfire_on_a_half_wave_line_is_called_aliased(angle):
    found = selfcal(snapshots(3, [angle], trials=TRIALS), 1)
    assert (found.status == Status.ALIASED).all()
    assert np.abs(found.angles - 90).min() > 86


@pytest.mark.parametrize(
    ("snr", "powers", "limit"),
    [(0, 1, 1.2), (60, 1, 0.003), (300, 1, 0.003), (45, np.array([1, 1e-3]), 0.2)],
    ids=["0 dB", "60 dB", "noise-free", "30 dB apart"],
)
def test_healthy_sensors_at_any_level(snr, powers, limit):
    found = selfcal(snapshots(4, ANGLES, trials=TRIALS, snr=snr, powers=powers))
    assert np.abs(errors(found, ANGLES)).max() < limit
    assert (found.status == Status.OK).all()
    assert not found.faults.any()


def test_too_few_sources_gives_the_strongest_and_says_so():
    found = selfcal(snapshots(5, ANGLES, trials=TRIALS, powers=np.array([1, 0.3])), 1)
    assert np.abs(found.angles - 60).max() < 0.3
    assert (found.status == Status.UNMODELLED).all()


def test_too_many_sources_keeps_the_true_one():
    found = selfcal(snapshots(5, [60.0], trials=TRIALS))
    assert np.abs(found.angles[:, 0] - 60).max() < 0.5


def test_one_waveform_from_two_directions():
    _, noise, waveforms = draw(6, [60.0], trials=TRIALS)
    found = selfcal(heard(LINE, [60, 70]).sum(axis=1, keepdims=True) * waveforms + noise)
    assert np.abs(errors(found, [60, 70])).max() < 1
    assert not found.faults.any()


@pytest.mark.parametrize(
    ("positions", "angles", "status"),
    [
        (LINE[[3, 7, 0, 5, 1, 6, 2, 4]] + 1000, ANGLES, Status.OK),
        (2 * LINE, [70.0, 100.0], Status.ALIASED),
    ],
    ids=["shuffled and 1 km away", "aliased"],
)
def test_other_lines(positions, angles, status):
    data = snapshots(7, angles, positions=positions, trials=TRIALS)
    found = selfcal(data, array=SensorArray(positions, WAVELENGTH))
    assert np.abs(errors(found, angles)).max() < 0.2
    assert (found.status == status).all()


def test_one_snapshot():
    found = selfcal(snapshots(8, ANGLES, trials=TRIALS, length=1, snr=30))
    assert np.median(np.abs(errors(found, ANGLES))) < 0.6


def test_waveforms_history_and_the_step_limit():
    signal, noise, waveforms = draw(9, ANGLES, trials=TRIALS, powers=np.array([1, 4]))
    options = {"waveforms": True, "history": True, "max_steps": 30}
    found = selfcal(signal + noise, tolerance=0.1, **options)
    assert np.abs(found.waveforms - waveforms[:, ::-1]).mean() < 0.05
    assert found.history.angles.shape == (*TRIALS, 30, 2)
    for name in ("angles", "gains", "noise", "spectrum"):
        last = getattr(found.history, name)[np.arange(*TRIALS), found.steps - 1]
        np.testing.assert_allclose(last, getattr(found, name), rtol=1e-5, err_msg=name)
    assert (found.history.objective[:, -1] > found.history.objective[:, 0]).all()

    unsettled = selfcal(signal + noise, tolerance=0.0, **options)
    assert (unsettled.steps == 30).all()
    assert (unsettled.status == Status.MAX_STEPS).all()
