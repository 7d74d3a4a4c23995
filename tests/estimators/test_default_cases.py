"""What users trip over, and what must not matter, with nothing chosen. One shape compiles once."""

from functools import cache

import jax
import numpy as np
import pytest
from delayed_waves import LINE, WAVELENGTH, draw, heard, snapshots, white
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import Doubt, SensorArray, Status, count_sources, crb, estimate
from tests.simulation.test_trial_scores import score

TRIALS, LENGTH = 64, 100
SHAPE = {"length": LENGTH, "trials": (TRIALS,)}
GAINS = np.exp(white(np.random.default_rng(0), 8) * 0.3)
# Half of the trials have good sensors, and half have errors.
PAIR = snapshots(0, [60.0, 110.0], snr=10, powers=np.array([2.0, 1.0]), **SHAPE)
PAIR[::2] *= GAINS[:, None].astype(np.complex64)
seeded = settings(derandomize=True, deadline=None, max_examples=3, database=None)


def solved(data, positions=LINE):
    array = SensorArray(positions, WAVELENGTH)
    return jax.device_get(estimate(np.ascontiguousarray(data, np.complex64), array))


def over_1024_trials(make):
    return jax.tree.map(lambda *x: np.concatenate(x), *(solved(make(k)) for k in range(16)))


@cache
def pair():
    return solved(PAIR)


def assert_same(found, expected):
    """To a small part of the standard error, where the solver stops."""
    np.testing.assert_array_equal(found.valid, expected.valid)
    assert np.nanmax(np.abs(found.angles - expected.angles) / expected.std) < 0.3
    np.testing.assert_allclose(found.std, expected.std, rtol=0.1)


def test_two_sources_are_counted():
    data = snapshots(1, [60.0, 110.0], **SHAPE)
    assert (count_sources(data, SensorArray(LINE, WAVELENGTH)) == 2).mean() > 0.95
    assert np.abs(np.sort(solved(data).angles[:, :2]) - [60, 110]).max() < 0.2


def test_about_ten_of_1000_frames_of_noise_hold_a_source():
    found = over_1024_trials(lambda k: white(np.random.default_rng(k), TRIALS, 8, LENGTH))
    assert 3 <= found.valid.any(axis=1).sum() <= 20


def test_intervals_at_0_db_cover_19_times_in_20():
    found = over_1024_trials(lambda k: snapshots(k, [60.0], snr=0, **SHAPE))
    assert 0.93 <= (np.abs(found.angles[:, 0] - 60) < 1.96 * found.std[:, 0]).mean() <= 0.97
    assert (found.doubts != 0).mean() < 0.02


def test_the_bounds_for_that_case_at_broadside():
    given = SensorArray(LINE, WAVELENGTH), [90.0], [[1.0]], 1.0, LENGTH
    bounds = [crb(*given, model=model).std[0] for model in ("stochastic", "deterministic")]
    assert bounds == pytest.approx([0.2111, 0.199], abs=1e-4)


def test_a_tone_has_one_level_on_8_sensors_and_on_16():
    tone = np.exp(1j * np.arange(LENGTH))
    for size in (8, 16):
        positions = np.arange(float(size))
        noise = 0.1 * white(np.random.default_rng(0), size, LENGTH)
        found = solved(heard(positions, [60.0]) * tone + noise, positions)
        assert found.powers[found.valid] == pytest.approx([1], rel=0.02)


def test_one_waveform_from_two_directions():
    _, noise, waveform = draw(2, [60.0], **SHAPE)
    echo = np.exp(2j * np.pi * np.arange(TRIALS) / TRIALS)[:, None, None]
    found = solved((heard(LINE, [60.0]) + echo * heard(LINE, [70.0])) * waveform + noise)
    assert (np.abs(np.sort(found.angles[:, :2]) - [60, 70]) < 1).all(axis=1).mean() >= 0.95


def test_hum_is_flagged_beside_a_source():
    hum = 2 * white(np.random.default_rng(3), TRIALS, 1, LENGTH)
    found = solved(snapshots(3, [60.0], **SHAPE) + hum)
    assert (found.doubts & Doubt.COMMON).all()
    assert np.abs(found.angles[:, 1] - 60).max() < 0.2


def test_scrambled_channels_never_give_a_wrong_bearing_without_a_doubt():
    rng, data = np.random.default_rng(4), snapshots(4, [70.0], **SHAPE)
    found = solved([trial[rng.permutation(8)] for trial in data])
    is_wrong = np.abs(found.angles[:, 0] - 70) > 4 * found.std[:, 0]
    is_silent = (found.status == Status.OK) & (found.doubts == 0)
    assert (is_wrong & is_silent).mean() < 0.1


@seeded
@given(st.floats(-12, 12), st.floats(0, 2 * np.pi))
def test_units_and_a_common_phase_change_nothing(exponent, phase):
    assert_same(solved(PAIR * 10**exponent * np.exp(1j * phase)), pair())


@seeded
@given(st.permutations(range(8)), st.tuples(*[st.floats(-1e4, 1e4)] * 3))
def test_moving_the_array_and_reordering_its_channels_changes_nothing(order, offset):
    assert_same(solved(PAIR[:, order], np.outer(LINE, [1, 0, 0])[order] + offset), pair())


@seeded
@given(st.floats(100, 260))
def test_angles_turn_with_a_line(degrees):
    # Turned this far, the line's axis points to what was its western end.
    along = [np.cos(np.deg2rad(degrees)), np.sin(np.deg2rad(degrees))]
    found = solved(PAIR, np.outer(LINE, along))
    assert_same(found._replace(angles=180 - found.angles), pair())


@seeded
@given(st.floats(0, 360))
def test_azimuths_turn_with_a_ring(degrees):
    places = 1.2 * np.exp(2j * np.pi * np.arange(8) / 8)
    leads = (places[:, None] * np.exp(-1j * np.deg2rad([30, 200]))).real / WAVELENGTH
    rng = np.random.default_rng(5)
    data = np.exp(2j * np.pi * leads) @ (white(rng, 2, LENGTH) * [[6], [3]]) + white(rng, 8, LENGTH)
    turned = places * np.exp(1j * np.deg2rad(degrees))
    first, second = (solved(data, np.stack([x.real, x.imag], axis=1)) for x in (places, turned))
    assert first.angles[first.valid] == pytest.approx([30, 200], abs=0.7)
    assert_same(second._replace(angles=(second.angles - degrees) % 360), first)


def test_a_trial_is_solved_alike_alone_and_among_others():
    order = np.random.default_rng(6).permutation(TRIALS)
    np.testing.assert_array_equal(solved(PAIR[order]).angles, pair().angles[order])
    alone = jax.tree.map(lambda *x: np.stack(x), *(solved(trial) for trial in PAIR))
    assert_same(alone, pair())


@pytest.mark.parametrize(
    ("found", "truth", "error"), [([1.0], [179.0], 178), ([10.0, 20.0], [20.0, 10.0], 0)]
)
def test_scoring_on_a_line_never_wraps_and_ignores_order(found, truth, error):
    assert np.sqrt(score(found, truth)["source_rmse"]) == pytest.approx(error, abs=1e-3)
