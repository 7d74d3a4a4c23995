"""Recordings that would give a confident wrong bearing: each is put right, or its cause named."""

import numpy as np
import pytest

from jaxdoa import InputError, SensorArray, estimate, estimate_wideband
from jaxdoa.recordings import Calibration, Recording, Tracker, locate
from tests.recordings.test_known_source import BAND, CARRIER, LIGHT, RATE, RING, any_gains, received

LINE = np.arange(8.0)


def plane_wave(positions, angle, speed, rate, seconds, snr):
    random, length = np.random.default_rng(0), round(rate * seconds)
    leads = np.reshape(positions, (len(positions), -1))
    leads = leads @ np.cos(np.deg2rad([angle, angle - 90]))[: leads.shape[1]] / speed
    turns = np.exp(2j * np.pi * np.outer(leads, np.fft.rfftfreq(length, 1 / rate)))
    heard = np.fft.irfft(np.fft.rfft(random.normal(size=length)) * turns)
    return (10 ** (snr / 20) * heard + random.normal(size=heard.shape)).astype(np.float32)


def warnings_of(samples, rate, positions, **settings):
    recording, plain = Recording.from_samples(samples, rate), {"method": "cbf", "num_sources": 1}
    return " ".join(locate(recording, positions, **plain | settings).warnings)


@pytest.mark.parametrize(("angle", "snr"), [(40, 10), (10, 30), (70, 30)])
def test_a_long_line_in_a_wide_band_hears_one_source(angle, snr):
    line = np.linspace(0, 30, 16)
    recording = Recording.from_samples(plane_wave(line, angle, 1500, 2400, 4, snr), 2400)
    found = locate(recording, line, speed=1500, band=(100, 1000))
    np.testing.assert_allclose(found.angles, [angle], atol=0.1)
    assert not found.warnings


def test_an_aperture_that_no_frame_can_span_is_named_with_the_band():
    samples = plane_wave(LINE, 40, 1500, 8000, 0.2, 10)
    with pytest.raises(InputError, match=r"aperture of 7000 m.*band 2900 Hz wide.*in metres"):
        warnings_of(samples, 8000, 1000 * LINE, speed=1500, band=(100, 3000))
    tracker = Tracker(60 * LINE, 8000, speed=1500, band=(100, 200), frame=0.2, method="cbf")
    tracker.feed(samples)
    assert "too few to hear it at both ends" in " ".join(tracker.warnings)
    assert Tracker(60 * LINE, 8000, speed=1500, band=(100, 3000)).frame == 3


def test_clipping_is_named():
    samples, settings = plane_wave(LINE, 40, 1500, 400, 30, 10), {"speed": 1500, "band": (74, 78)}
    assert "clipped" not in warnings_of(samples, 400, LINE, **settings)
    samples[[2, 5]] = samples[[2, 5]].clip(-1, 1)
    assert "Channels 2 and 5 are clipped, in up to 77%" in warnings_of(
        samples, 400, LINE, **settings
    )


@pytest.mark.parametrize("per_metre", [1000, 100])
def test_a_smaller_unit_read_as_metres_is_questioned(per_metre):
    line, settings = 0.04 * LINE[:4], {"speed": 343, "band": (1000, 1100)}
    samples = plane_wave(line, 40, 343, 4000, 4, 20)
    assert "metres" not in warnings_of(samples, 4000, line, **settings)
    assert "positions are in metres" in warnings_of(samples, 4000, per_metre * line, **settings)


def test_two_sensors_in_one_place_are_named():
    square = 0.05 * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    samples, typed = plane_wave(square, 60, 343, 4000, 1, 20), square[[0, 1, 1, 3]]
    settings, named = {"speed": 343, "band": (1000, 1100)}, "Channels 1 and 2 are given the same"
    assert named in warnings_of(samples, 4000, typed, **settings)
    assert named in Tracker(typed, 4000, **settings).warnings[0]


