import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import Fault, InputError, SensorArray, Status
from jaxdoa.estimators.wideband import estimate_wideband
from tests.recordings.waves import real_data

PLACES, SPEED, HERTZ = 8.0 * np.arange(12), 1500, np.linspace(50, 90, 16)
LINE = SensorArray(PLACES)
ANGLES = [55.0, 110.0]


def draw(angles=ANGLES, powers=(4, 1), gains=1.0, delays=0.0, seed=0, hertz=HERTZ):
    """Simulated, in noise of variance 1. A channel with a delay lags."""
    rng = np.random.default_rng(seed)

    def normal(rows):
        return rng.normal(size=(len(hertz), rows, 20, 2)) @ [1, 1j] / np.sqrt(2)

    leads = np.outer(PLACES, np.cos(np.deg2rad(angles))) / SPEED
    waves = np.exp(2j * np.pi * hertz[:, None, None] * leads) * np.sqrt(powers)
    response = gains * np.exp(-2j * np.pi * (hertz[:, None] - hertz.mean()) * delays)
    return response[..., None] * (waves @ normal(len(angles)) + normal(len(PLACES)))


def find(snapshots, method="selfcal", hertz=HERTZ, **options):
    return jax.device_get(estimate_wideband(snapshots, LINE, hertz, SPEED, method, 2, **options))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(30, 80), st.floats(100, 150), st.integers(-12, 12))
@pytest.mark.parametrize("method", ["selfcal", "music"])
def test_any_pair_in_any_unit(method, first, second, decades):
    found = find(10.0**decades * draw([first, second]), method)
    assert found.status == Status.OK
    assert sorted(found.angles) == pytest.approx([first, second], abs=0.5)
    assert found.powers / 100.0**decades == pytest.approx([4 * 16, 16], rel=0.25)
    assert found.bin_powers.sum(axis=1) == pytest.approx(found.powers, rel=1e-4)


def test_music_between_grid_points_is_near_its_bound():
    hertz, angles = np.linspace(15, 90, 16), np.linspace(60, 70, 100)
    trials = [draw([x, 110], (100, 25), seed=k, hertz=hertz) for k, x in enumerate(angles)]
    found = find(np.array(trials), "music", hertz)
    assert np.sqrt(np.mean(((found.angles[:, 0] - angles) / found.std[:, 0]) ** 2)) < 1.4


def test_a_gain_a_phase_a_long_delay_and_two_faults_are_each_recovered():
    gains, delays = np.ones(12, complex), np.zeros(12)
    gains[[2, 4, 9]], delays[7] = [2 * np.exp(1j * np.pi / 6), -1, 0], 0.02
    found = find(draw(gains=gains, delays=delays))
    assert found.angles == pytest.approx(ANGLES, abs=0.3)
    relative = np.asarray(found.gains / found.gains[5])
    assert relative == pytest.approx(gains, abs=0.2)
    assert found.delays == pytest.approx(delays, abs=1e-3)
    assert (found.faults[4], found.faults[9]) == (Fault.INVERTED, Fault.DEAD)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 11), st.sampled_from([0.5, 4, 40]), st.integers(0, 99))
@pytest.mark.parametrize("method", ["selfcal", "robust"])
def test_a_dead_channel_hides_no_source_at_any_level(method, dead, power, seed):
    snapshots = draw(powers=(power, power / 2), gains=np.arange(12) != dead, seed=seed)
    found = find(snapshots, method)
    assert sorted(found.angles) == pytest.approx(ANGLES, abs=2)
    assert found.faults[dead] == Fault.DEAD


def test_std_covers_the_ramp_that_blind_delays_hide():
    scores = []
    for seed in range(40):
        delays = 8e-4 * np.random.default_rng(seed + 100).normal(size=12)
        gains = np.exp(-2j * np.pi * HERTZ.mean() * delays)
        found = find(draw(gains=gains, delays=delays, seed=seed))
        scores.append((found.angles[0] - ANGLES[0]) / found.std[0])
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_loud_bins_of_noise_count_for_nothing_and_silent_ones_do_no_harm():
    snapshots = draw()
    snapshots[:6], snapshots[6] = 1e3 * draw(powers=(0, 0), seed=1)[:6], 0
    assert sorted(find(snapshots).angles) == pytest.approx(ANGLES, abs=0.4)


def test_a_source_that_was_not_asked_for_stays_out_of_the_gains():
    found = find(draw([55, 110, 75], (8, 6, 4)))
    assert found.status == Status.UNMODELLED
    assert found.angles == pytest.approx(ANGLES, abs=0.4)
    assert np.abs(np.asarray(found.gains) - 1).max() < 0.1


def test_a_start_saves_steps_and_a_wrong_one_is_left():
    cold = find(draw())
    warm = find(draw(), start=cold)
    assert warm.steps < cold.steps
    for found in (warm, find(draw(), start=[55, 150]), find(draw(), start=[110])):
        assert found.angles == pytest.approx(np.asarray(cold.angles), abs=0.05)


def test_a_wide_band_resolves_the_aliases_that_a_narrow_one_cannot():
    wide, narrow = 3 * HERTZ, 210 + HERTZ / 100
    found = find(draw(hertz=wide), "music", wide)
    assert (found.status, list(found.angles)) == (Status.OK, pytest.approx(ANGLES, abs=0.2))
    assert find(draw(hertz=narrow), "music", narrow).status == Status.ALIASED


@pytest.mark.parametrize("method", ["cbf", "srp-phat"])
def test_beamformers_in_a_batch_match_numpy_and_spare_the_good_trial(method):
    batch = np.stack([draw(), draw() * np.nan])
    found = find(batch, method)
    y = batch[0] if method == "cbf" else batch[0] / np.abs(batch[0]) / 4
    leads = np.outer(PLACES, np.cos(np.deg2rad(np.asarray(found.grid, float)))) / SPEED
    beams = np.einsum("bnk,bnl->bkl", np.exp(-2j * np.pi * HERTZ[:, None, None] * leads), y) / 12
    assert found.spectrum[0] == pytest.approx((np.abs(beams) ** 2).mean(2).sum(0), rel=2e-3)
    assert found.angles[0] == pytest.approx(ANGLES, abs=0.6)
    assert list(found.status) == [Status.OK, Status.NOT_FINITE]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"snapshots": draw()[0]}, "bins, sensors, snapshots"),
        ({"frequencies": HERTZ[1:]}, "16 bins"),
        ({"frequencies": HERTZ - 50}, "0 Hz"),
        ({"speed": -1}, "speed"),
        ({"method": "esprit"}, "wide-band method"),
        ({"start": [1, 2, 3]}, "2 sources"),
        ({"calibrate": False, "trusted": [0]}, "no effect"),
    ],
)
def test_bad_input_names_its_cause(change, cause):
    good = {"snapshots": draw(), "array": LINE, "frequencies": HERTZ, "speed": SPEED}
    with pytest.raises(InputError, match=cause):
        estimate_wideband(**good | change, num_sources=2)


def test_mapex_from_one_snapshot_in_each_bin():
    folder = real_data("mapex")
    data = np.load(folder / "vectors.npz")
    array = SensorArray(np.loadtxt(folder / "geometry.csv", delimiter=",", skiprows=1))
    found = estimate_wideband(
        data["pressure"][..., None], array, data["frequency"], 1520, "selfcal", 1
    )
    assert found.angles[0] == pytest.approx(10.5, abs=3)
    assert np.flatnonzero(found.faults & Fault.DEAD).tolist() == [10, 112]
