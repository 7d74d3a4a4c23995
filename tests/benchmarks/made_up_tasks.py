"""Tasks for the runner's tests. Workers must be able to import them."""

import os
import time

from benchmarks.tasks import QUIET


def good(settings):
    yield {"name": "good", "process": os.getpid()}


def raising(settings):
    yield {"name": "before the fault"}
    raise ValueError("no such thing")


def crashing(settings):
    os._exit(3)
    yield


def endless(settings):
    yield {"name": "started", "process": os.getpid()}
    time.sleep(100)


def timed(name, pause, settings):
    """It is busy, and shows it by a file, both while it prepares and while it is timed."""
    flag = settings.scratch / name
    flag.touch()
    time.sleep(pause)
    flag.unlink()
    yield QUIET
    flag.touch()
    time.sleep(0.1)
    busy = [path.name for path in settings.scratch.iterdir()]
    flag.unlink()
    yield {"name": name, "busy": busy}
