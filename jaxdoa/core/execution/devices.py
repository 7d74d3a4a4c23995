"""Which devices the work runs on, and how trials are shared among them."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jaxlib.version
from jax.sharding import Mesh, NamedSharding

from jaxdoa.core.errors import InputError, unknown_name

Device = Any
"""A `jax.Device`, or "cpu", "gpu" or "tpu" for all of that kind. None leaves the choice to JAX."""

TRIALS = "trials"
"""The axis of the mesh."""

THREADS_PER_CPU_DEVICE = 4
"""Before 0.11.2, JAX deadlocks if every thread of its pool waits on a batched LAPACK call."""

_CAN_DEADLOCK = jaxlib.version.__version_info__ < (0, 11, 2)
_MOST_POOL_THREADS = 256
_KINDS = ("cpu", "gpu", "tpu")
# For an accelerator that does not report its memory.
_ASSUMED_MEMORY_BYTES = 2**33


@contextmanager
def on_device(device: Device) -> Iterator[None]:
    """Run the block on one `jax.Device`, or on all local ones of a kind: "cpu", "gpu" or "tpu".

    A kind that is missing raises `InputError`, and None changes nothing.
    """
    if device is not None and not isinstance(device, jax.Device):
        if device not in _KINDS:
            raise unknown_name("device", device, _KINDS)
        try:
            jax.local_devices(backend=device)
        except RuntimeError as error:
            advice = " An NVIDIA card needs jaxdoa's 'cuda' extra." if device == "gpu" else ""
            raise InputError(f"JAX finds no {device.upper()}.{advice} It said: {error}") from error
    with jax.default_device(_chosen() if device is None else device):
        yield


def _chosen() -> Device:
    return jax.config.jax_default_device  # type: ignore[attr-defined]


def local_devices() -> list[Any]:
    """The devices of this process that work is spread over."""
    chosen = _chosen()
    found = [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)
    # Within the caller's own mesh, JAX allows no other.
    found = found if jax.sharding.get_abstract_mesh().empty else found[:1]
    if len(found) == 1 or found[0].platform != "cpu" or not _CAN_DEADLOCK:
        return found
    threads = min(int(os.environ.get("PJRT_NPROC", count_cores())), _MOST_POOL_THREADS)
    safe = found[: max(1, threads // THREADS_PER_CPU_DEVICE)]
    if safe != found:
        warnings.warn(
            f"Using {len(safe)} of {len(found)} CPU devices, since with more this JAX can hang. "
            f"Upgrade it to 0.11.2, or set PJRT_NPROC={THREADS_PER_CPU_DEVICE * len(found)}.",
            stacklevel=1,
        )
    return safe


def stays_in_place(batch: Any) -> bool:
    """Whether it is solved where it lies: a JAX array is, unless it is free to be spread."""
    if isinstance(batch, jax.core.Tracer):
        return True
    return isinstance(batch, jax.Array) and (batch.committed or len(local_devices()) == 1)


def is_on_cpu() -> bool:
    chosen = _chosen() or jax.default_backend()
    return getattr(chosen, "platform", chosen) == "cpu"


def count_cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_bytes() -> int:
    """What JAX may use of the smallest accelerator. It is the limit, so it never varies."""
    stats = [device.memory_stats() or {} for device in local_devices()]
    return min(stat.get("bytes_limit", _ASSUMED_MEMORY_BYTES) for stat in stats)


def by_trial() -> NamedSharding:
    """The first axis, shared among the local devices."""
    return NamedSharding(Mesh(local_devices(), (TRIALS,)), jax.P(TRIALS))


def on_each_device(function: Callable[..., Any], mesh: Any, *whole: bool) -> Callable[..., Any]:
    """`function` of each device's share of the first axis, with no word between the devices.

    `whole` marks each argument that every device needs all of.
    """
    split = jax.P(mesh.axis_names)
    specs = tuple(jax.P() if is_whole else split for is_whole in whole)
    # With the check, a solver's loops would have to say which of their values vary by device.
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
