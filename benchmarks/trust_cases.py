"""The scenarios in which the default method is tried, and what it must reach in them.

Most have 10 sensors and 30 or 100 snapshots, so that they share compiled programs.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import BAD_SENSORS, MIXTURE, shipped, uniform_line
from jaxdoa.simulation import Scenario

COUNTING = {"method": "auto", "num_sources": "unknown"}

Range = tuple[float | None, float | None]
_RIGHT_COUNT: Range = (0.95, None)
_COVERS: Range = (0.92, 0.98)
_FEW_FALSE_ALARMS: Range = (None, 0.02)
_IN_BRIEF = dict.fromkeys(("count_rate", "false_alarm_rate", "miss_rate", "rmse", "coverage"))
_INTERVALS = dict.fromkeys(("coverage", "gain_coverage", "phase_coverage"))
_TRUSTING = {"trusted": [0]}
_CRITERIA = ("aic", "mdl")
_IMPULSES = {f"noise__{key}": value for key, value in MIXTURE.items()}
_FIELDS = {
    "spherically isotropic": {"kind": "spherical"},
    "cylindrically isotropic": {"kind": "cylindrical"},
    "directional, spread 30°": {"kind": "directional", "angle": 60, "spread": 30},
    "directional, spread 15°": {"kind": "directional", "angle": 60, "spread": 15},
}
_RECORDINGS: dict[str, dict[str, Any]] = {
    "snapping shrimp": {
        "file": "HB-ship-AMSNP.wav",
        "band": [1000, 2400],
        "start": 4.6,
        "duration": 1.3,
    },
    "a building site": {"file": "outdoor_noise_m6.wav", "band": [1000, 3000]},
}


class Case(NamedTuple):
    name: str
    scenario: Scenario
    scores: Mapping[str, Range | None]
    """Each with the range that it must lie in, if any."""
    call: dict[str, Any] = COUNTING
    rivals: tuple[dict[str, Any], ...] = ()
    """If there are any, the best one's score sets the target."""
    rivals_scenario: Scenario | None = None
    """Where the rivals run, if not in `scenario`."""
    criteria: tuple[str, ...] = ()
    """Other ways to count the sources in the same draws."""


def cases() -> Iterator[Case]:
    yield from _against_specialists()
    yield from _counts_and_intervals()
    yield from _noise_alone()
    yield from _hard_sources()
    yield from _other_arrays()


def _against_specialists() -> Iterator[Case]:
    in_white_noise = ("root-music", "ml", "sbl")
    for name, rivals, options in [
        ("close-sources", in_white_noise, {}),
        ("sensor-errors", ("selfcal",), _TRUSTING),
        ("impulsive-noise", ("robust",), {}),
        ("long-line", in_white_noise, {}),
    ]:
        auto, *others = ({"method": method, **options} for method in ("auto", *rivals))
        for snr in (5, 20):
            title = f"{name}, {snr} dB, count given"
            yield Case(title, shipped(name, snr), {"rmse": None}, auto, tuple(others))
    # These impulses hide a signal as well as Gaussian noise of 1.62 times their background.
    yield Case(
        "sensor-errors in impulses, 200 snapshots, count given",
        shipped("sensor-errors", 5, num_snapshots=200, **_IMPULSES),
        {"rmse_ramp_out": None},
        {"method": "auto", **_TRUSTING},
        ({"method": "selfcal", **_TRUSTING},),
        shipped("sensor-errors", 5 - 10 * np.log10(1.62), num_snapshots=200),
    )


def _counts_and_intervals() -> Iterator[Case]:
    for name in ("close-sources", "sensor-errors", "impulsive-noise"):
        # Fixed phase errors have one ramp, so an interval would cover always or never.
        intervals = {} if name == "sensor-errors" else {"coverage": _COVERS}
        scores = {"count_rate": _RIGHT_COUNT} | intervals
        yield Case(f"{name}, 5 dB", shipped(name, 5), scores, criteria=_CRITERIA)
    for spread in (10, 30):
        title = f"sensor-errors, phases drawn with σ = {spread}°"
        drawn = shipped("sensor-errors", 5, errors__phases=None, errors__phase_std=spread)
        yield Case(title, drawn.replace({"errors.trusted": []}), _INTERVALS | {"coverage": _COVERS})
        yield Case(f"{title}, by selfcal", drawn, _INTERVALS, {"method": "selfcal", **_TRUSTING})
    impulsive = shipped("impulsive-noise", 5)
    yield Case("impulsive-noise, by robust", impulsive, {"coverage": None}, {"method": "robust"})


