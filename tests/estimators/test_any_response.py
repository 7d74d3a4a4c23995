"""Coupling, patterns, tables, functions and near sources, on data made here from distances."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdoa
from jaxdoa import InputError, SensorArray, crb, estimate, estimate_wideband
from jaxdoa.simulation import simulate

TURNS = np.arange(6) * np.pi / 3
OUTWARD = np.c_[np.cos(TURNS), np.sin(TURNS), 0 * TURNS]
RING, WAVELENGTH = 0.05 * OUTWARD, 343 / 2000
LINE = np.outer(0.5 * np.arange(20), [1, 0, 0])
EVERY_5 = np.arange(0, 360, 5.0)


def toward(angles, elevations=0.0):
    around, up = np.deg2rad(np.broadcast_arrays(np.atleast_1d(angles), elevations))
    return np.array([np.cos(around) * np.cos(up), np.sin(around) * np.cos(up), np.sin(up)])


def waves(positions, wavelength, angles, ranges=1e7, elevations=0.0):
    """From each source's distance to each sensor, relative to that to the centre."""
    places = positions.mean(axis=0)[:, None] + toward(angles, elevations) * ranges
    distances = np.linalg.norm(places - positions[:, :, None], axis=1)
    return ranges / distances * np.exp(-2j * np.pi * (distances - ranges) / wavelength)


def heard(steering, snr=20, length=100, trials=(), seed=0):
    random, (size, count) = np.random.default_rng(seed), steering.shape
    sent, noise = (random.normal(size=(*trials, n, length, 2)) @ [1, 1j] for n in (count, size))
    return (10 ** (snr / 20) * steering @ sent + noise) / 2**0.5


def neighbours(size, coefficient):
    return np.eye(size) + coefficient * (np.eye(size, k=1) + np.eye(size, k=-1))


def cardioids(vectors):
    return (1 + OUTWARD @ vectors) / 2


def rippled(angles):
    errors = np.deg2rad(30) * np.sin(2 * np.deg2rad(angles) + TURNS[:, None])
    return waves(RING, WAVELENGTH, angles) * np.exp(1j * errors)


def measured(response, angles=EVERY_5):
    """Each direction with a phase of its own."""
    return response(angles) * np.exp(2j * np.pi * np.random.default_rng(0).random(len(angles)))


COUPLING = neighbours(4, 0.3 * np.exp(1j * np.pi / 3))
# The array as described, the true response, and the sources' angles and ranges.
CASES = {
    "coupling": (
        SensorArray(LINE[:4, 0], coupling=COUPLING),
        lambda angles: COUPLING @ waves(LINE[:4], 1, angles),
        [70.0],
    ),
    "cardioids": (
        SensorArray(RING, WAVELENGTH, elements=cardioids),
        lambda angles: cardioids(toward(angles)) * waves(RING, WAVELENGTH, angles),
        [60.0, 200.0],
    ),
    "table": (SensorArray.from_table(EVERY_5, measured(rippled)), rippled, [47.0, 163.0]),
    "near": (
        SensorArray(LINE[:, 0]),
        lambda x: waves(LINE, 1, x[:2], x[2:]),
        [70.0, 115.0, 12.0, 25.0],
    ),
}


def bound_by_differences(response, truth, count, power, length):
    """Slepian and Bangs, for independent sources in white noise."""

    def covariance(unknowns):
        a = response(unknowns[: len(truth)])
        return (a * unknowns[len(truth) : -1]) @ a.conj().T + unknowns[-1] * np.eye(len(a))

    at = np.array([*truth, *[power] * count, 1.0])
    steps = 1e-3 * np.eye(len(at))
    slopes = [(covariance(at + step) - covariance(at - step)) / 2e-3 for step in steps]
    whitened = np.linalg.solve(covariance(at), slopes)
    fisher = length * np.einsum("aij,bji->ab", whitened, whitened).real
    return np.sqrt(np.diag(np.linalg.inv(fisher)))[: len(truth)]


@pytest.mark.parametrize("name", CASES)
def test_the_bound_agrees_with_finite_differences(name):
    array, response, truth = CASES[name]
    angles, ranges = (truth[:2], truth[2:]) if name == "near" else (truth, None)
    bound = crb(array, angles, 10.0, 1.0, 100, "uncorrelated", ranges=ranges)
    found = np.append(bound.std, [] if ranges is None else bound.range_std)
    expected = bound_by_differences(response, truth, len(angles), 10.0, 100)
    np.testing.assert_allclose(found, expected, rtol=3e-3)


