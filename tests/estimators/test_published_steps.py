"""selfcal-grid and robust-grid, step by step, against the dense oracle."""

from itertools import islice, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxdoa
from benchmarks import oracle
from jaxdoa.core.result import Status

OFFSETS = np.array([0.0, 0.4, 1.0, 1.5, 2.1, 2.5])
ARRAY = jaxdoa.SensorArray(OFFSETS)
COARSE = np.arange(0.0, 181, 6)
STEPS = 40
# More than one block of snapshots, and not a whole number of them.
LENGTH = 70
CASES = {
    "selfcal": ("selfcal-grid", {}),
    "sample": ("robust-grid", {"weigh_by": "sample", "weights": True}),
    "snapshot": ("robust-grid", {"weigh_by": "snapshot", "weights": True}),
}


def draw(seed, snr=10.0, length=LENGTH):
    """Two sources, through wrong gains, in unequal and impulsive noise."""
    rng = np.random.default_rng(seed)

    def normal(rows):
        return rng.normal(size=(rows, length, 2)) @ [1, 1j] / np.sqrt(2)

    gains = rng.uniform(0.7, 1.3, (6, 1)) * np.exp(1j * rng.uniform(-0.5, 0.5, (6, 1)))
    noise = normal(6) * rng.uniform(0.5, 2, (6, 1)) * np.where(rng.random((6, length)) < 0.1, 5, 1)
    signal = oracle.steering(OFFSETS, [62, 115]) @ normal(2) * 10 ** (snr / 20)
    return gains * (signal + noise)


def ours(case, snapshots, tolerance=0.0):
    method, options = CASES[case]
    snapshots = oracle.normalised(snapshots, impulsive=case != "selfcal")
    return jaxdoa.estimate(
        snapshots, ARRAY, method, 2, grid=COARSE, dtype="complex128", max_steps=STEPS,
        tolerance=tolerance, history=True, waveforms=True, **options,
    )  # fmt: skip


def dense(case, snapshots):
    """The oracle's start and its steps."""
    a = oracle.steering(OFFSETS, COARSE)
    snapshots = oracle.normalised(snapshots, impulsive=case != "selfcal")
    if case == "selfcal":
        return list(islice(oracle.selfcal_steps(snapshots, a), STEPS + 1))
    return list(islice(oracle.robust_steps(snapshots, a, case), STEPS + 1))


@pytest.mark.parametrize("case", CASES)
def test_each_step_is_the_oracles(case):
    snapshots = draw(0)
    found, steps = ours(case, snapshots), dense(case, snapshots)[1:]
    history = found.history
    np.testing.assert_allclose(history.spectrum, [x.powers for x in steps], rtol=1e-8)
    np.testing.assert_allclose(history.noise, [x.noise for x in steps], rtol=1e-8)
    np.testing.assert_allclose(history.gains, [x.gains for x in steps], rtol=1e-8)
    rises = np.diff([x.bound for x in steps])
    np.testing.assert_allclose(np.diff(history.objective), rises, atol=1e-7)
    if case != "selfcal":
        np.testing.assert_allclose(found.weights, steps[-1].weights, rtol=1e-8)
        np.testing.assert_allclose(found.dof, steps[-1].dof, rtol=1e-8)


@pytest.mark.parametrize("case", CASES)
def test_it_stops_at_the_step_that_the_oracle_does(case):
    snapshots = draw(1)
    change = oracle.selfcal_change if case == "selfcal" else oracle.robust_change
    changes = np.array([change(*pair) for pair in pairwise(dense(case, snapshots))])
    least = changes[:25].min()
    for tolerance in least * 1.0001, least * 0.9999:
        found = ours(case, snapshots, tolerance)
        assert found.steps == 1 + np.argmax(changes <= tolerance)
        assert found.status == Status.OK
    assert ours(case, snapshots).status == Status.MAX_STEPS


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=8, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**16), snr=st.floats(-10, 40))
def test_the_bound_never_falls(case, seed, snr):
    """Holding sensor 0 at 1 only leaves one term of a sum unimproved, so it cannot lower it."""
    history = ours(case, draw(seed, snr)).history
    assert np.diff(history.objective).min() > -1e-7
    assert history.objective[-1] > history.objective[0] + 1
    assert (history.gains[:, 0] == 1).all()


def test_the_oracles_plain_functions_find_the_angles_that_we_do():
    snapshots = 1e3 * draw(2, snr=15, length=3)
    for method, plain in [
        ("selfcal-grid", oracle.selfcal_angles),
        ("robust-grid", oracle.robust_angles),
    ]:
        found = jaxdoa.estimate(snapshots, ARRAY, method, 2, max_steps=30)
        angles = plain(snapshots, OFFSETS, 2, max_steps=30)
        np.testing.assert_allclose(np.sort(found.angles), angles, atol=1e-3)
        np.testing.assert_allclose(angles, [62, 115], atol=10)
