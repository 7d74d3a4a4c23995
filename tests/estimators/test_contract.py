"""What `estimate` promises of every method, and of every way to call it."""

from functools import cache

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from delayed_waves import LINE, WAVELENGTH, draw, errors, snapshots, white

import jaxdoa
from jaxdoa import METHODS, Fit, InputError, Method, SensorArray, Status, estimate

ARRAY = SensorArray(LINE, WAVELENGTH)
ANGLES, POWERS, TRIALS = [110.0, 60.0], np.array([4.0, 1.0]), 11
CLEAR = snapshots(0, ANGLES, powers=POWERS, trials=(TRIALS,))
# These calibrate, but leave the phase ramp out of their standard errors.
TOO_SURE = {"selfcal-grid", "wf-music", "eg-sbl", "sbac"}

every_method = pytest.mark.parametrize("method", list(METHODS))


def every_method_but(failing, reason):
    mark = pytest.mark.xfail(strict=True, reason=reason)
    cases = [pytest.param(name, marks=[mark] * (name in failing)) for name in METHODS]
    return pytest.mark.parametrize("method", cases)


def solved(data, method):
    return jax.device_get(estimate(data, ARRAY, method, 2))


@cache
def clear(method):
    return solved(CLEAR, method)


@every_method
def test_shapes_and_types(method):
    found = clear(method)
    chex.assert_shape([found.angles, found.std, found.powers, found.valid], (TRIALS, 2))
    chex.assert_shape([found.gains, found.noise, found.faults], (TRIALS, 8))
    chex.assert_shape([found.status, found.steps, found.ramp_std], (TRIALS,))
    chex.assert_shape(found.spectrum, (TRIALS, len(found.grid)))
    chex.assert_type(
        [found.angles, found.std, found.powers, found.noise, found.spectrum], np.float32
    )
    assert (found.gains.dtype, found.valid.dtype) == (np.complex64, bool)
    assert found.waveforms is found.weights is found.history is None
    assert (np.diff(found.grid) > 0).all()
    assert np.isnan(found.elevations).all()
    chex.assert_tree_all_finite(found._replace(elevations=None, dof=None))


@every_method
def test_finds_two_clear_sources_strongest_first(method):
    found = clear(method)
    assert found.valid.all()
    assert np.abs(found.angles - ANGLES).max() < 1.5
    peaks = found.grid[found.spectrum.argmax(axis=1)]
    assert np.abs(peaks[:, None] - found.angles).min(axis=1).max() < 2


@every_method_but({"sbac", "selfcal-grid"}, "The powers are off by more than a third.")
def test_powers_are_in_the_units_of_the_data(method):
    np.testing.assert_allclose(clear(method).powers.mean(axis=0), POWERS, rtol=0.35)


@every_method_but({"selfcal-grid"}, "It puts most of the noise on channel 0.")
def test_healthy_sensors_are_not_flagged(method):
    assert not clear(method).faults.any()


@pytest.mark.parametrize("method", [name for name in METHODS if name not in TOO_SURE])
def test_standard_errors_cover_the_truth(method):
    found = clear(method)
    assert (np.abs(found.angles - ANGLES) < 2 * found.std).mean() > 0.75


# Powers of two near 1e-15 and 1e15, which scale without rounding.
@every_method
@pytest.mark.parametrize("unit", [2.0**-50, 2.0**50])
def test_units_change_only_the_levels(method, unit):
    found, expected = solved(CLEAR * np.float32(unit), method), clear(method)
    np.testing.assert_allclose(found.angles, expected.angles, atol=0.02)
    np.testing.assert_allclose(found.powers / unit**2, expected.powers, rtol=0.02)
    np.testing.assert_allclose(found.noise / unit**2, expected.noise, rtol=0.05)


@every_method
def test_unusable_trials_are_marked_and_leave_the_rest_alone(method):
    data = CLEAR.copy()
    data[0, 2, 7], data[1, 2, 0], data[2], data[3, 1:] = np.nan, np.inf, 0, 0
    found = solved(data, method)
    assert found.status[:4].tolist() == [Status.NOT_FINITE] * 2 + [Status.NO_SIGNAL] * 2
    assert not found.valid[:4].any()
    assert np.isnan(found.angles[:4]).all()
    np.testing.assert_array_equal(found.angles[4:], clear(method).angles[4:])


@every_method
def test_no_confident_bearing_comes_from_nothing(method):
    rng, data = np.random.default_rng(2), CLEAR.copy()
    data[0], data[1], data[2], data[3] = 1 + 2j, CLEAR[1, 0], white(rng, 8, 1), white(rng, 8, 50)
    data[4, 2:] = 0
    found = solved(data, method)
    is_confident = (found.valid & (found.std < 10)).any(axis=1) & (found.status == Status.OK)
    assert not is_confident[:5].any()
    assert np.isfinite(found.angles[found.valid] + found.std[found.valid]).all()


@every_method
def test_new_data_and_positions_trace_nothing(method):
    clear(method)
    moved = SensorArray(2 * LINE[::-1] + 1000, 2 * WAVELENGTH)
    with jax.no_tracing():
        found = estimate(CLEAR[:, ::-1], moved, method, 2)
    np.testing.assert_allclose(found.angles, clear(method).angles, atol=0.1)


