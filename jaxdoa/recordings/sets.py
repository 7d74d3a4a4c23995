"""A set of recordings, each handled by itself: in this process, in several, or on a cluster."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from inspect import isfunction
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from jaxdoa.core.errors import InputError
from jaxdoa.core.execution.devices import Device
from jaxdoa.core.execution.workers import open_workers, require_workers
from jaxdoa.core.files import replacing
from jaxdoa.core.fingerprints import fingerprint_of, is_from_a_library
from jaxdoa.core.outputs import exists_already, locked, require_writable
from jaxdoa.core.version import __version__
from jaxdoa.recordings.formats import existing_file
from jaxdoa.recordings.geometry import read_geometry
from jaxdoa.recordings.matching import open_array

ORIGIN = "origin.json"
"""Beside each recording's results: all that they were made from."""


class Outcome(NamedTuple):
    """What became of one recording."""

    file: Path
    folder: Path
    """Of its results."""
    returned: Any = None
    error: str | None = None
    """Why it could not be used."""
    was_done: bool = False
    """Whether an earlier run had made its results."""


def run_each(
    save: Callable[..., Any],
    files: Iterable[str | Path],
    geometry: str | Path,
    output: str | Path,
    *,
    settings: Mapping[str, Any] | None = None,
    reading: Mapping[str, Any] | None = None,
    workers: int = 1,
    scheduler: Any = None,
    device: Device = None,
    report: Callable[[Outcome], None] | None = None,
    overwrite: bool = False,
) -> list[Outcome]:
    """Call `save(recording, positions, folder, **settings)` for each file, and keep what it writes.

    The folder becomes `output/NAME`, whole or not at all. A second run skips the files that are
    done, and a file that cannot be used does not stop the others.

    Args:
        geometry: The file of the sensors' positions.
        reading: Options of `open_array`, such as `channels`.
        workers: How many local processes to use, if there is no `scheduler`.
        scheduler: A `distributed.Client`, or the address of a Dask scheduler. Its workers must
            see the files and `output` at the same paths.
        device: As for `jaxdoa.on_device`.
        report: Called with each outcome as it is known.
        overwrite: Do every file again, and replace the earlier results.
    """
    require_workers(workers)
    read_geometry(geometry)
    places = _places([files] if isinstance(files, str | Path) else files, Path(output).absolute())
    geometry = Path(geometry).absolute()
    settings, reading = dict(settings or {}), dict(reading or {})
    work = getattr(save, "__name__", type(save).__name__)
    recipe = {"work": work, "geometry": geometry, "settings": settings, "reading": reading}
    recipe["jaxdoa"] = __version__
    if not (isfunction(save) and is_from_a_library(save)):
        recipe["code"] = fingerprint_of(save)
    job = partial(
        _run_one,
        partial(save, **settings),
        partial(open_array, geometry=geometry, **reading),
        json.loads(json.dumps(recipe, default=_described)),
        overwrite,
    )
    outcomes = {}
    with open_workers(scheduler, device, min(workers, len(places))) as run:
        Path(output).mkdir(parents=True, exist_ok=True)
        for outcome in run(job, places):
            outcomes[outcome.file] = outcome
            if report is not None:
                report(outcome)
    return [outcomes[file] for file, _ in places]


def _places(files: Iterable[str | Path], output: Path) -> list[tuple[Path, Path]]:
    """Each file and the folder of its results."""
    by_name: dict[str, Path] = {}
    for file in (Path(file).absolute() for file in files):
        # Some file systems ignore case.
        if (name := file.stem.casefold()) in by_name:
            raise InputError(f"{by_name[name]} and {file} would share {output / file.stem}.")
        by_name[name] = file
    if not by_name:
        raise InputError("No file was given.")
    return [(file, output / file.stem) for file in by_name.values()]


def _described(value: Any) -> Any:
    """A file is known by what it holds."""
    if isinstance(value, Path):
        return hashlib.sha256(value.read_bytes()).hexdigest()
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def _run_one(
    save: Callable[..., Any],
    read: Callable[..., Any],
    recipe: Any,
    overwrite: bool,
    place: tuple[Path, Path],
) -> Outcome:
    file, folder = place
    try:
        stat = existing_file(file).stat()
        source = {"file": str(file), "bytes": stat.st_size, "changed": int(stat.st_mtime)}
        origin = json.dumps(source | recipe, indent=2, sort_keys=True).encode()
        with locked([folder]):
            if folder.exists() and not overwrite:
                if (folder / ORIGIN).is_file() and (folder / ORIGIN).read_bytes() == origin:
                    return Outcome(file, folder, was_done=True)
                raise exists_already(folder, ", and was made from another file or other settings")
            with (_merging if folder.exists() else replacing)(folder) as scratch:
                scratch.mkdir(exist_ok=True)
                returned = save(*read(file), scratch)
                (scratch / ORIGIN).write_bytes(origin)
    except (InputError, OSError) as error:
        return Outcome(file, folder, error=str(error))
    return Outcome(file, folder, returned)


@contextmanager
def _merging(folder: Path) -> Iterator[Path]:
    """As `replacing`, file by file, because the user may keep files of their own in the folder."""
    with TemporaryDirectory(dir=folder, prefix=".jaxdoa-") as scratch:
        yield Path(scratch)
        new = [path for path in Path(scratch).rglob("*") if path.is_file()]
        new.sort(key=lambda path: path.name == ORIGIN)
        places = [folder / path.relative_to(scratch) for path in new]
        require_writable([place for place in places if place.exists()], overwrite=True)
        for path, place in zip(new, places, strict=True):
            place.parent.mkdir(parents=True, exist_ok=True)
            path.replace(place)
