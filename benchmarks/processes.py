"""Whole programs, each in a new process: time from start to exit, and peak memory."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

_LARGE_BATCH = """
import jaxdoa, numpy as np
from jaxdoa.simulation import draw_trials, load_scenario
scenario = load_scenario("sensor-errors").replace({"snr": 5})
parts = [np.asarray(draw_trials(scenario, 5000, 5000 * i).snapshots) for i in range(20)]
snapshots = np.concatenate(parts)
del parts
jaxdoa.estimate(snapshots, scenario.array.build(), "selfcal", 2).angles.block_until_ready()
"""
_LONG_STUDY = """
from jaxdoa.simulation import load_scenario, run_study
changes = {"snr": 5, "trials": 1_000_000, "methods": {"selfcal": {"trusted": [0]}}}
run_study(load_scenario("sensor-errors").replace(changes))
"""
_SEA_TRIAL = """
from jaxdoa.simulation import sea_trial
sea_trial.write_sea_trial(sea_trial.simulate_sea_trial(0, {seconds}), ".")
"""
_MICROPHONES = """
import numpy as np, soundfile
rng = np.random.default_rng(0)
np.savetxt("geometry.csv", np.arange(32) * 343 / 12000, header="x", comments="")
with soundfile.SoundFile("recording.wav", "w", 48000, 32, "PCM_24") as file:
    for _ in range({seconds}):
        source = rng.standard_normal(48000)
        heard = np.stack([np.roll(source, -2 * n) for n in range(32)], axis=1)
        file.write(0.05 * (heard + rng.standard_normal(heard.shape)))
"""
_AT_SEA, _IN_AIR = "--speed 1500 --band 60 90 --frame 6", "--speed 343 --band 500 4000"
_TRACKED = [
    ("990 s of the sea trial", _SEA_TRIAL, 990, _AT_SEA, "9.9 s"),
    ("99 s of the sea trial", _SEA_TRIAL, 99, _AT_SEA, ""),
    ("300 s of 32 channels, 24-bit, 48 kHz", _MICROPHONES, 300, _IN_AIR, "15 s"),
    ("30 s of 32 channels, 24-bit, 48 kHz", _MICROPHONES, 30, _IN_AIR, ""),
]


def programs() -> Iterator[tuple[str, list[str], str]]:
    """Each one's name, arguments to Python, and target."""
    yield "100,000 trials of selfcal in one call", ["-c", _LARGE_BATCH], "1500 MB"
    yield "a study of 1,000,000 trials of selfcal", ["-c", _LONG_STUDY], "1500 MB"
    yield "jaxdoa demo", ["-m", "jaxdoa", "demo"], ""
    figure = ["-m", "jaxdoa", "papers", "--only", "paper1/figure5", "--methods", "selfcal"]
    yield "paper 1's figure 5: selfcal and its bound", figure, "30 s"
    yield "all the figures of both papers", ["-m", "jaxdoa", "papers"], "1200 s"
    if "JAXDOA_DATA" in os.environ:
        elba = Path(os.environ["JAXDOA_DATA"], "elba").resolve()
        files = [str(elba / "A2601_1_5.mat"), "--array", str(elba / "geometry.csv")]
        options = "--sample-rate 1000 --speed 1515 --band 163 177 --num-sources 3"
        locate = ["-m", "jaxdoa", "locate", *files, *options.split()]
        yield "jaxdoa locate on the Elba recording", locate, "8 s"
        yield "jaxdoa locate, repeated", locate, "2 s"


def run(only: str, seed: int) -> Iterator[dict[str, Any]]:
    """The programs may use every core, and none finds its own compiled code but a repeat."""
    with TemporaryDirectory() as folder:
        for name, arguments, target in programs():
            if only in name:
                yield {"program": name, **_measure(arguments, folder), "target": target}
    for name, write, seconds, options, target in _TRACKED:
        if only in (name := f"jaxdoa track, {name}"):
            with TemporaryDirectory() as folder:
                _measure(["-c", write.format(seconds=seconds)], folder)
                track = f"-m jaxdoa track recording.wav --array geometry.csv {options}".split()
                yield {"program": name, **_measure(track, folder), "target": target}


def _measure(arguments: list[str], folder: str) -> dict[str, float]:
    began = time.perf_counter()
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": folder}
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(process.pid, range(os.cpu_count() or 1))
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"This failed: python {' '.join(arguments)}")
    # ru_maxrss is in bytes on macOS, and in kilobytes elsewhere.
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return {"seconds": time.perf_counter() - began, "peak MB": megabytes}
