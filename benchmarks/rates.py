"""How fast one core, or the device, can multiply and read: the better of NumPy and JAX."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.floors import MATMUL, MEMORY
from benchmarks.tasks import QUIET, Rows, Settings, Task, Tier
from benchmarks.timing import take_turns


def tasks() -> Iterator[Task]:
    yield Task(MATMUL, _multiply, Tier.QUICK)
    yield Task(MEMORY, _read, Tier.QUICK)


def _multiply(settings: Settings) -> Rows:
    side = 1024 if settings.device == "cpu" else 4096
    return _rate(MATMUL, np.ones((side, side), np.float32), 2 * side**3, settings)


def _read(settings: Settings) -> Rows:
    vector = np.ones(2**26 if settings.device == "cpu" else 2**28, np.float32)
    return _rate(MEMORY, vector, vector.nbytes, settings)


def _rate(name: str, values: np.ndarray, amount: int, settings: Settings) -> Rows:
    square, placed = jax.jit(lambda x: jnp.dot(x, x, precision="highest")), jnp.asarray(values)
    works: dict[str, Callable[[], Any]] = {
        "NumPy": partial(np.dot, values, values),
        "JAX": lambda: square(placed).block_until_ready(),
    }
    works["JAX"]()
    yield QUIET
    yield {"name": name, "measured": amount / min(take_turns(works, settings).values()) / 1e9}
