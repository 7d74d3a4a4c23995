"""`jax.jit` with the CPU compiler's settings that suit the solvers. No other program is touched."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

from jaxdoa.core.execution.devices import count_cores
from jaxdoa.core.execution.traces import traced_once

_SETTINGS: dict[str, Any] = {
    # XLA uses half of an AVX-512 register unless it is asked. Other processors ignore this.
    "xla_cpu_prefer_vector_width": 512,
    # Each part has a fixed cost, and by default there are 32 on any machine.
    "xla_cpu_parallel_codegen_split_count": min(2 * count_cores(), 32),
}
# The older code generator compiles in half the time, and is as fast on all but batches.
# JAX 0.11 has no such option.
_FOR_ONE_TRIAL = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}

with jax.ensure_compile_time_eval():
    _OUTERMOST = get_opaque_trace_state()


def is_transforming() -> bool:
    """Whether this is inside a `jit`, `vmap` or `grad`, where the host cannot read results."""
    return get_opaque_trace_state() != _OUTERMOST


def tuned_jits(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`function`, whose first argument is static, compiled for one trial and for a batch."""
    inner = jax.jit(function, static_argnums=0)

    def tuned(options: dict[str, Any]) -> Callable[..., Any]:
        """JAX takes settings only for the outermost program."""
        reusing = wraps(function)(lambda *args: traced_once(function, *args))
        outermost = jax.jit(reusing, static_argnums=0, compiler_options=options)
        return lambda *args: (inner if is_transforming() else outermost)(*args)

    return tuned(_SETTINGS | _FOR_ONE_TRIAL), tuned(_SETTINGS)