@pytest.mark.parametrize("size", [1e-21, 1e18])
def test_results_do_not_depend_on_the_samples_size(size):
    samples = plane_wave(8 * LINE, 60, 1500, 400, 12, 10)
    usual, scaled = (
        Tracker(8 * LINE, 400, speed=1500, band=(60, 90), frame=4).feed(samples * np.float32(x))
        for x in (1, size)
    )
    for one, other in zip(usual, scaled, strict=True):
        assert other.angles[0] == pytest.approx(60, abs=0.5) and other.tracks[0] == 0
        assert other.powers[0] / size**2 == pytest.approx(one.powers[0], rel=0.01)
    for band in ((60, 90), (73, 77)):
        recording = Recording.from_samples(samples * np.float32(size), 400)
        found = locate(recording, 8 * LINE, speed=1500, band=band, method="cbf", num_sources=1)
        in_band = 10 * size**2 * np.ptp(band) / 200
        assert found.estimate.powers[0] / in_band == pytest.approx(1, abs=0.4)


def test_sizes_that_would_not_fit_in_memory_are_refused_at_once():
    line, samples = SensorArray.uniform_line(4096), np.ones((4096, 3), np.complex64)
    with pytest.raises(InputError, match="auto takes at most 1024 sensors"):
        estimate(samples, line)
    with pytest.raises(InputError, match="with 4096 sensors the limit is 8192"):
        estimate(samples, line, "music", 1)
    with pytest.raises(InputError, match="too many for 4096 sensors"):
        estimate_wideband(np.stack([samples] * 2), line, [1, 2], 2, "cbf", 1)
    with pytest.raises(InputError, match="4096 channels, and the limit is 1024"):
        warnings_of(np.ones((4096, 100)), 100, line.positions, speed=40, band=(20, 21))


def calibration_of(gains, positions, band):
    delays, channels = np.zeros(len(gains)), range(len(gains))
    return Calibration(gains, delays, np.mean(band), band, positions, channels, is_blind=False)


def with_a_reflection(gains, turn):
    random = np.random.default_rng(0)
    heard = received(random, RING, gains, [(65, 20)], length=4096).read()
    paths = np.exp(
        2j * np.pi * CARRIER / LIGHT * RING @ np.cos(np.deg2rad([[65, 200], [-25, 110]]))
    )
    sent = (heard / (gains * paths[:, 0])[:, None]).mean(axis=0)
    heard += np.outer(gains * paths[:, 1], sent) * 0.5 * np.exp(1j * turn)
    return Recording.from_samples(heard, RATE, CARRIER)


@pytest.mark.parametrize("turn", range(6))
def test_a_calibration_is_held_beside_a_reflection(turn):
    gains = any_gains(np.random.default_rng(turn), 5)
    settings = {"speed": LIGHT, "band": BAND, "calibration": calibration_of(gains, RING, BAND)}
    found = locate(with_a_reflection(gains, turn), RING, elevation=0, **settings)
    np.testing.assert_allclose(found.angles, [65, 200], atol=3)
    assert (found.estimate.gains == 1).all() and "no longer" not in " ".join(found.warnings)


@pytest.mark.parametrize("band", [(60, 90), (73, 77)])
def test_locate_says_when_a_calibration_no_longer_fits(band):
    samples = plane_wave(8 * LINE, 60, 1500, 400, 30, 10)
    gains = np.where(LINE == 6, 0, 1 + 0j)
    settings = {"speed": 1500, "band": band, "calibration": calibration_of(gains, 8 * LINE, band)}
    found = locate(Recording.from_samples(samples, 400), 8 * LINE, **settings)
    assert found.warnings == ["Channel 6 is dead."] and (found.estimate.gains == gains).all()
    samples[3] *= -1
    found = locate(Recording.from_samples(samples, 400), 8 * LINE, **settings)
    assert "no longer fits: the data differ from it on channel 3 by" in found.warnings[0]
    np.testing.assert_allclose(found.angles, [60], atol=0.5)


def test_track_says_from_when_a_calibration_no_longer_fits():
    samples, band = plane_wave(8 * LINE, 60, 1500, 400, 80, 10), (60, 90)
    samples[2] += 10 * np.random.default_rng(1).normal(size=samples.shape[1])
    calibration = calibration_of(np.ones(8, complex), 8 * LINE, band)
    tracker = Tracker(8 * LINE, 400, speed=1500, band=band, frame=4, calibration=calibration)
    tracker.feed(samples[:, :16_000])
    assert not tracker.warnings
    tracker.feed(samples[:, 16_000:] * np.where(LINE == 5, -1, 1)[:, None])
    (warning,) = tracker.warnings
    assert "on channel 5 by" in warning and ("from 40 s" in warning or "from 44 s" in warning)
