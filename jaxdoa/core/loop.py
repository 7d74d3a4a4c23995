"""The one loop that drives every iterative solver."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

State = TypeVar("State")


class Run(NamedTuple, Generic[State]):
    """Where a loop ended. `change` is what its last step reported."""

    state: State
    steps: Array
    change: Array
    converged: Array
    history: Any = None


def iterate(
    step: Callable[[State], tuple[State, Array]],
    start: State,
    *,
    tolerance: float | Array,
    max_steps: int,
    record: Callable[[State], Any] | None = None,
) -> Run[State]:
    """Repeat `step`, which returns the next state and how far it still was from settling.

    The loop stops when that change is at most `tolerance` or is NaN, or after `max_steps`.
    With `record`, `history` holds its value after each of `max_steps` steps, the last state
    repeating once the loop has stopped. That form can also be differentiated in reverse mode.
    """

    def running(run: Run[State]) -> Array:
        return (run.change > tolerance) & (run.steps < max_steps)

    def advance(run: Run[State]) -> Run[State]:
        state, change = step(run.state)
        return Run(state, run.steps + 1, change.astype(jnp.float32), change <= tolerance)

    run = Run(start, jnp.int32(0), jnp.float32(jnp.inf), jnp.bool_(False))
    if record is None:
        return lax.while_loop(running, advance, run)

    def recorded(run: Run[State], _: None) -> tuple[Run[State], Any]:
        run = choose(running(run), advance(run), run)
        return run, record(run.state)

    run, history = lax.scan(recorded, run, length=max_steps)
    return run._replace(history=history)


def choose(condition: Array, if_true: State, if_false: State) -> State:
    """`jnp.where` over whole states."""
    return jax.tree.map(partial(jnp.where, condition), if_true, if_false)
