"""Studies in which the count is unknown, sources click or are absent, and noise is a field."""

from itertools import permutations
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import jaxdoa
from jaxdoa import InputError, SensorArray
from jaxdoa.plots.study import plot_study
from jaxdoa.simulation import (
    Scenario,
    draw_trials,
    load_scenario,
    load_study,
    run_study,
    save_csv,
    scenario_of,
    simulate,
    study_bounds,
)
from jaxdoa.simulation.fields import NoiseField, coherence
from jaxdoa.simulation.scores import Answer, make_rules, score_chunk
from jaxdoa.simulation.trials import Truth

BASE = Scenario(trials=20, array={"sensors": 6}, sources={"angles": [70]}, num_snapshots=40, snr=10)
ONES = np.ones(6, complex)
quick = settings(derandomize=True, deadline=None, max_examples=30)


def score(found, truth, *, gains=ONES, true_gains=ONES, trusted=(), gain_std=0.0, phase_std=0.0):
    stds = {"gain_std": np.full(6, gain_std), "phase_std": np.full(6, phase_std)}
    answer = Answer(np.array(found, float), np.ones(len(found)), gains, np.array(1.0), **stds)
    one = jax.tree.map(lambda x: x[None], (answer, Truth(np.array(truth, float), true_gains, ONES)))
    rules = make_rules(BASE.replace({"errors.trusted": trusted}))
    return {name: np.asarray(x[0]) for name, x in score_chunk(*one, rules).items()}


@pytest.mark.parametrize(("count", "slots"), [(2, 4), (3, 2), (4, 7)])
@quick
@given(st.integers(0, 999))
def test_any_number_of_estimates_is_matched_and_counted(count, slots, seed):
    random = np.random.default_rng(seed)
    truth, found = random.uniform(60, 90, count), random.uniform(60, 90, slots)
    found[random.random(slots) < 0.4] = np.nan
    errors = found[np.isfinite(found)] - truth[:, None]
    rows, columns = linear_sum_assignment(errors**2)
    expected = 180**2 / 12 + (truth - 90) ** 2
    expected[rows] = errors[rows, columns] ** 2
    is_near = np.pad(np.abs(errors) <= 5, ((0, 0), (0, max(count - errors.shape[1], 0))))
    hits = max(is_near[range(count), x].sum() for x in permutations(range(len(is_near.T)), count))

    terms = score(found, truth)
    np.testing.assert_allclose(terms["source_rmse"], expected, rtol=1e-3, atol=1e-3)
    assert terms["count_rate"] == (errors.shape[1] == count)
    assert terms["false_alarm_rate"] == (errors.shape[1] > hits)
    assert terms["miss_rate"] == pytest.approx(1 - hits / count, abs=1e-6)


@pytest.mark.parametrize("trusted", [(), (2,)])
def test_gains_intervals_are_scored_apart_from_the_common_factor(trusted):
    true_gains = np.array([1, 0.5j, 1, -2, 1j, 1.5])
    errors = np.exp(np.array([0.3, -0.3, 0, 0.1, -0.1, 0]) + 1j * np.deg2rad([9, 9, 0, 9, -27, 0]))
    gains, scored = -3 * true_gains * errors, 6 - len(trusted)
    known = {"true_gains": true_gains, "trusted": trusted, "gain_std": 0.1, "phase_std": 5.0}
    terms = score([60, 70, np.nan, np.nan], [60, 70], gains=gains, **known)
    assert terms["gain_coverage"] == pytest.approx(1 - 2 / scored)
    assert terms["phase_coverage"] == pytest.approx(1 - 1 / scored)
    failed = score([np.nan] * 4, [60, 70], gains=gains * np.nan, **known)
    assert (failed["gain_coverage"], failed["phase_coverage"]) == (0, 0)


def loud_beam(trial, manifold, num_sources, *, threshold=0.5):
    """Three slots, of which the first is valid if its beam holds that share of the power."""
    assert num_sources is None
    beams = manifold.scan(trial.covariance) / (manifold.num_sensors * trial.levels.sum())
    best = jnp.full(3, beams.argmax())
    valid = (jnp.arange(3) == 0) & (beams.max() > threshold)
    return jaxdoa.Fit(manifold.grid[best], jnp.ones(3), beams[best], trial.levels, beams, valid)


def test_a_study_of_counting_with_and_without_a_source(monkeypatch, tmp_path):
    monkeypatch.setitem(jaxdoa.METHODS, "loud", jaxdoa.Method(loud_beam, counts=True))
    counting = {"method": "loud", "num_sources": "unknown"}
    methods = {name: counting | {"threshold": x} for name, x in {"eager": 0.0, "wary": 0.5}.items()}
    changes = {"methods": methods, "sweep.sources.angles": [[], [70]], "bound.model": "none"}
    run_study(BASE.replace(changes), tmp_path / "a.nc", progress=False)
    results = load_study(tmp_path / "a.nc")
    np.testing.assert_array_equal(results.false_alarm_rate, [[1, 0], [0, 0]])
    np.testing.assert_array_equal(results.count_rate, [[0, 1], [1, 1]])
    np.testing.assert_array_equal(results.miss_rate, [[np.nan, 0], [np.nan, 0]])
    labels = [panel.get_ylabel() for panel in plot_study(results).axes]
    assert [label.split()[-1] for label in labels] == ["(degrees)", "right", "alarm"]


