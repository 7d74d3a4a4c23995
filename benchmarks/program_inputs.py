"""Inputs of the whole programs. Each function writes one, and gives the arguments to Python."""

import os
import shutil
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.tasks import Settings
from benchmarks.workloads import draws, shipped
from jaxdoa.simulation import sea_trial

_FILES = "recording.wav --array geometry.csv"
_ESTIMATE = """
import jaxdoa, numpy as np
array = jaxdoa.SensorArray.uniform_line(10)
print(jaxdoa.estimate(np.load("snapshots.npy"), array, num_sources=2{options}).angles)
"""
_STUDY = """
num_snapshots = 30
snr = 5
array = { sensors = 10 }
sources = { angles = [110, 120], jitter = 0.5 }
errors = { amplitude_std = 0.15, phase_std = 20, trusted = [0] }
methods.selfcal = { trusted = [0] }
"""


def command(words: str, *_: object) -> list[str]:
    """A command that needs no input."""
    return ["-m", "jaxdoa", *words.split()]


def first_answer(folder: Path, settings: Settings) -> list[str]:
    """One trial, by the default method."""
    np.save(folder / "snapshots.npy", draws(shipped("sensor-errors"), settings)[0][0])
    return ["-c", _ESTIMATE.format(options="")]


def large_batch(folder: Path, settings: Settings) -> list[str]:
    trials = draws(shipped("sensor-errors"), settings)[0]
    np.save(folder / "snapshots.npy", trials[np.arange(settings.scaled(100_000)) % len(trials)])
    return ["-c", _ESTIMATE.format(options=', method="selfcal"')]


def study(trials: int, folder: Path, settings: Settings) -> list[str]:
    (folder / "study.toml").write_text(_STUDY)
    return command(f"study study.toml --output results.nc --trials {trials} --seed {settings.seed}")


def at_sea(words: str, seconds: int, folder: Path, settings: Settings) -> list[str]:
    sea_trial.write_sea_trial(sea_trial.simulate_sea_trial(settings.seed, seconds), folder)
    frame = "" if "locate" in words else "--frame 6"
    return command(f"{words} {_FILES} --speed 1500 --band 60 90 {frame}")


def inspected(folder: Path, settings: Settings) -> list[str]:
    sea_trial.write_sea_trial(sea_trial.simulate_sea_trial(settings.seed, 100), folder)
    return command(f"inspect {_FILES}")


def many_recordings(folder: Path, settings: Settings) -> list[str]:
    arguments = at_sea("each locate", 60, folder, settings)
    copies = [shutil.copy(folder / "recording.wav", folder / f"copy{n}.wav") for n in range(7)]
    return arguments + list(map(str, copies))


def in_air(seconds: int, folder: Path, settings: Settings) -> list[str]:
    """White noise from 60°, as loud as each microphone's own."""
    random = np.random.default_rng(settings.seed)
    np.savetxt(folder / "geometry.csv", np.arange(32) * 343 / 12000, header="x", comments="")
    with soundfile.SoundFile(folder / "recording.wav", "w", 48000, 32, "PCM_24") as file:
        for _ in range(seconds):
            source = random.standard_normal(48000, np.float32)
            heard = np.stack([np.roll(source, -2 * n) for n in range(32)], axis=1)
            file.write(0.05 * (heard + random.standard_normal(heard.shape, np.float32)))
    return command(f"track {_FILES} --speed 343 --band 500 4000")


def elba(*_: object) -> list[str]:
    folder = Path(os.environ["JAXDOA_DATA"], "elba").resolve()
    options = "--sample-rate 1000 --speed 1515 --band 163 177 --num-sources 3 --json"
    files = [str(folder / "A2601_1_5.mat"), "--array", str(folder / "geometry.csv")]
    return command(f"locate {options}") + files
