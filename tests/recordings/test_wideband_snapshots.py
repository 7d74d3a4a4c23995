import gc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import InputError
from jaxdoa.recordings import Recording
from jaxdoa.recordings.wideband import wideband
from tests.recordings.waves import LENGTH, LINE, RATE, SPEED, noise, tone

BAND = (200, 700)


def bins_of(samples, **options):
    return wideband(Recording.from_samples(samples, RATE), BAND, **options)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.floats(250, 650))
def test_a_tone_keeps_its_power_and_its_frequency(frequency):
    found = bins_of(tone(60, frequency) + noise(0.01))
    powers = (np.abs(found.snapshots) ** 2).mean(axis=(1, 2))
    assert powers.sum() == pytest.approx(1, rel=0.01)
    assert found.centroids[powers > 0.01] == pytest.approx(frequency, abs=0.05)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(32, LENGTH))
def test_any_length_gives_about_one_snapshot_for_each_hertz_and_second(length):
    bins, _, snapshots = bins_of(noise(1)[:, :length]).snapshots.shape
    assert snapshots >= 2
    assert length < 200 or 0.6 < bins * snapshots / (500 * length / RATE) < 1.1


def test_a_longer_array_gets_narrower_bins():
    found = bins_of(noise(1), positions=8 * LINE, speed=SPEED)
    assert np.diff(found.frequencies).max() <= SPEED / 56 / 16
    with pytest.raises(InputError, match="speed"):
        bins_of(noise(1), positions=LINE)


def test_an_offset_gaussian_noise_and_a_sudden_onset_are_not_impulses():
    samples = 1000 + noise(1) * np.where(np.arange(LENGTH) > 5000, 100, 1)
    assert bins_of(samples, suppress_impulses=True).rejected == 0


def test_complex_samples_lose_their_spikes_and_keep_their_carrier():
    clean = noise(1) + 1j * noise(1, seed=2)
    spiky = clean + 100j * (np.random.default_rng(0).random(clean.shape) < 0.01)
    found = wideband(
        Recording.from_samples(spiky, RATE, 1e6), (1e6 - 1500, 1e6 + 1500), suppress_impulses=True
    )
    assert found.frequencies.mean() == pytest.approx(1e6, abs=50)
    assert found.rejected == pytest.approx(0.01, rel=0.1)
    assert (np.abs(found.snapshots) ** 2).mean(axis=(1, 2)).sum() == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("suppress", [False, True])
def test_a_frames_samples_are_freed_without_the_garbage_collector(suppress):
    frame = Recording.from_samples(np.random.default_rng(0).normal(size=(8, 4096)), 6000)
    alive = weakref.ref(frame)
    gc.disable()
    try:
        settings = {"positions": np.arange(8.0), "speed": 1500, "suppress_impulses": suppress}
        wideband(frame, band=(200, 700), **settings)
        del frame
        assert alive() is None
    finally:
        gc.enable()
