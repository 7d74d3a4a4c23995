import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.stats import kurtosis

from jaxdoa.recordings import Recording, health, inspect, open_recording
from tests.recordings.waves import RATE, hiss, noise, real_data, tone


def state(samples, **options):
    return inspect(Recording.from_samples(samples, RATE), **options)


def flagged(found):
    return {channel: words for channel, words in enumerate(found.flags) if words}


def test_each_fault_is_found_on_its_own_channel():
    samples = hiss(50, 20, 2500) + noise(0.3)
    samples[0] = 7
    samples[1] = samples[1].clip(-2.5, 2.5)
    samples[3] *= -1
    samples[4] += noise(5, seed=2)[0]
    samples[6, ::500] += 25
    samples[7, 100] = np.nan
    found = state(samples)
    words = {0: "dead", 1: "clipped", 3: "inverted", 4: "noisy", 6: "impulsive", 7: "not finite"}
    assert flagged(found) == {channel: [word] for channel, word in words.items()}
    assert found.clipped_share[1] == np.mean(np.abs(samples[1]) == 2.5)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(0, 180), st.sets(st.integers(0, 7), max_size=3))
def test_inverted_channels_are_found_from_any_direction(angle, inverted):
    samples = hiss(angle, 20, 2500) + noise(0.5)
    samples[list(inverted)] *= -1
    assert flagged(state(samples)) == {channel: ["inverted"] for channel in inverted}


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(0, 180), st.floats(5, 2900), st.sampled_from([0, 0.1]), st.booleans())
@example(0.0, 245.0, 0, False)
@example(67.0, 391.0, 0.1, False)
def test_a_sound_array_hearing_a_narrow_band_has_no_flags(angle, frequency, level, is_tone):
    heard = tone(angle, frequency) if is_tone else hiss(angle, 0.8 * frequency, frequency + 20)
    assert flagged(state(np.round(1000 * (heard + noise(level))))) == {}


@pytest.mark.parametrize("imaginary", [0, 1j])
def test_figures_from_blocks_match_those_of_the_whole(monkeypatch, imaginary):
    monkeypatch.setattr(health, "BLOCK_ELEMENTS", 8 * 1024)
    samples = (noise(1) ** 3 + 1e6 + imaginary * noise(2, seed=2))[:, :-37]
    found = state(samples)
    np.testing.assert_allclose(found.power, samples.var(axis=1))
    np.testing.assert_allclose(found.offset, np.abs(samples.mean(axis=1)))
    step = found.frequencies[1] - found.frequencies[0]
    np.testing.assert_allclose(found.density.sum(axis=1) * step, found.power, rtol=0.2)
    if not imaginary:
        np.testing.assert_allclose(found.kurtosis, kurtosis(samples, axis=1))


def test_steady_clicks_have_a_steady_history():
    samples = noise(0.01)
    samples[:, ::500] += 1
    history = state(samples).power_in_time
    assert history.min() == pytest.approx(1 / 512, 0.1)


def test_a_band_shows_a_channel_that_hears_only_hum():
    samples = tone(60, 750) + noise(0.01)
    samples[2] = tone(90, 50)[2]
    assert flagged(state(samples)) == {}
    assert flagged(state(samples, band=(700, 800))) == {2: ["dead"]}


def test_elba_has_one_inverted_channel():
    found = inspect(open_recording(real_data("elba/A2601_1_5.mat"), sample_rate=1000))
    assert flagged(found) == {23: ["inverted"]}


def test_snapping_shrimp_are_impulsive():
    shrimp = open_recording(real_data("impulsive-noise/HB-ship-AMSNP.wav")).excerpt(4.6, 1.3)
    assert flagged(inspect(shrimp)) == {0: ["impulsive"]}
