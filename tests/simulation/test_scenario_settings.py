import pickle
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import InputError
from jaxdoa.simulation import Scenario, load_scenario, shipped_scenarios

BASE = Scenario(
    array={"sensors": 6}, sources={"angles": [60, 100]}, num_snapshots=20, snr=0, methods=["cbf"]
)


@pytest.mark.parametrize("name", shipped_scenarios())
def test_shipped_scenarios_load_by_name(name):
    scenario = load_scenario(name)
    assert scenario.title
    assert pickle.loads(pickle.dumps(scenario)) == scenario


def test_a_sweep_takes_every_combination_of_any_keys(tmp_path):
    (path := tmp_path / "sweep.toml").write_text("""
        num_snapshots = 20
        array.sensors = 6
        sources.angles = [60, 100]
        methods = ["selfcal"]
        [sweep]
        snr = [0, 10]
        "sources.angles[1]" = [65, 70]
        noise = [{ law = "student-t", dof = 3 }, { variance = 2 }]
        methods.selfcal.max_steps = [5, 9]
    """)
    points = list(load_scenario(path).points())
    seen = [(p.snr, p.sources.angles, p.noise.law, p.methods["selfcal"]) for p in points]
    assert len(seen) == 16
    assert seen[1] == (0, [60, 65], "student-t", {"max_steps": 9})
    assert seen[14] == (10, [60, 70], "gaussian", {"max_steps": 5})


def test_replace_ends_the_sweep_of_its_key():
    swept = BASE.replace({"sweep.snr": np.arange(3), "sweep.errors.phase_std": (1, 2)})
    assert [(p.snr, p.errors.phase_std) for p in swept.replace({"snr": 7}).points()] == [
        (7, 1),
        (7, 2),
    ]


@pytest.mark.parametrize(
    ("layout", "steps"),
    [
        ({"kind": "nested", "sensors": [3, 3]}, [0, 1, 2, 3, 7, 11]),
        ({"kind": "coprime", "sensors": [3, 2]}, [0, 2, 3, 4, 6, 9]),
        ({"positions": [0, 2, 8], "wavelength": 4}, [0, 1, 4]),
    ],
)
def test_arrays(layout, steps):
    np.testing.assert_allclose(2 * BASE.replace({"array": layout}).array.build().offsets, steps)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sources.jiter": 1}, "sources: Unknown key 'jiter'. Did you mean 'jitter'"),
        ({"sweep.errors.phase_sd": [1]}, "Did you mean 'phase_std'"),
        ({"sweep.methods.cfb.grid": [4]}, "Did you mean 'cbf'"),
        ({"methods": ["musik"]}, "Did you mean 'music'"),
        ({"methods.selfcal.trustd": [0]}, "methods.selfcal.*Did you mean 'trusted'"),
        ({"methods.selfcal.history": True}, "Leave out history"),
        ({"snr": "5"}, "snr: .*number, not '5'"),
        ({"snr": np.nan}, "snr: .*finite"),
        ({"sources.angles": [-10]}, r"sources.angles\[0\]"),
        ({"sources.jitter": 70}, "outside 0 to 180"),
        ({"sources": {"angles": [1, 2, 3], "correlation": -0.9}}, "No 3 sources"),
        ({"sources": {}}, "sources.angles is missing"),
        ({"noise.law": "student"}, "noise.law.*'student-t'"),
        ({"noise.law": "student-t"}, "needs the key dof"),
        ({"noise.dof": 3}, "goes with law = 'student-t'"),
        ({"noise": {"law": "alpha-stable", "alpha": 3}}, "noise: alpha must be"),
        ({"errors.phases": [0, 1]}, "errors.phases has 2 values for 6 sensors"),
        ({"errors.trusted": [6]}, "errors.trusted"),
        ({"sweep.errors.trusted": [[0.5]]}, r"errors.trusted\[0\]: .*integer"),
        ({"array": {"kind": "coprime", "sensors": [2, 4]}}, "share a factor"),
        ({"array.positions": [0, 1]}, "either sensors or positions"),
        ({"sweep.array.sensors": [6, 2]}, "At array.sensors = 2.*Too many sources"),
        ({"sweep.trials": [1, 2]}, "cannot be swept"),
        ({"sweep.snr": []}, "one or more"),
        ({"sweep.snr": [1, 1]}, "twice"),
        ({"sweep": {"snr": range(99), "seed": range(200)}}, "limit is 10000"),
        ({"num_snapshots": 10**7}, "too large for one chunk. The limit is 8388608"),
    ],
)
def test_bad_settings_name_their_key(changes, message):
    with pytest.raises(InputError, match=message):
        BASE.replace(changes)


def test_bad_files_are_named(tmp_path):
    (tmp_path / "broken.toml").write_text("snr = ")
    with pytest.raises(InputError, match=r"broken\.toml is not TOML"):
        load_scenario(tmp_path / "broken.toml")
    with pytest.raises(InputError, match="Did you mean 'sensor-errors'"):
        load_scenario("sensor-error")


KEYS = [
    f"{table}.{key}" if key else table
    for table, field in Scenario.model_fields.items()
    for key in ["", *getattr(field.annotation, "model_fields", ())]
] + ["methods.cbf", "methods.cbf.method", "methods.cbf.grid", "sources.angles[1]"]
VALUES = st.recursive(
    st.booleans() | st.integers(-2, 9) | st.floats() | st.sampled_from(["", "nested", "cbf"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=4,
)


def test_any_value_is_refused_by_name_or_survives_being_saved():
    outcomes = Counter()

    @settings(derandomize=True, deadline=None, max_examples=400)
    @given(
        st.sampled_from(KEYS), st.integers(1, 6).map(float) | st.just([60]) | VALUES, st.booleans()
    )
    def check(key, value, swept):
        try:
            scenario = BASE.replace({"sweep": {key: [value]}} if swept else {key: value})
        except InputError as refusal:
            assert any(part in str(refusal) for part in re.findall("[a-z_]+", key)), refusal
            outcomes["refused"] += 1
        else:
            assert Scenario.model_validate_json(scenario.model_dump_json()) == scenario
            outcomes["accepted"] += 1

    check()
    assert outcomes["accepted"] and outcomes["refused"]


def test_a_count_may_be_written_with_an_exponent():
    assert BASE.replace({"trials": 1e4, "array.sensors": 8.0}).trials == 10_000
    with pytest.raises(InputError, match=r"trials: .*integer, not 2\.5"):
        BASE.replace({"trials": 2.5})
