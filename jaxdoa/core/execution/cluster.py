"""Independent jobs on the workers of a Dask cluster."""

import operator
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import islice
from typing import Any
from uuid import uuid4

from jaxdoa.core.errors import InputError

_CONNECT_SECONDS = 4
# Enough for any cluster to stay busy, and few enough for its scheduler's memory.
_MOST_JOBS_UNDER_WAY = 4096


@contextmanager
def connect(scheduler: Any) -> Iterator[Any]:
    """The caller's `distributed.Client`, left open, or a new one for a scheduler's address."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError(
            "A cluster needs Dask, which is not installed. It comes with jaxdoa's 'dask' extra, "
            "or with: pip install 'dask[distributed]'"
        ) from error
    if isinstance(scheduler, Client):
        if scheduler.status != "running":
            raise InputError(f"The Dask client is {scheduler.status}.")
        yield scheduler
        return
    # Without an address, Dask would start a cluster of its own.
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputError(
            f"The scheduler must be a Dask client or an address such as tcp://host:8786, "
            f"not {scheduler!r}."
        )
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with client:
        yield client


def map_on_cluster(client: Any, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator:
    """`function` of each item, in order. The jobs of a worker that is lost run again elsewhere."""
    from distributed import KilledWorker, as_completed

    name, waiting = f"jaxdoa-{uuid4().hex}", enumerate(items)
    under_way, turn = as_completed(loop=client.loop), 0
    early: dict[int, Any] = {}
    # Each worker fetches it once. Unlike scattered data, a task's result outlives its worker.
    shared = client.submit(lambda: function, key=f"function-{name}")

    def submit(count: int) -> None:
        for index, item in islice(waiting, count):
            key = (name, index)
            under_way.add(client.submit(operator.call, shared, item, key=key, priority=-index))

    try:
        submit(_MOST_JOBS_UNDER_WAY)
        for ended in under_way.batches():
            early |= {job.key[1]: x for job, x in zip(ended, client.gather(ended), strict=True)}
            submit(len(ended))
            while turn in early:
                yield early.pop(turn)
                turn += 1
    except KilledWorker as error:
        raise InputError(f"A job ended several workers: are they out of memory? {error}") from error
    except CancelledError as error:
        raise InputError(f"The Dask scheduler was lost, or cancelled the work: {error}") from error
    finally:
        if client.status == "running":
            client.cancel(shared)
