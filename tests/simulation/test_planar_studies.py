import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import InputError, SensorArray
from jaxdoa.plots.array import plot_array
from jaxdoa.simulation import Scenario, run_study, simulate
from jaxdoa.simulation.scores import Answer, make_rules, score_chunk
from jaxdoa.simulation.trials import Truth

RING = {"kind": "ring", "sensors": 7, "radius": 0.6}
PLACES = SensorArray.ring(7, 0.6).coordinates
ONES = np.ones(7, complex)


def scenario(array=RING, errors=(), **sources):
    return Scenario(array=array, sources=sources, errors=dict(errors), num_snapshots=40, snr=10)


def score(found, truth, up=None, true_up=(0, 0), gains=ONES, trusted=()):
    truth = Truth(np.array(truth, float), ONES, ONES, np.array(true_up, float))
    found, std = np.array(found, float), np.ones(2)
    answer = Answer(found, std, gains, np.array(1.0), *(() if up is None else (np.array(up), std)))
    rules = make_rules(scenario(angles=[0, 1], errors={"trusted": trusted}))
    terms = score_chunk(*jax.tree.map(lambda x: x[None], (answer, truth)), rules)
    return {name: np.asarray(x[0]) for name, x in terms.items()}


def test_a_sensor_nearer_a_raised_source_leads_in_phase():
    array = SensorArray([[0, 0, 0], [0.2, 0, 0], [0, 0.2, 0], [0, 0, 0.2]])
    drawn = simulate(jax.random.key(0), array, [240], elevations=[30], num_snapshots=1, noise=0)
    turns = np.angle(drawn.snapshots / drawn.waveforms)[:, 0] / (2 * np.pi)
    np.testing.assert_allclose(turns / 0.2, [0, -(3**0.5) / 4, -3 / 4, 1 / 2], atol=1e-5)


def test_errors_go_the_short_way_round_the_circle_and_over_the_pole():
    around = score([np.nan, 359], [1, 200])
    np.testing.assert_allclose(around["source_rmse"], [4, 180**2 / 3], rtol=1e-4)
    assert around["bias"][0] == pytest.approx(-2)
    over = score([200, 190], [10, 200], up=[21.0, 88.0], true_up=[89, 20])
    np.testing.assert_allclose(over["source_rmse"], [9, 1], rtol=1e-3)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(-0.2, 0.2), st.floats(-0.2, 0.2), st.sampled_from([(), (3,)]))
def test_a_ramp_in_two_directions_is_taken_out(east, north, trusted):
    truth, up = np.array([10, 200]), np.array([50, 60])
    flat = np.cos(np.deg2rad(up)) * np.exp(1j * np.deg2rad(truth)) - (east + 1j * north)
    gains = 2j * np.exp(2j * np.pi * PLACES @ [east, north, 0])
    found = np.angle(flat, deg=True) % 360, np.rad2deg(np.arccos(np.abs(flat)))
    terms = score(found[0], truth, found[1], up, gains, trusted)
    assert terms["rmse_ramp_out"] < 1e-6
    assert terms["gain_rmse_ramp_out"] < 1e-9


def test_a_study_on_the_sphere_meets_its_bound_with_honest_intervals():
    study = scenario(angles=[0], elevations=[60]).replace({"methods": ["cbf"], "trials": 256})
    estimators = {"fixed": lambda *_: {"angles": [-180], "elevations": [80]}}
    results = run_study(study, estimators=estimators, progress=False)
    assert "azimuth" in results.attrs["convention"]
    assert results.rmse.sel(estimator="fixed") == pytest.approx(40, rel=1e-4)
    assert results.rmse.sel(estimator="cbf") == pytest.approx(results.bound.item(), rel=0.1)
    assert results.coverage.sel(estimator="cbf") == pytest.approx(0.95, abs=0.04)


def test_a_scenario_on_a_line_is_saved_without_the_keys_of_other_arrays():
    saved = scenario({"sensors": 4}, angles=[60]).model_dump_json()
    assert "elevation" not in saved
    assert "radius" not in saved


@pytest.mark.parametrize(
    ("array", "sources", "message"),
    [
        ({"sensors": 4}, {"angles": [200]}, "0 to 180"),
        ({"sensors": 4}, {"angles": [20], "elevations": [5]}, "leave out elevations"),
        (RING, {"angles": [20], "elevations": [-5]}, "up from down"),
        (RING, {"angles": [20], "elevations": [5, 6]}, "one for each angle"),
        ({"kind": "ring", "sensors": 4}, {"angles": [20]}, "radius"),
        ({"kind": "rectangle", "sensors": 4}, {"angles": [20]}, "a pair"),
    ],
)
def test_bad_geometry_is_refused(array, sources, message):
    with pytest.raises(InputError, match=message):
        scenario(array, **sources)


def test_the_picture_of_a_rectangle_peaks_where_it_is_steered():
    array = scenario({"kind": "rectangle", "sensors": [3, 2]}, angles=[0]).array.build()
    _, cut, sky, _ = plot_array(array, 250, 30).axes
    around, levels = cut.lines[0].get_data()
    assert around[levels.argmax()] == 250
    image = sky.images[0].get_array()
    assert np.unravel_index(image.argmax(), image.shape) == (30, 250)
