"""Positions, the axis convention, and what the solvers are told of the array."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import InputError, SensorArray
from jaxdoa.core import peaks
from jaxdoa.core.grids import Search, prepare_search

LINE = np.arange(6) / 2


def manifold_of(positions, grid=8):
    return prepare_search(SensorArray(positions), Search(grid), np.dtype("complex64")).manifold


def test_the_sensor_nearer_the_source_leads():
    response = SensorArray([0.0, 1.0], wavelength=4.0).steering([0, 60, 90, 180])
    np.testing.assert_allclose(np.angle(response[1], deg=True), [90, 45, 0, -90], atol=1e-4)


@pytest.mark.parametrize(
    ("along", "axis"),
    [
        ([-0.6, 0.8], [0.6, -0.8, 0]),
        ([0, -1], [0, 1, 0]),
        ([0, -0.6, 0.8], [0, 0.6, -0.8]),
        ([0, 0, -1], [0, 0, 1]),
    ],
)
@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(order=st.permutations(range(6)), origin=st.floats(-1e6, 1e6))
def test_axis_depends_on_neither_channel_order_nor_origin(along, axis, order, origin):
    array = SensorArray(np.outer(LINE[order], along) + origin)
    np.testing.assert_allclose(array.axis, axis, atol=1e-8)
    assert array.aperture == pytest.approx(2.5)
    assert array.is_uniform


@pytest.mark.parametrize(
    ("positions", "pitch", "uniform", "symmetric"),
    [
        ([1, 0, 0.5], 0.5, True, True),
        ([0, 1.5, 2.5], 0.5, False, False),
        ([0, 1, 3, 4], 1, False, True),
        ([0, 0.5, 0.5, 1], 0.5, False, True),
        ([0, 1, 2**0.5], None, False, False),
    ],
)
def test_lattice(positions, pitch, uniform, symmetric):
    array = SensorArray(positions)
    assert array.pitch == pytest.approx(pitch)
    assert (array.is_uniform, array.is_symmetric) == (uniform, symmetric)


@pytest.mark.parametrize(
    ("positions", "wavelength", "message"),
    [
        ([0], 1, "2 to"),
        (np.arange(5000), 1, "2 to"),
        (np.ones((3, 8)), 1, "one row a sensor"),
        ([0, np.nan], 1, "finite"),
        ([1, 1, 1], 1, "no aperture"),
        ([0, 1j], 1, "real numbers"),
        ([[0, 1], [2]], 1, "real numbers"),
        *((LINE, bad, "wavelength") for bad in (0, -1, np.nan, np.inf, "1", None, np.ones(2))),
    ],
)
def test_bad_geometry_is_refused(positions, wavelength, message):
    with pytest.raises(InputError, match=message):
        SensorArray(positions, wavelength)


@pytest.mark.parametrize(
    "positions",
    [LINE, np.arange(20)[::-1] / 2, np.arange(110) ** 1.01 / 2],
    ids=["whole table", "merged lags", "no table"],
)
def test_spread_and_scan_equal_dense_products(positions):
    manifold, rng = manifold_of(positions), np.random.default_rng(0)
    a = np.exp(2j * np.pi * np.outer(positions, np.asarray(manifold.grid, float)))
    powers = rng.dirichlet(np.ones(a.shape[1]))
    covariance = a * powers @ a.conj().T
    spread, scan = jax.jit(lambda m: (m.spread(powers), m.scan(covariance)))(manifold)
    np.testing.assert_allclose(spread, covariance, atol=1e-4)
    np.testing.assert_allclose(scan, (a.conj() * (covariance @ a)).real.sum(axis=0), rtol=1e-3)


@pytest.mark.parametrize(("spacing", "expected"), [(0.5, [0, 9]), (0.25, [0, -1, 9])])
def test_the_grids_ends_are_neighbours_only_where_it_wraps(spacing, expected):
    manifold = manifold_of(np.arange(6) * spacing)
    spectrum = np.zeros(len(manifold.grid), np.float32)
    spectrum[[0, -1, 9, 10]] = 5, 4, 3, 3
    highest = peaks.highest_peaks(spectrum, manifold, 4)
    assert highest.index[highest.found].tolist() == [i % len(spectrum) for i in expected]


def test_vertex_of_a_parabola_is_exact_on_an_uneven_grid():
    manifold = manifold_of(LINE, (20.0, 50.0, 58.0, 75.0, 120.0))
    spectrum = -((manifold.grid - 0.48) ** 2)
    assert peaks.vertices(spectrum, manifold, np.array([2]))[0] == pytest.approx(0.48, abs=1e-5)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from([-np.inf, 0.0, 1.0, 2.0]), min_size=5, max_size=5))
def test_ranks_are_those_of_a_stable_sort(values):
    values = np.array(values, np.float32)
    np.testing.assert_array_equal(peaks.ranks(values), (-values).argsort(kind="stable").argsort())
