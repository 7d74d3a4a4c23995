"""The benchmark's JSON, tables, picture and comparison, from made-up rows."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.image import imread

from benchmarks import cli, floors, tables
from benchmarks import record as records
from benchmarks.picture import plot_races
from benchmarks.tasks import Placed, Task
from jaxdoa import InputError
from jaxdoa.plots.style import save


def placed(section, place, name):
    return Placed(section, place, Task(name, None))


def race(name, micros, lead, flops=2e5, size=1e4):
    return {
        "name": name,
        "µs": micros,
        "peer": "theirs",
        "peer µs": micros * lead,
        "times as fast": lead,
        "target": 4,
        "fastest peer": None,
        "times the fastest": lead,
        "holds": lead >= 4,
        "work": {"flops": flops, "bytes": size},
    }


def a_run(leads=(30.0, 3.0, 8.0, 5.0), micros=10.0):
    record = records.new_record("cpu", 2, seed=0, quick=False)
    for place, (name, rate) in enumerate([(floors.MATMUL, 100.0), (floors.MEMORY, 20.0)]):
        records.add(record, placed("rates", place, name), {"name": name, "measured": rate})
    for place, (name, lead) in enumerate(zip("abcd", leads, strict=False)):
        records.add(record, placed("speed", place, name), race(name, micros, lead))
    return record


def cells(table):
    return [row[2:-2].split(" | ") for row in table.splitlines() if row.startswith("| ")]


def test_a_record_is_strict_json_with_the_machine(tmp_path):
    record, path = a_run(), tmp_path / "run.json"
    row = {"name": "σ", "measured": np.float32("nan"), "holds": np.False_}
    records.add(record, placed("accuracy", 0, "σ"), row)
    records.save(record, path)
    assert json.loads(path.read_bytes(), parse_constant=pytest.fail) == records.load(path) == record
    assert record["machine"]["cores"] == 2
    assert record["versions"]["numpy"] == np.__version__


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), min_size=1))
def test_a_row_is_its_latest_measurement_in_the_order_of_the_tasks(arrivals):
    record = {"sections": {}}
    for turn, (place, fails) in enumerate(arrivals):
        row = {"name": f"row {place}", "turn": turn} | ({"failed": "why"} if fails else {})
        records.add(record, placed("speed", place, f"task {place}"), row)
    latest = {place: turn for turn, (place, _) in enumerate(arrivals)}
    assert [row["turn"] for row in record["sections"]["speed"]] == [
        x for _, x in sorted(latest.items())
    ]


def test_a_tasks_rows_clear_its_earlier_failure():
    record, task = {"sections": {}}, placed("costs", 0, "both")
    records.add(record, task, {"name": "both", "failed": "why"})
    records.add(record, task, {"name": "one"})
    assert [row["name"] for row in record["sections"]["costs"]] == ["one"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not JSON"),
        ("[1]", "not a run"),
        (json.dumps(a_run() | {"format_version": 2}), "has format 2"),
        (json.dumps(a_run() | {"sections": {"speed": [{}]}}), "without its 'name'"),
        (json.dumps(a_run() | {"seed": 1}), "another 'seed'"),
        (json.dumps(a_run() | {"machine": {}}), "another 'machine'"),
    ],
    ids=["broken", "foreign", "newer", "nameless", "seed", "machine"],
)
def test_another_file_is_not_added_to(tmp_path, text, cause):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        records.continued(tmp_path / "run.json", a_run())


def test_a_table_holds_every_row_whatever_its_cells():
    rows = [
        {"name": "a", "failed": "one | two\nthree", "details": {"hidden": 1}},
        {"name": "b", "µs": 12345.6, "RMSE": 0.012345, "empty": None, "holds": False},
    ]
    assert cells(tables.table(rows)) == [
        ["name", "µs", "RMSE", "holds", "failed"],
        ["a", "", "", "", r"one \| two three"],
        ["b", "12346", "0.0123", "**no**", ""],
    ]


def test_the_report_ends_with_the_three_worst_ratios_and_their_floors():
    report = tables.report(a_run())
    assert "Of the 4 that are judged, 3 hold" in report
    assert "- Missed, speed: b" in report
    header, *worst = cells(report.rpartition("## ")[2])
    assert [row[0] for row in worst] == ["b", "d", "c"]
    first = dict(zip(header, worst[0], strict=True))
    # 2e5 flops at 100 GFLOP/s, and 1e4 bytes at 20 GB/s.
    assert (first["floor by flops, µs"], first["floor by bytes, µs"]) == ("2", "0.5")
    assert first["times the floor"] == "5"


def test_the_report_says_when_we_are_timed_alone():
    record = a_run(leads=())
    record["versions"] |= dict.fromkeys(records.PEERS)
    records.add(record, placed("speed", 0, "a"), {"name": "a", "µs": 3.0})
    assert "Not installed: doa-py, pyroomacoustics, obspy" in tables.report(record)
    assert "worst" not in tables.report(record)
    assert len(plot_races(record).axes) == 1


def test_the_picture_shows_each_race(tmp_path):
    figure = plot_races(a_run())
    times, leads = figure.axes
    assert [label.get_text() for label in times.get_yticklabels()] == list("abcd")
    dots = {line.get_label(): line.get_xdata() for line in (*times.lines, *leads.lines)}
    np.testing.assert_array_equal(dots["fastest peer"], [300, 30, 80, 50])
    np.testing.assert_array_equal(dots["missed"], [np.nan, 3, np.nan, np.nan])
    save(figure, tmp_path / "run.png")
    assert imread(tmp_path / "run.png").std() > 0
    assert plot_races(a_run(leads=())) is None


def test_compare_shows_what_changed(tmp_path, capsys):
    paths = [tmp_path / "before.json", tmp_path / "after.json"]
    records.save(a_run(), paths[0])
    records.save(a_run(leads=(30.0, 6.0, 8.0), micros=5.0), paths[1])
    assert cli.main(["compare", *map(str, paths)]) == 0
    rows = {row[0]: row[1:] for row in cells(capsys.readouterr().out.partition("## Speed")[2])}
    assert rows["b"][:3] == ["10 → 5 (0.50×)", "3 → 6 (2.00×)", "**no** → yes"]
    assert rows["d"][-1] == "only before"
    assert cli.main(["compare", str(paths[0])]) == 2
