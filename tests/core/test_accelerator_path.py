"""What can be known of a GPU without one: its programs' text, and their answers on a CPU."""

import re

import jax
import numpy as np
import pytest

import jaxdoa
from jaxdoa.core.execution import devices
from jaxdoa.estimators import wideband
from jaxdoa.simulation import Scenario, draw_trials
from jaxdoa.simulation.chunks import Chunk, choose_size
from jaxdoa.simulation.scores import answer_of, make_rules, score_chunk

# No other test may share these shapes, since JAX would reuse the program traced for a CPU.
TRIALS, SENSORS, SNAPSHOTS = 7, 33, 37
ARRAY = jaxdoa.SensorArray.uniform_line(SENSORS)
STUDY = Scenario(
    trials=10**7,
    snr=10,
    num_snapshots=SNAPSHOTS,
    array={"sensors": SENSORS},
    sources={"angles": [70, 100], "jitter": 1},
)
ALWAYS_BATCHED = ("cusolver_potrf_ffi", "cusolver_getrf_ffi", "cu_lu_pivots_to_permutation")
# Their papers prescribe a whole eigendecomposition, which is batched only from CUDA 12.6.2.
WITH_LARGE_EIGH = ("wf-music", "asbl", "eg-sbl")


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def faults(function, *shapes, dtype=np.complex64):
    """Products in TF32, callbacks, and library calls that take one matrix at a time."""
    traced = jax.jit(function).trace(*(jax.ShapeDtypeStruct(x, dtype) for x in shapes))
    # Where there is no GPU, a callback cannot even be lowered for one.
    if "callback" in str(traced.jaxpr):
        return {"callback"}
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*f32.*", text)
    found = {"TF32" for product in products if "HIGHEST" not in product}
    for name, operands in re.findall(r"custom_call @(\w+)(.*)", text):
        sizes = re.search(r": \(tensor<(?:\d+x)*(\d+)x", operands)
        if name not in ALWAYS_BATCHED and not ("syevd" in name and int(sizes[1]) <= 32):
            found.add(name)
    return found


def test_the_reading_finds_each_fault():
    def faulty(x):
        return x @ x, jax.numpy.linalg.eigvals(x), jax.numpy.linalg.eigh(x)

    found = " ".join(faults(faulty, (2, 33, 33)))
    assert all(word in found for word in ("TF32", "_eig_", "syevd"))
    assert faults(lambda x: jax.debug.callback(print, x), (2,)) == {"callback"}


@pytest.mark.parametrize("method", list(jaxdoa.METHODS))
def test_narrow_band_methods(method):
    found = faults(lambda y: jaxdoa.estimate(y, ARRAY, method, 2), (TRIALS, SENSORS, SNAPSHOTS))
    assert found == ({"cusolver_syevd_ffi"} if method in WITH_LARGE_EIGH else set())


def test_esprit_with_many_sources():
    assert not faults(lambda y: jaxdoa.estimate(y, ARRAY, "esprit", 6), (TRIALS, SENSORS, 40))


@pytest.mark.parametrize("method", list(wideband.METHODS))
def test_wide_band_methods(method):
    def solve(y):
        return jaxdoa.estimate_wideband(y, ARRAY, [100, 110], 110, method, 2)

    assert not faults(solve, (TRIALS, 2, SENSORS, SNAPSHOTS))


def test_the_bound():
    def bound(noise):
        return jaxdoa.crb(ARRAY, [70, 100], np.eye(2), noise, SNAPSHOTS)

    assert not faults(bound, (TRIALS, 1), dtype=np.float32)


def test_a_chunk_is_drawn_solved_and_scored_without_the_host():
    def chunk():
        trials = Chunk(STUDY, STUDY.noise.build_law(), 0, TRIALS).draw()
        found = jaxdoa.estimate(trials.snapshots, ARRAY, "cbf", 2)
        return score_chunk(answer_of(found, STUDY), trials.truth, make_rules(STUDY))

    assert not faults(chunk)


def test_a_chunk_grows_with_the_memory(monkeypatch):
    for memory in (2**30, 2**33):
        monkeypatch.setattr(devices, "memory_bytes", lambda memory=memory: memory)
        assert memory / 70 < choose_size(STUDY) * SENSORS * SNAPSHOTS * 8 <= memory / 64


def test_the_answers_are_a_cpus(monkeypatch):
    snapshots = np.asarray(draw_trials(STUDY, 21).snapshots)
    monkeypatch.setattr(devices, "memory_bytes", lambda: 2**24)
    found = jaxdoa.estimate(snapshots, ARRAY, "cbf", 2)
    monkeypatch.undo()
    expected = jaxdoa.estimate(snapshots, ARRAY, "cbf", 2)
    np.testing.assert_allclose(found.angles, expected.angles, atol=1e-3)


@pytest.mark.parametrize(("device", "message"), [("tpu", "finds no TPU"), ("gpus", "mean 'gpu'")])
def test_a_missing_device_is_an_error(device, message):
    with pytest.raises(jaxdoa.InputError, match=message), jaxdoa.on_device(device):
        pass


def test_a_chosen_device_overrules_the_default():
    assert not devices.is_on_cpu()
    for choice in ("cpu", jax.devices("cpu")[0]):
        with jaxdoa.on_device(choice), jaxdoa.on_device(None):
            assert devices.is_on_cpu()
