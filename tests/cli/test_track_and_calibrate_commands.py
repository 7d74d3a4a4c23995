"""Most tests have the same array, band, frame and count, so that few programs are compiled."""

import csv
import json
import re
import shlex
import signal
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from jaxdoa import InputError
from jaxdoa.cli import app
from jaxdoa.recordings import Recording, following, frame_sources, locate
from jaxdoa.recordings.bearing_record import RecordWriter, load_record
from jaxdoa.recordings.calibrating import calibrate
from jaxdoa.recordings.calibration import load_calibration
from jaxdoa.recordings.tracking import Tracker, track
from jaxdoa.simulation.sea_trial import POSITIONS, simulate_sea_trial

RATE = 2000
SETTINGS = {"speed": 1500, "band": (60, 90), "frame": 6, "num_sources": 3}
ARGUMENTS = "a.wav --array line.csv --speed 1500 --band 60 90 --frame 6 --num-sources 3"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("line.csv", POSITIONS, header="x")


def waves(angles, seconds=18, response=lambda frequencies: 1):
    """From time delays, at 20 dB in the band."""
    random, frequencies = np.random.default_rng(0), np.fft.rfftfreq(seconds * RATE, 1 / RATE)
    leads = np.outer(np.cos(np.deg2rad(angles)), POSITIONS)[..., None] / 1500
    sources = np.fft.rfft(random.normal(size=(len(angles), 1, seconds * RATE)))
    heard = (sources * np.exp(2j * np.pi * frequencies * leads)).sum(axis=0) * response(frequencies)
    return (np.fft.irfft(heard) + 0.1 * random.normal(size=(20, seconds * RATE))) / 20


def record(samples):
    soundfile.write("a.wav", samples.T, RATE, subtype="PCM_24")