def errors_over_bound(name, method, trials):
    array, response, truth = CASES[name]
    options, count = ({"ranges": (5, np.inf)}, 2) if name == "near" else ({}, len(truth))
    data = heard(response(np.array(truth)), snr=10, trials=(trials,))
    found = jax.device_get(estimate(data, array, method, count, **options))
    order = np.argsort(found.angles)
    values = [found.angles, *([found.ranges] if options else [])]
    values = np.hstack([np.take_along_axis(x, order, 1) for x in values])
    rmse = np.sqrt(((values - truth) ** 2).mean(axis=0))
    return rmse / bound_by_differences(response, truth, count, 10.0, 100), found


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("coupling", "auto"),
        ("cardioids", "sbl"),
        ("table", "ml"),
        ("table", "auto"),
        ("near", "sbl"),
        ("near", "music"),
    ],
)
def test_estimates_reach_the_bound_and_powers_are_the_sources(name, method):
    ratios, found = errors_over_bound(name, method, trials=250)
    assert ratios.max() < 1.2
    assert found.powers.mean() == pytest.approx(10, rel=0.03)


def test_microphones_find_a_near_source_and_call_the_other_distant():
    line, wavelength = np.outer(0.05 * np.arange(16), [1, 0, 0]), 343 / 3000
    data = heard(waves(line, wavelength, [70, 120], np.array([1, 1e7])) * [1, 0.7])
    found = estimate(data, SensorArray(line, wavelength), ranges=(0.3, 20))
    np.testing.assert_allclose(found.angles[found.valid], [70, 120], atol=0.5)
    assert found.ranges[0] == pytest.approx(1, rel=0.02) and found.ranges[1] == np.inf
    assert found.range_std[0] < 0.02 and found.status == 0


def test_eight_microphones_find_a_source_a_metre_away():
    line, wavelength = np.outer(0.1 * np.arange(8), [1, 0, 0]), 343 / 1500
    data, array = heard(waves(line, wavelength, 70, 1.0)), SensorArray(line, wavelength)
    found = estimate(data, array, "ml", 1, ranges=(0.3, 20))
    assert found.angles[0] == pytest.approx(70, abs=0.2)
    assert found.ranges[0] == pytest.approx(1, rel=0.05)


def test_a_range_is_found_with_both_angles():
    cube = np.indices((2, 2, 2)).reshape(3, -1).T * [0.9, 0.8, 0.7] + 0.1 * np.eye(8, 3)
    data = heard(waves(cube, 1, 130, 2.0, 25), snr=30)
    found = estimate(data, SensorArray(cube), "music", 1, elevation=True, ranges=(1, 10))
    np.testing.assert_allclose([found.angles[0], found.elevations[0]], [130, 25], atol=0.3)
    assert found.ranges[0] == pytest.approx(2, rel=0.03)


def test_patterns_tell_a_flat_arrays_sides_apart():
    tilted = (OUTWARD + np.outer([1, -1] * 3, [0, 0, 1])) / 2**0.5
    array = SensorArray(RING, WAVELENGTH, elements=lambda d: (1 + tilted @ d) / 2)
    assert CASES["cardioids"][0].is_level and not array.is_level
    for elevation in (30, -30):
        response = (1 + tilted @ toward(60, elevation)) * waves(
            RING, WAVELENGTH, 60, 1e7, elevation
        )
        found = estimate(heard(response), array, "cbf", 1, elevation=True)
        np.testing.assert_allclose([found.angles[0], found.elevations[0]], [60, elevation], atol=1)


@pytest.mark.parametrize("angle", [60, 200])
def test_the_rear_cardioid_is_not_called_dead(angle):
    array, response, _ = CASES["cardioids"]
    found = estimate(heard(response([angle])), array)
    np.testing.assert_allclose(found.angles[found.valid], [angle], atol=2)
    assert not found.faults.any() and found.status == 0


def test_a_table_is_right_between_its_rows_and_a_function_needs_no_positions():
    def response(vectors):
        doubled = jnp.stack([2 * vectors[0] * vectors[1], vectors[0] ** 2 - vectors[1] ** 2])
        errors = np.deg2rad(30) * OUTWARD[:, :2] @ doubled
        return jnp.exp(1j * (2 * np.pi / WAVELENGTH * RING @ vectors + errors))

    angles = np.linspace(0, 360, 101)
    for array in (CASES["table"][0], SensorArray.from_function(response)):
        likeness = np.abs(
            (np.asarray(array.steering(angles)).conj() * rippled(angles)).mean(axis=0)
        )
        np.testing.assert_allclose(likeness, 1, atol=1e-4)
        found = estimate(heard(rippled(np.array([47]))), array, "cbf", 1)
        assert found.angles[0] == pytest.approx(47, abs=0.5)


def test_a_table_of_part_of_the_circle_keeps_its_angles():
    angles, line = np.arange(-60, 61, 3.0), LINE[:12, [1, 0, 2]]
    array = SensorArray.from_table(angles, measured(lambda x: waves(line, 1, x), angles))
    found = estimate(heard(waves(line, 1, [-20, 31]) * [1, 0.5]), array, "cbf", 2)
    np.testing.assert_allclose(found.angles, [340, 31], atol=0.5)
    with pytest.raises(InputError, match="covers -60° to 60°, and not the sector"):
        estimate(heard(waves(line, 1, 20)), array, sector=(0, 90))


