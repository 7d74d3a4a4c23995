"""The project's tests on the device, a file to a row."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.tasks import ROOT, Rows, Settings, Task, Tier

_TOOLS = ("pytest", "hypothesis", "chex")
# What computes on the device comes first, in case time runs out.
_FIRST = ("core", "estimators", "models", "bounds", "simulation")


def tasks() -> Iterator[Task]:
    def place(path: Path) -> tuple[int, Path]:
        return (*_FIRST, path.parent.name).index(path.parent.name), path

    for path in sorted(ROOT.glob("tests/**/test_*.py"), key=place):
        name = path.relative_to(ROOT).as_posix()
        tier = Tier.QUICK if path.parent.name == "core" else Tier.DEFAULT
        yield Task(name, partial(_measure, name), tier)


def _measure(name: str, settings: Settings) -> Rows:
    if missing := [tool for tool in _TOOLS if find_spec(tool) is None]:
        yield {"name": name, "skipped": f"the tests need `pip install {' '.join(missing)}`"}
        return
    report = settings.scratch / f"{Path(name).stem}.xml"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--junitxml={report}", name],
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if not report.exists():
        raise RuntimeError(f"pytest ended with {done.returncode}. {done.stderr[-300:]}")
    counts = ElementTree.parse(report).getroot()[0].attrib
    skipped, failed = int(counts["skipped"]), int(counts["failures"]) + int(counts["errors"])
    row = {"name": name, "tests": int(counts["tests"]), "skips": skipped, "failures": failed}
    yield row | {"holds": not failed, "details": {"output": done.stdout if failed else ""}}
