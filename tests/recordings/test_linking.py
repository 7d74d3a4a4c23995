import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa.recordings.linking import Linker


def link(linker, places):
    places = np.reshape(places, (-1, 1))
    return linker.link(places, np.full(len(places), 0.01), np.zeros(len(places))).tolist()


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.floats(0.05, 0.3), st.floats(-0.1, 0.0), st.integers(0, 1000))
def test_equal_sources_keep_their_tracks_though_they_merge_as_they_cross(one, other, seed):
    random, linker = np.random.default_rng(seed), Linker(10)
    for time in range(-40, 40):
        places = time * np.array([one, other]) + 0.01 * random.normal(size=2)
        if np.ptp(places) < 0.2:
            link(linker, places.mean())
            continue
        order = random.permutation(2) if time > -40 else [0, 1]
        assert link(linker, places[order]) == list(order)


@pytest.mark.parametrize(("silence", "number"), [(5, 0), (6, 1)])
def test_a_track_outlives_the_longest_gap_and_no_more(silence, number):
    linker = Linker(5)
    for time in range(10 + silence):
        link(linker, [0.2 * time] * (time < 10))
    assert link(linker, 0.2 * (10 + silence)) == [number]


def test_a_distant_detection_starts_its_own_track():
    linker = Linker(5)
    assert [link(linker, place) for place in (0, 0, 0, 4, 0)] == [[0], [0], [0], [1], [0]]