def run(line):
    result = CliRunner().invoke(app, [*shlex.split(line), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout, parse_constant=pytest.fail)


def rows(path="a-track.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_the_commands_that_a_simulated_trial_prints_recover_its_sensors_and_its_vessel():
    printed = CliRunner().invoke(app, "simulate-trial trial --seed 3 --duration 150").stdout
    calibrating, tracking = (x[7:] for x in printed.splitlines() if x.startswith("jaxdoa "))
    assert not run(calibrating)["blind"]
    ratios = load_calibration("trial/calibration.json").gains / simulate_sea_trial(3, 1).gains
    assert np.abs(ratios / ratios.mean() - 1).max() < 0.05
    found = run(tracking)
    told = np.array(re.findall(r"([\d.]+)° to", printed), float)
    starts = sorted(track["first_angle"] for track in found["tracks"])
    np.testing.assert_allclose(starts, np.sort(told), atol=1)
    assert found["gps"]["rmse"] < 0.2 and 18 <= found["gps"]["matched"] < found["frames"] == 25
    with pytest.raises(InputError, match="is an input"):
        run(f"{tracking} --output trial/gps.nc")
    with pytest.raises(InputError, match="no fixes during the recording"):
        run(f"{tracking} --overwrite --start-time 2024-05-01T12:00:00-08:00")


def test_the_files_agree_on_angles_times_in_utc_and_clipped_rows():
    samples = waves([60])
    samples[:, 10 * RATE : 12 * RATE] = (8 * samples[:, 10 * RATE : 12 * RATE]).clip(-0.5, 0.5)
    record(samples)
    found = run(f"track {ARGUMENTS} --start-time 2024-05-01T23:00:00-08:00")
    assert found["warnings"] == ["In 1 of 3 frames: The samples are clipped."]
    saved, table = load_record("a-track.nc"), [row for row in rows() if row["track"] == "0"]
    assert "from the array's axis" in saved.attrs["convention"]
    assert saved.time[1] == np.datetime64("2024-05-02T07:00:09")
    assert table[1]["utc"] == "2024-05-02T07:00:09.000000+00:00"
    assert saved.clipped.values.tolist() == [int(row["clipped"]) for row in table] == [0, 1, 0]
    angles = [float(row["angle_from_axis_deg"]) for row in table]
    np.testing.assert_allclose([angles, saved.angles[:, 0]], 60, atol=0.1)
    np.testing.assert_allclose(saved.spectrum.idxmax("angle"), 60, atol=1)
    assert Path("a-track.png").stat().st_size > 10_000


def test_blocks_of_any_size_give_the_rows_of_one_pass():
    samples = waves([60, 110])
    whole = list(track(Recording.from_samples(samples, RATE), POSITIONS, **SETTINGS))
    assert [np.sort(frame.angles)[:2].round().tolist() for frame in whole] == [[60, 110]] * 3
    for size in (1000, 4097):
        tracker, buffer, fed = Tracker(POSITIONS, RATE, **SETTINGS), np.empty((20, size)), []
        for block in np.split(samples, range(size, samples.shape[1], size), axis=1):
            buffer[:, : block.shape[1]] = block
            fed += tracker.feed(buffer[:, : block.shape[1]])
        np.testing.assert_equal(fed, whole)


def test_frames_of_noise_silence_or_nan_are_empty_and_spoil_no_others():
    samples = waves([60], seconds=24)
    samples[:, : 6 * RATE] = np.random.default_rng(1).normal(size=(20, 6 * RATE))
    samples[:, 6 * RATE : 12 * RATE], samples[3, 13 * RATE] = 0, np.nan
    frames = Tracker(POSITIONS, RATE, **SETTINGS).feed(samples)
    assert [frame.tracks.max() for frame in frames] == [-1, -1, -1, 0]
    assert frames[3].angles[0] == pytest.approx(60, abs=0.1)
    tracker = Tracker(POSITIONS, RATE, **SETTINGS)
    with RecordWriter("r.nc", tracker.array, {}) as writer:
        for frame in frames:
            writer.add(frame)
    assert [row["status"] for row in rows("r.csv")[1:3]] == ["no_signal", "not_finite"]


def test_a_gain_a_phase_a_delay_and_a_dead_channel_are_saved_as_responses():
    def response(frequencies):
        responses = np.ones((20, len(frequencies)), complex)
        responses[2] = 2 * np.exp(1j * np.deg2rad(30))
        responses[17] = np.exp(-2j * np.pi * frequencies * 78.8 / 360 / 75)
        responses[9] = 0
        return responses

    record(waves([60, 110], response=response))
    assert run(f"calibrate {ARGUMENTS} --known 110")["sensors"][9]["flags"] == ["dead"]
    assert "response" in json.loads(Path("a-calibration.json").read_text())["sensors"][2]
    measured = load_calibration("a-calibration.json").response([75, 150])
    measured /= measured[:, [16]]
    assert abs(measured[0, 2]) == pytest.approx(2, rel=0.02)
    assert np.angle(measured[0, 2], deg=True) == pytest.approx(30, abs=1)
    np.testing.assert_allclose(np.angle(measured[:, 17], deg=True), [-78.8, -157.6], rtol=0.03)


def test_a_known_source_fixes_the_ramp_that_misleads_a_blind_calibration():
    leads = 2e-4 * np.arange(20)[:, None]
    record(waves([60, 110], response=lambda frequencies: np.exp(2j * np.pi * frequencies * leads)))
    run(f"calibrate {ARGUMENTS} --known 110")

    def angles(more):
        return sorted(
            x["last_angle"] for x in run(f"track {ARGUMENTS} --overwrite {more}")["tracks"]
        )

    assert angles("")[0] < 58
    np.testing.assert_allclose(angles("--calibration a-calibration.json"), [60, 110], atol=0.1)


def test_standard_errors_allow_for_the_offset_of_a_blind_calibration():
    scatter = np.random.default_rng(0).normal(0, 0.4, 20)
    along = np.arange(20) - 9.5
    # The ramp in these delays is one standard error, and turns a source at 60° by 0.4°.
    phases = scatter + along * (0.4 - scatter @ along / 665**0.5) / 665**0.5
    heard = waves([60], seconds=60, response=lambda f: np.exp(1j * np.outer(phases, f / 75)))
    learning = Tracker(POSITIONS, RATE, **SETTINGS)
    frames, given = learning.feed(heard), {"calibration": learning.calibration}
    frames += Tracker(POSITIONS, RATE, **SETTINGS | given).feed(heard)
    settings = {key: SETTINGS[key] for key in ("speed", "band")} | given
    located = locate(Recording.from_samples(heard, RATE), POSITIONS, method="cbf", **settings)
    for found in (*frames, located.estimate):
        assert abs(found.angles[0] - 60) / found.std[0] == pytest.approx(1, abs=0.5)


def test_a_known_source_that_is_not_there_is_refused_unless_it_is_the_strongest():
    recording = Recording.from_samples(waves([60], seconds=6), RATE)
    with pytest.raises(InputError, match="No source was found within a beamwidth"):
        calibrate(recording, POSITIONS, angles=[90], **SETTINGS)
    moved = calibrate(recording, POSITIONS, angles=[90], strongest=True, **SETTINGS)
    steps = np.angle(moved.calibration.gains[1:] / moved.calibration.gains[:-1], deg=True)
    np.testing.assert_allclose(steps, 360 * 0.4 * 0.5, atol=2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("track a.wav --array line.csv --band 60 90", "--speed"),
        (f"track {ARGUMENTS} --output line.nc", "line.csv is an input"),
        (f"calibrate {ARGUMENTS} --output a.wav", "a.wav is an input"),
        (f"track {ARGUMENTS} --frame 60", "less than a frame"),
        (f"track {ARGUMENTS} --band 60 1200", "Nyquist"),
        (f"track {ARGUMENTS} --gps line.csv", "--position"),
        (f"calibrate {ARGUMENTS} --known north", "--known takes"),
        (f"calibrate {ARGUMENTS} --method cbf", "Only auto, selfcal and robust"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(line, cause):
    record(waves([60], seconds=6))
    with pytest.raises(InputError, match=cause):
        run(line)
    assert sorted(path.name for path in Path().iterdir()) == ["a.wav", "line.csv"]


def test_with_no_count_more_sources_than_the_first_slots_are_all_found(monkeypatch):
    monkeypatch.setattr(frame_sources, "_FIRST_SLOTS", SETTINGS["num_sources"])
    angles = [30, 50, 70, 90, 115, 140]
    frames = Tracker(POSITIONS, RATE, **SETTINGS | {"num_sources": None}).feed(waves(angles))
    for frame in frames:
        assert sorted(frame.angles[frame.tracks >= 0]) == pytest.approx(angles, abs=0.2)
    assert len(frames) == 3


def test_a_phase_that_jumps_late_in_a_run_is_learnt_and_makes_no_source():
    flipped = np.exp(1j * (np.arange(20) == 4))[:, None]
    tracker, before = Tracker(POSITIONS, RATE, **SETTINGS), waves([60], seconds=6)
    for _ in range(12):
        tracker.feed(before)
    frames = tracker.feed(waves([60], seconds=60, response=lambda frequencies: flipped))
    assert {frame.tracks.max() for frame in frames} == {0}
    assert np.angle(tracker.calibration.gains[4] / tracker.calibration.gains[5]) > 0.5


def test_a_speed_is_fitted_and_saved():
    ring = 30 * np.exp(1j * np.arange(8) * np.pi / 4)
    np.savetxt("ring.csv", np.c_[ring.real, ring.imag], delimiter=",", header="x,y", comments="")
    random, frequencies = np.random.default_rng(0), np.fft.rfftfreq(12 * RATE, 1 / RATE)
    leads = np.outer((ring * np.exp(-1j * np.deg2rad(200))).real / 1800, frequencies)
    heard = np.fft.irfft(np.fft.rfft(random.normal(size=12 * RATE)) * np.exp(2j * np.pi * leads))
    record((heard + 0.1 * random.normal(size=heard.shape)) / 20)
    run(f"track {ARGUMENTS} --array ring.csv --method cbf --num-sources 1 --fit-speed")
    saved = load_record("a-track.nc")
    np.testing.assert_allclose(saved.angles, 200, atol=0.5)
    np.testing.assert_allclose(saved.speeds, 1800, rtol=0.01)
    assert float(rows()[1]["speed_m_per_s"]) == pytest.approx(float(saved.speeds[1, 0]), rel=1e-5)
    assert saved.elevations.isnull().all()


def test_a_start_time_needs_its_zone():
    with pytest.raises(InputError, match="zone"):
        Tracker(POSITIONS, RATE, start_time=datetime(2024, 5, 1), **SETTINGS)


def test_the_summary_keeps_a_bounded_number_of_frames(monkeypatch):
    monkeypatch.setattr(following, "_MOST_FRAMES_KEPT", 10)
    tracker = Tracker(POSITIONS, RATE, **SETTINGS)
    (frame,), summary = tracker.feed(waves([60], seconds=6)), following.Summary(tracker.array)
    for number in range(100):
        summary.add(frame._replace(time=number))
    assert [frame.time for frame in summary.frames] == list(range(0, 100, 16))
    assert summary.tracks[0].detections == 100


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_stopping_keeps_the_finished_rows(name):
    record(np.tile(waves([60], seconds=2), 50))
    line = f"-m jaxdoa track {ARGUMENTS} --method cbf --frame 0.1"
    command = [sys.executable, *line.split(), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None and not (Path("a-track.csv").exists() and len(rows()) > 9):
            time.sleep(0.005)
        process.send_signal(getattr(signal, name))
        printed = process.stdout.read()
    saved, times = load_record("a-track.nc"), {row["time_s"] for row in rows()}
    assert process.returncode and 3 <= len(times) <= saved.sizes["time"] <= len(times) + 1 < 1000
    np.testing.assert_allclose(saved.time, 0.05 + 0.1 * np.arange(saved.sizes["time"]))
    assert Path("a-track.png").exists() == (name == "SIGINT")
    if name == "SIGINT":
        document = json.loads(printed)
        assert (process.returncode, document["stopped"], document["frames"]) == (
            130,
            True,
            len(times),
        )
