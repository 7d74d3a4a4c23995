"""Traces a function of one trial, and evaluates it again with a rule for each operation."""

import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal

from jaxdoa.core.execution.lanes import flow
from jaxdoa.core.execution.lanes.layout import at, in_all_lanes, is_varying, lane_axis
from jaxdoa.core.execution.lanes.storing import stored
from jaxdoa.core.execution.lanes.sums import LONGEST_FUSED_SUM, add_up, product

_ELEMENTWISE = {
    *("add", "sub", "mul", "div", "rem", "pow", "max", "min", "atan2", "complex"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "select_n", "clamp"),
}
# These name axes by counting from the front, so an extra last axis does not disturb them.
_AXES_FROM_FRONT = {"concatenate", "stack", "squeeze", "split"}

_FIRST_UNKNOWN_JAX = (0, 13)

_is_tracing = ContextVar("is_tracing", default=False)


def vmap_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """Map `function` over the last axis of all its arguments, and put that axis last in results."""
    if not is_enabled():
        return jax.vmap(function, -1, -1)

    def mapped(*args: Any) -> Any:
        leaves = jax.tree.leaves(args)
        active = np.ones(leaves[0].shape[-1], bool)
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), args)
        context = copy_context()
        context.run(_is_tracing.set, True)
        traced, shapes = context.run(jax.make_jaxpr(function, return_shape=True), *one)
        given, returned = traced.jaxpr.invars, traced.jaxpr.outvars
        leaves = [jnp.moveaxis(x, -1, lane_axis(v)) for x, v in zip(leaves, given, strict=True)]
        results = in_all_lanes(_replay(traced, leaves, active), returned, active)
        results = [
            jnp.moveaxis(x, lane_axis(v), -1) for x, v in zip(results, returned, strict=True)
        ]
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return mapped


def is_enabled() -> bool:
    """`JAXDOA_LANES=0` turns the replay off, as does a JAX that it was not tested on."""
    return os.environ.get("JAXDOA_LANES") != "0" and jax.__version_info__ < _FIRST_UNKNOWN_JAX


def is_in_lanes() -> bool:
    """Whether the code that is being traced will run in lanes, where other routines are faster."""
    return _is_tracing.get()


def alone(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which lanes will run in turn: for work that is large, or that few lanes need."""

    @jax.jit
    def lane_by_lane(*args: Any) -> Any:
        return function(*args)

    return lane_by_lane if is_in_lanes() else function


def _replay(traced: Any, args: Sequence[Any], active: Any) -> list[Any]:
    """Evaluate a jaxpr. A value with one axis more than its variable differs between lanes."""
    jaxpr = traced.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *args], strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [v.val if isinstance(v, Literal) else known[v] for v in variables]

    for step in jaxpr.eqns:
        results = _apply(step, read(step.invars), active)
        results = results if step.primitive.multiple_results else [results]
        known.update(zip(step.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _apply(step: JaxprEqn, args: list[Any], active: Any) -> Any:
    name, params = step.primitive.name, step.params
    bind = partial(step.primitive.bind, **step.primitive.get_bind_params(params))
    varies = [is_varying(x, v) for x, v in zip(args, step.invars, strict=True)]
    if not any(varies):
        return bind(*args)
    shape = (*(step.outvars[0].aval.shape if step.outvars else ()), len(active))  # type: ignore[attr-defined]
    in_axes = [lane_axis(v) if flag else None for v, flag in zip(step.invars, varies, strict=True)]
    out_axes = list(map(lane_axis, step.outvars))
    match name:
        case "jit" if params["name"] == "stored":
            return [stored(*args)]
        case "jit" if params["name"] == "lane_by_lane":
            return flow.lane_by_lane(step, args, in_axes, active)
        case "jit":
            return _replay(params["jaxpr"], args, active)
        case "while":
            return flow.while_loop(_replay, step, args, active)
        case "cond" if len(params["branches"]) == 2:
            return flow.branch(_replay, step, args, active)
        case "scan" if flow.is_counted_loop(step):
            return flow.counted_loop(_replay, step, args, varies, active)
        case _ if 0 in (*map(lane_axis, step.invars), *out_axes):
            pass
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
                    return product(args[0], args[1], left_axis, right_axis)
        case "reduce_sum" if jnp.iscomplexobj(args[0]) and len(params["axes"]) == 1:
            (axis,) = params["axes"]
            if args[0].shape[axis] > LONGEST_FUSED_SUM:
                return add_up(lambda k: at(args[0], k, axis), args[0].shape[axis])
        case _ if name in _ELEMENTWISE:
            operands = in_all_lanes(args, step.invars, active)
            return bind(*(jnp.broadcast_to(x, shape) for x in operands))
        case _ if name in _AXES_FROM_FRONT:
            return bind(*in_all_lanes(args, step.invars, active))
    return jax.vmap(bind, in_axes, out_axes if step.primitive.multiple_results else out_axes[0])(
        *args
    )