def test_every_status_has_advice():
    assert len({status.advice for status in Status}) == len(Status)


@pytest.mark.parametrize("method", ["selfcal", "robust"])
def test_a_batch_in_lanes_agrees_with_trials_solved_in_turn(method):
    picks = np.arange(100) % TRIALS
    data = CLEAR[picks]
    data[70, 0, 0] = np.nan
    found, expected, rest = solved(data, method), clear(method), np.arange(100) != 70
    assert found.status[70] == Status.NOT_FINITE
    for name in ("angles", "std", "powers", "gains", "noise"):
        ours, theirs = getattr(found, name), getattr(expected, name)[picks]
        np.testing.assert_allclose(ours[rest], theirs[rest], atol=5e-3, err_msg=name)


def phase_step(trial, manifold, num_sources, *, bias=0.0):
    """A user's method, quick to compile: the phase between neighbours on a half-wave line."""
    lag = jnp.diagonal(trial.covariance, -1).sum()[None]
    cosines = jnp.angle(lag) / np.pi + bias
    return Fit(cosines, 0 * cosines, jnp.abs(lag) / 7, trial.levels, 0 * manifold.grid)


@pytest.fixture
def own_table():
    """The table of methods with "step" in it, put back as it was afterwards."""
    before = dict(METHODS)
    jaxdoa.register_method("step", Method(phase_step))
    yield
    METHODS.clear()
    METHODS.update(before)


def sweep(*batch):
    """A different angle in each trial, so that no trial can stand in for another."""
    angles = np.linspace(30, 150, int(np.prod(batch))).reshape(batch)
    phases = np.pi * np.cos(np.deg2rad(angles))[..., None] * LINE
    return np.exp(1j * phases)[..., None].repeat(50, axis=-1), angles


@pytest.mark.parametrize("library", [np, jax], ids=["numpy", "jax"])
@pytest.mark.parametrize("batch", [(), (1,), (11,), (64,), (100,), (3, 1, 5), (2, 1501)], ids=str)
def test_any_batch_keeps_its_axes_and_order(own_table, batch, library):
    data, angles = sweep(*batch)
    found = estimate(jnp.asarray(data) if library is jax else data, ARRAY, "step", 1)
    np.testing.assert_allclose(found.angles, angles[..., None], atol=1e-3)
    assert (found.gains.shape, found.grid.ndim) == ((*batch, 8), 1)


def test_a_users_method_traces_once_whatever_its_numbers(own_table):
    chex.clear_trace_counter()
    jaxdoa.register_method("counted", Method(chex.assert_max_traces(phase_step, n=1)))
    data, _ = sweep(1)
    for bias in (0.0, 0.1):
        found = estimate(data, ARRAY, "counted", 1, bias=bias)
        assert np.cos(np.deg2rad(found.angles)) == pytest.approx(0.866 + bias, abs=1e-3)


def test_register_method_refuses_a_taken_name_and_a_bare_function(own_table):
    with pytest.raises(InputError, match="exists already"):
        jaxdoa.register_method("music", Method(phase_step))
    with pytest.raises(InputError, match=r"jaxdoa\.Method"):
        jaxdoa.register_method("bare", phase_step)


def test_the_users_jit_may_close_over_a_long_batch(own_table):
    data, angles = sweep(3002)
    found = jax.jit(lambda bias: estimate(data, ARRAY, "step", 1, bias=bias))(0.0)
    np.testing.assert_allclose(found.angles[:, 0], angles, atol=1e-3)


def test_the_users_vmap_may_close_over_a_long_batch(own_table):
    data, angles = sweep(3002)
    found = jax.vmap(lambda bias: estimate(data, ARRAY, "step", 1, bias=bias))(jnp.zeros(2))
    np.testing.assert_allclose(found.angles[1, :, 0], angles, atol=1e-3)


def test_the_users_jit_and_vmap(own_table):
    data, angles = sweep(3)
    found = jax.jit(jax.vmap(lambda y: estimate(y, ARRAY, "step", 1)))(data)
    np.testing.assert_allclose(found.angles[:, 0], angles, atol=1e-3)


def test_the_gradient_of_an_angle_matches_finite_differences():
    nudge = white(np.random.default_rng(1), 8, 50).astype(np.complex64)
    steps = np.linspace(-0.05, 0.05, TRIALS, dtype=np.float32)
    path = estimate(CLEAR[0] + steps[:, None, None] * nudge, ARRAY, "selfcal", 2, tolerance=1e-5)
    slope = jax.grad(lambda t: estimate(CLEAR[0] + t * nudge, ARRAY, "selfcal", 2).angles[1])
    assert jax.jit(slope)(0.0) == pytest.approx(np.polyfit(steps, path.angles[:, 1], 1)[0], rel=0.1)


def test_complex128_is_exact_on_noise_free_data_and_leaves_jax_as_it_was():
    signal, *_ = draw(0, ANGLES)
    found = estimate(signal, ARRAY, "sbl", 2, dtype="complex128")
    assert (found.angles.dtype, found.gains.dtype) == (np.float64, np.complex128)
    assert np.abs(errors(found, ANGLES)).max() < 1e-5
    assert jnp.zeros(1).dtype == np.float32
