"""No command replaces a file unasked, and a run that fails leaves the earlier result whole."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from jaxdoa import InputError
from jaxdoa.cli import app
from jaxdoa.core.outputs import claimed
from jaxdoa.recordings import load_record
from tests.simulation.small_study import TOML

resource = pytest.importorskip("resource")

READING = "a.wav --array line.csv --speed 1500 --band 60 90"
TRACK = f"track {READING} --method cbf --num-sources 1 --frame 1"
WRITTEN = {
    TRACK: "a-track.nc a-track.csv a-track.png",
    f"calibrate {READING} --known 90": "a-calibration.json",
    f"locate {READING} --plot b.png": "b.png",
    f"inspect {READING} --plot-array b.png": "jaxdoa-inspect.png b.png",
    "study a.toml": "a.csv a.png",
    "bound a.toml --output b.csv": "b.csv",
    "design design-line --picture b.png": "design-line.csv b.png",
    "papers --only paper1/figure5 --output .": "paper1-figure5.csv paper1-figure5.png",
    "demo": "jaxdoa-demo.png",
    "simulate-trial .": "recording.wav geometry.csv gps.csv",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("line.csv", 8.0 * np.arange(4), header="x")
    random = np.random.default_rng(0)
    soundfile.write(
        "a.wav", random.normal(0, 0.1, (20_000, 1)) + random.normal(0, 0.01, (20_000, 4)), 200
    )
    Path("a.toml").write_text(TOML)


def run(line):
    return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


def run_apart(line, largest_file=resource.RLIM_INFINITY, **environment):
    code = f"""
import resource
from jaxdoa.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, ({largest_file}, {largest_file}))
main()
"""
    command = [sys.executable, "-c", code, *shlex.split(line)]
    return subprocess.run(command, capture_output=True, env=os.environ | environment)


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("line", "name"), [(line, name) for line, names in WRITTEN.items() for name in names.split()]
)
def test_each_file_in_the_way_is_named_before_any_work(line, name):
    Path(name).write_text("mine")
    # Work would fail on this.
    Path("a.wav").write_text("not sound")
    before = files()
    with pytest.raises(InputError, match=f"{name} exists already.*--overwrite"):
        run(line)
    assert files() == before


def test_overwrite_replaces_a_calibration_unless_it_is_read_only():
    line, saved = f"calibrate {READING} --known 90", Path("a-calibration.json")
    saved.write_text("earlier")
    run(f"{line} --overwrite")
    assert "sensors" in saved.read_text()
    assert sorted(files()) == ["a-calibration.json", "a.toml", "a.wav", "line.csv"]
    saved.chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        run(f"{line} --overwrite")


def test_two_runs_cannot_share_a_file():
    with claimed([Path("a-track.csv")]):
        done = run_apart(f"{TRACK} --overwrite")
    assert done.returncode == 1 and b"Another run is writing a-track.csv" in done.stderr
    assert sorted(files()) == ["a.toml", "a.wav", "line.csv"]


def test_a_track_that_fails_leaves_the_earlier_record_and_its_own_finished_rows():
    run(TRACK)
    before = files()
    done = run_apart(f"{TRACK} --overwrite", largest_file=10_000)
    assert done.returncode == 1 and b"Cannot write a-track.unfinished.nc" in done.stderr
    assert b"Traceback" not in done.stderr and files().items() > before.items()
    assert 0 < load_record("a-track.unfinished.nc").sizes["time"] < 100
    run(f"{TRACK} --overwrite --duration 50")
    assert files().keys() == before.keys() and load_record("a-track.nc").sizes["time"] == 50


def test_a_finished_study_is_read_back_and_its_edited_table_is_kept(caplog):
    first, before = run("study a.toml").stdout, files()
    Path("a.png").unlink()
    assert run("study a.toml").stdout == first and files() == before
    assert "Read the finished study from a.nc" in caplog.text
    Path("a.csv").write_text("edited")
    with pytest.raises(InputError, match=r"a\.csv exists already"):
        run("study a.toml")
    with pytest.raises(InputError, match="another study"):
        run("study a.toml --seed 1")
    with pytest.raises(InputError, match=r"a\.nc exists already"):
        run(f"{TRACK} --output a.nc")
    assert files() == before | {"a.csv": b"edited"}
    assert run("study a.toml --seed 1 --overwrite").stdout != first
    assert files().keys() == before.keys() and "rmse" in Path("a.csv").read_text()


def test_a_study_that_cannot_be_saved_says_why():
    done = run_apart("study a.toml", largest_file=40_000)
    assert done.returncode == 1 and b"Traceback" not in done.stderr
    assert b"File too large" in done.stderr or b"size of files limited" in done.stderr
    assert not Path("a.nc").exists()


def test_each_replaces_only_its_own_files():
    line = f"each locate {READING} --method cbf --num-sources 1 --workers 1"
    run(line)
    Path("results/a/notes.txt").write_text("mine")
    earlier = Path("results/a/sources.json").read_text()
    with pytest.raises(InputError, match="1 of the 1"):
        run(f"{line} --duration 50")
    assert Path("results/a/sources.json").read_text() == earlier
    run(f"{line} --duration 50 --overwrite")
    assert Path("results/a/sources.json").read_text() != earlier
    assert Path("results/a/notes.txt").read_text() == "mine"


def test_a_damaged_cache_is_rebuilt_once():
    line = f"locate {READING} --method cbf --num-sources 1"
    cache = {"JAX_COMPILATION_CACHE_DIR": "cache"}
    first = run_apart(line, **cache)
    entries = {path: path.read_bytes() for path in Path("cache").rglob("*") if path.is_file()}
    assert {path.parent.name for path in entries} == {"cache", "jaxdoa-traces"}
    damaged = {}
    for path, stored in entries.items():
        head, tail = stored[: len(stored) // 2], stored[len(stored) // 2 + 4096 :]
        damaged[path] = head if path.parent.name == "cache" else head + bytes(4096) + tail
        path.write_bytes(damaged[path])
    again = run_apart(line, **cache)
    assert (again.stdout, again.stderr) == (first.stdout, first.stderr) and b"90.0" in again.stdout
    assert all(path.read_bytes() != damaged[path] for path in entries)


def test_a_name_that_the_terminal_cannot_spell_is_escaped():
    Path("a.wav").rename("録音.wav")
    done = run_apart("inspect 録音.wav", PYTHONIOENCODING="cp1252")
    assert done.returncode == 0 and rb"\u9332\u97f3.wav" in done.stdout
    assert b"Glyph" not in done.stderr
