"""The simulated scenarios that are measured, and their draws."""

import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from benchmarks.tasks import Settings
from jaxdoa.core.files import replacing
from jaxdoa.simulation import Scenario, draw_trials, load_scenario

MIXTURE = {"law": "mixture", "share": 0.3, "ratio": 30}
BAD_SENSORS = {"amplitude_std": 0.15, "phase_std": 20}

_BATCH_SAMPLES = 2**24
_MOST_TRIALS = 4096
_BLOCKS = 16


def shipped(name: str, snr: float | None = None, **changes: Any) -> Scenario:
    """A shipped scenario at one SNR. In `changes`, a double underscore stands for a dot."""
    dotted = {key.replace("__", "."): value for key, value in changes.items()}
    usual = 0 if name == "long-line" else 5
    return load_scenario(name).replace({"snr": usual if snr is None else snr, **dotted})


def uniform_line(sensors: int, snapshots: int, angles: Sequence[float], **tables: Any) -> Scenario:
    """Sources at 5 dB on a half-wave line, unless `tables` say otherwise."""
    plain = {"array": {"sensors": sensors}, "sources": {"angles": angles, "jitter": 0.5}, "snr": 5}
    return Scenario(num_snapshots=snapshots, **plain | tables)


def draws(scenario: Scenario, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """A batch of snapshots that is larger than a CPU's caches, and the true angles.

    They are kept in a file, for the run's other tasks.
    """
    scenario = scenario.replace({"seed": settings.seed})
    key = hashlib.sha256(scenario.model_dump_json().encode()).hexdigest()
    path = settings.scratch / f"{key}.npz"
    if not path.exists():
        samples = len(scenario.array.build()) * scenario.num_snapshots
        size = min(_MOST_TRIALS, _BATCH_SAMPLES // samples) // _BLOCKS
        # In blocks, so that drawing does not set the peak memory.
        blocks = [jax.device_get(draw_trials(scenario, size, size * i)) for i in range(_BLOCKS)]
        with replacing(path) as scratch:
            np.savez(
                scratch,
                snapshots=np.concatenate([block.snapshots for block in blocks]),
                angles=np.concatenate([block.truth.angles for block in blocks]),
            )
    with np.load(path) as stored:
        return stored["snapshots"], stored["angles"]
