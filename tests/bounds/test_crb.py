import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import InputError, SensorArray
from jaxdoa.bounds import crb
from jaxdoa.models.noise import AlphaStable, GaussianMixture, StudentT
from tests.bounds.bound_oracles import GAINS, LINE, NOISE, POWER_AT_5_DB, closed_form

ARRAY = SensorArray(LINE)
PAIR = [110.0, 120.0]
# Figures from doatools 0.2.1 (MIT), as the file's "source" describes.
CASES = json.loads(Path(__file__).with_name("reference_bounds.json").read_text())["cases"]


def pair_bound(positions=LINE, angles=PAIR, sources=1.0, noise=1.0, model="stochastic", **options):
    """Every call has the same types, so that each model compiles once."""
    sources = sources * np.eye(2) if np.ndim(sources) < 2 else sources
    return crb(SensorArray(positions), angles, sources + 0j, noise, 30, model, **options)


def miscalibrated(model, **options):
    return crb(ARRAY, PAIR, POWER_AT_5_DB, NOISE, 30, model, gains=GAINS, **options)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_agrees_with_an_independent_library(case):
    sources = np.array(case["source_cov_real"]) + 1j * np.array(case["source_cov_imag"])
    array = SensorArray(case["positions_wavelengths"])
    bound = crb(
        array, case["angles_deg"], sources, case["noise_variance"], case["snapshots"], case["model"]
    )
    assert bound.std.dtype == np.float64
    np.testing.assert_allclose(bound.std, case["std_bound_deg"], rtol=1e-9)
    assert not bound.missing


@pytest.mark.parametrize(
    ("known", "uncorrelated", "deterministic"),
    [
        (None, (0.3464, 0.3758), (0.3498, 0.3796)),
        ({"trusted": [0], "fix_ramp": True}, (0.4826, 0.5237), (0.6050, 0.6565)),
        ({"trusted": [0, 9]}, (0.4705, 0.5105), (0.5949, 0.6455)),
        ({"trusted": [0], "phase_std": 30.0}, (0.7690, 0.8344), (0.8514, 0.9238)),
    ],
)
def test_bounds_of_a_miscalibrated_line(known, uncorrelated, deterministic):
    options = {"unknown_gains": True, **known} if known else {}
    for model, expected in {"uncorrelated": uncorrelated, "deterministic": deterministic}.items():
        np.testing.assert_allclose(miscalibrated(model, **options).std, expected, atol=5e-5)


@pytest.mark.parametrize("model", ["uncorrelated", "deterministic"])
def test_one_trusted_sensor_leaves_angles_and_phases_unidentified(model):
    bound = miscalibrated(model, unknown_gains=True, trusted=[0])
    assert np.isinf(bound.std).all() and np.isinf(bound.phase_std[1:]).all()
    assert bound.gain_std[0] == bound.phase_std[0] == 0
    assert np.isfinite(bound.gain_std).all() and np.isfinite(bound.noise_std).all()
    assert bound.missing.keys() == {"std", "phase_std"}
    assert "phase ramp" in bound.missing["std"]


def test_a_prior_bounds_the_angles_though_the_matrix_is_singular():
    bound = miscalibrated("uncorrelated", unknown_gains=True, phase_std=30.0)
    ramp = np.deg2rad(30) / (2 * np.pi * np.linalg.norm(LINE - LINE.mean()))
    least = np.rad2deg(ramp / np.sin(np.deg2rad(PAIR)))
    assert (bound.std > least).all() and (bound.std < 1.15 * least).all()
    assert bound.missing.keys() == {"gain_std"}
    assert "trust one sensor" in bound.missing["gain_std"]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.integers(0, 2**32),
    st.sampled_from(["stochastic", "deterministic"]),
    st.floats(-20, 80),
    st.floats(0.3, 60),
    st.floats(0, 1),
)
def test_agrees_with_the_closed_forms(seed, model, snr_db, separation, correlation):
    random = np.random.default_rng(seed)
    positions = LINE + random.uniform(-0.2, 0.2, 10) + random.uniform(-20, 20)
    angles = random.uniform(10, 110) + np.array([0, separation])
    cross = 2 * correlation * np.exp(2j * np.pi * random.random())
    sources, noise = np.array([[1, cross], [cross.conj(), 4]]), 10 ** (-snr_db / 10)
    expected = closed_form(positions, angles, sources, noise, 30, model)
    found = pair_bound(positions, angles, sources, noise, model).std
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**32), st.floats(-20, 80))
def test_the_ramp_is_never_given_a_number(seed, snr_db):
    random = np.random.default_rng(seed)
    array = SensorArray(LINE + random.uniform(-0.2, 0.2, 10))
    angles, gains = random.uniform(5, 175, 2), random.permutation(GAINS)
    options = {"gains": gains, "unknown_gains": True, "trusted": [0]}
    for model in ("uncorrelated", "deterministic"):
        assert np.isinf(
            crb(array, angles, 10 ** (snr_db / 10), NOISE, 30, model, **options).std
        ).all()


def test_a_cluster_of_strong_sources_keeps_its_digits():
    angles = np.arange(60.0, 90, 5)
    expected = closed_form(LINE, angles, np.eye(6), 1e-6, 30)
    np.testing.assert_allclose(crb(ARRAY, angles, 1.0, 1e-6, 30).std, expected, rtol=1e-5)


def test_origin_and_units_do_not_matter():
    near = pair_bound()
    np.testing.assert_allclose(pair_bound(LINE + 2.0**30).std, near.std, rtol=1e-12)
    tiny = pair_bound(sources=1e-24, noise=1e-24)
    np.testing.assert_allclose(tiny.std, near.std, rtol=1e-12)
    np.testing.assert_allclose(tiny.noise_std, 1e-24 * near.noise_std, rtol=1e-12)


