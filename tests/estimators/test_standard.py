"""The standard methods on simulated data, against oracles written in NumPy.

Nearly every test uses one array and one shape of batch, so that each method compiles once.
"""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.signal import find_peaks

import jaxdoa
from jaxdoa import InputError, Status

ALL = ["cbf", "mvdr", "music", "root-music", "esprit", "ml"]
SHARP, EFFICIENT = ALL[1:], ALL[2:]
TRIALS, LENGTH = 128, 40
SHUFFLED = 3 + 0.4 * np.array([4, 0, 7, 2, 9, 5, 1, 8, 3, 6])
IRREGULAR = np.array([0.0, 0.31, 0.8, 1.13, 1.7, 2.05, 2.6, 2.87, 3.3, 3.6])
FINE = np.linspace(0, 180, 1801)


def steering(angles, positions=SHUFFLED):
    return np.exp(2j * np.pi * np.outer(positions, np.cos(np.deg2rad(angles))))


def draw(angles, noise, *, powers=1.0, coherent=False, positions=SHUFFLED, length=LENGTH):
    rng = np.random.default_rng(0)

    def normal(rows):
        return rng.standard_normal((TRIALS, rows, length, 2)) @ [1, 1j] / np.sqrt(2)

    waveforms = normal(len(angles))
    if coherent:
        waveforms = waveforms[:, :1] * np.exp(2j * np.pi * rng.random((TRIALS, len(angles), 1)))
    response = steering(angles, positions) * np.sqrt(powers)
    return response @ waveforms + np.sqrt(noise) * normal(len(positions))


def estimate(snapshots, method, count=2, positions=SHUFFLED, **options):
    array = jaxdoa.SensorArray(positions)
    return jax.device_get(jaxdoa.estimate(snapshots, array, method, count, **options))


def errors(found, angles):
    return np.sort(found.angles, axis=-1) - angles


def rms(values):
    return np.sqrt(np.mean(values**2))


def covariance(snapshots):
    return snapshots @ snapshots.conj().T / snapshots.shape[1]


def noise_projector(matrix, count=2):
    vectors = np.linalg.eigh(matrix)[1][:, :-count]
    return vectors @ vectors.conj().T


def scan(matrix, angles, positions=SHUFFLED):
    vectors = steering(angles, positions)
    return (vectors.conj() * (matrix @ vectors)).real.sum(axis=0)


def top_peaks(spectrum, angles, count=2):
    peaks = find_peaks(spectrum)[0]
    return np.sort(angles[peaks[np.argsort(-spectrum[peaks])[:count]]])


def bound(angles, noise):
    """The stochastic Cramér-Rao bound for unit sources, as an RMS in degrees."""
    a = steering(angles)
    d = -2j * np.pi * np.outer(SHUFFLED, np.sin(np.deg2rad(angles))) * a
    outside = d.conj().T @ (d - a @ np.linalg.pinv(a) @ d)
    signal = a.conj().T @ np.linalg.solve(a @ a.conj().T + noise * np.eye(len(a)), a)
    fisher = 2 * LENGTH / noise * (outside * signal.T).real
    return np.rad2deg(np.sqrt(np.diag(np.linalg.inv(fisher)).mean()))


SPECTRA = {
    "cbf": lambda r, angles: scan(r, angles) / len(r) ** 2,
    "mvdr": lambda r, angles: 1 / scan(np.linalg.inv(r), angles),
    "music": lambda r, angles: len(r) / scan(noise_projector(r), angles),
}


@pytest.mark.parametrize("method", SPECTRA)
def test_spectrum_and_peaks_match_the_textbook(method):
    snapshots, angles = draw([60, 100], 0.5), np.linspace(40, 120, 16001)
    found = estimate(snapshots, method)
    for trial in range(4):
        r = covariance(snapshots[trial])
        np.testing.assert_allclose(found.spectrum[trial], SPECTRA[method](r, found.grid), rtol=5e-3)
        peaks = top_peaks(SPECTRA[method](r, angles), angles)
        np.testing.assert_allclose(np.sort(found.angles[trial]), peaks, atol=0.005)


def test_root_music_matches_numpy_roots():
    snapshots = draw([80, 88], 0.5)
    found = estimate(snapshots, "root-music")
    for trial, angles in zip(snapshots[:, np.argsort(SHUFFLED)], found.angles, strict=True):
        projector = noise_projector(covariance(trial))
        roots = np.roots([np.trace(projector, k) for k in range(9, -10, -1)])
        nearest = sorted(roots[np.abs(roots) < 1], key=abs)[-2:]
        expected = np.rad2deg(np.arccos(np.angle(nearest) / (2 * np.pi * 0.4)))
        np.testing.assert_allclose(np.sort(angles), np.sort(expected), atol=0.01)


