"""Whole programs, each in a new process on every core: time from start to exit, and peak memory."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import program_inputs as inputs
from benchmarks.stopwatch import Timed, run_python
from benchmarks.tasks import QUIET, Row, Rows, Settings, Task, Tier, at_least, at_most

Arguments = Callable[[Path, Settings], list[str]]
"""It writes a program's input in a folder, and gives the arguments to Python."""

_MOST_MEGABYTES = 1500
_FIRST_SECONDS, _REPEAT_SECONDS = 8, 2
_SAME_MEMORY = 1.15
_LEAST_GAIN_OF_TWO_CORES = 1.7
_FEW_TRIALS, _MANY_TRIALS, _CHUNK = 32_768, 262_144, 8192


def tasks() -> Iterator[Task]:
    def program(name: str, build: Arguments, limit: float | None = None) -> Task:
        return Task(name, partial(_once, name, build, limit))

    def command(words: str, limit: float | None = None) -> Task:
        return program(f"jaxdoa {words}", partial(inputs.command, words), limit)

    first = program("a first answer from Python", inputs.first_answer, _FIRST_SECONDS)
    yield first._replace(tier=Tier.QUICK)
    locates: dict[str, Arguments] = {
        "jaxdoa locate, 60 s of the sea trial": partial(inputs.at_sea, "locate --json", 60)
    }
    if "JAXDOA_DATA" in os.environ:
        locates["jaxdoa locate, the Elba recording"] = inputs.elba
    for name, build in locates.items():
        yield Task(name, partial(_repeated, name, build))
    recordings: list[tuple[str, Callable, int, int]] = [
        ("jaxdoa track, {} s of the sea trial", partial(inputs.at_sea, "track"), 990, 100),
        ("jaxdoa track, {} s of 32 channels, 24-bit, 48 kHz", inputs.in_air, 300, 20),
    ]
    for name, make, length, pace in recordings:
        yield Task(name.format(length), partial(_lengths, name, make, length, pace))
    yield program(
        "jaxdoa calibrate, 100 s of the sea trial", partial(inputs.at_sea, "calibrate", 100)
    )
    yield program("jaxdoa inspect, 100 s of the sea trial", inputs.inspected)
    yield program("jaxdoa each, 8 recordings of 60 s", inputs.many_recordings)
    yield command("simulate-trial trial --duration 100")
    yield command("demo")
    yield command("bound sensor-errors")
    yield command("design design-line")
    yield command("papers --only paper1/figure5 --methods selfcal", 30)
    yield Task("jaxdoa study, two cores against one", _two_cores)
    yield program("100,000 trials of selfcal in one call", inputs.large_batch)
    million = program("jaxdoa study, 1,000,000 trials", partial(inputs.study, 1_000_000))
    yield from (task._replace(tier=Tier.SLOW) for task in (million, command("papers", 1200)))


@contextmanager
def _folder(settings: Settings) -> Iterator[Path]:
    with TemporaryDirectory(dir=settings.scratch) as folder:
        yield Path(folder)


def _row(name: str, timed: Timed, limit: float | None = None) -> Row:
    """Every program has the same limit on memory."""
    return {
        "name": name,
        "seconds": timed.seconds,
        "peak MB": timed.megabytes,
        "ratio": None,
        "target": (f"{limit:g} s, " if limit else "") + f"{_MOST_MEGABYTES} MB",
        "holds": timed.megabytes < _MOST_MEGABYTES and (limit is None or timed.seconds <= limit),
    }


def _once(name: str, build: Arguments, limit: float | None, settings: Settings) -> Rows:
    with _folder(settings) as folder:
        arguments = build(folder, settings)
        yield QUIET
        yield _row(name, run_python(arguments, folder, settings.cores), limit)


def _repeated(name: str, build: Arguments, settings: Settings) -> Rows:
    """The second run finds the first one's compiled code."""
    with _folder(settings) as folder:
        arguments = build(folder, settings)
        yield QUIET
        for label, limit in [(name, _FIRST_SECONDS), (f"{name}, repeated", _REPEAT_SECONDS)]:
            timed = run_python(arguments, folder, settings.cores)
            angles = [source["angle"] for source in json.loads(timed.output)["sources"]]
            yield _row(label, timed, limit) | {"details": {"angles": angles}}


def _lengths(name: str, make: Callable, length: int, pace: float, settings: Settings) -> Rows:
    """A recording, which should go at `pace` times real time, and one a tenth as long."""
    length = 10 * settings.scaled(length // 10, least=6)
    with _folder(settings) as one, _folder(settings) as other:
        prepared = make(length, one, settings), make(length // 10, other, settings)
        # Writing them out would otherwise go on beside the timed runs.
        os.sync()
        yield QUIET
        long, short = map(partial(run_python, cores=settings.cores), prepared, (one, other))
    yield _row(name.format(length), long, length / pace)
    yield _row(name.format(length // 10), short)
    for quantity, ratio, target in [
        ("time", long.seconds / short.seconds, 10),
        ("memory", long.megabytes / short.megabytes, _SAME_MEMORY),
    ]:
        label = f"{name.format(f'{length} against {length // 10}')}: {quantity}"
        yield {"name": label, "ratio": ratio} | at_most(ratio, target)


def _two_cores(settings: Settings) -> Rows:
    """A long study's time less a short one's, so that starting and compiling are left out."""
    name = "jaxdoa study, two cores against one"
    if len(settings.cores) < 2 or not hasattr(os, "sched_setaffinity"):
        yield {"name": name, "skipped": "it needs two cores, and a way to confine a process"}
        return
    few, many = settings.scaled(_FEW_TRIALS, 4 * _CHUNK), settings.scaled(_MANY_TRIALS, 16 * _CHUNK)
    choices = {"one core": settings.cores[:1], "two cores": settings.cores[:2]}
    with _folder(settings) as folder:

        def study(trials: int, cores: Sequence[int]) -> Timed:
            arguments = [
                *inputs.study(trials, folder, settings),
                f"--chunk-size={_CHUNK * len(cores)}",
            ]
            for earlier in folder.glob("results.*"):
                earlier.unlink()
            return run_python(arguments, folder, cores)

        for cores in choices.values():
            study(few, cores)
        yield QUIET
        extra = []
        for label, cores in choices.items():
            short, long = study(few, cores), study(many, cores)
            extra.append(long.seconds - short.seconds)
            row = _row(f"jaxdoa study, {many:,} trials, {label}, repeated", long)
            yield row | {"details": {"trials": few, "seconds": short.seconds}}
    ratio = extra[0] / extra[1]
    yield {"name": name, "ratio": ratio} | at_least(ratio, _LEAST_GAIN_OF_TWO_CORES)
