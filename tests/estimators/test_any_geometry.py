"""The variational solvers off a line, and from a covariance."""

import os
from pathlib import Path

import numpy as np
import pytest
from delayed_waves import white

import jaxdoa
from jaxdoa import InputError, SensorArray, Status, estimate, estimate_from_covariance
from jaxdoa.core.grids import Search, prepare_search

RING = SensorArray.ring(12, 1.0)
GRID = SensorArray.rectangle(5, 4)


def pointing(azimuths, elevations):
    azimuths, elevations = np.broadcast_arrays(np.deg2rad(azimuths), np.deg2rad(elevations))
    flat = np.cos(elevations)
    return np.stack([flat * np.cos(azimuths), flat * np.sin(azimuths), np.sin(elevations)])


def heard(array, azimuths, elevations=0.0, gains=1.0, seed=0):
    """Eight trials. A sensor nearer the source has a shorter delay, in periods."""
    rng = np.random.default_rng(seed)
    delays = -array.coordinates @ pointing(azimuths, elevations)
    waveforms = white(rng, 8, len(azimuths), 100) * np.linspace(6, 3, len(azimuths))[:, None]
    clean = np.exp(-2j * np.pi * delays) @ waveforms + white(rng, 8, len(array), 100)
    return np.asarray(gains)[..., None] * clean


def turn(found, truth):
    return np.abs((np.asarray(found) - truth + 180) % 360 - 180)


def test_a_ring_calibrates_itself_across_north():
    gains = np.exp(0.3j * np.random.default_rng(1).normal(size=12))
    gains[4] *= -1
    found = estimate(heard(RING, [359.8, 120], gains=gains), RING, "selfcal", 2)
    assert turn(found.angles, [359.8, 120]).max() < 0.6
    assert (np.asarray(found.faults) == jaxdoa.Fault.INVERTED * (np.arange(12) == 4)).all()


def test_a_sector_keeps_a_weak_source_and_rejects_a_strong_one():
    found = estimate(heard(RING, [120, 30]), RING, "selfcal", 1, sector=(350, 40))
    assert turn(found.angles, 30).max() < 1.5
    assert (found.status == Status.UNMODELLED).all()


def test_the_ramp_on_a_plane_has_two_directions():
    data, shift = heard(GRID, [30, 200], [33, 60]), np.array([0.04, -0.03, 0])
    ramp = np.exp(2j * np.pi * GRID.coordinates @ shift)[:, None]
    found = estimate(ramp * data, GRID, "selfcal", 2, elevation=True)
    moved = pointing(found.angles, found.elevations) - pointing([30, 200], [33, 60])[:, None]
    assert np.abs(moved[:2] - shift[:2, None, None]).max() < 0.005


def test_three_trusted_sensors_fix_a_plane():
    gains = np.exp(0.4j * np.random.default_rng(2).normal(size=20))
    gains[[0, 4, 19]] = 1
    data = heard(GRID, [30, 200], [33, 60], gains)
    found = estimate(data, GRID, "selfcal", 2, elevation=True, trusted=[0, 4, 19])
    assert (turn(found.angles, [30, 200]) < 4 * found.std).all()
    assert (turn(found.elevations, [33, 60]) < 4 * found.elevation_std).all()
    assert max(found.std.max(), found.elevation_std.max()) < 0.5


def test_a_solid_array_tells_below_from_above():
    array = SensorArray(np.random.default_rng(3).uniform(-1, 1, (14, 3)))
    found = estimate(heard(array, [30, 200], [-33, 60]), array, "robust", 2, elevation=True)
    assert turn(found.angles, [30, 200]).max() < 0.6
    assert turn(found.elevations, [-33, 60]).max() < 0.4


def test_a_covariance_gives_what_its_snapshots_give():
    data = heard(RING, [50, 120])
    covariance = data @ data.conj().swapaxes(1, 2) / 100
    found = estimate_from_covariance(covariance, RING, 100, "selfcal", 2)
    expected = estimate(data, RING, "selfcal", 2)
    for name in ("angles", "std", "powers", "noise"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=2e-3)
    with pytest.raises(InputError, match="needs the snapshots"):
        estimate_from_covariance(covariance, RING, 100, "robust", 2)
    with pytest.raises(InputError, match="not Hermitian"):
        estimate_from_covariance(data[..., :12], RING, 100, "selfcal", 2)


@pytest.mark.skipif("JAXDOA_DATA" not in os.environ, reason="JAXDOA_DATA names no recordings.")
def test_lofar():
    folder = Path(os.environ["JAXDOA_DATA"], "lofar")
    positions = np.loadtxt(folder / "geometry.csv", delimiter=",", skiprows=1)
    array = SensorArray(positions, 299_792_458 / 59.9609375e6)
    data = np.load(folder / "covariance.npz")
    sky = pointing(jaxdoa.compass_bearing([51.336, 114.925]), [48.937, 63.559]).T
    for covariance, known_gains in zip(data["covariance"], data["observatory_gains"], strict=True):
        found = estimate_from_covariance(covariance, array, 195_000, elevation=True)
        seen = pointing(found.angles[:2], found.elevations[:2]).T
        offsets = seen[(seen @ sky.T).argmax(axis=0)] - sky
        assert np.rad2deg(np.linalg.norm(offsets, axis=1)).max() < 1.1
        # A known source fixes the ramp, which moves both sources alike across the station.
        assert np.rad2deg(np.linalg.norm((offsets[0] - offsets[1])[:2])) < 0.3
        ramp = np.exp(2j * np.pi * array.coordinates[:, :2] @ offsets.mean(axis=0)[:2])
        ratios = np.exp(1j * np.angle(found.gains * ramp / known_gains))
        assert np.angle(ratios / ratios.mean(), deg=True).std() < 8


def test_a_grating_lobe_beyond_the_horizon_is_brought_back_to_its_source():
    plane = prepare_search(
        SensorArray.rectangle(4, 4), Search(elevation=True), np.complex64
    ).manifold
    inside = plane.frame[:2] @ np.array([[0.93, 0.1], [0.25, -0.2], [0, 0]])
    beyond = inside - plane.frame[:2] @ np.array([[2, 0], [0, 0], [0, 0]])
    np.testing.assert_allclose(plane.in_sight(beyond), inside, atol=1e-4)
