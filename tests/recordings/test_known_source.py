"""Calibration from a known source or a wired one, whatever the receivers' phases."""

import numpy as np
import pytest

from jaxdoa import InputError, SensorArray
from jaxdoa.recordings import Recording, calibrate, calibrate_from_covariance

LIGHT, CARRIER, RATE = 299792458, 433.92e6, 100_000
BAND = (CARRIER - 40_000, CARRIER + 40_000)
RING = SensorArray.ring(5, 0.2).positions


def any_array(random):
    size = random.integers(4, 17)
    if random.random() < 0.5:
        return SensorArray.ring(size, 0.04 * size).positions, random.uniform(0, 360)
    return np.outer(np.arange(size), [0.3, 0]), random.uniform(0, 180)


def any_gains(random, size):
    return random.uniform(0.7, 1.3, size) * np.exp(2j * np.pi * random.random(size))


def received(random, positions, gains, sources, *, tone=None, delays=0.0, length=16_384):
    """`sources` are azimuths, or None for a wire, with their SNRs in dB. Built from time delays."""
    frequencies = np.fft.fftfreq(length, 1 / RATE)
    spectra = random.normal(size=(len(positions), length, 2)) @ [1, 1j]
    for azimuth, snr in sources:
        toward = [0, 0] if azimuth is None else np.cos(np.deg2rad([azimuth, azimuth - 90]))
        sent = random.normal(size=(length, 2)) @ [1, 1j]
        if tone is not None:
            sent = np.sqrt(2 * length) * (np.arange(length) == round(tone * length / RATE) % length)
        phases = np.outer(positions @ toward / LIGHT, CARRIER + frequencies)
        phases -= np.outer(delays, frequencies)
        spectra += 10 ** (snr / 20) * sent * np.exp(2j * np.pi * phases)
    return Recording.from_samples(gains[:, None] * np.fft.ifft(spectra), RATE, CARRIER)


def calibrated(recording, positions, **known):
    return calibrate(recording, positions, speed=LIGHT, band=BAND, **known)


def worst_phase(found, true):
    """In degrees, between any two sensors."""
    return np.abs(np.angle(np.outer(found / true, true / found), deg=True)).max()


@pytest.mark.parametrize("source", ["tone", "modulated", "wired"])
def test_200_arrays_with_any_phases_are_calibrated_within_a_degree(source):
    random, errors = np.random.default_rng(0), []
    for _ in range(200):
        positions, azimuth = any_array(random)
        gains, azimuth = any_gains(random, len(positions)), None if source == "wired" else azimuth
        tone = random.choice([-1, 1]) * random.uniform(1000, 35_000) if source == "tone" else None
        recording = received(random, positions, gains, [(azimuth, 12)], tone=tone)
        known = {"noise_source": True} if source == "wired" else {"angles": [azimuth]}
        result = calibrated(recording, positions, **known)
        found = result.calibration.gains
        errors.append(worst_phase(found, gains))
        assert np.abs(found / gains).std() < 0.01 and not result.calibration.is_blind
        assert 0.03 < result.phase_std < 0.2
    assert max(errors) < 1


def test_delays_of_whole_samples_and_a_dead_channel_are_measured():
    random, delays = np.random.default_rng(1), np.array([0, 3, -2, 0.4, 0]) / RATE
    gains = any_gains(random, 5)
    heard = received(random, RING, gains, [(None, 20)], delays=delays).read()
    heard[4] = 1e-3 * random.normal(size=heard.shape[1])
    recording = Recording.from_samples(heard, RATE, CARRIER)
    found = calibrated(recording, RING, noise_source=True).calibration
    assert found.gains[4] == 0 and worst_phase(found.gains[:4], gains[:4]) < 1
    np.testing.assert_allclose(found.delays[:4] - found.delays[0], delays[:4], atol=0.01 / RATE)


def test_a_beacon_at_exactly_the_carrier_needs_the_constant_kept():
    random = np.random.default_rng(2)
    gains = any_gains(random, 5)
    recording = received(random, RING, gains, [(30, 12)], tone=0)
    found = calibrated(recording, RING, angles=[30], keep_dc=True).calibration
    assert worst_phase(found.gains, gains) < 1
    with pytest.raises(InputError, match=r"no source in this band.*--keep-dc"):
        calibrated(recording, RING, noise_source=True)


def test_a_noise_source_whose_phases_jump_is_refused():
    random = np.random.default_rng(3)
    halves = [received(random, RING, any_gains(random, 5), [(None, 20)]).read() for _ in "ab"]
    with pytest.raises(InputError, match=r"does not fit the data.*keep their phases"):
        calibrated(
            Recording.from_samples(np.hstack(halves), RATE, CARRIER), RING, noise_source=True
        )
    with pytest.raises(InputError, match="has no direction"):
        calibrated(
            Recording.from_samples(halves[0], RATE, CARRIER), RING, noise_source=True, angles=[3]
        )


def test_beside_a_weaker_source_the_answer_is_right_or_refused():
    # The sizes of the manual's example, whose compiled program this shares.
    random, array = np.random.default_rng(4), SensorArray(2.4 * np.arange(8), 5.0)
    waves = np.exp(2j * np.pi * np.outer(array.offsets, np.cos(np.deg2rad([60, 100]))))
    settings = {"frequency": 100, "num_snapshots": 10_000, "angles": [60]}
    for _ in range(30):
        gains = any_gains(random, 8)
        heard = gains[:, None] * waves * [4, 2]
        covariance = heard @ heard.conj().T + np.eye(8)
        found = calibrate_from_covariance(covariance, array, strongest=True, **settings)
        assert worst_phase(found.calibration.gains, gains) < 1
        try:
            found = calibrate_from_covariance(covariance, array, **settings)
        except InputError as refusal:
            assert "--strongest" in str(refusal)
        else:
            assert worst_phase(found.calibration.gains, gains) < 1
