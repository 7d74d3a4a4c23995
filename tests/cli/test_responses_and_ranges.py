"""Measured responses and near sources, through the commands and in studies."""

import csv
import json
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile
from scipy.signal import fftconvolve
from typer.testing import CliRunner

from jaxdoa import InputError, SensorArray, estimate
from jaxdoa.cli import app
from jaxdoa.plots.array import plot_array
from jaxdoa.recordings import Recording, load_record, locate, read_geometry, read_responses
from jaxdoa.simulation import Scenario, draw_trials, register_array, run_study
from tests.estimators.test_any_response import (
    EVERY_5,
    LINE,
    RING,
    cardioids,
    measured,
    neighbours,
    rippled,
    toward,
    waves,
)
from tests.recordings.waves import real_data

RATE = 8000
KEMAR = Path("/usr/share/libmysofa/MIT_KEMAR_normal_pinna.sofa")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(response):
    """Two seconds of noise, through a response to each frequency."""
    random, hertz = np.random.default_rng(0), np.fft.rfftfreq(2 * RATE, 1 / RATE).clip(1)
    heard = np.fft.irfft(np.fft.rfft(random.normal(size=2 * RATE)) * response(hertz))
    soundfile.write("a.wav", (heard + 0.1 * random.normal(size=heard.shape)).T / 20, RATE)


def run(line):
    return json.loads(CliRunner().invoke(app, shlex.split(line), catch_exceptions=False).stdout)


