import hashlib
import json
import tarfile
from datetime import timedelta
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxdoa import InputError
from jaxdoa.recordings import open_recording
from tests.recordings.samples import IQ, NOON, SAMPLES, assert_holds, quick

SPATIAL = ("channel_index", "phase_offset", "calibration")
FIRST = {"sample_start": 0, "frequency": 433e6, "datetime": "2024-05-01T12:00:00Z"}


def stored(samples):
    return samples.T.astype("<c8").tobytes()


def named(fields):
    return {f"{'spatial' if k in SPATIAL else 'core'}:{k}": v for k, v in fields.items()}


def write(path, samples=IQ, captures=(FIRST,), annotations=(), content=None, **facts):
    usual = {"datatype": "cf32_le", "sample_rate": 1000, "version": "1.2.0"}
    document = {
        "global": named(usual | {"num_channels": len(np.atleast_2d(samples))} | facts),
        "captures": [named(x) for x in captures],
        "annotations": [named(x) for x in annotations],
    }
    dataset = path.with_name(facts.get("dataset", f"{path.name}.sigmf-data"))
    dataset.write_bytes(stored(samples) if content is None else content)
    (meta := path.with_name(f"{path.name}.sigmf-meta")).write_text(json.dumps(document))
    return meta


def at(seconds, digits="seconds", **more):
    time = (NOON + timedelta(seconds=seconds)).isoformat(timespec=digits).replace("+00:00", "Z")
    return FIRST | {"datetime": time} | more


def archived(folder):
    with tarfile.open(path := folder.with_suffix(".sigmf"), "w") as archive:
        archive.add(folder, "./run")
    return path


TYPES = [f"{x}_{end}" for x in ("f32", "f64", "i16", "i32", "u16", "u32") for end in ("le", "be")]


@pytest.mark.parametrize("kind", "rc")
@pytest.mark.parametrize("name", [*TYPES, "i8", "u8"])
def test_every_datatype_is_read_exactly(tmp_path, kind, name):
    bits = int(name[1:3])
    dtype = f"{'>' if name.endswith('be') else '<'}{name[0]}{bits // 8}"
    top = 1 if name[0] == "f" else 2 ** (bits - 1)
    zero = top * (name[0] == "u")
    parts = (np.random.default_rng(1).uniform(-1, 1, (50, 6)) * top + zero).astype(dtype)
    expected = (parts.astype(float) - zero) / top
    expected = (expected.view(complex) if kind == "c" else expected).T
    meta = write(tmp_path / "a", expected, [], content=parts.tobytes(), datatype=kind + name)
    assert_holds(open_recording(meta), expected)


def test_what_the_reference_library_writes(tmp_path):
    sigmf = pytest.importorskip("sigmf")
    file = sigmf.sigmffile.fromfile(str(write(tmp_path / "a")))
    file.archive(str(tmp_path / "b.sigmf"))
    (meta := tmp_path / "a.sigmf-meta").write_text(file.dumps())
    for path in (tmp_path / "b.sigmf", meta, tmp_path / "a.sigmf-data"):
        assert_holds(open_recording(path), IQ)
    meta.with_suffix(".sigmf-data").write_bytes(stored(IQ[:, :-1]))
    with pytest.raises(InputError, match="hash does not match"):
        open_recording(meta)


def test_files_join_by_their_times(tmp_path):
    files = [write(tmp_path / "a", -IQ, [at(2)]), write(tmp_path / "b")]
    recording = open_recording(sorted(tmp_path.iterdir()))
    assert_holds(recording, np.hstack([IQ, -IQ]))
    assert (recording.carrier, recording.start_time, recording.warnings) == (433e6, NOON, ())
    for second, cause in [(3, "a gap of 1 s"), (0, "an overlap of 2 s")]:
        write(tmp_path / "a", IQ, [at(second)])
        with pytest.raises(InputError, match=cause):
            open_recording(files)


@quick
@given(st.integers(0, 999), st.integers(1, 1999), st.sampled_from([0, 2000, 5000]))
def test_milliseconds_at_1_mhz(tmp_path_factory, start, cut, lost):
    """Neither a new file nor a new capture is a gap, until the times resolve one."""
    folder = tmp_path_factory.mktemp("ms")
    first, second = (at(x / 1e6, "milliseconds") for x in (start, start + cut + lost))
    inside = write(folder / "a", IQ, [first, second | {"sample_start": cut}], sample_rate=1e6)
    pieces = {"b": (IQ[:, :cut], [first]), "c": (IQ[:, cut:], [second])}
    for files in (inside, [write(folder / k, *v, sample_rate=1e6) for k, v in pieces.items()]):
        if lost:
            with pytest.raises(InputError, match="a gap"):
                open_recording(files)
        else:
            assert_holds(open_recording(files), IQ)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"frequency": 434e6}, "retuned"),
        ({"datetime": "2024-05-01T12:00:05Z"}, "gap"),
        ({"global_index": 1500}, "gap"),
        ({"calibration": {"caltype": "tone"}}, "calibration signal"),
    ],
)
def test_a_break_inside_a_file(tmp_path, change, cause):
    captures = [FIRST, {"sample_start": 1000, **change}, {"sample_start": 1500}]
    with pytest.raises(InputError, match=f"{cause} at sample 1000"):
        open_recording(write(tmp_path / "a", IQ, captures))


