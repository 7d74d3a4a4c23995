import json

import numpy as np
import pytest
import soundfile
import typer
from matplotlib.image import imread
from typer.testing import CliRunner

from jaxdoa import InputError
from jaxdoa.cli.demo import demo
from jaxdoa.cli.inspect import inspect
from tests.recordings.waves import RATE, hiss, noise


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command, *arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_the_demo_prints_truth_beside_answers_and_draws_them():
    printed = run(demo)
    rows = [line.split() for line in printed.splitlines() if line.strip()[:2].isdigit()]
    truth, ours, std, *_ = np.array([row for row in rows if len(row) == 6], float).T
    assert printed.startswith("Simulated")
    assert truth.tolist() == [110, 120, 45, 60, 90]
    assert (np.abs(ours - truth) < np.minimum(4 * std, 3)).all()
    assert imread("jaxdoa-demo.png").std() > 0.05


def test_inspect_reports_the_file_and_its_faults():
    samples = (hiss(70, 20, 2500) + noise(0.3)) * np.array([1, 1, 0, 1, 1, -1, 1, 1])[:, None]
    soundfile.write("a.wav", samples.T / 8, RATE)
    found = json.loads(
        run(inspect, "a.wav", "--json", "--channels", "1-7"), parse_constant=pytest.fail
    )
    flags = {sensor["channel"]: sensor["flags"] for sensor in found["sensors"] if sensor["flags"]}
    assert flags == {2: ["dead"], 5: ["inverted"]}
    assert (found["num_channels"], found["sample_rate"], found["duration"]) == (7, RATE, 2.048)
    assert imread("jaxdoa-inspect.png").std() > 0.05


def test_inspect_draws_the_array_at_the_top_of_the_band(tmp_path):
    soundfile.write("a.wav", noise(0.1).T, RATE)
    np.savetxt("line.csv", np.arange(8), header="x")
    given = "a.wav", "--array", "line.csv", "--band", "700", "750", "--plot-array", "array.svg"
    run(inspect, *given, "--speed", "1500")
    assert "3.5 wavelengths across" in (tmp_path / "array.svg").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="--speed"):
        run(inspect, *given)


def test_inspect_on_silence():
    soundfile.write("a.wav", np.zeros((100, 2)), RATE)
    assert "Flagged channels: 0, 1" in run(inspect, "a.wav")