def write_table(header, cells, delimiter=","):
    table = measured(rippled)
    rows = [
        (angle, n + 1, *cells(table[n, k])) for k, angle in enumerate(EVERY_5) for n in range(6)
    ]
    with Path("table.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([header, *rows[::-1]])


def is_like(array, angles, expected, elevations=0.0):
    found = np.asarray(array.steering(angles, elevations))
    sizes = np.linalg.norm(found, axis=0) * np.linalg.norm(expected, axis=0)
    return np.abs((found.conj() * expected).sum(axis=0)) / sizes


def test_a_table_in_any_form_gives_one_array():
    np.savez("table.npz", angles=EVERY_5, responses=measured(rippled))
    angles = np.array([47.0, 359.0])
    assert is_like(read_responses("table.npz"), angles, rippled(angles)).min() > 0.9999
    for header, cells in (
        (["Azimuth (°)", "Ch", "Re", "Im"], lambda x: (x.real, x.imag)),
        (["angle", "channel", "phase_deg", "Gain [dB]"], lambda x: (np.angle(x, deg=True), 0)),
    ):
        write_table(header, cells, "\t")
        assert is_like(read_responses("table.csv"), angles, rippled(angles)).min() > 0.9999
    chosen = read_responses("table.csv", channels=[4, 1, 2])
    assert is_like(chosen, angles, rippled(angles)[[4, 1, 2]]).min() > 0.9999


def test_a_table_that_could_be_misread_is_refused():
    write_table(["angle", "channel", "gain", "phase (rad)"], lambda x: (1, np.angle(x)))
    with pytest.raises(InputError, match=r"'phase \(rad\)' is not understood"):
        read_responses("table.csv")
    write_table(["angle", "channel", "real", "imag"], lambda x: (x.real, x.imag))
    Path("table.csv").write_text("".join(Path("table.csv").read_text().splitlines(True)[:-1]))
    with pytest.raises(InputError, match="gaps or repeats: 431 rows"):
        read_responses("table.csv")


def test_locate_and_track_need_only_a_table():
    write_table(["angle", "channel", "real", "imag"], lambda x: (x.real, x.imag))
    record(lambda hertz: rippled(np.array([47.0])))
    found = run("locate a.wav --responses table.csv --speed 343 --band 1950 2050 --json")
    assert [round(source["angle"]) for source in found["sources"]] == [47]
    assert found["sources"][0]["range"] is None and not found["warnings"]
    run("track a.wav --responses table.csv --speed 343 --band 1990 2010 --method cbf --json")
    np.testing.assert_allclose(load_record("a-track.nc").angles[:, 0], 47, atol=1)
    with pytest.raises(InputError, match="for one frequency"):
        run("locate a.wav --responses table.csv --speed 343 --band 500 3000")


def test_locate_and_track_give_a_range():
    line = LINE[:12] / 10
    np.savetxt("line.csv", line[:, 0], header="x")
    record(lambda hertz: waves(line, 343 / hertz, 70, 0.8))
    shared = "a.wav --array line.csv --speed 343 --band 500 3000 --range 0.3 20 --json"
    (source,) = run(f"locate {shared} --plot a.png")["sources"]
    assert source["angle"] == pytest.approx(70, abs=0.1) and Path("a.png").exists()
    assert source["range"] == pytest.approx(0.8, abs=0.01) and source["range_std"] < 0.01
    run(f"track {shared} --frame 1 --method cbf --num-sources 1")
    np.testing.assert_allclose(load_record("a-track.nc").ranges, 0.8, atol=0.02)
    assert Path("a-track.csv").read_text().splitlines()[0].endswith("range_m")


def test_a_beam_is_drawn_at_0_db_and_only_where_the_table_is():
    angles = np.arange(0, 181, 5.0)
    table = cardioids(toward(angles)) * waves(RING, 0.17, angles)
    _, cut = plot_array(SensorArray.from_table(angles, table), 40).axes
    around, levels = cut.lines[0].get_data()
    assert levels[40] == pytest.approx(0, abs=0.01)
    np.testing.assert_array_equal(np.isnan(levels), (around > 180) & (around < 360))


def test_a_sofa_file_is_read_over_the_sphere():
    around, up = (x.ravel() for x in np.meshgrid(np.arange(0, 360, 15.0), np.arange(-30, 61, 15.0)))
    hertz, solid = np.fft.rfftfreq(32, 1 / RATE).clip(1), RING + np.outer([1, -1] * 3, [0, 0, 0.02])

    def response(azimuths, elevations, f):
        return (1 + cardioids(toward(azimuths, elevations))) * waves(
            solid, 343 / f, azimuths, 1e7, elevations
        )

    with h5py.File("a.sofa", "w") as file:
        file["Data.IR"] = np.fft.irfft(np.transpose([response(around, up, f) for f in hertz]))
        file["Data.SamplingRate"], file["Data.Delay"] = [RATE], np.zeros((1, 6))
        file["ListenerPosition"], file["SourcePosition"] = (
            np.zeros((1, 3)),
            np.c_[around, up, 0 * up + 1],
        )
        file["SourcePosition"].attrs["Type"] = np.bytes_("spherical")
    array = read_responses("a.sofa").at_frequency(2100, 343)
    assert is_like(array, [47, 352], response([47, 352], [22, -8], 2100), [22, -8]).min() > 0.999
    found = estimate(response(47, 22, 2100) * np.ones(3), array, "cbf", 1, elevation=True)
    np.testing.assert_allclose([found.angles[0], found.elevations[0]], [47, 22], atol=1)


@pytest.mark.skipif(not KEMAR.exists(), reason="needs Debian's libmysofa1")
@pytest.mark.parametrize("truth", [[55, 20], [300, -20]])
def test_a_dummy_heads_two_ears_find_a_direction(truth):
    with h5py.File(KEMAR) as file:
        row = np.abs(file["SourcePosition"][:, :2] - truth).sum(axis=1).argmin()
        sound = fftconvolve(np.random.default_rng(0).normal(size=(1, 44_100)), file["Data.IR"][row])
    settings = {"speed": 343, "band": (500, 6000), "method": "cbf", "num_sources": 1}
    found = locate(Recording.from_samples(sound, 44_100), read_responses(KEMAR), **settings)
    np.testing.assert_allclose([found.angles[0], found.elevations[0]], truth, atol=1)


def test_a_real_loudspeaker_and_real_tags_are_placed():
    folder, sent = real_data("estick"), np.random.default_rng(0).normal(size=(1, 16_000))
    responses, rate = soundfile.read(folder / "source_9.wav")
    recording = Recording.from_samples(fftconvolve(sent, responses.T)[:, :rate], rate)
    positions = read_geometry(folder / "geometry.csv").positions
    found = locate(recording, positions, speed=340, band=(500, 5000), ranges=(0.2, 5))
    assert abs(found.angles[0] - 70.34) < 1.5 and abs(found.ranges[0] - 0.947) < 0.15
    assert not found.estimate.faults.any()
    folder = real_data("rfid")
    tags, rail = np.load(folder / "tags.npz"), read_geometry(folder / "geometry.csv").positions
    found = estimate(tags["snapshots"], SensorArray(rail, 0.162511), "cbf", 1, ranges=(0.2, 5))
    assert np.median(np.abs(found.angles[:, 0] - tags["angles"])) < 2


def test_a_scenario_has_the_response_that_it_names():
    given = {"sources": {"angles": [60]}, "snr": 100, "num_snapshots": 1}
    ring = {"kind": "ring", "sensors": 6, "radius": 0.05, "wavelength": 0.17}
    closed = neighbours(6, 0.3j) + 0.3j * (np.eye(6, k=5) + np.eye(6, k=-5))
    expected = closed @ (cardioids(toward(60)) * waves(RING, 0.17, 60))
    register_array("mine", SensorArray(RING, 0.17, coupling=closed, elements=cardioids))
    for array in (ring | {"coupling": [[0.3, 90]], "elements": "cardioid"}, {"name": "mine"}):
        ratios = np.asarray(draw_trials(Scenario(array=array, **given), 1).snapshots[0]) / expected
        np.testing.assert_allclose(ratios / ratios[0], 1, atol=1e-3)


def test_a_study_scores_ranges_beside_their_bound():
    Path("a.toml").write_text(
        "snr = 10\nnum_snapshots = 50\narray.sensors = 8\nmethods = ['cbf']\n"
        "sources = { angles = [70], ranges = [6] }"
    )
    printed = CliRunner().invoke(app, "study a.toml", catch_exceptions=False).stdout
    results = run_study("a.toml", "a.nc")
    assert (results.range_rmse / results.range_bound).item() == pytest.approx(1, abs=0.15)
    assert (results.rmse / results.bound).item() == pytest.approx(1, abs=0.15)
    assert f"{results.range_bound.item():#.3g}" in printed
