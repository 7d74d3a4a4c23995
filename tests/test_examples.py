"""Every page's examples run, in their order, on simulated files of the names that they use."""

import re
import shlex
from pathlib import Path

import jax
import numpy as np
import pytest
import soundfile
import typer
from typer.testing import CliRunner

import jaxdoa
from jaxdoa import recordings
from jaxdoa.bounds.design import design_line
from jaxdoa.cli import app
from jaxdoa.simulation import simulate

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# What needs other machines, or takes minutes, is only parsed. Other tests run its features.
ONLY_PARSED = re.compile(r"scheduler|distributed|dask|\bgpu\b|^jaxdoa papers", re.I)
SHORTER = {"study": ["--trials", "4"], "simulate-trial": ["--duration", "30"]}


def examples(page):
    """Python blocks, files that a first line names, and each line that calls our command."""
    for language, text in EXAMPLE.findall(page.read_text(encoding="utf-8")):
        if language == "python" or (language == "toml" and re.match(r"# \S+\.toml\n", text)):
            yield language, text
        elif language in ("sh", "console", ""):
            for line in re.findall(r"(?m)^(?:\$ )?(jaxdoa .*)", text.replace("\\\n", "")):
                yield "sh", line


def write_recording(name, positions, speed, rate, seconds):
    """White sound from 110°, 20 dB above the noise, built from time delays."""
    random, frequencies = np.random.default_rng(0), np.fft.rfftfreq(rate * seconds, 1 / rate)
    leads = positions @ [np.cos(np.deg2rad(110)), np.sin(np.deg2rad(110))] / speed
    sound = np.fft.rfft(random.normal(size=rate * seconds))
    heard = np.fft.irfft(sound * np.exp(2j * np.pi * np.outer(leads, frequencies)))
    soundfile.write(name, (heard + 0.1 * random.normal(size=heard.shape)).T / 10, rate)


def set_the_scene(text):
    """Write the files that the page names, and return the variables that it takes for granted."""
    array = jaxdoa.SensorArray.uniform_line(8)
    data = simulate(jax.random.key(0), array, [70, 100], num_snapshots=100, powers=10)
    snapshots = np.asarray(data.snapshots)
    names = {"jaxdoa": jaxdoa, "array": array, "snapshots": snapshots}
    names["covariance"] = snapshots @ snapshots.conj().T / 100
    if "room.wav" in text:
        ring = jaxdoa.SensorArray.ring(4, 0.03).positions
        np.savetxt("ring.csv", ring, delimiter=",")
        write_recording("room.wav", ring, 343, 16_000, 1)
    if band := re.search(r"speed[ =]1500,? -*band[ =(]+\d+,? (\d+)", text):
        line = np.outer(np.arange(8) * min(2.4, 700 / int(band[1])), [1, 0])
        for name in ("line.csv", "geometry.csv"):
            np.savetxt(name, line[:, 0])
        for name in set(re.findall(r"[ \"](\w+\.wav)", text)) - {"room.wav"}:
            write_recording(name, line, 1500, 2000, 180 if "excerpt" in text else 20)
            names["recording"], names["positions"] = recordings.open_array(name, "line.csv")
        if "calibrate_from_covariance" in text:
            wave = np.exp(2j * np.pi * line[:, 0] / 5 * np.cos(np.deg2rad([39, 49])).prod())
            names["covariance"] = np.outer(wave, wave.conj()) + np.eye(8)
    return names


def run_command(line):
    _, name, *arguments = shlex.split(line, comments=True)
    if ONLY_PARSED.search(line):
        return typer.main.get_command(app).commands[name].make_context(name, arguments)
    arguments = [name, *arguments, *SHORTER.get(name, [])]
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, f"{line}\n{done.output}"


@pytest.mark.parametrize("page", [x for x in PAGES if any(examples(x))], ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch, capsys, request):
    known = dict(jaxdoa.METHODS)
    request.addfinalizer(lambda: [jaxdoa.METHODS.pop(x) for x in set(jaxdoa.METHODS) - set(known)])
    monkeypatch.chdir(tmp_path)
    # As many as in the design's own tests, which then share one compiled program.
    monkeypatch.setitem(design_line.__kwdefaults__, "starts", 8)
    names = set_the_scene("\n".join(text for _, text in examples(page)))
    for language, text in examples(page):
        if language == "toml":
            Path(text.split()[1]).write_text(text, encoding="utf-8")
        elif language == "sh":
            run_command(text)
        else:
            code = compile(re.sub(r"\btrials=[\d_]{4,}", "trials=4", text), page.name, "exec")
            if not ONLY_PARSED.search(text):
                exec(code, names)
    printed = capsys.readouterr().out
    if page.name in ("README.md", "solvers.md", "architecture.md"):
        first_number = float(re.search(r"\d+\.\d*", printed)[0])
        assert min(abs(first_number - angle) for angle in (70, 100)) < 1
