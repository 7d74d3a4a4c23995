"""The loop driver, on iterations whose every step is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdoa.core.execution.lanes import vmap_last
from jaxdoa.core.loop import fixed_point, iterate, when


def halve(x):
    return x / 2, x / 2


@pytest.mark.parametrize("record", [None, lambda x: x], ids=["plain", "recorded"])
@pytest.mark.parametrize(
    ("max_steps", "taken", "steps", "state", "converged"),
    [(9, 0, 4, 1, True), (4, 0, 4, 1, True), (3, 0, 3, 2, False), (5, 3, 5, 4, False)],
)
def test_stops_at_the_tolerance_or_the_last_step(record, max_steps, taken, steps, state, converged):
    run = iterate(
        halve, jnp.float32(16), tolerance=1, max_steps=max_steps, steps_taken=taken, record=record
    )
    assert (run.steps, run.state, run.change, run.converged) == (steps, state, state, converged)


def test_takes_no_step_when_none_is_left():
    run = iterate(halve, jnp.float32(16), tolerance=1, max_steps=3, steps_taken=3)
    assert (run.steps, run.state, run.converged) == (3, 16, False)


def test_history_starts_at_the_count_and_repeats_the_last_state():
    run = iterate(halve, jnp.float32(8), tolerance=1, max_steps=7, steps_taken=2, record=abs)
    assert run.history.tolist() == [8, 8, 4, 2, 1, 1, 1]


def test_each_trial_stops_by_itself_and_nan_stops_at_once():
    starts = jnp.array([2, 16, np.nan, np.inf])
    run = jax.vmap(lambda x: iterate(halve, x, tolerance=1, max_steps=9))(starts)
    assert run.steps.tolist() == [1, 4, 1, 9]
    assert run.converged.tolist() == [True, True, False, False]
    assert run.state[:2].tolist() == [1, 1]


@pytest.mark.parametrize("differentiate", [jax.jacfwd, jax.jacrev])
def test_fixed_point_has_the_implicit_derivative(differentiate):
    def root(a):
        settled = jax.lax.stop_gradient(jnp.sqrt(a))
        return fixed_point(lambda x, a: x - 0.2 * (x * x - a), settled, a)

    assert differentiate(root)(4.0) == pytest.approx(0.25, rel=1e-4)


@pytest.mark.parametrize("mapped", [jax.vmap, vmap_last])
@pytest.mark.parametrize("values", [[1.0, -2.0, 3.0], [-1.0, -2.0, -3.0]], ids=["some", "none"])
def test_when_changes_only_the_trials_that_need_it(mapped, values):
    doubled = mapped(lambda x: when(x > 0, lambda y: y + x, x))(np.float32(values))
    np.testing.assert_array_equal(doubled, [2 * x if x > 0 else x for x in values])