def test_the_noise_is_measured_outside_the_sources_subspace():
    np.testing.assert_allclose(pair_bound(noise=2.0).noise_std, 2 / np.sqrt(30 * 8))


@pytest.mark.parametrize("model", ["stochastic", "deterministic"])
def test_degenerate_sources_are_named(model):
    along = pair_bound(angles=[180.0, 70.0], model=model)
    nearly = closed_form(LINE, [179.999, 70], np.eye(2), 1, 30, model)
    np.testing.assert_allclose(along.std, [np.inf, nearly[1]], rtol=1e-6)
    assert "axis" in along.missing["std"]
    silent = pair_bound(sources=np.array([1.0, 0.0]), model=model)
    assert np.isfinite(silent.std[0]) and np.isinf(silent.std[1])
    assert "no power" in silent.missing["std"]
    for positions, angles in [(LINE, [70.0, 70.0]), (2 * LINE, [60.0, 120.0])]:
        twins = pair_bound(positions, angles, model=model)
        assert np.isinf(twins.std).all() and "coincide" in twins.missing["std"]


def test_as_many_sources_as_sensors_are_too_many():
    bound = crb(SensorArray([0, 0.5]), [60.0, 100.0], 1e4, 1.0, 30)
    assert np.isinf(bound.std).all() and "too many sources" in bound.missing["std"]


def test_sweeps_broadcast():
    angles = np.linspace([30, 100], [80, 150], 7)[:, None, None]
    noise, snapshots = np.logspace(-2, 1, 10)[:, None, None], np.array([10, 40])
    bound = crb(ARRAY, angles, 1.0, noise, snapshots)
    assert bound.std.shape == (7, 10, 2, 2) and bound.gain_std.shape == (7, 10, 2, 10)
    for i, j, k in np.ndindex(7, 10, 2):
        expected = closed_form(LINE, angles[i, 0, 0], np.eye(2), noise[j, 0, 0], snapshots[k])
        np.testing.assert_allclose(bound.std[i, j, k], expected, rtol=1e-9)


def test_a_large_array_with_unknown_gains():
    """For one source, two trusted sensors alone measure the angle, against all the others."""
    array = SensorArray.uniform_line(160)
    options = {"unknown_gains": True, "trusted": [0, 159]}
    bound = crb(array, 90.0, 1.0, np.ones(160), 50, "deterministic", **options)
    expected = closed_form(array.offsets[[0, -1]], [90], np.eye(1), 1, 50, "deterministic")
    np.testing.assert_allclose(bound.std, expected, rtol=1e-8)


@pytest.mark.parametrize("dof", [0.5, 3.0, 1e6])
def test_student_t_noise_scales_the_information(dof):
    plain = pair_bound(model="deterministic")
    heavy = pair_bound(model="deterministic", noise_law=StudentT(dof))
    np.testing.assert_allclose(heavy.std, plain.std * np.sqrt((dof + 4) / (dof + 2)), rtol=1e-8)
    np.testing.assert_allclose(heavy.noise_std, plain.noise_std * np.sqrt(1 + 4 / dof), rtol=1e-8)


def test_a_mixture_acts_like_gaussian_noise_far_below_its_variance():
    plain = pair_bound(model="deterministic").std
    for share, variance in [(0.3, 1.623), (0.0, 1), (1.0, 30)]:
        mixed = pair_bound(model="deterministic", noise_law=GaussianMixture(share, 30.0)).std
        np.testing.assert_allclose((mixed / plain) ** 2, variance, atol=5e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"array": LINE}, "SensorArray"),
        ({"model": "stochastc"}, "Did you mean 'stochastic'"),
        ({"angles": [-20, 30]}, "from 0 to 180"),
        ({"angles": [np.nan, 30]}, "finite"),
        ({"angles": []}, "empty"),
        ({"angles": "north"}, "real numbers"),
        ({"angles": np.linspace(10, 170, 50)}, "limit is 2048"),
        ({"source_covariance": np.eye(3)}, r"\(\.\.\., 2, 2\)"),
        ({"source_covariance": -3}, "decibels"),
        ({"source_covariance": [[1, 0.5], [0, 1]]}, "Hermitian"),
        ({"source_covariance": [[1, 2], [2, 1]]}, "negative eigenvalue"),
        ({"source_covariance": np.ones((2, 2)), "model": "uncorrelated"}, "correlated"),
        ({"noise": 0}, "above 0"),
        ({"noise": [1, 2, 3]}, r"noise\[:, None\]"),
        ({"noise": np.ones((3, 1)), "num_snapshots": [10, 20]}, "do not broadcast"),
        ({"num_snapshots": 0}, "num_snapshots"),
        ({"gains": np.ones(9)}, "gains must have shape"),
        ({"trusted": [0]}, "unknown_gains=True"),
        ({"unknown_gains": True, "trusted": [10]}, "0 to 9"),
        ({"unknown_gains": True, "phase_std": -1}, "phase_std"),
        ({"unknown_gains": "no"}, "True or False"),
        ({"noise_law": StudentT(3)}, "deterministic"),
        ({"noise_law": AlphaStable(1.5)}, "no density"),
        ({"noise_law": "cauchy"}, "StudentT"),
    ],
)
def test_bad_input_is_named(change, message):
    given = {"array": ARRAY, "angles": PAIR, "source_covariance": 1, "noise": 1, "num_snapshots": 9}
    with pytest.raises(InputError, match=message):
        crb(**given | change)
