"""Doubts, twins and causes. The waves are built from delays, and MUSIC keeps compiles short."""

import jax
import numpy as np
import pytest
from delayed_waves import LINE, WAVELENGTH, snapshots, white
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import Doubt, InputError, SensorArray, Status, count_sources, diagnose, estimate
from jaxdoa.core.ambiguity import grating_lobes

ARRAY = SensorArray(LINE, WAVELENGTH)
RING = SensorArray.ring(8, 0.6)
seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)


def pointing(azimuths, elevations):
    around, up = np.broadcast_arrays(*map(np.deg2rad, (np.atleast_1d(azimuths), elevations)))
    return np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])


def heard(places, azimuths, elevations=0.0, seed=0, phase_error=0.0):
    """100 snapshots at 20 dB, at `places` in wavelengths."""
    rng = np.random.default_rng(seed)
    delays = -places @ pointing(azimuths, elevations)
    gains = np.exp(1j * np.deg2rad(phase_error) * rng.normal(size=(len(places), 1)))
    waves = np.exp(-2j * np.pi * delays) @ white(rng, delays.shape[1], 100)
    return gains * (waves + 0.1 * white(rng, len(places), 100))


def examined(data, array, **options):
    found = jax.device_get(estimate(data, array, "music", 1, **options))
    return found, diagnose(data, array, found, sector=options.get("sector"))


def test_every_doubt_has_advice():
    assert len({doubt.advice for doubt in Doubt}) == len(Doubt)
    assert Doubt.FAINT.advice in (Doubt.FAINT | Doubt.COMMON).advice


@seeded
@given(st.floats(0.55, 2), st.floats(0.55, 2), st.floats(0, 360))
def test_the_lobes_of_a_turned_grid_are_its_reciprocal_lattice(across, along, turn):
    basis = np.array([[across], [along]]) * pointing([turn, turn + 90], 0)[:2].T
    places = np.indices((4, 3)).reshape(2, -1).T @ basis
    lattice = (np.indices((11, 11)).reshape(2, -1).T - 5) @ np.linalg.inv(basis).T
    lengths = np.linalg.norm(lattice, axis=1)
    lobes = grating_lobes(places)
    gaps = np.linalg.norm(lobes[:, None] - lattice, axis=2)
    assert gaps.min(axis=1).max() < 1e-6
    assert gaps.min(axis=0)[(lengths > 0) & (lengths < 2)].max() < 1e-6


def test_a_line_that_is_only_roughly_even_has_aliases_too():
    array = SensorArray(LINE + 0.01 * np.sin(5 * LINE))
    found, diagnosis = examined(heard(array.coordinates, 60), array)
    (twins,) = diagnosis.twins
    assert (found.status, found.doubts) == (Status.ALIASED, Doubt.ALIASED)
    assert sorted([twins.source[0], twins.aliases[0][0]]) == pytest.approx([60, 120], abs=0.5)


def test_every_twin_on_a_sparse_grid_gives_the_same_data():
    array = SensorArray.rectangle(3, 3, spacing=1.0)
    found, diagnosis = examined(heard(array.coordinates, 30, 50), array, elevation=True)
    (twins,) = diagnosis.twins
    assert (found.status, found.doubts) == (Status.ALIASED, Doubt.ALIASED | Doubt.MIRRORED)
    assert twins.mirror == pytest.approx((twins.source[0], -twins.source[1]), abs=1e-3)
    # (0.557, 0.321), less 1 in either cosine or both, lies inside the horizon.
    named = pointing(*np.transpose([twins.source, *twins.aliases]))
    assert len(twins.aliases) == 3
    turns = array.coordinates @ (named - pointing(30, 50))
    assert np.abs(turns - turns.round()).max() < 0.02
    assert "could as well be at" in diagnosis.warnings[0]


def test_an_upright_ring_mirrors_azimuths_unless_a_sector_decides():
    array = SensorArray(RING.coordinates[:, [0, 2, 1]])
    found, diagnosis = examined(heard(array.coordinates, 60), array)
    (twins,) = diagnosis.twins
    assert found.doubts == Doubt.MIRRORED
    assert sorted([twins.source[0], twins.mirror[0]]) == pytest.approx([60, 300], abs=0.5)
    sector = twins.source[0] - 20, twins.source[0] + 20
    assert diagnose(heard(array.coordinates, 60), array, found, sector=sector).warnings == []


def test_a_grating_lobe_beyond_the_horizon_is_no_source():
    square = SensorArray.ring(4, 0.3)
    for azimuth in range(0, 360, 15):
        found, _ = examined(heard(square.coordinates, azimuth, 15), square, elevation=True)
        assert abs((found.angles[0] - azimuth + 180) % 360 - 180) < 2


def test_hum_is_flagged_and_a_broadside_source_keeps_its_bearing():
    found, _ = examined(heard(ARRAY.coordinates, 90), ARRAY)
    assert (found.status, found.doubts) == (Status.OK, Doubt.COMMON)
    assert found.angles[0] == pytest.approx(90, abs=0.1)
    assert found.std[0] < 0.1
    assert examined(heard(ARRAY.coordinates, 88), ARRAY)[1].warnings == []


def test_hum_on_a_ring_comes_from_no_direction():
    found, diagnosis = examined(heard(np.zeros((8, 3)), 0), RING)
    assert (found.status, diagnosis.cause.doubt) == (Status.UNMODELLED, Doubt.COMMON)
    assert found.doubts & Doubt.COMMON


