"""Studies and sets of recordings on a real Dask scheduler and two workers, all on 127.0.0.1."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import soundfile
import xarray as xr
from typer.testing import CliRunner

from jaxdoa import InputError
from jaxdoa.cli import app
from jaxdoa.core.execution import cluster
from jaxdoa.recordings.sets import run_each
from jaxdoa.simulation import jobs, load_study, run_study
from tests.simulation import small_study
from tests.simulation.small_study import BASE, TIMES, TOML, lag_one

Client = pytest.importorskip("distributed").Client
cloudpickle, psutil = pytest.importorskip("cloudpickle"), pytest.importorskip("psutil")

LONGER = {"trials": 75, "bound.model": "none"}
STUDY = BASE.replace(LONGER)
# Without the second address, Dask serves HTTP on every interface even with no dashboard.
ON_LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


def assert_same_scores(found, expected):
    xr.testing.assert_allclose(found.drop_vars(TIMES), expected.drop_vars(TIMES), atol=1e-4)


@contextmanager
def started(*arguments):
    process = subprocess.Popen([sys.executable, "-m", "dask", *arguments, *ON_LOOPBACK])
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """A client, and the processes of its scheduler and workers."""
    folder = tmp_path_factory.mktemp("cluster")
    file = ["--scheduler-file", str(folder / "scheduler.json")]
    worker = ["worker", *file, "--nthreads", "1", "--no-nanny", "--local-directory", str(folder)]
    for module in (sys.modules[__name__], small_study):
        cloudpickle.register_pickle_by_value(module)
    with (
        started("scheduler", "--port", "0", *file) as scheduler,
        started(*worker) as first,
        started(*worker) as second,
        Client(scheduler_file=file[1], timeout=120, set_as_default=False) as client,
    ):
        client.wait_for_workers(2, timeout=120)
        yield client, [scheduler, first, second]


@pytest.fixture(scope="module")
def on_one_device():
    return run_study(STUDY, estimators={"mine": lag_one}, chunk_size=10)


def test_two_devices_give_the_scores_of_one(on_one_device, tmp_path):
    code = f"""
import runpy, jax, numpy as np, jaxdoa
from jaxdoa.core.execution.devices import stays_in_place
from jaxdoa.simulation import chunks, run_study
given = runpy.run_path({small_study.__file__!r})
study = given["BASE"].replace({LONGER!r})
run_study(study, "a.nc", estimators={{"mine": given["lag_one"]}}, chunk_size=9)
trials = chunks.Chunk(study, study.noise.build_law(), 0, 10).draw()
found = jaxdoa.estimate(trials.snapshots, study.array.build(), "cbf", 1)
assert [len(shard.data) for shard in found.angles.addressable_shards] == [5, 5]
free = jax.numpy.asarray(np.asarray(trials.snapshots)[:7])
assert stays_in_place(trials.snapshots) and not stays_in_place(free)
odd = jaxdoa.estimate(free, study.array.build(), "cbf", 1)
np.testing.assert_allclose(odd.angles, np.asarray(found.angles)[:7], atol=1e-3)
"""
    two = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=two, check=True)
    assert_same_scores(load_study(tmp_path / "a.nc"), on_one_device)


def test_the_command_takes_an_address_and_workers_report_faults(servers, on_one_device, tmp_path):
    client, _ = servers
    (tmp_path / "a.toml").write_text(
        TOML.replace("trials = 20", "trials = 75\nbound.model = 'none'")
    )
    command = ["study", str(tmp_path / "a.toml"), "--output", str(tmp_path / "a.nc")]
    command += ["--chunk-size", "10", "--scheduler", client.scheduler.address]
    assert "finds no TPU" in str(CliRunner().invoke(app, [*command, "--device", "tpu"]).exception)
    CliRunner().invoke(app, command, catch_exceptions=False)
    assert_same_scores(load_study(tmp_path / "a.nc"), on_one_device.sel(estimator=["cbf"]))
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        run_study(STUDY, estimators={"bad": lambda *_: 1 / 0}, chunk_size=10, scheduler=client)


def test_recordings_run_in_the_workers(servers, tmp_path):
    client, processes = servers

    def save_peak(recording, positions, folder, factor):
        (folder / "peak").write_text(str(factor * next(recording.blocks(10)).max()))
        return os.getpid()

    (tmp_path / "array.csv").write_text("x\n0\n1\n")
    files = [tmp_path / f"{k}.wav" for k in range(5)]
    for k, file in enumerate(files):
        soundfile.write(file, np.full((10, 2), k / 8), 8000)
    given = {"settings": {"factor": 8}, "scheduler": client}
    outcomes = run_each(save_peak, files, tmp_path / "array.csv", tmp_path / "out", **given)
    assert [float((x.folder / "peak").read_text()) for x in outcomes] == [0, 1, 2, 3, 4]
    assert {x.returned for x in outcomes} <= {worker.pid for worker in processes[1:]}


def test_nothing_listens_off_loopback(servers):
    ids = [os.getpid(), *(process.pid for process in servers[1])]
    sockets = [x for pid in ids for x in psutil.Process(pid).net_connections()]
    assert {x.laddr.ip for x in sockets if x.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_a_worker_killed_halfway_costs_only_its_job(servers, on_one_device, tmp_path, monkeypatch):
    client, processes = servers
    monkeypatch.setattr(jobs, "_FEWEST_JOBS", 8)
    monkeypatch.setattr(cluster, "_MOST_JOBS_UNDER_WAY", 3)
    calls = tmp_path / "calls"

    def dying(*trial):
        with calls.open("ab", buffering=0) as file:
            file.write(b".")
            if file.tell() == 75:
                psutil.Process().kill()
        return lag_one(*trial)

    found = run_study(STUDY, estimators={"mine": dying}, chunk_size=10, scheduler=client)
    assert_same_scores(found, on_one_device)
    assert [worker.poll() is None for worker in processes[1:]].count(True) == 1
    # It loses the job in hand, of two chunks, and perhaps those whose sums were not yet fetched.
    assert 150 < calls.stat().st_size <= 150 + 3 * 20


def test_a_scheduler_that_cannot_be_used_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as server:
        closed = f"tcp://127.0.0.1:{server.getsockname()[1]}"
    with pytest.raises(InputError, match=f"Cannot reach a Dask scheduler at {closed}"):
        run_study(STUDY, scheduler=closed)
    for nothing in ("", 8786):
        with pytest.raises(InputError, match="must be a Dask client or an address"):
            run_study(STUDY, scheduler=nothing)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match="'dask' extra"):
        run_study(STUDY, scheduler=closed)
