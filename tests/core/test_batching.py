"""Every trial is solved once and lands in its own row, however the batch is cut."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

from jaxdoa.core.execution import batching, devices
from jaxdoa.core.execution.windows import window


@pytest.fixture
def small_accelerator(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(devices, "memory_bytes", lambda: 2**15)


@pytest.mark.parametrize("elements", [6, 2**21, "on an accelerator"])
@pytest.mark.parametrize("count", [1, 11, 12, 64, 65, 200])
def test_map_trials_keeps_the_order(count, elements, request):
    if elements == "on an accelerator":
        request.getfixturevalue("small_accelerator")
    trials = np.arange(count * 6, dtype=np.float32).reshape(count, 2, 3)

    def run(trials):
        return batching.map_trials(lambda x: x.T + 1, lambda x: (x, x.sum()), trials, elements)

    matrices, sums = jax.jit(run)(trials)
    np.testing.assert_array_equal(matrices, trials.swapaxes(1, 2) + 1)
    np.testing.assert_array_equal(sums, (trials + 1).sum(axis=(1, 2)))


def ends_of_trials(elements):
    """With a loop that ends only for a real trial, whose last value is above its first."""

    def solve(ends):
        return ends + lax.while_loop(lambda _: ~(ends[1] > ends[0]), jnp.negative, 0.0)

    return jax.jit(
        lambda block: batching.map_trials(lambda x: x[np.array([0, -1])], solve, block, elements)
    )


@pytest.mark.parametrize(("samples", "elements"), [(3, 1), (1100, 1), (3, 10**4)])
def test_three_programs_serve_every_length_from_any_address(samples, elements):
    function = ends_of_trials(elements)

    @settings(max_examples=40, deadline=None, derandomize=True, database=None)
    @given(
        count=st.integers(1, 70) | st.sampled_from([256, 257, 2048, 2049, 2111, 4200, 6144]),
        skipped=st.integers(0, 16),
        order=st.sampled_from("CF"),
    )
    def check(count, skipped, order):
        values = np.arange(skipped + count * samples, dtype=np.float32)
        trials = values[skipped:].reshape(count, samples, order=order)
        np.testing.assert_array_equal(batching.map_blocks(function, trials), trials[:, [0, -1]])

    check()
    assert function._cache_size() == 3


@pytest.mark.parametrize("count", [3, 17, 18, 40])
def test_of_large_trials_only_the_ends_are_copied(count):
    trials = np.arange(1 + count * 2**18, dtype=np.float32)[1:].reshape(count, -1)
    function, copied = ends_of_trials(10**6), []

    def watched(block):
        if isinstance(block.flat, np.ndarray) and not np.shares_memory(block.flat, trials):
            copied.append(block.span[1])
        return function(block)

    found = batching.map_blocks(watched, trials, never_pads=True)
    np.testing.assert_array_equal(found, trials[:, [0, -1]])
    assert sum(copied) <= 2


@pytest.mark.parametrize("count", [1, 3, 20, 100])
def test_a_batch_larger_than_an_accelerator_goes_in_blocks(count, small_accelerator):
    trials, sent = np.arange(count * 3.0).reshape(count, 3), []
    function = ends_of_trials(1)
    found = batching.map_blocks(lambda x: sent.append(x.flat.nbytes) or function(x), trials)
    np.testing.assert_array_equal(found, trials[:, [0, -1]])
    assert max(sent) <= devices.memory_bytes() / 64


def test_an_accelerators_chunk_is_sized_by_what_a_trial_needs(small_accelerator, monkeypatch):
    monkeypatch.setattr(devices, "memory_bytes", lambda: 2**22)

    def solve(row):
        return jnp.sort(jnp.outer(row, row), axis=0)[1, 2]

    run = jax.jit(lambda trials: batching.map_trials(lambda x: x, solve, trials, 1))
    needed = run.lower(np.ones((5000, 32), np.float32)).compile().memory_analysis()
    assert 8 * 32**2 * 4 < needed.temp_size_in_bytes < 2**22 / 8


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 16), st.integers(1, 40), st.integers(0, 39), st.integers(1, 20))
def test_a_window_never_reaches_outside_the_users_array(skipped, count, first, room):
    whole = np.full(skipped + 5 * count + 32, -1, np.float32)
    trials = whole[skipped : skipped + 5 * count].reshape(count, 5)
    trials[:] = np.arange(trials.size).reshape(count, 5)
    part = range(count)[first % count :][:room]
    found = window(trials, [part], room, reach=1)
    held = found.flat[found.span[0] :][: 5 * len(part)]
    np.testing.assert_array_equal(held, trials[part].ravel())
    assert found.flat.ctypes.data % 64 == 0
    assert not np.shares_memory(found.flat, whole) or found.flat.min() >= 0
