"""`vmap_last` must give what `jax.vmap` gives, whatever the function does."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from jax import lax

from jaxdoa import METHODS, SensorArray, estimate
from jaxdoa.core.execution import lanes
from jaxdoa.core.execution.lanes import alone, stored, vmap_last
from jaxdoa.core.loop import when
from jaxdoa.simulation import simulate

# As many lanes as rows, so that an axis taken for another still has a shape that fits.
SIZE = LANES = 5
SHARED = np.arange(SIZE * SIZE, dtype=np.float32).reshape(SIZE, SIZE) / 7


def halve_until_small(m, v):
    return lax.while_loop(lambda s: s[0] > 0.1, lambda s: (s[0] / 2, s[1] + m), (v @ v, 0 * m))


def shared_until_mixed(m, v):
    """The lanes' differences reach the first part of the state only on the third pass."""
    zero = jnp.float32(0)
    return lax.fori_loop(0, 4, lambda k, s: (s[1], s[2], s[0] + v[k]), (zero, zero, zero))


def loop_in_loop(m, v):
    return lax.fori_loop(0, 3, lambda k, total: total + halve_until_small(m, v * k)[1], m)


OPERATIONS = {
    "broadcast": lambda m, v: m * v + v[:, None] - v[0] + SHARED,
    "compare": lambda m, v: jnp.where((m.real > 0) & (v < 0.5) | (v == v[1]), m, v),
    "clamp": lambda m, v: (lax.clamp(-0.5, v, v[0] ** 2), lax.select(v[0] > 0, v, -v)),
    "arithmetic": lambda m, v: (jnp.abs(v) ** v[0], v**3, v % 0.3, jnp.arctan2(v, 2.0)),
    "unused and constant": lambda m, v: (v, jnp.ones(3), 2.0),
    "matrix product": lambda m, v: (m @ m.T, m.T.conj() @ m[:, :3]),
    "vector products": lambda m, v: (m @ v, v @ m, v @ v, jnp.outer(v, v)),
    "shared products": lambda m, v: (SHARED @ m, m @ SHARED, SHARED @ v),
    "long product": lambda m, v: jnp.tile(m, 3) @ jnp.tile(m, 3).T[:, :2],
    "einsum": lambda m, v: (
        jnp.einsum("ijk,lj->ikl", m[:, :, None] * v[:2], m[:3]),
        jnp.einsum("ij,ij->i", m, m),
        jnp.tensordot(m, m.T),
    ),
    "sums": lambda m, v: (m.sum(), m.sum(0), jnp.tile(m, 3).sum(1), jnp.tile(m, (3, 1)).mean(0)),
    "reductions": lambda m, v: (v.max(), v.argmin(), jnp.cumsum(m, 1), (m.real > 1).any(0)),
    "reshape": lambda m, v: (m.reshape(-1), m.ravel(order="F"), v[None, :, None].squeeze(0)),
    "join": lambda m, v: (jnp.stack([v, SHARED[0]], -1), jnp.concatenate([m, SHARED], -1)),
    "split": lambda m, v: (jnp.split(m, [2], axis=-1), jnp.unstack(m, axis=1)),
    "rearrange": lambda m, v: (m[::-1, 1::2], jnp.roll(v, 2), jnp.pad(m, 1), jnp.diagonal(m)),
    "index": lambda m, v: (m[v.argmax()], m[:, jnp.argsort(v)], jnp.asarray(SHARED)[v.argmax()]),
    "shared index": lambda m, v: lax.dynamic_slice(m, (jnp.int32(1), jnp.int32(4)), (2, 3)),
    "update": lambda m, v: (m.at[v.argmax()].set(0), jnp.zeros(3).at[jnp.arange(5) % 3].add(v)),
    "while": halve_until_small,
    "shared while": lambda m, v: lax.while_loop(
        lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * v), (0, v)
    ),
    "counted loop": lambda m, v: lax.fori_loop(0, SIZE, lambda k, x: x * v[k] + m[k], m[0]),
    "late mixing": shared_until_mixed,
    "loop in loop": loop_in_loop,
    "scan": lambda m, v: lax.scan(lambda c, x: (c + x, c * x), m[0], m, reverse=True),
    "cond": lambda m, v: lax.cond(v[0] > 0, lambda: m, lambda: m.T),
    "nested transforms": lambda m, v: (
        jax.vmap(jnp.dot)(m, m),
        jax.jit(jnp.multiply)(m, 2),
        jax.grad(lambda x: jax.nn.relu(x) @ x)(v),
    ),
    "nested lanes": lambda m, v: vmap_last(lambda column: column @ column * v)(m),
    "library calls": lambda m, v: (jnp.fft.fft(m), jnp.linalg.inv(m + 9 * np.eye(SIZE))),
    "no results": lambda m, v: (v, *m[:0], jax.jit(lambda _: ())(v)),
    "stored": lambda m, v: stored(m * v),
}


