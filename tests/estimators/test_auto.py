"""`auto`, with nothing chosen. All the batches have one shape, so they share one program."""

import jax
import numpy as np
import pytest
import soundfile
from delayed_waves import WAVELENGTH, draw, heard, snapshots, white
from scipy.special import j0

from jaxdoa import Fault, InputError, SensorArray, Status, estimate
from jaxdoa.estimators.detection.isotropic import _bessel_j0
from tests.recordings.waves import real_data

LINE, TRIALS, LENGTH = np.arange(10.0), 256, 100
ARRAY, PAIR = SensorArray(LINE, WAVELENGTH), [110.0, 120.0]
SIZES = {"positions": LINE, "length": LENGTH, "trials": (TRIALS,)}


def auto(data, **options):
    data = data.astype(np.complex64)
    return jax.device_get(estimate(data, ARRAY, waveforms=True, weights=True, **options))


def noise(seed):
    return white(np.random.default_rng(seed), TRIALS, len(LINE), LENGTH)


def impulsive(seed, shape=(TRIALS, 10, LENGTH)):
    return noise(seed) * np.where(np.random.default_rng(seed + 1).random(shape) < 0.1, 10, 1)


def field(seed, density):
    """Plane waves from all angles, 10 dB above the sensors' own noise."""
    angles = np.linspace(0, 180, 91)
    shares = density(angles) / density(angles).sum()
    waves = white(np.random.default_rng(seed), TRIALS, len(angles), LENGTH)
    return heard(LINE, angles) * np.sqrt(10 * shares) @ waves + noise(seed + 1)


def bad_gains(seed, degrees=25):
    rng = np.random.default_rng(seed)
    return np.exp(rng.normal(size=(TRIALS, 10, 2)) @ [0.15, 1j * np.deg2rad(degrees)])


def misses(found, angles):
    """The strongest sources' errors in degrees and in standard errors, in order of angle."""
    order = np.argsort(found.angles[:, : len(angles)], axis=1)
    ours, std = (np.take_along_axis(x, order, axis=1) for x in (found.angles, found.std))
    return np.abs(ours - np.sort(angles)), np.abs(ours - np.sort(angles)) / std


def is_right(found, angles, degrees):
    """Whether 95% of the trials have the right count and all the angles."""
    close = (misses(found, angles)[0] < degrees).all(axis=1)
    return (close & (found.valid.sum(axis=1) == len(angles))).mean() > 0.95


def covers(scores):
    return 0.91 < (scores < 1.96).mean() < 0.985


NOISES = {
    "white": lambda: noise(0),
    "unequal": lambda: noise(1) * np.logspace(-0.7, 0.7, 10)[:, None],
    "impulses": lambda: impulsive(2),
    "bursts on all sensors": lambda: impulsive(3, (TRIALS, 1, LENGTH)),
    "cylindrical": lambda: field(4, np.ones_like),
    "directional": lambda: field(5, lambda angles: np.exp(-(((angles - 60) / 35) ** 2))),
}


@pytest.mark.parametrize("kind", NOISES)
def test_noise_is_seldom_a_source(kind):
    found = auto(NOISES[kind]())
    assert found.valid.any(axis=1).mean() < 0.03
    assert np.isnan(found.angles[~found.valid]).all()
    assert (found.status == Status.OK).mean() > 0.95
    assert (np.median(found.diffuse) > 0.1) == (kind in ("cylindrical", "directional"))


@pytest.mark.parametrize("kind", NOISES)
def test_a_source_is_found_in_each_noise(kind):
    signal, *_ = draw(6, [105.0], powers=10, **SIZES)
    found = auto(signal + NOISES[kind]())
    assert (misses(found, [105.0])[0] < 1).mean() > 0.98
    assert (found.valid.sum(axis=1) == 1).mean() > 0.9


def test_oversampled_noise_counts_as_fewer_snapshots():
    def oversampled(data):
        return np.fft.ifft(np.fft.fft(data) * (np.abs(np.fft.fftfreq(LENGTH)) < 1 / 8))

    assert auto(oversampled(noise(26))).valid.any(axis=1).mean() < 0.08
    found = auto(oversampled(noise(26) + draw(27, PAIR, powers=3, **SIZES)[0]))
    assert is_right(found, PAIR, 1.2)
    assert covers(misses(found, PAIR)[1])


