import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.stats import binomtest

from jaxdoa.simulation import Scenario
from jaxdoa.simulation.scores import Answer, make_rules, score_chunk
from jaxdoa.simulation.tally import SCORES, tally
from jaxdoa.simulation.trials import Truth

OFFSETS = np.array([0, 0.5, 1.5, 2, 3.5, 4])
ONES = np.ones(6, complex)
quick = settings(derandomize=True, deadline=None, max_examples=40)


def score(found, truth, *, gains=ONES, true_gains=ONES, std=1.0, trusted=()):
    scenario = Scenario(
        array={"positions": OFFSETS},
        sources={"angles": truth},
        errors={"trusted": trusted},
        num_snapshots=1,
        snr=0,
    )
    answer = Answer(np.array(found, float), np.zeros(len(found)) + std, gains, np.array(1.0))
    one = jax.tree.map(lambda x: x[None], (answer, Truth(np.array(truth, float), true_gains, ONES)))
    return {name: np.asarray(x[0]) for name, x in score_chunk(*one, make_rules(scenario)).items()}


@pytest.mark.parametrize("count", [2, 7])
@quick
@given(st.integers(0, 999))
def test_sources_are_matched_as_scipy_matches_them(count, seed):
    random = np.random.default_rng(seed)
    truth, found = random.uniform(0, 180, (2, count))
    found[random.random(count) < 0.25] = np.nan
    errors = found[np.isfinite(found)] - truth[:, None]
    rows, columns = linear_sum_assignment(errors**2)
    guesses = np.linspace(0, 180, 100_001)
    expected = ((guesses - truth[:, None]) ** 2).mean(axis=1)
    expected[rows] = errors[rows, columns] ** 2
    terms = score(found, truth)
    np.testing.assert_allclose(terms["source_rmse"], expected, rtol=1e-3, atol=1e-3)
    assert terms["failure_rate"] == np.isnan(found).any()


@quick
@given(st.integers(0, 999), st.floats(-0.4, 0.4), st.sampled_from([(), (0,), (3,)]))
def test_an_answer_that_differs_by_a_ramp_is_perfect_without_it(seed, shift, trusted):
    random, truth = np.random.default_rng(seed), [70, 100]
    true_gains = random.uniform(0.5, 2, 6) * np.exp(2j * np.pi * random.random(6))
    gains = (2 - 1j) * true_gains * np.exp(2j * np.pi * OFFSETS * shift)
    found = np.rad2deg(np.arccos(np.cos(np.deg2rad(truth)) - shift))
    terms = score(found[::-1], truth, gains=gains, true_gains=true_gains, trusted=trusted)
    assert terms["rmse"] == pytest.approx(np.mean((found - truth) ** 2), rel=1e-3, abs=1e-6)
    assert terms["rmse_ramp_out"] < 1e-7
    assert terms["gain_rmse_ramp_out"] < 1e-9


@pytest.mark.parametrize("trusted", [(), (0,), (0, 5)])
def test_a_method_without_gains_is_forgiven_the_ramp_of_the_true_phases(trusted):
    phases, truth = np.deg2rad([0, -20, 10, 30, 25, 40]), [70, 100]
    slopes = {
        (): np.polyfit(OFFSETS, phases, 1)[0],
        (0,): OFFSETS @ phases / (OFFSETS @ OFFSETS),
        (0, 5): 0,
    }
    found = np.rad2deg(np.arccos(np.cos(np.deg2rad(truth)) + slopes[trusted] / (2 * np.pi)))
    true_gains = np.exp(1j * phases)
    terms = score(found, truth, gains=ONES * np.nan, true_gains=true_gains, trusted=trusted)
    assert terms["rmse_ramp_out"] < 1e-7
    if trusted == (0,):
        assert terms["gain_rmse"] == pytest.approx(np.mean(np.abs(true_gains - 1) ** 2), rel=1e-4)


@pytest.mark.parametrize(
    ("found", "resolved", "outlier", "coverage"),
    [([67, 61], 1, 0, 1), ([64, 66], 0, 0, 0.5), ([60, 80], 0, 1, 0.5), ([np.nan, 60], 0, 1, 0.5)],
)
def test_rates(found, resolved, outlier, coverage):
    terms = score(found, [60, 66])
    assert [terms[name] for name in ("resolution_rate", "outlier_rate", "coverage")] == [
        resolved,
        outlier,
        coverage,
    ]


@pytest.mark.parametrize("hits", [0, 3, 40])
def test_rates_have_wilsons_interval(hits):
    sums = tally({"x": np.arange(40) < hits})["x"]
    expected = binomtest(hits, 40).proportion_ci(method="wilson")
    np.testing.assert_allclose(SCORES["outlier_rate"].summarise(sums)[1:], expected, atol=1e-6)


@pytest.mark.parametrize(("name", "power", "truth"), [("rmse", 2, 5**0.5), ("bias", 1, 1)])
def test_intervals_cover_the_truth_19_times_in_20(name, power, truth):
    errors = np.random.default_rng(0).normal(1, 2, (200, 4000))
    _, low, high = SCORES[name].summarise(tally({"x": errors**power})["x"])
    assert np.mean((low < truth) & (truth < high)) == pytest.approx(0.95, abs=0.012)


def test_sums_keep_double_precision_and_leave_out_nan_and_spare_trials():
    terms = np.float32([[2**24, 1], [1, np.nan], [1, 3], [np.inf, 5]])
    expected = [[3, 2], [2**24 + 2, 4], [2**48 + 2, 10]]
    assert tally({"x": terms}, 3)["x"].tolist() == expected