def test_a_calibration_signal_before_the_data_is_left_out(tmp_path):
    captures = [FIRST | {"calibration": {"caltype": "xcorr"}}, at(1, sample_start=1000)]
    recording = open_recording(write(tmp_path / "a", IQ, captures))
    assert_holds(recording, IQ[:, 1000:])
    assert (recording.start_time, len(recording.warnings)) == (NOON.replace(second=1), 1)


@pytest.mark.parametrize(("offset", "start"), [(0, 500), (10**6, 10**6 + 500), (10**6, 500)])
def test_a_first_capture_at_sample_500(tmp_path, offset, start):
    notes = [{"sample_start": start, "sample_count": 1500}]
    meta = write(tmp_path / "a", IQ, [FIRST | {"sample_start": start}], notes, offset=offset)
    recording = open_recording(meta)
    assert_holds(recording, IQ)
    assert (recording.carrier, recording.start_time) == (433e6, NOON - timedelta(seconds=0.5))


def test_a_recording_split_over_files_by_its_offset(tmp_path):
    def piece(name, first, last):
        return write(tmp_path / name, IQ[:, first:last], [{"sample_start": first}], offset=first)

    recording = open_recording([piece("a", 700, None), piece("b", 0, 700)])
    assert_holds(recording, IQ)
    assert recording.warnings == ()
    with pytest.raises(InputError, match=r"a gap of 0\.001 s"):
        open_recording([piece("a", 701, None), piece("b", 0, 700)])


def test_a_leap_second_and_nanoseconds(tmp_path):
    meta = write(tmp_path / "a", IQ, [FIRST | {"datetime": "2016-12-31T23:59:60.250000001Z"}])
    assert open_recording(meta).start_time.isoformat() == "2017-01-01T00:00:00.250000+00:00"


@quick
@given(st.dictionaries(st.integers(0, 1999), st.integers(0, 50), max_size=4), st.integers(0, 50))
def test_a_dataset_with_headers_and_a_trailer(tmp_path_factory, headers, trailer):
    folder, edges = tmp_path_factory.mktemp("ncd"), sorted({0, *headers, 2000})
    content = [b"H" * headers.get(a, 0) + stored(IQ[:, a:b]) for a, b in pairwise(edges)]
    captures = [{"sample_start": x, "header_bytes": headers[x]} for x in sorted(headers)]
    content = b"".join(content) + b"T" * trailer
    write(folder / "a", IQ, captures, content=content, dataset="b.wav", trailing_bytes=trailer)
    assert_holds(open_recording(list(folder.iterdir())), IQ)
    assert_holds(open_recording(archived(folder)), IQ)


@quick
@given(
    st.permutations(range(3)),
    st.lists(st.integers(0, 40), min_size=3, max_size=3),
    st.lists(st.floats(-360, 360), min_size=3, max_size=3),
    st.booleans(),
)
def test_a_file_a_channel_in_any_order_phase_and_start(
    tmp_path_factory, order, starts, phases, is_archived
):
    """The spatial extension aligns a channel by exp(-i radians(phase_offset))."""
    folder = tmp_path_factory.mktemp("spatial")
    needs = [{"name": "spatial", "version": "1.1.0", "optional": False}]
    for name, n in zip("abc", order, strict=True):
        heard = IQ[n, starts[n] : starts[n] + 1900] * np.exp(1j * np.deg2rad(phases[n]))
        capture = FIRST | {"global_index": 10**9 + starts[n], "phase_offset": phases[n]}
        write(folder / name, heard, [capture], channel_index=n, extensions=needs)
    recording = open_recording(archived(folder) if is_archived else sorted(folder.iterdir()))
    np.testing.assert_allclose(recording.read(), IQ[:, max(starts) : min(starts) + 1900], atol=1e-6)


