"""Simulated unless named. All share one array and one shape, so that one program is compiled."""

import jax
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import j0

from jaxdoa import Fault, InputError, SensorArray, Status, estimate_wideband
from tests.estimators.test_wideband import ANGLES, HERTZ, LINE, PLACES, SPEED, draw
from tests.recordings.waves import real_data

GAPS = 2 * np.pi * np.abs(PLACES[:, None] - PLACES) * HERTZ[:, None, None] / SPEED


def find(snapshots, **options):
    return jax.device_get(estimate_wideband(snapshots, LINE, HERTZ, SPEED, **options))


def white(seed):
    return draw(powers=(0, 0), seed=seed)


def errors(seed, degrees=10):
    normal = np.random.default_rng([seed, 1]).normal(size=(2, 12))
    return np.exp(np.deg2rad(degrees) * (0.6 * normal[0] + 1j * normal[1]))


def field(coherence, seed):
    values, vectors = np.linalg.eigh(coherence)
    return vectors * np.sqrt(values.clip(0))[:, None] @ white(seed + 10**6)


def spiky(seed, shape=(16, 12, 20), share=0.05):
    return white(seed) * np.where(np.random.default_rng([seed, 2]).random(shape) < share, 30, 1)


NOISES = {
    "white": white,
    "unequal": lambda seed: white(seed) * errors(seed, 60)[:, None],
    "impulses": spiky,
    "bursts": lambda seed: spiky(seed, 20, 0.1),
    "spherical": lambda seed: field(np.sinc(GAPS / np.pi), seed) + white(seed) / 10,
    "cylindrical": lambda seed: errors(seed)[:, None] * (field(j0(GAPS), seed) + white(seed) / 10),
}


@pytest.mark.parametrize("name", NOISES)
def test_noise_is_seldom_a_source_and_hides_none(name):
    assert sum(find(NOISES[name](seed)).valid.any() for seed in range(100)) <= 3
    found = find(draw(powers=(100, 50)) / 10 + NOISES[name](1))
    if name != "bursts":
        assert sorted(found.angles[found.valid]) == pytest.approx(ANGLES, abs=1.5)
    assert (found.diffuse > 0.7) == name.endswith("ical")
    assert found.rejected == pytest.approx(0.05 * (name == "impulses"), abs=0.01)


def test_the_false_alarm_rate_is_the_one_asked_for():
    assert 8 <= sum(find(white(seed), false_alarm=0.1).valid.any() for seed in range(200)) <= 30


def test_a_recorded_building_site_on_each_channel_is_no_source():
    samples = soundfile.read(real_data("impulsive-noise") / "outdoor_noise_m6.wav")[0][:, 0]
    stretches = np.fft.rfft(samples.reshape(-1, 20, 200) * np.hanning(200))[..., 4:36:2]
    rng = np.random.default_rng(0)
    trials = (rng.permutation(stretches)[:12].transpose(2, 0, 1) for _ in range(100))
    assert sum(find(trial).valid.any() for trial in trials) <= 3


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.sets(st.sampled_from([30, 55, 80, 105, 140]), min_size=1), st.integers(-12, 12))
def test_any_number_of_sources_through_wrong_gains_in_any_unit(angles, decades):
    angles, gains = sorted(angles), errors(decades + 12)
    found = find(10.0**decades * draw(angles, np.full(len(angles), 2), gains))
    assert found.status == Status.OK
    assert sorted(found.angles[found.valid]) == pytest.approx(angles, abs=2)
    assert found.phase_spread == pytest.approx(np.angle(gains, deg=True).std(), rel=0.3)
    assert found.gain_spread == pytest.approx(np.log(abs(gains)).std(), rel=0.3)


@pytest.mark.parametrize(("angles", "delay"), [(ANGLES, 0), (ANGLES, 5e-4), ([80, 83], 0)])
def test_intervals_cover(angles, delay):
    covered, sizes = [], []
    for seed in range(100):
        delays = delay * np.random.default_rng([seed, 3]).normal(size=12)
        gains = np.exp(-2j * np.pi * HERTZ.mean() * delays)
        found = find(draw(angles, (10, 10), gains, delays, seed))
        order = np.argsort(found.angles)[:2]
        covered += list(abs(found.angles[order] - angles) < 1.96 * found.std[order])
        sizes += list(abs(np.log(abs(found.gains))) <= 1.96 * found.gain_std)
    assert 0.88 <= np.mean(covered) <= 0.99
    assert np.mean(sizes) > 0.93


def test_a_good_array_keeps_its_gains_and_passes_the_fit_test():
    found = find(draw())
    assert (found.gains == 1).all() and found.gain_spread == found.phase_spread == 0
    assert abs(found.misfit) < 3
    # Each bin hears a signal that is no plane wave.
    assert find(draw() + white(1)[..., :1] * white(2)[:, :1] / 2).misfit > 5


def test_a_silent_channel_and_an_inverted_one_hide_no_source():
    snapshots = draw()
    snapshots[:, 3], snapshots[:, 7] = 0, -snapshots[:, 7]
    found = find(snapshots)
    assert found.angles[found.valid] == pytest.approx(ANGLES, abs=0.5)
    assert (found.faults[3], found.faults[7]) == (Fault.DEAD, Fault.INVERTED)


def test_a_start_with_a_source_that_has_gone_and_without_one_that_has_come():
    found = find(draw(), start=[55, 150])
    assert found.angles[found.valid] == pytest.approx(ANGLES, abs=0.3)
    assert not find(white(0), start=ANGLES).valid.any()


@pytest.mark.parametrize(("method", "options"), [("auto", {}), ("cbf", {"false_alarm": 0.01})])
def test_spare_slots_are_not_valid(method, options):
    found = find(draw([55], [0.3]), method=method, num_sources=2, **options)
    assert found.valid.tolist() == [True, False]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"false_alarm": 1.0}, "between 0 and 1"),
        ({"max_sources": 12}, "from 1 to 11"),
        ({"max_sources": 3, "num_sources": 2}, "not both"),
        ({"method": "cbf"}, "cannot count"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        find(draw(), **options)


def test_mapex_with_no_count():
    folder = real_data("mapex")
    data = np.load(folder / "vectors.npz")
    array = SensorArray(np.loadtxt(folder / "geometry.csv", delimiter=",", skiprows=1))
    found = estimate_wideband(data["pressure"][..., None], array, data["frequency"], 1520)
    assert found.angles[0] == pytest.approx(10.5, abs=3)
    assert np.flatnonzero(found.faults & Fault.DEAD).tolist() == [10, 112]


@pytest.mark.parametrize("method", ["auto", "cbf"])
@pytest.mark.parametrize("rate", [0, 1, "low", np.nan, np.array(2.0), np.full(2, 0.1)], ids=str)
def test_a_false_alarm_rate_that_is_no_chance_is_refused(method, rate):
    with pytest.raises(InputError, match="false_alarm is a chance"):
        find(white(0), method=method, num_sources=1, false_alarm=rate)
