"""Every trial is solved once and lands in its own row, however the batch is cut."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa.core import batching


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("elements", [6, 2**21])
@pytest.mark.parametrize("count", [1, 11, 12, 64, 65, 200])
def test_map_trials_keeps_the_order(count, elements, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    trials = np.arange(count * 6, dtype=np.float32).reshape(count, 2, 3)

    def run(trials):
        return batching.map_trials(lambda x: x.T + 1, lambda x: (x, x.sum()), trials, elements)

    matrices, sums = jax.jit(run)(trials)
    np.testing.assert_array_equal(matrices, trials.swapaxes(1, 2) + 1)
    np.testing.assert_array_equal(sums, (trials + 1).sum(axis=(1, 2)))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(count=st.integers(1, 5000), samples=st.sampled_from([1, 400, 2000, 10**5, 10**8]))
def test_map_blocks_keeps_the_order_and_uses_one_shape(count, samples):
    trials = np.broadcast_to(np.arange(count, dtype=np.int32)[:, None], (count, samples))
    shapes = set()

    def first_samples(block):
        shapes.add(block.shape)
        return {"first": block[:, 0]}

    found = batching.map_blocks(first_samples, trials)
    np.testing.assert_array_equal(found["first"], np.arange(count))
    assert len(shapes) == 1


@pytest.mark.parametrize("skipped", [0, 1, 7])
def test_blocks_are_read_in_place_from_any_address(skipped):
    values = np.arange(skipped + 150 * 9001, dtype=np.float32)
    trials = values[skipped:].reshape(150, 9001)
    found = batching.map_blocks(ends_of_trials, trials)
    np.testing.assert_array_equal(found, trials[:, [0, -1]])


@jax.jit
def ends_of_trials(block):
    return batching.map_trials(lambda trial: trial[::9000], lambda ends: ends, block, 1)
