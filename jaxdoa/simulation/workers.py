"""Independent jobs in several processes, because JAX keeps only about one core busy."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import Any, TypeVar

import jax

Item = TypeVar("Item")
Result = TypeVar("Result")

_INHERITED_SETTINGS = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs")


def default_workers() -> int:
    """One for each core that this process may use. An accelerator is not shared."""
    if jax.default_backend() != "cpu":
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_workers(
    function: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> Iterator[Result]:
    """`function` of each item, started in order and yielded as they end.

    A single worker is this process. After an error, the jobs already handed out are finished.
    """
    if workers == 1:
        yield from map(function, items)
        return
    settings = {name: getattr(jax.config, name) for name in _INHERITED_SETTINGS}
    # JAX's threads do not survive a fork.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start, (settings,))
    try:
        for future in as_completed([pool.submit(function, item) for item in items]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _start(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    # Ctrl-C should end the worker, where by default it would only move on to the next job.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """An orphan would keep its study's checkpoint locked against the run that resumes it."""
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)