def test_in_noise_alone_auto_is_the_default_and_functions_raise_false_alarms(monkeypatch):
    monkeypatch.setitem(jaxdoa.METHODS, "auto", jaxdoa.Method(loud_beam, counts=True))
    silent = BASE.replace({"sources.angles": []})
    assert run_study(silent, progress=False).estimator.values.tolist() == ["auto"]
    functions = {"always": lambda *_: [70], "never": lambda *_: []}
    results = run_study(silent, estimators=functions, progress=False)
    assert results.false_alarm_rate.values.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"methods.music.num_sources": "unknown"}, "music cannot count"),
        ({"methods": ["music"], "sources.angles": []}, "music cannot count"),
        ({"methods.music.num_sources": "any"}, "a number or 'unknown'"),
        ({"sources.duty": [0.1, 0.2]}, "one for each angle"),
        ({"sources.duty": [0]}, r"sources.duty\[0\]"),
        ({"noise.field": {"kind": "directional", "angle": 9}}, "needs angle and spread"),
        ({"noise.field": {"kind": "spherical", "spread": 9}}, "no other has them"),
    ],
)
def test_bad_settings_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        BASE.replace(changes)


@pytest.mark.parametrize("matrix", [np.eye(3), -np.eye(2), [[1, 1], [0, 1]], np.eye(2) * np.nan])
def test_a_field_must_be_a_covariance(matrix):
    with pytest.raises(InputError, match="noise_field must be"):
        simulate(jax.random.key(0), SensorArray([0, 1]), [], num_snapshots=1, noise_field=matrix)


@quick
@given(st.integers(0, 999), st.sampled_from(["spherical", "cylindrical", "directional"]))
def test_a_field_is_the_sum_of_its_plane_waves(seed, kind):
    random = np.random.default_rng(seed)
    places, angle, spread = random.random((4, 3)), random.uniform(0, 360), random.uniform(3, 90)
    around = np.linspace(0, 2 * np.pi, 400, endpoint=False)[:, None]
    heights, weights = np.polynomial.legendre.leggauss(30 if kind == "spherical" else 1)
    shape = {"angle": angle, "spread": spread} if kind == "directional" else {}
    if shape:
        weights = np.exp(np.cos(around - np.deg2rad(angle)) / np.deg2rad(spread) ** 2)
    flat = np.sqrt(1 - heights**2)
    *vectors, weights = np.broadcast_arrays(
        flat * np.cos(around), flat * np.sin(around), heights, weights
    )
    waves = np.exp(2j * np.pi * places @ np.reshape(vectors, (3, -1)))
    expected = waves * weights.ravel() @ waves.conj().T / weights.sum()
    found = coherence(NoiseField(kind=kind, **shape), SensorArray(places))
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_a_field_takes_its_share_of_the_noise_and_passes_through_the_gains():
    field = {"kind": "directional", "share": 0.75, "angle": 40, "spread": 0.1}
    scenario = Scenario(
        array={"positions": [[0, 0], [0, 0.5], [0, 1.5]]},
        sources={"angles": []},
        errors={"phases": [0, 90, 180]},
        noise={"variance": 2, "field": field},
        num_snapshots=20_000,
    )
    snapshots = np.asarray(draw_trials(scenario, 1).snapshots[0])
    wave = [1, 1j, -1] * np.exp(2j * np.pi * np.array([0, 0.5, 1.5]) * np.cos(np.deg2rad(40)))
    expected = 1.5 * np.outer(wave, wave.conj()) + 0.5 * np.eye(3)
    np.testing.assert_allclose(np.cov(snapshots), expected, atol=0.05)


def test_clicks_fill_their_share_of_every_trial_at_the_same_mean_power():
    powers = np.abs(draw_trials(BASE.replace({"sources.duty": [0.1], "snr": 90}), 500)[0]) ** 2
    assert ((powers[:, 0] > 100).sum(axis=1) == 4).all()
    assert len(np.unique((powers[:, 0] > 100).argmax(axis=1))) == 10
    assert powers.mean() == pytest.approx(1e9, rel=0.07)


@pytest.mark.parametrize(
    ("changes", "note"),
    [({"sources.duty": [0.1]}, "clicks"), ({"noise.field.kind": "spherical"}, "noise field")],
)
def test_no_bound_is_given_outside_its_model(changes, note):
    bounds = study_bounds(BASE.replace(changes))
    assert bounds.bound.isnull()
    assert note in bounds.bound_notes


def test_in_impulses_the_bound_still_knows_that_the_sources_are_independent():
    impulses = {"noise.law": "mixture", "noise.share": 0.3, "noise.ratio": 30}
    plain = load_scenario("sensor-errors").replace({"num_snapshots": 200, "sources.jitter": 0})
    found = study_bounds(plain.replace({"snr": 5} | impulses))
    louder = study_bounds(plain.replace({"snr": 5 - 10 * np.log10(1.623)}))
    assert found.bound_ramp_out.item() == pytest.approx(louder.bound_ramp_out.item(), rel=1e-3)
    assert "approximate: Gaussian noise of 1.62 times" in found.bound_notes


def test_a_study_saved_before_counts_were_scored_opens_whole(tmp_path):
    path = Path(__file__).with_name("study-version-1.nc")
    results, stored = load_study(path), xr.load_dataset(path, decode_timedelta=False)
    xr.testing.assert_identical(results[list(stored)], stored)
    assert results.count_rate.isnull().all()
    assert len(plot_study(results, ["rmse", "miss_rate"]).axes) == 2
    save_csv(results, tmp_path / "a.csv")
    assert scenario_of(results).model_dump_json() == stored.scenario
    again = run_study(scenario_of(results), progress=False)
    xr.testing.assert_allclose(again.rmse, stored.rmse, rtol=0.01)
