"""Traced programs that are kept on disk."""

import jax
import numpy as np
import pytest

import jaxdoa
from jaxdoa.core.execution import devices, traces
from jaxdoa.core.execution.compiling import tuned_jits
from jaxdoa.estimators import wideband


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "_folder", tmp_path / "traces")
    return tmp_path / "traces"


@pytest.fixture
def traced():
    return []


@pytest.fixture
def power(traced):
    """Each call stands for a new command, with nothing in memory."""

    def raised(exponent, values):
        traced.append(exponent)
        return values**exponent

    return lambda *args: tuned_jits(raised)[0](*args).tolist()


def test_only_what_has_changed_is_traced_again(folder, power, traced, monkeypatch):
    values = np.float32([1, 2])
    assert [power(2, values), power(2, 2 * values), power(3, values)] == [[1, 4], [4, 16], [1, 8]]
    assert traced == [2, 3]
    assert power(2, values[1:]) == [4]
    monkeypatch.setattr(traces, "_source_digest", lambda: "edited")
    power(3, values)
    assert traced == [2, 3, 2, 3]


def test_a_damaged_file_or_an_unwritable_folder_costs_only_time(folder, power, traced):
    power(2, 3.0)
    (file,) = folder.iterdir()
    file.write_bytes(file.read_bytes()[:100])
    assert [power(2, 3.0), power(2, 3.0), len(traced)] == [9, 9, 2]
    traces.keep_traces(file / "beneath a file")
    assert power(2, 3.0) == 9


def test_the_cpu_can_be_chosen_beside_a_gpu(folder, power, monkeypatch):
    monkeypatch.setattr("jax._src.export._export.default_export_platform", lambda: "cuda")
    with jaxdoa.on_device("cpu"):
        assert power(2, 3.0) == 9


def test_values_on_a_mesh_have_a_trace_of_their_own(folder, power, traced):
    values = np.ones(len(devices.local_devices()), np.float32)
    assert power(2, values) == power(2, jax.device_put(values, devices.by_trial()))
    assert traced == [2, 2]


def test_no_two_methods_share_a_name():
    methods = [*jaxdoa.METHODS.values(), *wideband.METHODS.values()]
    assert len(set(map(traces._name, methods))) == len(set(methods))


def test_an_estimate_comes_back_whole(folder):
    array, rng = jaxdoa.SensorArray.uniform_line(3), np.random.default_rng(0)
    snapshots = rng.normal(size=(3, 23, 2)) @ [1, 1j]
    found = jaxdoa.estimate(snapshots, array, "cbf", 1)
    assert len(list(folder.iterdir())) == 1
    expected = jax.jit(lambda y: jaxdoa.estimate(y, array, "cbf", 1))(snapshots)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4), found, expected)


def test_no_trace_is_kept_of_a_users_response(folder):
    class Pattern:
        def __call__(self, vectors):
            return 1 + vectors[:1].repeat(3, axis=0)

    def total(_, array):
        return array.steering([30.0]).real.sum()

    line = jaxdoa.SensorArray.uniform_line(3)
    for pattern in (Pattern(), Pattern().__call__):
        array = jaxdoa.SensorArray(line.positions, 1.0, elements=pattern).select([0, 2])
        traces.traced_once(total, None, array)
    assert not [*folder.glob("*")]
    angles = np.arange(0, 181, 5)
    traces.traced_once(total, None, jaxdoa.SensorArray.from_table(angles, line.steering(angles)))
    assert [*folder.glob("*")]
