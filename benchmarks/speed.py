"""Time for a trial, snapshots in and angles out, beside a peer on the same draws."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxdoa
from benchmarks import peers
from benchmarks.workloads import BAD_SENSORS, MIXTURE, shipped, uniform_line
from jaxdoa.simulation import draw_trials

ROOT_MUSIC, SRP = "doa-py root-MUSIC", "pyroomacoustics SRP"
_BATCH_SAMPLES = 2**24
_MOST_TRIALS = 4096
_ROUNDS = 5
_PEER_SECONDS_A_ROUND = 0.3
_SLOWEST_REPEATED_SECONDS = 10


class Race(NamedTuple):
    method: str
    workload: str
    scenario: Any
    peer: str
    target: float | None
    """How many times as fast as the peer we aim to be."""
    batched: bool = True


def races() -> Iterator[Race]:
    named = {
        name: shipped(name, 0 if name == "long-line" else 5)
        for name in ("close-sources", "sensor-errors", "impulsive-noise", "long-line")
    }

    def race(method: str, name: str, peer: str, target: float | None, batched: bool = True) -> Race:
        return Race(
            method, name + ("" if batched else ", one call"), named[name], peer, target, batched
        )

    yield race("selfcal", "sensor-errors", ROOT_MUSIC, 5)
    yield race("selfcal", "long-line", ROOT_MUSIC, 6)
    yield race("robust", "impulsive-noise", SRP, 30)
    yield race("selfcal", "sensor-errors", ROOT_MUSIC, 1 / 1.5, batched=False)
    standard = {
        "music": ("doa-py MUSIC", 20, 30, 60),
        "root-music": (ROOT_MUSIC, 20, 15, 25),
        "esprit": ("doa-py ESPRIT", 12, 10, 30),
    }
    for method, (peer, *targets) in standard.items():
        for name, target in zip(
            ("close-sources", "impulsive-noise", "long-line"), targets, strict=True
        ):
            yield race(method, name, peer, target)
    sizes = [(6, 100, [70]), (16, 64, [50, 80, 125]), (24, 40, [75, 95]), (96, 500, [30, 88, 140])]
    for sensors, length, angles in sizes:
        size = f"{sensors} x {length}"
        yield Race(
            "selfcal",
            size,
            uniform_line(sensors, length, angles, errors=BAD_SENSORS),
            ROOT_MUSIC,
            4,
        )
        yield Race("robust", size, uniform_line(sensors, length, angles, noise=MIXTURE), SRP, 4)
        for method, (peer, *_) in standard.items():
            yield Race(method, size, uniform_line(sensors, length, angles), peer, 4)
    for method in ("selfcal", "selfcal-grid"):
        yield race(method, "sensor-errors", "as printed, paper 1", None)
    yield race("robust", "impulsive-noise", "as printed, paper 2", None)


def run(only: str, seed: int) -> Iterator[dict[str, Any]]:
    for race in races():
        if only in f"{race.method} {race.workload} {race.peer}":
            yield _run_race(race, seed)
    if only in "crb":
        yield _race_bound()
    if only in "wide-band music":
        yield _race_wide_band(seed)


def _seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - began


def _rmse(angles: Any, truth: Any) -> float:
    """A source that was not found counts as a guess of broadside."""
    found = np.sort(np.nan_to_num(np.asarray(angles), nan=90.0))
    return float(np.sqrt(np.mean((found - np.sort(truth)[: len(found)]) ** 2)))


def _run_race(race: Race, seed: int) -> dict[str, Any]:
    """The two take turns, and each one's median round counts. The data start in NumPy for both."""
    scenario, array = race.scenario.replace({"seed": seed}), race.scenario.array.build()
    most = 64 if race.method.endswith("-grid") else _MOST_TRIALS if race.batched else 500
    count = min(most, _BATCH_SAMPLES // (len(array) * scenario.num_snapshots))
    snapshots, truth = jax.tree.map(np.array, draw_trials(scenario, count))
    sources = len(scenario.sources.angles)
    options = {"trusted": scenario.errors.trusted} if race.method == "selfcal" else {}

    def solve(data: np.ndarray) -> np.ndarray:
        return np.asarray(jaxdoa.estimate(data, array, race.method, sources, **options).angles)

    def ours() -> Any:
        return solve(snapshots) if race.batched else [solve(trial) for trial in snapshots]

    first_call = _seconds(ours)
    try:
        peer = peers.build(race.peer, array, sources)
    except ImportError:
        return _row(
            race, _seconds(ours) / count, None, first_call, _rmse(ours(), truth.angles), None
        )
    doubles = snapshots.astype(complex)
    once = _seconds(lambda: peer(doubles[0]))
    share = int(np.clip(_PEER_SECONDS_A_ROUND / once, 1, count // _ROUNDS))
    answers, our_times, their_times = [], [], []
    rounds = _ROUNDS if once < _SLOWEST_REPEATED_SECONDS else 1
    for part in np.split(doubles[: share * rounds], rounds):
        our_times.append(_seconds(ours) / count)
        their_times.append(_seconds(lambda part=part: answers.extend(map(peer, part))) / share)
    errors = _rmse(ours()[: len(answers)], truth.angles), _rmse(answers, truth.angles)
    return _row(race, np.median(our_times), np.median(their_times), first_call, *errors)


def _race_bound() -> dict[str, Any]:
    scenario = shipped("close-sources", 5)
    array, angles = scenario.array.build(), np.array(scenario.sources.angles)
    powers = 10 ** np.linspace(-1, 2, 10_000)

    def ours() -> Any:
        covariances = powers[:, None, None] * np.eye(len(angles))
        return jaxdoa.crb(array, angles, covariances, 1.0, scenario.num_snapshots).std

    def theirs() -> Any:
        offsets = array.offsets
        return [peers.closed_form_bound(offsets, angles, p, scenario.num_snapshots) for p in powers]

    first_call = _seconds(ours)
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-6)
    times = np.median([(_seconds(ours), _seconds(theirs)) for _ in range(_ROUNDS)], axis=0)
    race = Race("crb", "close-sources, 10,000 levels", scenario, "closed form in a NumPy loop", 1)
    return _row(race, *times / len(powers), first_call, None, None)


def _race_wide_band(seed: int) -> dict[str, Any]:
    """One broadband source at 5 dB on a ring of 8 microphones: 56 bins of 100 frames."""
    rng, count, bins = np.random.default_rng(seed), 40, np.arange(4, 60)
    array, frequencies = jaxdoa.SensorArray.ring(8, 0.1), bins * 16000 / 256
    truth = rng.uniform(10, 350, (count, 1))
    leads = array.positions @ np.stack(
        [np.cos(np.deg2rad(truth.T[0])), np.sin(np.deg2rad(truth.T[0]))]
    )
    response = np.exp(2j * np.pi * frequencies[:, None] * leads.T[:, None] / 343)
    draws = rng.standard_normal((count, len(bins), 9, 100, 2)) @ [1, 1j]
    doubles = 10**0.25 * response[..., None] * draws[:, :, :1] + draws[:, :, 1:]
    snapshots = doubles.astype(np.complex64)

    def ours() -> Any:
        return jaxdoa.estimate_wideband(snapshots, array, frequencies, 343, "music", 1).angles

    first_call, error = _seconds(ours), _rmse(ours(), truth)
    race = Race("wide-band music", "ring of 8, 56 bins", None, "pyroomacoustics NormMUSIC", 5)
    try:
        peer = peers.normalised_music(array.positions, bins)
    except ImportError:
        return _row(race, _seconds(ours) / count, None, first_call, error, None)
    spectra = np.zeros((count, 8, 129, 100), complex)
    spectra[:, :, bins] = doubles.swapaxes(1, 2)
    rounds = [(_seconds(ours), _seconds(lambda: list(map(peer, spectra)))) for _ in range(_ROUNDS)]
    errors = error, _rmse(list(map(peer, spectra)), truth)
    return _row(race, *np.median(rounds, axis=0) / count, first_call, *errors)


def _row(race: Race, ours: Any, theirs: Any, first_call: float, *errors: Any) -> dict[str, Any]:
    return {
        "method": race.method,
        "workload": race.workload,
        "µs": float(1e6 * ours),
        "RMSE": errors[0],
        "peer": race.peer if theirs else f"{race.peer} (not installed)",
        "peer µs": theirs and float(1e6 * theirs),
        "peer RMSE": errors[1],
        "times as fast": theirs and float(theirs / ours),
        "target": race.target,
        "first call, s": first_call,
    }