def _noise_alone() -> Iterator[Case]:
    def alone(title: str, scenario: Scenario, target: Range | None = None) -> Case:
        silent = scenario.replace({"sources.angles": [], "methods": []})
        return Case(
            f"noise alone, {title}", silent, {"false_alarm_rate": target}, criteria=_CRITERIA
        )

    for title, scenario in {
        "white": shipped("close-sources", 5),
        "unequal": shipped("sensor-errors", 5),
        "impulsive": shipped("impulsive-noise", 5),
        "unequal and impulsive, 30 snapshots": shipped("sensor-errors", 5, **_IMPULSES),
    }.items():
        yield alone(title, scenario, _FEW_FALSE_ALARMS)
    # Half a wavelength apart, sensors on a line share none of a spherical field.
    dense = {"sensors": 10, "spacing": 0.3}
    for title, field in _FIELDS.items():
        yield alone(title, _ten([], array=dense, noise={"field": field}))
        source = _ten([110], array=dense, noise={"field": field})
        yield Case(f"one source in noise, {title}", source, _IN_BRIEF)
    for title, part in _RECORDINGS.items():
        yield alone(title, shipped("close-sources", 5, noise={"law": "recorded", **part}))


def _hard_sources() -> Iterator[Case]:
    coherent = _ten([110, 120], snr=10, outlier_degrees=1).replace({"sources.correlation": 1})
    # The waves are in phase at the origin, so moving it sets their phases at the centre.
    beat = 1 / (np.cos(np.deg2rad(110)) - np.cos(np.deg2rad(120)))
    for phase in (0, 90, 180):
        positions = (np.arange(10) - 4.5) / 2 + beat * phase / 360
        moved = coherent.replace({"array": {"positions": positions}})
        title = f"coherent pair, {phase}° out of phase, outliers past 1°"
        yield Case(title, moved, {"outlier_rate": (None, 0.05), "count_rate": None})

    beamwidth = np.rad2deg(1 / 5)
    for title, scenario in {
        "sources 30 dB apart": _ten([70, 110], snr=0).replace({"sources.levels_db": [30, 0]}),
        "endfire, 3° from the axis": _ten([3]),
        "endfire, 10° from the axis": _ten([10]),
        "pair half a beamwidth apart": _ten([90, 90 + beamwidth / 2], snr=10),
        "pair a quarter of a beamwidth apart": _ten([90, 90 + beamwidth / 4], snr=10),
        "clicks in 5% of snapshots": _ten([70]).replace({"sources.duty": [0.05]}),
        "clicks beside a steady source, in impulses": _ten([70, 110], noise=MIXTURE).replace(
            {"sources.duty": [0.05, 1]}
        ),
        "coherent pair with sensor errors": _ten([70, 110], snr=10, errors=BAD_SENSORS).replace(
            {"sources.correlation": 1}
        ),
    }.items():
        yield Case(title, scenario, _IN_BRIEF)


def _other_arrays() -> Iterator[Case]:
    irregular = [0, 0.37, 1.1, 1.55, 2.2, 2.8, 3.21, 3.9, 4.6, 5.0, 5.75]
    for title, scenario in {
        "ring of 8": _ten([40, 200], array={"kind": "ring", "sensors": 8, "radius": 0.6}),
        "irregular line of 11": _ten([35, 82, 131], array={"positions": irregular}),
        "4 sensors": uniform_line(4, 100, [60, 110]),
        "32 sensors": uniform_line(32, 100, [30, 85, 96, 140]),
        "1 snapshot, 20 dB": uniform_line(10, 1, [70, 110], snr=20),
        "5 snapshots, 10 dB": uniform_line(10, 5, [70, 110], snr=10),
    }.items():
        yield Case(title, scenario, _IN_BRIEF)
        silent = scenario.replace({"sources.angles": []})
        yield Case(f"noise alone, {title.split(',')[0]}", silent, {"false_alarm_rate": None})


def _ten(angles: list[float], **tables: Any) -> Scenario:
    return uniform_line(10, 100, angles, **tables)