def test_the_false_alarm_rate_is_the_one_asked_for():
    assert 0.1 < auto(noise(7), false_alarm=0.2).valid.any(axis=1).mean() < 0.27


def test_a_good_array_is_left_alone():
    signal, own, waveforms = draw(8, PAIR, snr=5, powers=np.array([2, 1]), **SIZES)
    found = auto(signal + own)
    assert is_right(found, PAIR, 0.6)
    assert covers(misses(found, PAIR)[1])
    assert (found.gains == 1).all(axis=1).mean() > 0.95
    assert np.isinf(found.dof).mean() > 0.98
    assert (np.abs(found.misfit) < 4).all()
    np.testing.assert_allclose(found.powers[:, :2].mean(axis=0), [2, 1], rtol=0.05)
    assert np.median(np.abs(found.waveforms[:, :2] - waveforms)) < 0.25


def test_sensor_errors_are_learnt_and_the_error_bars_cover():
    gains = bad_gains(9)
    found = auto(snapshots(10, PAIR, gains=gains, snr=10, **SIZES))
    assert is_right(found, PAIR, 4)
    assert np.median(found.phase_spread) == pytest.approx(25, rel=0.15)
    assert np.median(found.gain_spread) == pytest.approx(0.15, rel=0.3)
    assert covers(misses(found, PAIR)[1])
    assert covers(np.abs(np.angle(found.gains / gains, deg=True)) / found.phase_std)
    assert covers(np.abs(np.log(np.abs(found.gains / gains))) / found.gain_std)


def test_impulses_on_a_bad_array_cost_little():
    signal, *_ = draw(11, PAIR, powers=3, **SIZES)
    gains = bad_gains(12)[..., None]
    found, quiet = auto(gains * (signal + impulsive(13))), auto(gains * (signal + noise(13)))
    gaps = [np.ptp(np.cos(np.deg2rad(x.angles[:, :2])), axis=1).std() for x in (found, quiet)]
    assert gaps[0] < 1.4 * gaps[1]
    assert np.median(found.rejected) == pytest.approx(0.1, abs=0.04)
    is_impulse = np.abs(impulsive(13)) > 6
    assert np.median(found.weights[is_impulse]) < 0.1 * np.median(found.weights)


@pytest.mark.parametrize(("gain", "fault"), [(0, "DEAD"), (-1, "INVERTED"), (30, "LOUD")])
def test_one_faulty_channel_is_flagged_and_does_no_harm(gain, fault):
    found = auto(snapshots(14, PAIR, gains=np.where(LINE == 3, gain, 1), snr=10, **SIZES))
    assert is_right(found, PAIR, 0.6)
    assert (found.faults == Fault[fault] * (LINE == 3)).all(axis=1).mean() > 0.98


@pytest.mark.parametrize("angles", [PAIR, [50.0, 80.0, 120.0]], ids=["pair", "three"])
def test_one_waveform_from_several_directions(angles):
    rng = np.random.default_rng(15)
    paths = np.exp(2j * np.pi * rng.random((TRIALS, len(angles), 1)))
    found = auto(heard(LINE, angles) @ paths * 3 * white(rng, TRIALS, 1, LENGTH) + noise(16))
    assert is_right(found, angles, 1)
    assert not found.faults.any()


@pytest.mark.parametrize(
    ("angles", "powers", "has_errors", "degrees"),
    [
        ([70.0, 110.0], [1000, 1], False, 0.5),
        ([70.0, 110.0], [1000, 1], True, 4),
        ([90.0, 93.0], [30, 30], False, 0.5),
        ([8.0, 100.0], [10, 10], False, 1.5),
        ([40.0, 70.0, 100.0, 130.0], [5, 5, 5, 5], True, 4),
    ],
)
def test_hard_scenes(angles, powers, has_errors, degrees):
    gains = bad_gains(17, 15) if has_errors else 1
    data = snapshots(18, angles, gains=gains, powers=np.array(powers), snr=0, **SIZES)
    assert is_right(auto(data), angles, degrees)


def test_clicks_are_located_among_impulses():
    signal, *_ = draw(19, [60.0], powers=1e4, **SIZES)
    assert is_right(auto(signal * (np.arange(LENGTH) % 40 == 7) + impulsive(20)), [60.0], 0.3)


