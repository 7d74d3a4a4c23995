"""The benchmark's command line."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import environment, tables
from benchmarks import record as records
from benchmarks.runner import run_tasks
from benchmarks.sections import ON_CPU, ON_GPU, TITLES, choose
from benchmarks.tasks import Placed, Settings, Tier
from jaxdoa import InputError
from jaxdoa.core.errors import unknown_name
from jaxdoa.core.files import replacing

_USAGE = """%(prog)s [SECTION ...] [options]       on the CPU
       %(prog)s gpu [SECTION ...] [options]   on a GPU, with the tests, against the CPU
       %(prog)s compare BEFORE.json AFTER.json"""
# Each holds about a gigabyte.
_MOST_WORKERS = 6
_GPU_MINUTES = 9
_JUDGED_WHEN_QUICK = ("agreement", "suite")


def main(words: Sequence[str] | None = None) -> int:
    """The exit status: 2 for bad input, 1 if a row failed, and 130 if interrupted."""
    options = _parser().parse_intermixed_args(words)
    try:
        match options.words:
            case ["compare", before, after]:
                print(tables.comparison(records.load(Path(before)), records.load(Path(after))))
                return 0
            case ["compare", *_]:
                raise InputError("compare takes two JSON files: before, and after.")
            case ["gpu", *sections]:
                return _run(options, sections, is_gpu=True)
            case sections:
                return _run(options, sections, is_gpu=False)
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", _USAGE)
    add = parser.add_argument
    add("words", nargs="*", metavar="SECTION", help=f"any of {', '.join(TITLES)}")
    add("--only", default="", metavar="TEXT", help="just the rows whose name holds this text")
    add("--quick", action="store_true", help="few trials, and if no rows are chosen, few rows")
    add("--all", action="store_true", help="add the slow rows")
    add("--output", type=Path, metavar="FILE.json", help="FILE.md and FILE.png go beside it")
    add("--seed", type=int, default=0)
    add("--trials", type=int, metavar="N", help="for each row of accuracy and trust")
    add("--workers", type=int, help="processes that compile at once; by default one a core")
    add("--minutes", type=float, help=f"stop after this long; by default {_GPU_MINUTES} on a GPU")
    add("--rehearse", action="store_true", help="with gpu: let the CPU stand in for the GPU")
    add("--list", action="store_true", help="name what would be measured, and stop")
    return parser


def _run(options: argparse.Namespace, sections: list[str], is_gpu: bool) -> int:
    if options.seed < 0 or any(
        x is not None and x <= 0 for x in (options.trials, options.workers, options.minutes)
    ):
        raise InputError("--trials, --workers and --minutes must be over 0, and --seed at least 0.")
    device = "gpu" if is_gpu and not options.rehearse else "cpu"
    kind = environment.open_device(device)
    chosen = _chosen(options, sections, ON_GPU if is_gpu else ON_CPU)
    if options.list:
        print("\n".join(f"{placed.section}: {placed.task.name}" for placed in chosen))
        return 0

    name = "benchmark" + "-gpu" * is_gpu + "-quick" * options.quick
    path = options.output or Path("build", f"{name}.json")
    if path.suffix != ".json":
        raise InputError(f"--output must end in .json, not {path.name}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    cores = environment.cores()
    fresh = records.new_record(kind, len(cores), options.seed, options.quick)
    record = records.continued(path, fresh)
    print(tables.conditions(record))
    if "JAXDOA_DATA" not in os.environ:
        print("JAXDOA_DATA is not set, so the real recordings are left out.")
    # Rows that were asked for by name are measured again, and the others only if they are missing.
    is_named = bool(sections or options.only)
    left = [
        x
        for x in chosen
        if (is_named and x.section != "rates") or not records.is_finished(record, x)
    ]
    if not is_named and len(left) < len(chosen):
        print(f"Keeping the rows in {path}. To measure afresh, choose another --output.")

    minutes = options.minutes or (_GPU_MINUTES if is_gpu else None)
    workers = options.workers or min(len(cores), _MOST_WORKERS)
    environment.share_checkout()
    with TemporaryDirectory(prefix="jaxdoa-benchmark-") as scratch:
        given = options.seed, options.quick, options.only, device, options.trials
        settings = Settings(Path(scratch), cores, *given)
        status = _measure(left, record, path, settings, workers, minutes)
    _write_report(record, path)
    print(f"\nThe rows are in {path}, and their tables in {path.with_suffix('.md')}.")
    if unfinished := sum(not records.is_finished(record, placed) for placed in chosen):
        advice = "" if is_named else " Run it again to go on."
        print(f"{unfinished} of {len(chosen)} tasks are not done.{advice}")
    print(f"\n{tables.summary(record)}")
    return status


def _chosen(options: argparse.Namespace, sections: list[str], usual: Sequence[str]) -> list[Placed]:
    if unknown := [name for name in sections if name not in TITLES]:
        raise unknown_name("section", unknown[0], TITLES)
    is_short = options.quick and not sections and not options.only
    tier = Tier.SLOW if options.all else Tier.QUICK if is_short else Tier.DEFAULT
    chosen = []
    for name in dict.fromkeys(sections or usual):
        # A section that is named runs even if all that is asked of it is slow.
        slow = choose(name, options.only, Tier.SLOW) if sections else []
        chosen += choose(name, options.only, tier) or slow
    if not chosen:
        raise InputError(f"No row's name holds {options.only!r}. See --list, and --list --all.")
    found = [placed.section for placed in chosen]
    if "speed" in found and "rates" not in found:
        chosen[found.index("speed") : found.index("speed")] = choose("rates", "", tier)
    return chosen


def _measure(
    left: list[Placed],
    record: records.Record,
    path: Path,
    settings: Settings,
    workers: int,
    minutes: float | None,
) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    commit, troubled, status = records.commit(), [], 0
    try:
        with closing(run_tasks(left, settings, workers, minutes and 60 * minutes)) as events:
            for placed, row, took in events:
                if row is not None:
                    if settings.quick and placed.section not in _JUDGED_WHEN_QUICK:
                        row.pop("holds", None)
                    row = records.add(record, placed, row, commit=commit, seconds=round(took, 1))
                    print(f"{placed.section}: {tables.line(row)}", flush=True)
                    troubled += [placed] * (not records.is_measured(row))
                    is_wrong = placed.section in _JUDGED_WHEN_QUICK and row.get("holds") is False
                    status |= "failed" in row or is_wrong
                if row is None or placed in troubled:
                    records.mark(record, placed, finished=placed not in troubled)
                records.save(record, path)
    except KeyboardInterrupt:
        return 130
    return status


def _write_report(record: records.Record, path: Path) -> None:
    from benchmarks.picture import plot_races
    from jaxdoa.plots.style import save

    records.save(record, path)
    with replacing(path.with_suffix(".md")) as scratch:
        scratch.write_text(tables.report(record), encoding="utf-8")
    if (figure := plot_races(record)) is not None:
        save(figure, path.with_suffix(".png"))