def inputs():
    rng = np.random.default_rng(0)
    real, imaginary = rng.normal(size=(2, SIZE, SIZE, LANES)).astype(np.float32)
    return real + 1j * imaginary, rng.normal(size=(SIZE, LANES)).astype(np.float32)


def assert_same(ours, theirs):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("name", OPERATIONS)
def test_matches_vmap(name):
    function = OPERATIONS[name]
    both = jax.jit(lambda *x: (vmap_last(function)(*x), jax.vmap(function, -1, -1)(*x)))
    assert_same(*both(*inputs()))


def test_gradient_matches_vmap():
    def function(m, v):
        return jnp.abs(stored(m) @ m @ v + jnp.tile(m, 3).sum(1)) + shared_until_mixed(m, v)[0]

    def slope(mapped):
        return jax.jit(jax.grad(lambda m, v: mapped(m, v).sum(), (0, 1)))(*inputs())

    assert_same(slope(vmap_last(function)), slope(jax.vmap(function, -1, -1)))


def rounds_on_long_rows(rows, plan):
    """As `auto` does: rounds that differ in number, with rare work on long rows inside them."""

    def heavy(state):
        return alone(lambda x: (jnp.tanh(x[0] @ x[0].T @ x[0]) + plan[0], x[1] + 1))(state)

    def due(state):
        return when(state[1] < plan[2], heavy, (state[0], state[1] + 1))

    def play(state):
        turn, inner = state
        inner = lax.cond(turn == plan[3], lambda x: (-x[0], x[1]), lambda x: x, inner)
        return turn + 1, when(turn >= plan[1], due, inner)

    def only_when(state):
        return state[0] + 1, when(state[0] >= plan[1], due, state[1])

    start = (jnp.zeros_like(plan[0]), (rows, jnp.zeros_like(plan[0])))
    return [lax.while_loop(lambda x: x[0] < plan[0], body, start) for body in (play, only_when)]


@jax.jit
def rounds_both_ways(*data):
    return vmap_last(rounds_on_long_rows)(*data), jax.vmap(rounds_on_long_rows, -1, -1)(*data)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(arrays(np.int32, (4, LANES), elements=st.integers(0, 4)))
def test_idle_lanes_keep_their_values_whatever_the_others_do(plans):
    rows = np.random.default_rng(0).normal(size=(2, 100, LANES)).astype(np.float32) / 4
    assert_same(*rounds_both_ways(rows, plans))


def test_work_is_not_done_for_a_lane_that_has_stopped():
    seen = []

    def count_down(left):
        note = alone(lambda x: jax.debug.callback(lambda x: seen.append(int(x)), x) or x)
        return lax.while_loop(lambda x: x > 0, lambda x: when(x < 2, note, x) - 1, left)

    jax.block_until_ready(vmap_last(count_down)(np.array([0, 1, 3], np.int32)))
    jax.effects_barrier()
    assert seen == [1, 1]


def test_nan_stays_in_its_lane():
    m, v = inputs()
    v[0, 2] = np.nan
    last, _ = vmap_last(halve_until_small)(m, v)
    assert np.isnan(last).tolist() == [False, False, True, False, False]
    assert np.nanmax(last) <= 0.1


@pytest.mark.parametrize("reason", ["asked for", "an unknown JAX"])
def test_plain_vmap_takes_over(reason, monkeypatch):
    def function(x):
        return x * (1 + lanes.is_in_lanes())

    assert lanes.vmap_last(lambda x: function(x))(np.ones((2, 3))).max() == 2
    if reason == "asked for":
        monkeypatch.setenv("JAXDOA_LANES", "0")
    else:
        monkeypatch.setattr(jax, "__version_info__", (0, 99))
    np.testing.assert_array_equal(lanes.vmap_last(function)(np.eye(2, 3)), np.eye(2, 3))


@pytest.mark.parametrize("method", ["selfcal", "robust"])
def test_a_solver_gives_the_same_answers_both_ways(method, monkeypatch):
    array = SensorArray.uniform_line(5)
    data = simulate(
        jax.random.key(0), array, [70], num_snapshots=21, powers=10, trials=16
    ).snapshots

    def angles():
        # Another object, since JAX would otherwise reuse the program.
        monkeypatch.setitem(METHODS, method, replace(METHODS[method], max_sources=lambda _: 1))
        return estimate(data, array, method, 1).angles

    in_lanes = angles()
    monkeypatch.setenv("JAXDOA_LANES", "0")
    np.testing.assert_allclose(angles(), in_lanes, atol=1e-2)
