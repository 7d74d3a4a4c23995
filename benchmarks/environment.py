"""What the workers, and the programs that they start, inherit from the command."""

import os

import jax

from benchmarks.stopwatch import ONE_THREAD
from benchmarks.tasks import ROOT
from jaxdoa import InputError
from jaxdoa.core.execution.devices import count_cores


def open_device(device: str) -> str:
    """Choose "cpu" or "gpu" for the workers, with no compiled code kept, and give its kind."""
    os.environ.update(ONE_THREAD, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    if device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
        return device
    try:
        return jax.devices(device)[0].device_kind
    except RuntimeError:
        raise InputError(
            'JAX finds no GPU, so nothing was run. For an NVIDIA one, `pip install -e ".[cuda]"`. '
            "To try this command on the CPU, add --rehearse."
        ) from None


def cores() -> tuple[int, ...]:
    """The numbers of those that this process may use."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return tuple(sorted(os.sched_getaffinity(0)) if has_affinity else range(count_cores()))


def share_checkout() -> None:
    """Let a program in any folder import this checkout, whether or not pip has installed it."""
    paths = ROOT, os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