def test_a_phase_offset_holds_only_for_its_capture(tmp_path):
    heard = np.hstack([1j * IQ[:, :900], IQ[:, 900:]])
    meta = write(tmp_path / "a", heard, [FIRST | {"phase_offset": 90}, {"sample_start": 900}])
    np.testing.assert_allclose(open_recording(meta).read(800, 1000), IQ[:, 800:1000], atol=1e-6)


def test_channels_that_are_each_split_in_time(tmp_path):
    for n in range(3):
        write(tmp_path / f"a{2 - n}", IQ[n, 1000:], [at(1)], channel_index=n)
        write(tmp_path / f"b{n}", IQ[n, :1000], channel_index=n)
    assert_holds(open_recording(sorted(tmp_path.iterdir())), IQ)


@pytest.mark.parametrize(
    ("capture", "facts", "cause"),
    [
        (FIRST, {}, "no channel index"),
        (FIRST, {"channel_index": 1}, "both hold channel 1"),
        (FIRST | {"global_index": 2000}, {"channel_index": 2}, "share none"),
        (at(1e-4, "microseconds"), {"channel_index": 2}, "differ in start time"),
        (at(5, global_index=3), {"channel_index": 2}, "differ in start time"),
    ],
)
def test_channels_that_do_not_fit_together(tmp_path, capture, facts, cause):
    first = write(tmp_path / "a", IQ[:2], channel_index=0)
    with pytest.raises(InputError, match=cause):
        open_recording([first, write(tmp_path / "b", IQ[2], [capture], **facts)])


def test_an_archive_of_four_recordings(tmp_path):
    samples = np.vstack([IQ, -IQ[0]])
    for n, channel in enumerate(samples, 8):
        (folder := tmp_path / "run" / f"ch{n}").mkdir(parents=True)
        write(folder / f"ch{n}", channel)
    assert_holds(open_recording(path := archived(tmp_path / "run")), samples)
    path.write_bytes(path.read_bytes()[:30000])
    with pytest.raises(InputError, match="cut short"):
        open_recording(path)


@pytest.mark.parametrize("entry", [lambda *x: {"name": x[0], "hash": x[1]}, lambda *x: x])
def test_a_collection_gives_the_order(tmp_path, entry):
    (folder := tmp_path / "run").mkdir()
    metas = [write(folder / name, x) for name, x in zip(["n.1", "e.1", "s.1"], IQ, strict=True)]
    streams = [entry(x.stem, hashlib.sha512(x.read_bytes()).hexdigest()) for x in metas]
    path = folder / "all.sigmf-collection"
    path.write_text(json.dumps({"collection": named({"version": "1.2.0", "streams": streams})}))
    for files in (path, sorted(folder.iterdir()), archived(folder)):
        assert_holds(open_recording(files), IQ)
    write(folder / "e.1", IQ[1], sample_rate=2000)
    with pytest.raises(InputError, match=r"e\.1\.sigmf-meta .* hash does not match"):
        open_recording(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"extensions": [{"name": "zip", "version": "1", "optional": False}]}, "'zip' is required"),
        ({"extensions": {"zip": "v1.0.0"}}, "'zip' is required"),
        ({"datatype": "ci12_le"}, "core:datatype.*'ci12_le'"),
        ({"num_channels": 0}, "core:num_channels"),
        ({"sample_rate": "fast"}, "core:sample_rate"),
        ({"trailingBytes": 24}, "should be spelt 'core:trailing_bytes'"),
        ({"metadata_only": True}, "metadata only"),
        ({"trailing_bytes": 48024}, "cut short"),
        ({"content": stored(IQ)[:-5]}, "cut short"),
        ({"annotations": [{"sample_start": 1, "sample_count": 2000}]}, "cut short"),
        ({"captures": [{"sample_start": 2001}]}, "cut short"),
        ({"captures": [{"sample_start": 9}, FIRST]}, "not in order"),
        ({"captures": [FIRST | {"datetime": "noon"}]}, "core:datetime"),
        ({"captures": [FIRST | {"phase_offset": 9}], "datatype": "rf32_le"}, "samples are real"),
    ],
)
def test_metadata_that_cannot_be_honoured(tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        open_recording(write(tmp_path / "a", **change))


def test_an_optional_extension_is_passed_over(tmp_path):
    extensions = [{"name": "antenna", "version": "1.0.0", "optional": True}]
    assert_holds(open_recording(write(tmp_path / "a", extensions=extensions)), IQ)


def test_real_samples_have_no_carrier(tmp_path):
    meta = write(tmp_path / "a", content=SAMPLES.T.astype("<f4").tobytes(), datatype="rf32_le")
    recording = open_recording(meta)
    assert recording.carrier is None
    assert "core:frequency" in recording.warnings[0]