@pytest.mark.parametrize("method", ["auto", "music"])
def test_a_wide_band_takes_a_table_of_frequencies(method):
    def response(angles, hertz):
        return cardioids(toward(angles)) ** (hertz / 2000) * waves(RING, 343 / hertz, angles)

    tabled, hertz = np.arange(500, 3100, 250), np.linspace(700, 2900, 8)
    table = [measured(lambda x, f=f: response(x, f)) for f in tabled]
    array = SensorArray.from_table(EVERY_5, table, frequencies=tabled)
    data = np.stack(
        [heard(response(np.array([47, 163]), f) * [1, 0.5], seed=int(f)) for f in hertz]
    )
    found = estimate_wideband(data, array, hertz, 343, method, 2)
    np.testing.assert_allclose(found.angles, [47, 163], atol=0.5)
    np.testing.assert_allclose(found.powers / 800, [1, 0.25], rtol=0.1)
    with pytest.raises(InputError, match="covers 500 to 3000 Hz"):
        estimate_wideband(data, array, hertz + 200, 343)


def test_simulated_sources_have_the_arrays_response():
    array = SensorArray(RING + 1, WAVELENGTH, coupling=neighbours(6, 0.2j), elements=cardioids)
    data = simulate(jax.random.key(0), array, [40], ranges=0.3, num_snapshots=1, noise=0)
    expected = neighbours(6, 0.2j) @ (cardioids(toward(40)) * waves(RING, WAVELENGTH, 40, 0.3))
    ratios = np.asarray(data.snapshots / data.waveforms) / expected
    np.testing.assert_allclose(ratios, ratios[0, 0] / abs(ratios[0, 0]), atol=1e-4)


def test_an_array_can_be_traced_mapped_and_differentiated():
    def bound(array):
        return crb(array, [70], 10.0, 1.0, 100).std[0]

    arrays = [
        SensorArray(RING * x, WAVELENGTH * x**2, coupling=neighbours(6, x / 9)) for x in (1, 2)
    ]
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *arrays)
    np.testing.assert_allclose(jax.vmap(bound)(stacked), list(map(bound, arrays)), rtol=1e-5)
    slopes = jax.grad(lambda x, w: bound(SensorArray(x, w)), (0, 1))(RING, WAVELENGTH)
    # The bound goes as the wavelength over the size.
    at = bound(SensorArray(RING, WAVELENGTH))
    np.testing.assert_allclose([-(slopes[0] * RING).sum(), slopes[1] * WAVELENGTH], at, rtol=1e-4)
    upright = SensorArray(LINE[:4, ::-1])
    assert jax.jit(bound)(upright) == pytest.approx(bound(upright), rel=1e-5)


class Overriding(SensorArray):
    def steering(self, angles, elevations=0.0):
        return 2 * super().steering(angles, elevations)


DATA, WIDE = heard(waves(LINE[:4], 1, 70)), 40 * RING


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: SensorArray(LINE, coupling=COUPLING), r"shape \(20, 20\)"),
        (lambda: SensorArray(LINE[:4], coupling=np.ones((4, 4))), "singular"),
        (lambda: SensorArray(LINE, elements=cardioids), r"shape \(20, "),
        (lambda: SensorArray(RING, elements=lambda d: np.cos(np.asarray(d))), "jax.numpy"),
        (lambda: SensorArray.from_table(EVERY_5[::6], waves(WIDE, 1, EVERY_5[::6])), "too coarse"),
        (
            lambda: SensorArray.from_table(x := np.delete(EVERY_5, range(20, 28)), rippled(x)),
            "gap from 95° to 140°",
        ),
        (lambda: SensorArray.from_table(EVERY_5, rippled(EVERY_5) * np.nan), "gaps"),
        (lambda: SensorArray.from_table(EVERY_5, rippled(EVERY_5).T), r"shape \(sensors, 72"),
        (
            lambda: estimate(heard(rippled(EVERY_5[:1])), CASES["table"][0], elevation=True),
            "only 0°",
        ),
        (
            lambda: estimate(heard(rippled(EVERY_5[:1])), CASES["table"][0], ranges=(1, 2)),
            "positions",
        ),
        (lambda: estimate(DATA, CASES["coupling"][0], "esprit", 1), "esprit needs identical"),
        (
            lambda: estimate(DATA, SensorArray(LINE[:4]), "root-music", 1, ranges=(1, 9)),
            "root-music takes",
        ),
        (lambda: estimate(DATA, SensorArray(LINE[:4]), ranges=(9, 1)), "nearest and the furthest"),
        (lambda: estimate(DATA, Overriding(LINE[:4])), "overrides steering"),
        (lambda: crb(Overriding(LINE[:4]), [70], 1, 1, 10), "overrides steering"),
        (
            lambda: jaxdoa.simulation.simulate(
                jax.random.key(0), Overriding(LINE), [70], num_snapshots=1
            ),
            "overrides",
        ),
    ],
)
def test_what_cannot_be_used_is_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
