"""Runs tasks in fresh processes, one to a core: they compile together, and are timed alone.

A fresh process gives a true first call and peak memory, and one that crashes ends nothing else.
"""

import multiprocessing
import os
import signal
import time
import traceback
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from multiprocessing.connection import Connection, wait
from typing import Any

from benchmarks.sections import TIMED
from benchmarks.tasks import QUIET, Placed, Row, Settings, Tier

# JAX's threads do not survive a fork, so workers come from a server that has only imported it.
_CONTEXT = multiprocessing.get_context("forkserver")
_PRELOADED = ["benchmarks.speed", "jaxdoa.simulation.study", "doa_py.algorithm", "pyroomacoustics"]
_PATIENCE_SECONDS = {Tier.QUICK: 400, Tier.DEFAULT: 400, Tier.SLOW: 3600}
_TASK_ENDED = "ended"

Event = tuple[Placed, Row | None, float]
"""A task, a row of it or None when it has ended, and the seconds since the last event."""


@dataclass
class _Worker:
    process: Any
    slot: int
    left: deque[Placed]
    """The task that it is on, and those after it."""
    is_waiting: bool = False
    began: float = field(default_factory=time.monotonic)

    def stop(self) -> None:
        """End it, and any program that it started."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()


def run_tasks(
    chosen: Sequence[Placed], settings: Settings, workers: int, seconds: float | None = None
) -> Generator[Event, None, None]:
    """What happens, as it happens, until all have ended or time is up."""
    _CONTEXT.set_forkserver_preload(_PRELOADED)
    deadline = None if seconds is None else time.monotonic() + seconds
    # Untimed tasks never pause, so a timed one beside them would wait a long time for quiet.
    for _, phase in groupby(chosen, lambda placed: placed.section in TIMED):
        jobs: dict[Any, list[Placed]] = {}
        for placed in phase:
            jobs.setdefault((placed.section, placed.task.shares or placed.place), []).append(placed)
        yield from _run_jobs(deque(jobs.values()), settings, workers, deadline)


def _run_jobs(
    jobs: deque[list[Placed]], settings: Settings, most: int, deadline: float | None
) -> Iterator[Event]:
    workers: dict[Any, _Worker] = {}
    is_quiet = False
    try:
        while (jobs or workers) and (deadline is None or time.monotonic() < deadline):
            waiting = [pipe for pipe, worker in workers.items() if worker.is_waiting]
            is_quiet = bool(waiting) or (is_quiet and bool(workers))
            if jobs and len(workers) < most and not is_quiet:
                slot = min(set(range(most)) - {worker.slot for worker in workers.values()})
                pipe, worker = _start(jobs.popleft(), slot, settings)
                workers[pipe] = worker
                continue
            if len(waiting) == len(workers):
                workers[waiting[0]].is_waiting = False
                # If it has died, the pipe will say so.
                with suppress(BrokenPipeError):
                    waiting[0].send(QUIET)
            for ready in wait(list(workers), deadline and max(0, deadline - time.monotonic())):
                yield from _receive(ready, workers)
    finally:
        for worker in workers.values():
            worker.stop()


def _start(job: list[Placed], slot: int, settings: Settings) -> tuple[Connection, _Worker]:
    ours, theirs = _CONTEXT.Pipe()
    process = _CONTEXT.Process(target=_work, args=(theirs, job, slot, settings))
    process.start()
    theirs.close()
    return ours, _Worker(process, slot, deque(job))


def _receive(pipe: Any, workers: dict[Any, _Worker]) -> Iterator[Event]:
    worker = workers[pipe]
    try:
        message = pipe.recv()
    except (EOFError, ConnectionResetError):
        worker.process.join(timeout=5)
        workers.pop(pipe).stop()
        code = worker.process.exitcode
        cause = "it took too long" if code == -signal.SIGALRM else f"its process ended with {code}"
        for placed in worker.left:
            yield placed, {"name": placed.task.name, "failed": cause}, 0.0
        return
    if message is QUIET:
        worker.is_waiting = True
    elif message == _TASK_ENDED:
        yield worker.left.popleft(), None, 0.0
    else:
        began, worker.began = worker.began, time.monotonic()
        yield worker.left[0], message, worker.began - began


def _work(pipe: Connection, job: list[Placed], slot: int, settings: Settings) -> None:
    os.setpgid(0, 0)
    if settings.device == "cpu" and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {settings.cores[slot % len(settings.cores)]})
    for _, _, task in job:
        try:
            signal.alarm(_PATIENCE_SECONDS[task.tier])
            _check_device(settings.device)
            for message in task.measure(settings):
                signal.alarm(0)
                pipe.send(message)
                if message is QUIET:
                    pipe.recv()
                signal.alarm(_PATIENCE_SECONDS[task.tier])
        except Exception as error:
            cause, where = f"{type(error).__name__}: {error}", traceback.format_exc()
            pipe.send({"name": task.name, "failed": cause, "details": {"traceback": where}})
        pipe.send(_TASK_ENDED)


def _check_device(device: str) -> None:
    """JAX falls back to the CPU when a GPU cannot be opened."""
    import jax

    if jax.default_backend() != device:
        raise RuntimeError(f"JAX is on the {jax.default_backend()}, and not on the {device}.")
