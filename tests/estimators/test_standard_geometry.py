import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import InputError, SensorArray, estimate

RING = SensorArray.ring(9, 0.7)
SOLID = SensorArray(np.random.default_rng(0).uniform(-0.8, 0.8, (9, 3)))
quick = settings(derandomize=True, deadline=None, max_examples=15)


def vectors(azimuths, elevations):
    around, up = np.deg2rad(azimuths), np.deg2rad(elevations)
    return np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])


def heard(array, sources, noise=1e-2):
    """Snapshots whose covariance is exactly the model's. Each source is weaker than the last."""
    response = np.exp(2j * np.pi * array.coordinates @ sources) / (1 + np.arange(sources.shape[1]))
    covariance = response @ response.conj().T + noise * np.eye(len(array))
    return np.tile(np.linalg.cholesky(covariance), 4) * len(array) ** 0.5


@pytest.mark.parametrize(
    ("method", "array", "count"), [("cbf", SOLID, 1), ("mvdr", RING, 2), ("ml", SOLID, 2)]
)
@quick
@given(st.floats(0, 360), st.one_of(st.just(90), st.floats(-90, 90)))
def test_azimuth_and_elevation_are_found_anywhere(method, array, count, azimuth, elevation):
    elevation = max(abs(elevation), 15) if array.is_level else elevation
    truth = vectors([azimuth, azimuth + 150][:count], [elevation, 25][:count])
    found = estimate(heard(array, truth), array, method, count, elevation=True)
    np.testing.assert_allclose(vectors(found.angles, found.elevations), truth, atol=2e-3)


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
