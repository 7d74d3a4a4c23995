"""What the benchmark covers, how it runs its tasks, and how it judges. No time is asserted."""

import json
import os
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest
import typer

import jaxdoa
from benchmarks import oracle, peers
from benchmarks.agreement import compare_answers
from benchmarks.contests import Contest
from benchmarks.runner import run_tasks
from benchmarks.sections import TITLES, choose
from benchmarks.tasks import ROOT, Placed, Settings, Task, Tier
from jaxdoa.cli import app
from jaxdoa.estimators import wideband
from tests.benchmarks import made_up_tasks as made_up


def names(section):
    return [placed.task.name for placed in choose(section, "", Tier.DEFAULT)]


def rows_of(tasks, folder, section="speed", **options):
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else [0]
    settings = Settings(folder, tuple(cores), device=jax.default_backend())
    chosen = [Placed(section, place, task) for place, task in enumerate(tasks)]
    return (row for _, row, _ in run_tasks(chosen, settings, workers=2, **options) if row)


def benchmark(*words, **environment):
    command = [sys.executable, "-m", "benchmarks", *map(str, words)]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )


def test_every_method_and_command_has_a_row():
    wanted = {*jaxdoa.METHODS, *(f"wide-band {name}" for name in wideband.METHODS)}
    assert wanted <= {name.partition(",")[0] for name in names("speed")}
    assert wanted <= {name.partition(",")[0] for name in names("agreement")}
    commands = {
        name.split()[1].strip(",") for name in names("programs") if name.startswith("jaxdoa")
    }
    assert commands == set(typer.main.get_command(app).commands)


@pytest.mark.parametrize("section", TITLES)
def test_a_sections_tasks_have_different_names(section):
    listed = [placed.task.name for placed in choose(section, "", Tier.SLOW)]
    assert len(set(listed)) == len(listed) > 0


def test_a_task_that_raises_or_crashes_is_recorded_and_ends_nothing_else(tmp_path):
    tasks = [
        Task("raising", made_up.raising, shares="one"),
        Task("good", made_up.good, shares="one"),
        Task("crashing", made_up.crashing),
    ]
    assert {row["name"]: row.get("failed") for row in rows_of(tasks, tmp_path)} == {
        "before the fault": None,
        "raising": "ValueError: no such thing",
        "good": None,
        "crashing": "its process ended with 3",
    }


def test_a_task_is_timed_while_no_other_works(tmp_path):
    pauses = {"a": 0, "b": 0.5, "c": 0.3, "d": 0}
    tasks = [Task(name, partial(made_up.timed, name, pause)) for name, pause in pauses.items()]
    busy = {row["name"]: row["busy"] for row in rows_of(tasks, tmp_path)}
    assert busy == {name: [name] for name in pauses}


def test_a_run_that_is_stopped_leaves_no_worker(tmp_path):
    tasks = [Task("endless", made_up.endless)]
    rows = rows_of(tasks, tmp_path)
    worker = next(rows)["process"]
    del rows
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)
    assert not list(rows_of(tasks, tmp_path, seconds=0))


@pytest.mark.parametrize("name", [x for x in peers.NARROW_BAND if "printed" not in x])
def test_a_peer_gives_angles_in_our_convention(name):
    random, array = np.random.default_rng(0), jaxdoa.SensorArray.uniform_line(8)
    draws = random.normal(size=(2, 10, 200, 2)) @ [1, 1j]
    trials = oracle.steering(array.offsets, np.array([50, 105])) @ draws[:, :2] + draws[:, 2:] / 5
    try:
        peer = peers.NARROW_BAND[name](peers.Search.of(array, 2))
    except ImportError:
        pytest.skip("The peers are an extra.")
    np.testing.assert_allclose(np.sort(peer(trials)), [[50, 105]] * 2, atol=1.01)


def test_a_device_agrees_only_if_nearly_every_trial_does():
    truth = np.tile([60.0, 100.0], (100, 1))
    contest, reference = Contest(truth, truth, None, None, {}), truth + 0.5
    assert compare_answers(contest, reference[:, ::-1] + 0.01, reference)["holds"]
    assert not compare_answers(contest, reference + 0.1, reference)["holds"]
    lost = np.where(np.arange(100)[:, None] < 10, np.nan, reference)
    assert compare_answers(contest, lost, reference)["share agreeing"] == 0.9
    bound = contest._replace(truth=None)
    assert compare_answers(bound, reference * (1 + 1e-7), reference)["holds"]
    assert not compare_answers(bound, reference * (1 + 1e-3), reference)["holds"]


def test_without_a_gpu_nothing_is_run(tmp_path):
    done = benchmark("gpu", "--output", tmp_path / "run.json", JAX_PLATFORMS="cpu")
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "no GPU" in done.stderr


def test_rows_go_into_the_file_that_is_there(tmp_path):
    path = tmp_path / "run.json"
    for words in (["speed"], ["gpu", "agreement", "--rehearse"]):
        done = benchmark(*words, "--only", "density_crb", "--quick", "--output", path)
        assert done.returncode == 0, done.stdout + done.stderr
    sections = json.loads(path.read_bytes())["sections"]
    assert list(sections) == ["rates", "speed", "agreement"]
    assert sections["agreement"][0]["share agreeing"] == 1
    assert "density_crb" in path.with_suffix(".md").read_text(encoding="utf-8")
    assert path.with_suffix(".png").exists()
