import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import InputError, SensorArray, crb

RING = SensorArray.ring(7, 0.6)
POWERS = np.array([2.0, 1.0])
quick = settings(derandomize=True, deadline=None, max_examples=8)


def oracle(places, azimuths, elevations, *, ways=2, free=(), fix_ramp=False, prior=0.0):
    """The Slepian-Bangs formula by central differences, for 50 snapshots of independent sources."""
    free = list(free)

    def covariance(x):
        around, up, powers, noise, logs, phases = np.split(x, [2, 4, 6, 7, 7 + len(free)])
        vectors = [np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)]
        response = np.exp(2j * np.pi * places @ vectors)
        response[free] *= np.exp(logs + 1j * phases)[:, None]
        return (response * powers) @ response.conj().T + noise * np.eye(len(places))

    truth = np.r_[np.deg2rad(azimuths), np.deg2rad(elevations), POWERS, 1, np.zeros(2 * len(free))]
    steps = 1e-6 * np.eye(len(truth))
    changes = np.array([covariance(truth + h) - covariance(truth - h) for h in steps]) / 2e-6
    whitened = np.linalg.solve(covariance(truth), changes)
    fisher = 50 * np.einsum("aij,bji->ab", whitened, whitened).real
    phases = np.arange(len(truth)) >= 7 + len(free)
    fisher += prior * np.diag(phases)
    known = [np.zeros((1, len(truth))), np.eye(len(truth))[2 : 6 - 2 * ways]]
    if fix_ramp:
        known.append(np.pad((places[free] - places[0]).T, ((0, 0), (7 + len(free), 0))))
    _, sizes, rows = np.linalg.svd(np.concatenate(known))
    open_ways = rows[(sizes > 1e-9).sum() :]
    bound = open_ways.T @ np.linalg.solve(open_ways @ fisher @ open_ways.T, open_ways)
    return np.rad2deg(np.sqrt(np.abs(np.diag(bound)[:4]))).reshape(2, 2)


def bound_of(array, azimuths, elevations, **options):
    return crb(array, azimuths, POWERS, 1, 50, "uncorrelated", elevations=elevations, **options)


@pytest.mark.parametrize("ways", [1, 2])
@quick
@given(st.integers(0, 999), st.sampled_from(["level", "tilted", "solid"]))
def test_bounds_match_finite_differences(ways, seed, shape):
    random = np.random.default_rng(seed)
    places = random.normal(size=(7, 3)) * [1, 1, shape == "solid"] + 5
    if shape == "tilted":
        places = places @ np.linalg.qr(random.normal(size=(3, 3)))[0]
    azimuths, elevations = random.uniform(0, 360, 2), random.uniform(10, 80, 2)
    found = bound_of(SensorArray(places), azimuths, elevations, fix_elevations=ways == 1)
    expected = oracle(places, azimuths, elevations, ways=ways)
    np.testing.assert_allclose(found.std, expected[0], rtol=1e-5)
    if ways == 1:
        assert found.elevation_std is None
    else:
        np.testing.assert_allclose(found.elevation_std, expected[1], rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "known"),
    [
        ({"trusted": [0], "fix_ramp": True}, {"free": range(1, 7), "fix_ramp": True}),
        ({"trusted": [0], "phase_std": 20}, {"free": range(1, 7), "prior": np.deg2rad(20) ** -2}),
        ({"trusted": [0, 2, 4]}, {"free": [1, 3, 5, 6]}),
    ],
)
def test_each_way_to_fix_both_ramps(options, known):
    found = bound_of(RING, [20, 130], [30, 55], unknown_gains=True, **options)
    expected = oracle(RING.coordinates, [20, 130], [30, 55], **known)
    np.testing.assert_allclose([found.std, found.elevation_std], expected, rtol=1e-5)


def test_two_trusted_sensors_leave_a_ramp_unless_the_elevations_are_known():
    options = {"unknown_gains": True, "trusted": [0, 2]}
    found = bound_of(RING, [20, 130], [30, 55], **options)
    assert np.isinf([found.std, found.elevation_std]).all()
    assert "ramp" in found.missing["elevation_std"]
    expected = oracle(RING.coordinates, [20, 130], [0, 0], ways=1, free=[1, 3, 4, 5, 6])
    np.testing.assert_allclose(bound_of(RING, [20, 130], None, **options).std, expected[0], 1e-5)


def test_the_horizon_and_the_zenith_spoil_one_angle_and_leave_the_limits_of_the_rest():
    elevations = [[0, 40], [1e-3, 40], [90, 40], [90 - 1e-3, 40]]
    found = bound_of(RING, [20, 130], elevations)
    stds = np.concatenate([found.std, found.elevation_std], axis=1)
    assert np.argwhere(np.isinf(stds)).tolist() == [[0, 2], [2, 0]]
    at, beside = stds[::2], stds[1::2]
    np.testing.assert_allclose(at[np.isfinite(at)], beside[np.isfinite(at)], rtol=1e-3)
    assert "zenith" in found.missing["std"]
    assert "plane" in found.missing["elevation_std"]


@pytest.mark.parametrize(
    ("array", "elevations", "message"),
    [
        (SensorArray.uniform_line(5), 10, "leave out elevations"),
        (RING, 91, "-90 to 90"),
        (RING, [1, 2, 3], "shape"),
    ],
)
def test_bad_elevations_are_refused(array, elevations, message):
    with pytest.raises(InputError, match=message):
        bound_of(array, [20, 130], elevations)
