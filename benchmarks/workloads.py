"""The simulated scenarios that are measured."""

from typing import Any

from jaxdoa.simulation import Scenario, load_scenario


def shipped(name: str, snr: float, **changes: Any) -> Scenario:
    """A shipped scenario at one SNR. In `changes`, a double underscore stands for a dot."""
    dotted = {key.replace("__", "."): value for key, value in changes.items()}
    return load_scenario(name).replace({"snr": snr, **dotted})


def uniform_line(sensors: int, snapshots: int, angles: list[float], **tables: Any) -> Scenario:
    """Sources at 5 dB on a half-wave line, unless `tables` say otherwise."""
    plain = {"array": {"sensors": sensors}, "sources": {"angles": angles, "jitter": 0.5}, "snr": 5}
    return Scenario(num_snapshots=snapshots, **plain | tables)


MIXTURE = {"law": "mixture", "share": 0.3, "ratio": 30}
BAD_SENSORS = {"amplitude_std": 0.15, "phase_std": 20}