@pytest.mark.parametrize("array", [ARRAY, RING], ids=["line", "ring"])
@pytest.mark.parametrize(
    ("order", "words"),
    [
        ([0, 1, 3, 2, 4, 5, 6, 7], "channels 2 and 3 are swapped"),
        ([0, 1, 2, 3, 7, 6, 5, 4], "channels 4 to 7 are in reverse order"),
        ([0, 2, 4, 6, 1, 3, 5, 7], "interleaved"),
    ],
)
def test_a_wrong_order_is_named(array, order, words):
    _, diagnosis = examined(heard(array.coordinates[order], 40, phase_error=3), array)
    assert diagnosis.doubts & Doubt.ORDER
    assert words in diagnosis.warnings[0]
    mended = SensorArray(array.coordinates[diagnosis.cause.order])
    assert examined(heard(array.coordinates[order], 40), mended)[1].cause is None


@pytest.mark.parametrize("scale", [0.7, 1.5])
def test_a_wrong_speed_is_named_with_its_factor(scale):
    cause = examined(heard(scale * RING.coordinates, 66, phase_error=3), RING)[1].cause
    assert (cause.doubt, cause.scale) == (Doubt.SCALE, pytest.approx(scale, rel=0.03))


def test_power_beyond_endfire_is_a_wrong_speed():
    array = SensorArray.uniform_line(8, 0.25)
    cause = examined(heard(1.5 * array.coordinates, 20), array)[1].cause
    assert cause.scale == pytest.approx(1.5 * np.cos(np.deg2rad(20)), rel=0.02)


@seeded
@given(st.sampled_from([ARRAY, RING]), st.integers(0, 10**6), st.floats(0, 25), st.booleans())
def test_ordinary_errors_and_an_inverted_channel_are_given_no_cause(array, seed, error, inverted):
    azimuths = np.random.default_rng(seed).uniform(10, 170, 1 + seed % 2)
    data = heard(array.coordinates, azimuths, seed=seed, phase_error=error)
    data[seed % 8] *= -1 if inverted else 1
    assert examined(data, array)[1].cause is None


def test_two_sensors_may_share_a_place():
    array = SensorArray([0.0, 1, 2, 3, 3, 5, 6, 7], WAVELENGTH)
    found, diagnosis = examined(heard(array.coordinates, 60), array)
    assert (found.angles[0], diagnosis.warnings) == (pytest.approx(60, abs=0.1), [])


def test_diagnose_takes_one_trial():
    data = heard(ARRAY.coordinates, 60)
    found, _ = examined(data, ARRAY)
    with pytest.raises(InputError, match="one trial"):
        diagnose(data[None], ARRAY, found)
    with pytest.raises(InputError, match="Estimate"):
        diagnose(data, ARRAY, found.angles)


@pytest.mark.parametrize("length", [1, 4])
def test_few_snapshots_of_noise_give_no_confident_bearing(length):
    data = white(np.random.default_rng(0), 11, 8, length)
    data[:5] = snapshots(0, [60.0], length=length, trials=(5,))
    found = estimate(data, ARRAY, "cbf", 1)
    assert (found.doubts & Doubt.FAINT > 0).tolist() == [False] * 5 + [True] * 6
    assert found.std[:5].max() < 3 < 20 < found.std[5:].min()


@pytest.mark.parametrize("criterion", ["aic", "mdl"])
def test_the_classical_counts_are_wax_and_kailaths(criterion):
    data = snapshots(0, [60.0, 70.0, 110.0], snr=-4, trials=(4, 25), powers=np.array([1, 0.5, 0.3]))
    levels = np.linalg.eigvalsh(data.astype(complex) @ data.conj().mT)[..., ::-1]
    costs = []
    for k in range(8):
        rest = levels[..., k:]
        ratio = np.log(rest.mean(axis=-1)) - np.log(rest).mean(axis=-1)
        price = 1 if criterion == "aic" else np.log(50) / 2
        costs.append(50 * (8 - k) * ratio + price * k * (16 - k))
    expected = np.argmin(costs, axis=0)
    data[0, 0], data[0, 1, 0, 0], expected[0, :2] = 0, np.nan, 0
    assert len(np.unique(expected)) > 2
    np.testing.assert_array_equal(count_sources(data, ARRAY, criterion), expected)


def test_counting_names_what_it_cannot_do():
    data = snapshots(0, [60.0], length=7)
    for arguments, options, message in [
        (["mdl"], {}, "as many snapshots as sensors"),
        (["MDL"], {}, "Did you mean 'mdl'"),
        (["aic"], {"false_alarm": 0.1}, "no options"),
    ]:
        with pytest.raises(InputError, match=message):
            count_sources(data, ARRAY, *arguments, **options)


def test_input_past_a_limit_is_refused_before_anything_is_built():
    with pytest.raises(InputError, match="4096"):
        SensorArray(np.arange(4097.0))
    with pytest.raises(InputError, match="limit is 65536"):
        estimate(heard(RING.coordinates, 0), SensorArray.ring(8, 500), "music", 1, elevation=True)
    with pytest.raises(InputError, match="at most 3"):
        estimate(heard(RING.coordinates[:4], 0), SensorArray.uniform_line(4), "music", 4)
