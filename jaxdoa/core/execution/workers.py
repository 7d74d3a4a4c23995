"""Independent jobs: in this process, in several, or on a cluster.

Sharding spreads one compiled program. These spread the rest too: compiling, reading and drawing.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import jax

from jaxdoa.core.errors import InputError, is_integer
from jaxdoa.core.execution.cluster import connect, map_on_cluster
from jaxdoa.core.execution.devices import Device, count_cores, is_on_cpu, on_device
from jaxdoa.core.execution.traces import heal_damaged_programs, keep_traces, traces_folder
from jaxdoa.core.version import __version__

Item = TypeVar("Item")
Result = TypeVar("Result")
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
"""Like the built-in `map`, except that several local processes give results as they end."""

_INHERITED_SETTINGS = (
    "jax_compilation_cache_dir",
    "jax_persistent_cache_min_compile_time_secs",
    "jax_default_device",
)


@contextmanager
def open_workers(scheduler: Any = None, device: Device = None, workers: int = 1) -> Iterator[Map]:
    """A `map` that runs on `device`: in `workers` local processes, or on a Dask cluster."""
    if scheduler is None:
        with on_device(device):
            yield partial(map_in_workers, workers=workers)
        return
    if isinstance(device, jax.Device):
        raise InputError("A cluster's workers have their own devices: name a kind, such as 'gpu'.")
    with connect(scheduler) as client:
        yield lambda function, items: map_on_cluster(
            client, partial(_run_remotely, __version__, device, function), items
        )


def _run_remotely(
    expected: str, device: Device, function: Callable[[Item], Result], item: Item
) -> Result:
    if expected != __version__:
        raise InputError(f"A worker has jaxdoa {__version__}, not {expected}. Install the same.")
    with on_device(device):
        return function(item)


def default_workers() -> int:
    """One for each core that this process may use. An accelerator is not shared."""
    return count_cores() if is_on_cpu() else 1


def require_workers(workers: Any) -> None:
    if not is_integer(workers) or workers < 1:
        raise InputError(f"workers must be a whole number, 1 or more, not {workers!r}.")


def map_in_workers(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """`function` of each item, started in order and yielded as they end.

    A single worker is this process. After an error, the jobs already handed out are finished.
    """
    if workers == 1:
        yield from map(function, items)
        return
    settings = {name: getattr(jax.config, name) for name in _INHERITED_SETTINGS}
    # A device cannot be sent to another process, but its kind can.
    settings = {name: getattr(x, "platform", x) for name, x in settings.items()}
    # JAX's threads do not survive a fork.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, context, _start, (settings, traces_folder()))
    try:
        for future in as_completed([pool.submit(function, item) for item in items]):
            yield future.result()
    except BrokenExecutor as error:
        raise InputError("A worker process was ended: is the machine out of memory?") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start(settings: dict[str, Any], traces: Path | None) -> None:
    keep_traces(traces)
    heal_damaged_programs()
    for name, value in settings.items():
        jax.config.update(name, value)
    # Ctrl-C should end the worker, where by default it would only move on to the next job.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """An orphan would keep its study's checkpoint locked against the run that resumes it."""
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)