@pytest.mark.parametrize("coherent", [False, True])
def test_ml_reaches_the_peak_of_the_full_likelihood(coherent):
    snapshots = draw([80, 92], 0.5, coherent=coherent)
    found = estimate(snapshots, "ml")

    def cost(p, r):
        factor = steering(p[:2]) @ [[p[2], 0], [p[3] + 1j * p[4], p[5]]]
        model = factor @ factor.conj().T + np.exp(p[6]) * np.eye(len(r))
        return np.linalg.slogdet(model)[1] + np.trace(np.linalg.solve(model, r)).real

    for trial in range(4):
        best = minimize(cost, [80, 92, 1, 0, 0, 1, 0], args=(covariance(snapshots[trial]),)).x
        np.testing.assert_allclose(np.sort(found.angles[trial]), best[:2], atol=0.015)


@pytest.mark.parametrize("noise", [0.1, 1e-6])
@pytest.mark.parametrize("method", EFFICIENT)
def test_error_is_near_the_bound(method, noise):
    found = estimate(draw([70, 85], noise), method)
    assert (found.status == Status.OK).all()
    assert rms(errors(found, [70, 85])) < 1.15 * bound([70, 85], noise)


@pytest.mark.parametrize("method", ALL)
def test_powers_noise_and_intervals(method):
    found = estimate(300 * draw([120, 60], 0.2, powers=[4, 1]), method)
    np.testing.assert_allclose(found.powers.mean(axis=0) / 300**2, [4, 1], rtol=0.05)
    assert found.noise.mean() / 300**2 == pytest.approx(0.2, rel=0.06)
    assert 0.6 < rms((found.angles - [120, 60]) / found.std) < 1.15


@pytest.mark.parametrize("method", EFFICIENT)
@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.floats(20, 100), st.floats(5, 60), st.floats(0.05, 1))
def test_noise_free_data_give_the_exact_angles(method, first, gap, power):
    found = estimate(draw([first, first + gap], 0, powers=[1, power]), method)
    assert np.abs(errors(found, [first, first + gap])).max() < 0.005


@pytest.mark.parametrize("method", SHARP)
def test_endfire(method):
    found = estimate(draw([0, 180], 0.01), method)
    assert np.abs(np.cos(np.deg2rad(np.sort(found.angles))) - [1, -1]).max() < 0.005


@pytest.mark.parametrize(("gap", "noise"), [(4, 0.04), (1, 3e-4), (0.4, 4e-6)])
def test_music_resolves_as_often_as_a_fine_grid(gap, noise):
    angles = [80.03, 80.03 + gap]
    snapshots = draw(angles, noise)
    fine = [top_peaks(SPECTRA["music"](covariance(trial), FINE), FINE) for trial in snapshots]
    theirs = (np.abs(np.subtract(fine, angles)) < gap / 2).all(axis=1).mean()
    ours = (np.abs(errors(estimate(snapshots, "music"), angles)) < gap / 2).all(axis=1).mean()
    assert ours >= theirs - 0.02 > 0.3


@pytest.mark.parametrize("method", ["music", "esprit"])
def test_three_sources_inside_one_dip_of_the_grid(method):
    found = estimate(draw([80, 82, 84], 3e-6)[0], method, 3)
    assert np.abs(errors(found, [80, 82, 84])).max() < 0.2


@pytest.mark.parametrize("method", ALL)
def test_noise_alone_gives_no_confident_bearing(method):
    found = estimate(draw([90], 1, powers=0), method)
    assert found.std[found.valid].min() > 2


@pytest.mark.parametrize("method", ALL)
def test_a_source_too_many_is_doubted_and_spoils_nothing(method):
    found = estimate(draw([70], 0), method)
    np.testing.assert_allclose(found.angles[:, 0], 70, atol=0.005)
    assert (~found.valid[:, 1] | (found.std[:, 1] > 10)).all()


@pytest.mark.parametrize("method", ALL)
def test_one_snapshot_repeated_finds_its_source(method):
    snapshots = np.repeat(draw([70], 0, length=1), LENGTH, axis=2)
    found = estimate(snapshots, method)
    np.testing.assert_allclose(found.angles[:, 0], 70, atol=0.005)