def test_wrong_gains_in_bursts_of_signal_are_not_taken_for_impulses():
    signal, own, _ = draw(28, [60.0], snr=30, **SIZES)
    gains = np.exp(0.5j * np.isin(LINE, [3, 4, 5, 6]))[:, None]
    found = auto(gains * (3 * signal * (np.arange(LENGTH) % 10 == 0) + own))
    assert np.median(np.abs(found.angles[:, 0] - 60)) < 0.1


def test_a_very_loud_source_with_some_spread_does_not_break_the_arithmetic():
    found = auto(snapshots(29, np.linspace(57, 63, 7), snr=50, **SIZES))
    assert (found.status < Status.FAILED).all()
    assert (np.abs(found.angles[:, 0] - 60) < 4).all()


def test_two_sources_on_three_sensors():
    data = snapshots(30, [52.0, 112.0], positions=LINE[:3], snr=10, length=200, trials=(11,))
    found = estimate(data, SensorArray(LINE[:3], WAVELENGTH))
    np.testing.assert_allclose(np.sort(found.angles), np.tile([52, 112], (11, 1)), atol=1.5)


def test_more_sources_than_slots_is_said():
    found = auto(snapshots(21, [25.0, 52.0, 72.0, 90.0, 108.0, 128.0, 155.0], snr=10, **SIZES))
    assert (found.status != Status.OK).all()


def test_a_count_that_is_too_high_leaves_slots_empty():
    data = snapshots(22, [60.0], trials=(11,))
    found = estimate(data, SensorArray(np.arange(8.0), WAVELENGTH), num_sources=2)
    assert (found.valid == np.array([True, False])).all()
    assert (found.status == Status.MISSING_SOURCES).all()


def test_the_gradient_of_an_angle_matches_finite_differences():
    signal, *_ = draw(23, PAIR, powers=10, **SIZES)
    slope = jax.jit(jax.grad(lambda t, y, dy: estimate(y + t * dy, ARRAY).angles[0]))
    steps = np.linspace(-0.1, 0.1, TRIALS)
    nudge = 0.1 * heard(LINE, [112.0, 122.0]) @ np.linalg.pinv(heard(LINE, PAIR)) @ signal[0]
    for data in (signal[0] + noise(24)[0], signal[0] + impulsive(25)[0]):
        path = auto(data + steps[:, None, None] * nudge, tolerance=1e-4).angles[:, 0]
        assert slope(0.0, data, nudge) == pytest.approx(np.polyfit(steps, path, 1)[0], rel=0.1)


@pytest.mark.parametrize("options", [{"max_sources": 10}, {"false_alarm": 0.0}, {"false_alarm": 5}])
def test_impossible_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        estimate(noise(0)[0], ARRAY, **options)


def test_the_cylindrical_field_is_a_bessel_function():
    x = np.linspace(0, 40, 400, dtype=np.float32)
    np.testing.assert_allclose(_bessel_j0(x, jax.numpy), j0(x), atol=1e-3)


def test_a_recorded_building_site_is_seldom_a_source():
    """Each sensor hears another stretch of it, in one of many narrow bands."""
    samples = soundfile.read(real_data("impulsive-noise/outdoor_noise_m6.wav"))[0][:, 0]
    bins = np.fft.rfft(samples[: 2000 * 120].reshape(2000, 120) * np.hanning(120)).T[3:35]
    cuts = bins.reshape(32, 10, 2, LENGTH).swapaxes(1, 2).reshape(64, 10, LENGTH)
    found = auto(np.tile(cuts / np.abs(cuts).mean(), (TRIALS // 64, 1, 1)))
    assert found.valid.any(axis=1).mean() < 0.1


def test_a_right_model_fits_with_far_more_sensors_than_snapshots():
    line = np.arange(256.0)
    gains = np.exp(0.2j * np.random.default_rng(31).normal(size=256))
    data = snapshots(32, [60.0, 100.0], positions=line, gains=gains, length=12, snr=10)
    found = estimate(data, SensorArray(line, WAVELENGTH), max_sources=3)
    assert (found.valid.sum(), found.status) == (2, Status.OK)
