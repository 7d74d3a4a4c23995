"""An edit to a user's function is noticed, wherever it lies, and a new process is no edit."""

import runpy
import subprocess
import sys

import pytest

from jaxdoa.core.fingerprints import fingerprint_of

SCRIPT = """
import functools, jax, numpy as np
LIMIT, SETTINGS, TAPER, calls = 11, {"order": 12}, np.full(3, 13), []

@jax.jit
def helper(x):
    return x + 14

class Smoother:
    width = 15
    def __init__(self):
        self.scale = 16
    def apply(self, x):
        return [x * 17 for _ in range(self.width) if x in {"a", "b", "c"}]

def make(offset):
    smoother = Smoother()
    def estimator(x, extra, loading=18):
        calls.append(x)
        return x and min(helper(x), LIMIT) + SETTINGS["order"] + TAPER + smoother.apply(offset)
    return functools.partial(estimator, extra=19)

mine = make(20)
"""


def fingerprint(path, script):
    path.write_text(script)
    function = runpy.run_path(str(path))["mine"]
    return fingerprint_of(function, lambda: function(0))


@pytest.mark.parametrize(
    ("old", "new"), [*((str(n), "99") for n in range(11, 21)), ("min(", "max(")]
)
def test_an_edit_changes_it(old, new, tmp_path):
    path = tmp_path / "mine.py"
    assert fingerprint(path, SCRIPT) != fingerprint(path, SCRIPT.replace(old, new))


def test_comments_a_log_of_calls_and_another_process_do_not(tmp_path):
    path = tmp_path / "mine.py"
    expected = fingerprint(path, SCRIPT)
    path.write_text(
        f"# A comment\n{SCRIPT}mine(0)\nfrom jaxdoa.core.fingerprints import fingerprint_of\n"
        "print(fingerprint_of(mine, lambda: mine(0)))"
    )
    assert subprocess.check_output([sys.executable, path], text=True).strip() == expected
