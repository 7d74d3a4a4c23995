"""`vmap` with the batch on the last axis of every intermediate value.

`jax.vmap` moves the batch to the front, so a CPU's vector units run along the rows of each small
matrix and stand mostly idle. With the batch last, each vector lane is one trial, which is several
times faster on 10 x 10 matrices. The function is traced for one trial and replayed here. Only the
operations whose layout matters have a rule; `jax.vmap` handles every other one, so the answer is
always the same as `jax.vmap`'s.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal

_ELEMENTWISE = {
    *("add", "sub", "mul", "div", "rem", "pow", "max", "min", "atan2", "complex"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "select_n", "clamp"),
}
# These name axes by counting from the front, so an extra last axis does not disturb them.
_AXES_FROM_FRONT = {"concatenate", "stack", "squeeze", "split"}
# XLA does not vectorise a longer sum across the lanes, so that becomes a loop of additions.
_LONGEST_FUSED_SUM = 12
# So does a matrix product with more multiplications than this in each lane.
_MOST_FUSED = 5000


def vmap_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """Map `function` over the last axis of all its arguments, and put that axis last in results."""

    def mapped(*args: Any) -> Any:
        leaves = jax.tree.leaves(args)
        lanes = leaves[0].shape[-1]
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), args)
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*one)
        results = _in_all_lanes(_replay(traced, leaves, lanes), traced.jaxpr.outvars, lanes)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return mapped


def _varies(value: Any, variable: Any) -> bool:
    return jnp.ndim(value) > variable.aval.ndim


def _in_all_lanes(values: Sequence[Any], variables: Sequence[Any], lanes: int) -> list[Array]:
    return [
        x if _varies(x, v) else lax.broadcast_in_dim(x, (*v.aval.shape, lanes), range(v.aval.ndim))
        for x, v in zip(values, variables, strict=True)
    ]


def _replay(traced: Any, args: Sequence[Any], lanes: int) -> list[Any]:
    """Evaluate a jaxpr. A value with one axis more than its variable differs between lanes."""
    jaxpr = traced.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *args], strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [v.val if isinstance(v, Literal) else known[v] for v in variables]

    for step in jaxpr.eqns:
        results = _apply(step, read(step.invars), lanes)
        results = results if step.primitive.multiple_results else [results]
        known.update(zip(step.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _apply(step: JaxprEqn, args: list[Any], lanes: int) -> Any:
    name, params = step.primitive.name, step.params
    bind = partial(step.primitive.bind, **step.primitive.get_bind_params(params))
    varies = [_varies(x, v) for x, v in zip(args, step.invars, strict=True)]
    if not any(varies):
        return bind(*args)
    shape = (*step.outvars[0].aval.shape, lanes)  # type: ignore[attr-defined]
    match name:
        case "jit" if params["name"] == "stored":
            return [stored(*args)]
        case "jit":
            return _replay(params["jaxpr"], args, lanes)
        case "while":
            return _while_loop(step, args, lanes)
        case "cond" if len(params["branches"]) == 2:
            return _branch(step, args, lanes)
        case "scan" if _is_counted_loop(step):
            return _counted_loop(step, args, varies, lanes)
        case "reshape" if params["dimensions"] is None:
            return lax.reshape(args[0], shape)
        case "broadcast_in_dim":
            axes = (*params["broadcast_dimensions"], len(shape) - 1)
            return lax.broadcast_in_dim(args[0], shape, axes)
        case "dynamic_slice" if not any(varies[1:]):
            return lax.dynamic_slice(args[0], [*args[1:], jnp.zeros_like(args[1])], shape)
        case "dot_general" if all(varies):
            match params["dimension_numbers"]:
                case ((left_axis,), (right_axis,)), ((), ()):
                    return _product(args[0], args[1], left_axis, right_axis)
        case "reduce_sum" if jnp.iscomplexobj(args[0]) and len(params["axes"]) == 1:
            (axis,) = params["axes"]
            if args[0].shape[axis] > _LONGEST_FUSED_SUM:
                return _add_up(lambda k: _at(args[0], k, axis), args[0].shape[axis])
        case _ if name in _ELEMENTWISE:
            operands = _in_all_lanes(args, step.invars, lanes)
            return bind(*(jnp.broadcast_to(x, shape) for x in operands))
        case _ if name in _AXES_FROM_FRONT:
            return bind(*_in_all_lanes(args, step.invars, lanes))
    return jax.vmap(bind, [-1 if v else None for v in varies], out_axes=-1)(*args)


def _product(left: Array, right: Array, left_axis: int, right_axis: int) -> Array:
    """A matrix product in every lane, as a sum of outer products."""

    def outer(a: Array, b: Array, shared: int = 0) -> Array:
        a_end, end = a.ndim - 1, a.ndim + b.ndim - shared - 2
        return jnp.expand_dims(a, range(a_end, end)) * jnp.expand_dims(b, range(shared, a_end))

    terms, lanes = left.shape[left_axis], left.shape[-1]
    if terms > _LONGEST_FUSED_SUM or left.size * right.size > _MOST_FUSED * terms * lanes**2:
        return _add_up(lambda k: outer(_at(left, k, left_axis), _at(right, k, right_axis)), terms)
    left, right = (
        stored(x) if other.size > terms * lanes else x
        for x, other in [(left, right), (right, left)]
    )
    return outer(jnp.moveaxis(left, left_axis, 0), jnp.moveaxis(right, right_axis, 0), 1).sum(0)


def _add_up(term: Callable[[Any], Array], count: int) -> Array:
    zeros = jnp.zeros_like(jax.eval_shape(term, 0))
    return lax.fori_loop(0, count, lambda k, total: total + term(k), zeros)


def _at(x: Array, index: Any, axis: int) -> Array:
    return lax.dynamic_index_in_dim(x, index, axis, keepdims=False, allow_negative_indices=False)


@jax.jit
def stored(x: Array) -> Array:
    """`x`, written to memory, where XLA would fuse its formula into every read of it.

    The CPU compiler drops optimisation barriers before it fuses, but cannot see through a loop.
    """
    return _through_idle_loop(x)


@jax.custom_jvp
def _through_idle_loop(x: Array) -> Array:
    never = lax.optimization_barrier(jnp.bool_(False))
    return lax.while_loop(lambda s: s[0], lambda s: (~s[0], jnp.zeros_like(s[1])), (never, x))[1]


_through_idle_loop.defjvps(lambda tangent, _, __: tangent)


def _while_loop(step: JaxprEqn, args: list[Any], lanes: int) -> list[Array]:
    """Run until the last lane stops; a lane that has stopped keeps its values."""
    params = step.params
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    spread = partial(_in_all_lanes, variables=step.outvars, lanes=lanes)

    def running(state: list[Array]) -> Array:
        return _replay(params["cond_jaxpr"], [*args[:first], *state], lanes)[0]

    def advance(state: list[Array]) -> list[Array]:
        go = running(state)
        moved = spread(_replay(params["body_jaxpr"], [*args[first:second], *state], lanes))
        return [jnp.where(go, new, old) for new, old in zip(moved, state, strict=True)]

    return lax.while_loop(lambda state: running(state).any(), advance, spread(args[second:]))


def _branch(step: JaxprEqn, args: list[Any], lanes: int) -> list[Array]:
    """The second branch is run only if some lane takes it."""
    takes, spread = args[0] > 0, partial(_in_all_lanes, variables=step.outvars, lanes=lanes)
    first, second = (
        partial(_replay, branch, args[1:], lanes) for branch in step.params["branches"]
    )
    usual = spread(first())

    def mixed() -> list[Array]:
        return [
            jnp.where(takes, new, old) for new, old in zip(spread(second()), usual, strict=True)
        ]

    return lax.cond(takes.any(), mixed, lambda: usual)


def _is_counted_loop(step: JaxprEqn) -> bool:
    """Whether a scan is a `fori_loop`: it slices no input and stacks no output."""
    body = step.params["jaxpr"].jaxpr
    pairs: Any = zip([*step.invars, *step.outvars], [*body.invars, *body.outvars], strict=True)
    return all(outer.aval.shape == inner.aval.shape for outer, inner in pairs)


def _counted_loop(step: JaxprEqn, args: list[Any], varies: list[bool], lanes: int) -> list[Array]:
    """Counters stay shared between lanes, so that indexing by one is a slice, not a gather."""
    body, first = step.params["jaxpr"], len(args) - len(step.outvars)
    state_varies = _varying_state(body.jaxpr, varies)

    def spread(state: list[Any]) -> list[Any]:
        everywhere = _in_all_lanes(state, step.outvars, lanes)
        return [a if v else x for x, a, v in zip(state, everywhere, state_varies, strict=True)]

    def advance(_: Array, state: list[Any]) -> list[Any]:
        return spread(_replay(body, [*args[:first], *state], lanes))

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