def test_ml_separates_two_sources_in_one_snapshot():
    found = estimate(draw([70, 80], 0, length=1)[0], "ml")
    np.testing.assert_allclose(np.sort(found.angles), [70, 80], atol=0.01)


@pytest.mark.parametrize("method", ALL)
def test_bad_trials_are_marked_and_leave_the_rest_alone(method):
    snapshots = draw([60, 100], 0.1)
    clean = estimate(snapshots, method)
    snapshots[0, 3, 5], snapshots[1] = np.nan, 0
    found = estimate(snapshots, method)
    assert found.status[:2].tolist() == [Status.NOT_FINITE, Status.NO_SIGNAL]
    np.testing.assert_array_equal(found.angles[2:], clean.angles[2:])


@pytest.mark.parametrize("method", ["mvdr", "music", "ml"])
def test_irregular_line_in_double_precision(method):
    snapshots = draw([50, 56], 0, positions=IRREGULAR)[0]
    found = estimate(snapshots, method, positions=IRREGULAR, dtype="complex128")
    np.testing.assert_allclose(np.sort(found.angles), [50, 56], atol=1e-5)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_ml_resolves_coherent_sources(noise):
    found = estimate(draw([80, 90], noise, coherent=True), "ml")
    assert np.abs(errors(found, [80, 90])).max() < 0.01 + 5 * np.sqrt(noise)
    np.testing.assert_allclose(found.powers.mean(), 1, rtol=0.05)


@pytest.mark.parametrize("method", ["mvdr", "music", "root-music", "esprit"])
def test_smoothing_resolves_coherent_sources(method):
    snapshots = draw([70, 90], 1e-3, coherent=True)[0]
    found = estimate(snapshots, method, forward_backward=True, smoothing=3)
    np.testing.assert_allclose(np.sort(found.angles), [70, 90], atol=0.1)
    np.testing.assert_allclose(found.powers[0], found.powers[1], rtol=0.05)


def test_forward_backward_on_a_symmetric_sparse_line():
    positions = np.array([0.9, 0, 3.0, 0.4, 2.6, 2.1, 1.5])
    snapshots = draw([70, 90], 0.1, positions=positions)[0]
    mirror = np.isclose(positions[:, None] + positions, 3)
    r = covariance(snapshots)
    found = estimate(snapshots, "music", positions=positions, forward_backward=True)
    nulls = scan(noise_projector(r + mirror @ r.conj() @ mirror), found.grid, positions)
    np.testing.assert_allclose(found.spectrum, len(r) / nulls, rtol=5e-3)


def test_loading_is_a_share_of_the_mean_power():
    snapshots = draw([70, 90], 0.1)[0]
    found, r = estimate(snapshots, "mvdr", loading=0.5), covariance(snapshots)
    loaded = r + 0.5 * np.diag(r).mean() * np.eye(len(r))
    np.testing.assert_allclose(found.spectrum, SPECTRA["mvdr"](loaded, found.grid), rtol=1e-3)


@pytest.mark.parametrize(
    ("method", "positions", "options", "message"),
    [
        ("music", IRREGULAR, {"forward_backward": True}, "forward_backward needs .* symmetric"),
        ("mvdr", IRREGULAR, {"smoothing": 2}, "smoothing needs .* evenly spaced"),
        ("esprit", SHUFFLED, {"smoothing": 8}, "at most 7, not 8"),
        ("esprit", IRREGULAR, {}, "esprit needs evenly spaced"),
        ("root-music", IRREGULAR, {}, "root-music needs evenly spaced"),
    ],
)
def test_refusals_name_the_cause(method, positions, options, message):
    with pytest.raises(InputError, match=message):
        estimate(draw([70, 90], 0.1)[0], method, positions=positions, **options)


def test_esprit_keeps_its_sources_beside_many_empty_slots():
    rng, array = np.random.default_rng(0), jaxdoa.SensorArray.uniform_line(12)
    angles = np.array([40, 70, 100, 130]) + rng.uniform(-10, 10, (200, 4))
    steering = np.exp(1j * np.pi * np.arange(12)[:, None] * np.cos(np.deg2rad(angles))[:, None])
    found = jaxdoa.estimate(steering @ (rng.normal(size=(4, 20, 2)) @ [1, 1j]), array, "esprit", 9)
    assert (found.valid.sum(axis=1) == 4).all()
    np.testing.assert_allclose(np.sort(found.angles[:, :4]), angles, atol=0.01)
