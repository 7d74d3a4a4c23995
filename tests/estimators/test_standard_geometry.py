import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import InputError, SensorArray, estimate

RING = SensorArray.ring(9, 0.7)
SOLID = SensorArray(np.random.default_rng(0).uniform(-0.8, 0.8, (9, 3)))
WIDE = SensorArray(np.random.default_rng(1).uniform(-2, 2, (16, 2)))
quick = settings(derandomize=True, deadline=None, max_examples=15)


def vectors(azimuths, elevations):
    around, up = np.deg2rad(azimuths), np.deg2rad(elevations)
    return np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])


def heard(array, sources, noise=1e-2):
    """Snapshots whose covariance is exactly the model's. Each source is weaker than the last."""
    response = np.exp(2j * np.pi * array.coordinates @ sources) / (1 + np.arange(sources.shape[1]))
    covariance = response @ response.conj().T + noise * np.eye(len(array))
    return np.tile(np.linalg.cholesky(covariance), 4) * len(array) ** 0.5


@pytest.mark.parametrize(("method", "count"), [("cbf", 1), ("ml", 2)])
@quick
@given(st.floats(0, 360), st.one_of(st.just(90), st.floats(-90, 90)))
def test_azimuth_and_elevation_are_found_anywhere(method, count, azimuth, elevation):
    truth = vectors([azimuth, azimuth + 150][:count], [elevation, 25][:count])
    found = estimate(heard(SOLID, truth), SOLID, method, count, elevation=True)
    np.testing.assert_allclose(vectors(found.angles, found.elevations), truth, atol=2e-3)


@quick
@given(st.floats(0, 360), st.floats(0, 2 * np.pi), st.floats(0.3, 1.1))
def test_a_pair_that_the_coarse_grid_merges_is_split(azimuth, turn, beamwidths):
    first = 0.3 * np.exp(1j * np.deg2rad(azimuth))
    flat = first + np.array([0, beamwidths / WIDE.aperture * np.exp(1j * turn)])
    truth = np.stack([flat.real, flat.imag, np.sqrt(1 - np.abs(flat) ** 2)])
    found = estimate(heard(WIDE, truth, 1e-4), WIDE, "mvdr", 2, elevation=True)
    np.testing.assert_allclose(vectors(found.angles, found.elevations), truth, atol=1e-3)


@quick
@given(st.floats(-20, 20))
def test_a_sector_across_zero_leaves_out_a_stronger_source(azimuth):
    snapshots = heard(RING, vectors([azimuth + 140, azimuth], [30, 30]))
    found = estimate(snapshots, RING, "music", 2, elevation=30, sector=(330, 30))
    assert found.valid.tolist() == [True, False]
    assert abs((found.angles[0] - azimuth + 180) % 360 - 180) < 0.01


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("esprit", {}, "esprit needs"),
        ("root-music", {}, "root-music needs"),
        ("music", {"smoothing": 1}, "smoothing needs"),
        ("mvdr", {"forward_backward": True}, "forward_backward needs"),
    ],
)
def test_what_needs_a_line_refuses_a_ring_by_name(method, options, message):
    with pytest.raises(InputError, match=message + ".* line"):
        estimate(heard(RING, vectors([10], [0])), RING, method, 1, **options)


# Between them these pass through the polished nulls, the subspace, the roots and the scoring.
@pytest.mark.parametrize("method", ["root-music", "ml"])
def test_reverse_gradients_match_finite_differences(method):
    line, random = SensorArray.uniform_line(4), np.random.default_rng(0)
    noise, change = random.normal(size=(2, 4, 16, 2)) @ [1, 1j]
    snapshots = heard(line, vectors([70], [0])) + 0.3 * noise

    @jax.jit
    @jax.value_and_grad
    def angle(step):
        return estimate(snapshots + step * change, line, method, 1).angles[0]

    (before, _), (_, slope), (after, _) = np.array([angle(step) for step in (-0.02, 0.0, 0.02)])
    assert slope == pytest.approx((after - before) / 0.04, rel=0.03)
