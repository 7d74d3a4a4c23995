import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from jaxdoa.cli import app
from jaxdoa.recordings.calibration import Calibration, save_calibration
from tests.recordings.waves import LENGTH, LINE, RATE, SPEED, noise, real_data

ON_A_LINE = np.outer(LINE, [1, 0, 0])
RING = 1.5 * np.array([[np.cos(x), np.sin(x), 0] for x in np.arange(8) * np.pi / 4])
TETRAHEDRON = np.array([[0, 0, 0], [1.1, 0.1, 0], [0.4, 0.9, 0.1], [0.5, 0.3, 0.8]])
WHITE = np.random.default_rng(3).normal(size=(2, LENGTH))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def wave(positions, compass, elevation=0.0, sound=WHITE[0], lags=0.0):
    """Built from time delays: the sensor nearest to the source hears it first."""
    bearing, rise = np.deg2rad([compass, elevation])
    toward = [np.sin(bearing) * np.cos(rise), np.cos(bearing) * np.cos(rise), np.sin(rise)]
    leads = positions @ toward / SPEED - lags
    turns = np.outer(leads, np.fft.rfftfreq(LENGTH, 1 / RATE))
    return np.fft.irfft(np.fft.rfft(sound) * np.exp(2j * np.pi * turns))


def run(*arguments):
    result = CliRunner().invoke(app, ["locate", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def printed(samples, positions, options=""):
    soundfile.write("a.wav", (samples + noise(0.1, 1, len(samples))).T, RATE, subtype="FLOAT")
    np.savetxt("a.csv", positions, delimiter=",", header="x,y,z", comments="")
    return run(*f"a.wav --array a.csv --speed {SPEED} --band 200 700 {options}".split())


def located(samples, positions, options=""):
    return json.loads(printed(samples, positions, f"--json {options}"), parse_constant=pytest.fail)


def test_an_irregular_tetrahedron_gives_bearing_and_elevation():
    found = located(wave(TETRAHEDRON, 30, 20), TETRAHEDRON)
    (source,) = found["sources"]
    assert "azimuth" in found["convention"]
    assert [source["angle"], *source["compass"]] == pytest.approx([60, 30], abs=1)
    assert source["elevation"] == pytest.approx(20, abs=1)
    assert (source["mirror"], source["from_broadside"], found["axis"]) == (None, None, None)
    # Of white noise of variance 1, a sixth lies in the band.
    assert source["power_db"] == pytest.approx(10 * np.log10(1 / 6), abs=0.5)


@pytest.mark.parametrize("elevation", [33, -33])
def test_a_flat_ring_marks_the_elevation_as_ambiguous(elevation):
    (source,) = located(wave(RING, 30, elevation), RING)["sources"]
    assert [source["angle"], source["elevation"]] == pytest.approx([60, 33], abs=0.5)
    assert source["mirror"] == pytest.approx([60, -33], abs=0.5)


def test_the_table_and_the_picture_show_one_angle_and_name_its_convention():
    samples = wave(RING, 30, 33)
    angle = located(samples, RING + 1000)["sources"][0]["angle"]
    table = printed(samples, RING + 1000, "--plot a.svg")
    assert angle == pytest.approx(60, abs=0.5)
    for words in (f"{angle:.2f}", "azimuth °", "compass °", "ambiguous"):
        assert words in table
    picture = Path("a.svg").read_text(encoding="utf-8")
    assert f"{angle:.1f}°" in picture
    assert "Azimuth, anticlockwise" in picture


def test_a_sector_through_zero_keeps_030_and_rejects_a_louder_120():
    samples = wave(RING, 90 - 30) + 3 * wave(RING, 90 - 120, sound=WHITE[1])
    (source,) = located(samples, RING, "--sector 350 40 --elevation 0")["sources"]
    assert source["angle"] == pytest.approx(30, abs=0.5)


def test_a_speed_is_fitted_from_a_wrong_guess():
    options = "--method music --num-sources 1 --fit-speed --speed 2000 --plot a.png"
    (source,) = located(wave(RING, 200), RING, options)["sources"]
    assert source["compass"] == pytest.approx([200], abs=0.5)
    assert source["speed"] == pytest.approx(SPEED, rel=0.01)
    assert source["elevation"] is None


@pytest.mark.parametrize("band", ["200 700", "680 720"])
def test_a_calibration_removes_a_ramp_of_delays_and_warns_outside_its_band(band):
    lags = 1e-4 * LINE
    gains = np.exp(-2j * np.pi * 400 * lags)
    save_calibration(Calibration(gains, lags, 400, (300, 500), ON_A_LINE, range(8)), "c.json")
    samples, options = (
        wave(ON_A_LINE, 30, lags=lags),
        f"--method music --num-sources 1 --band {band}",
    )
    assert located(samples, ON_A_LINE, options)["sources"][0]["angle"] > 68
    found = located(samples, ON_A_LINE, f"{options} --calibration c.json")
    assert found["sources"][0]["angle"] == pytest.approx(60, abs=0.3)
    assert "extrapolated" in " ".join(found["warnings"])


def test_a_tone_between_two_bins_of_a_wide_band():
    sound = np.cos(2 * np.pi * 441 * np.arange(LENGTH) / LENGTH)
    (source,) = located(wave(ON_A_LINE, 60, sound=sound), ON_A_LINE)["sources"]
    assert source["angle"] == pytest.approx(30, abs=0.5)
    assert source["frequency"] == pytest.approx(441 * RATE / LENGTH, abs=1)


def test_spikes_40_db_up_are_rejected_and_counted():
    rng = np.random.default_rng(5)
    spikes = 100 * rng.choice([-1, 0, 1], (8, LENGTH), p=[0.005, 0.99, 0.005])
    found = located(wave(ON_A_LINE, 30) + spikes, ON_A_LINE)
    assert found["sources"][0]["angle"] == pytest.approx(60, abs=0.2)
    assert found["rejected"] == pytest.approx(0.01, rel=0.1)


def test_by_default_spikes_are_rejected_and_a_single_shot_is_located():
    spikes = 100 * np.random.default_rng(5).choice([-1, 0, 1], (4, LENGTH), p=[0.005, 0.99, 0.005])
    shot = 100.0 * (np.arange(LENGTH) == 5000)
    for samples in (wave(TETRAHEDRON, 30) + spikes, wave(TETRAHEDRON, 30, sound=shot)):
        assert located(samples, TETRAHEDRON)["sources"][0]["angle"] == pytest.approx(60, abs=1)


def test_a_train_of_clicks_is_a_source():
    clicks = 50.0 * (np.arange(LENGTH) % 701 == 300)
    found = located(wave(ON_A_LINE, 30, sound=clicks), ON_A_LINE)
    assert found["sources"][0]["angle"] == pytest.approx(60, abs=0.2)
    assert found["sources"][0]["compass"] == pytest.approx([30, 150], abs=0.2)
    assert found["rejected"] == 0


def sources_in(name, pattern, options):
    folder = real_data(name)
    files = *sorted(folder.glob(pattern)), "--array", folder / "geometry.csv"
    return json.loads(run(*files, "--json", *options.split()))["sources"]


@pytest.mark.parametrize(
    ("name", "pattern", "options", "bearing"),
    [
        (
            "yellowknife",
            "*.mseed",
            "--speed 15447 --band 0.5 2 --start 2266.95 --duration 25",
            305.6,
        ),
        ("infrasound", "*.SAC", "--speed 371 --band 1 5 --start 425 --duration 5", 318.2),
    ],
)
def test_an_earthquake_and_infrasound(name, pattern, options, bearing):
    assert sources_in(name, pattern, options)[0]["compass"] == pytest.approx([bearing], abs=2)


@pytest.mark.parametrize("centimetres", [50, 150, 250])
@pytest.mark.parametrize(("azimuths", "within"), [([180], 3), ([180, 225], 8)])
def test_talkers_in_a_room(azimuths, within, centimetres):
    # The files differ in length by 0.2 s, and one window for all of them compiles once.
    options = f"--speed 343 --band 500 3500 --duration 5.5 --num-sources {len(azimuths)}"
    sources = sources_in("respeaker", f"{len(azimuths)}-talkers-{centimetres}cm.wav", options)
    assert sorted(x["angle"] for x in sources) == pytest.approx(azimuths, abs=within)
