"""Loops and branches in lanes. Only the `active` lanes need results, so none runs for another."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn, jaxpr_as_fun

from jaxdoa.core.execution.lanes.layout import at, in_all_lanes, lane_axis
from jaxdoa.core.execution.lanes.storing import stored

Replay = Callable[[Any, Sequence[Any], Any], list[Any]]
"""Evaluates a jaxpr, given its arguments and the active lanes."""


def while_loop(replay: Replay, step: JaxprEqn, args: list[Any], active: Any) -> list[Array]:
    """Run until the last lane stops; a lane that has stopped keeps its values."""
    params, body = step.params, step.params["body_jaxpr"]
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    kept = [_kept_input(body, k) == second - first + k for k in range(len(step.outvars))]

    def running(state: list[Array]) -> Array:
        return replay(params["cond_jaxpr"], [*args[:first], *state], active)[0] & active

    def advance(state: list[Array]) -> list[Array]:
        go = running(state)
        return _merge(step, go, replay(body, [*args[first:second], *state], go), state, kept)

    start = in_all_lanes(args[second:], step.outvars, active)
    return lax.while_loop(lambda state: running(state).any(), advance, start)


def branch(replay: Replay, step: JaxprEqn, args: list[Any], active: Any) -> list[Array]:
    """The second branch is run only if some lane takes it."""
    takes, (first, second) = (args[0] > 0) & active, step.params["branches"]
    usual = in_all_lanes(replay(first, args[1:], active & ~takes), step.outvars, active)
    kept = [
        (source := _kept_input(second, k)) is not None and args[1 + source] is old
        for k, old in enumerate(usual)
    ]

    def mixed() -> list[Array]:
        return _merge(step, takes, replay(second, args[1:], takes), usual, kept)

    return lax.cond(takes.any(), mixed, lambda: usual)


def lane_by_lane(step: JaxprEqn, args: list[Any], axes: list[Any], active: Any) -> list[Array]:
    lanes = jnp.nonzero(active, size=len(active))[0]

    def run(turn: Array, results: list[Array]) -> list[Array]:
        lane = lanes[turn]
        own = [
            x if axis is None else stored(at(x, lane, axis))
            for x, axis in zip(args, axes, strict=True)
        ]
        found = jaxpr_as_fun(step.params["jaxpr"])(*own)
        return [
            lax.dynamic_update_index_in_dim(result, x, lane, lane_axis(v) % result.ndim)
            for result, x, v in zip(results, found, step.outvars, strict=True)
        ]

    zeros = [jnp.zeros(x.shape, x.dtype) for x in step.params["jaxpr"].out_avals]
    return lax.fori_loop(0, jnp.sum(active), run, in_all_lanes(zeros, step.outvars, active))


def _merge(step: JaxprEqn, mask: Array, new: Any, old: Any, kept: list[bool]) -> list[Array]:
    """`new` in the lanes of `mask`, and `old` in the others, which `new` may have `kept`."""

    def merged(new: Array, old: Array, is_kept: bool, variable: Any) -> Array:
        lanes = lax.broadcast_in_dim(mask, old.shape, (lane_axis(variable) % old.ndim,))
        return new if is_kept else lax.select(lanes, new, old)

    return list(map(merged, in_all_lanes(new, step.outvars, mask), old, kept, step.outvars))


def _kept_input(traced: Any, output: int) -> int | None:
    """The input, if any, that an output equals in idle lanes, which loops leave as they are."""
    variable = traced.jaxpr.outvars[output]
    for step in reversed(traced.jaxpr.eqns):
        if (place := _place(variable, step.outvars)) is None:
            continue
        branches = step.params.get("branches", ())
        sources = [_kept_input(branch, place) for branch in branches]
        if step.primitive.name == "while":
            variable = step.invars[place - len(step.outvars)]
        elif len(sources) == 2 and sources[0] is not None and sources[0] == sources[1]:
            variable = step.invars[1 + sources[0]]
        else:
            return None
    return _place(variable, traced.jaxpr.invars)


def _place(variable: Any, among: Sequence[Any]) -> int | None:
    return next((k for k, other in enumerate(among) if other is variable), None)


def is_counted_loop(step: JaxprEqn) -> bool:
    """Whether a scan is a `fori_loop`: it slices no input and stacks no output."""
    body = step.params["jaxpr"].jaxpr
    pairs: Any = zip([*step.invars, *step.outvars], [*body.invars, *body.outvars], strict=True)
    return all(outer.aval.shape == inner.aval.shape for outer, inner in pairs)


def counted_loop(
    replay: Replay, step: JaxprEqn, args: list[Any], varies: list[bool], active: Any
) -> list[Array]:
    """Counters stay shared between lanes, so that indexing by one is a slice, not a gather."""
    body, first = step.params["jaxpr"], len(args) - len(step.outvars)
    state_varies = _varying_state(body.jaxpr, varies)

    def spread(state: list[Any]) -> list[Any]:
        everywhere = in_all_lanes(state, step.outvars, active)
        return [a if v else x for x, a, v in zip(state, everywhere, state_varies, strict=True)]

    def advance(_: Array, state: list[Any]) -> list[Any]:
        return spread(replay(body, [*args[:first], *state], active))

    return lax.fori_loop(0, step.params["length"], advance, spread(args[first:]))


def _varying_state(body: Any, varies: list[bool]) -> list[bool]:
    """Which parts of a loop's state come to depend on a value that differs between lanes."""
    reached = {id(v) for v, flag in zip(body.invars, varies, strict=True) if flag}
    for step in body.eqns:
        if any(id(v) in reached for v in step.invars):
            reached.update(map(id, step.outvars))
    first = len(varies) - len(body.outvars)
    state = [was or id(v) in reached for was, v in zip(varies[first:], body.outvars, strict=True)]
    return state if state == varies[first:] else _varying_state(body, [*varies[:first], *state])
