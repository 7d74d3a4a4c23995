"""The one rule for the files that a command writes.

Nothing that exists is replaced unless the user says so, and then only by a run that has ended well.
Two runs cannot share a file. All of this is settled before the work starts.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from jaxdoa.core.errors import InputError
from jaxdoa.core.files import checked_target, writing


@contextmanager
def claimed(
    paths: Sequence[Path], overwrite: bool = False, inputs: Iterable[Path | None] = ()
) -> Iterator[list[Path]]:
    """Hold `paths` against other runs, and yield where the block should write each.

    That is the path itself, unless there is an earlier result. Then it is the path's `unfinished`
    twin, and the twins that were written take the earlier files' places when the block succeeds.
    """
    inputs = list(inputs)
    require_writable(paths, overwrite, inputs)
    with locked(paths):
        # Another run may have ended in between.
        require_writable(paths, overwrite)
        if not any(map(os.path.lexists, paths)):
            yield list(paths)
            return
        twins = [unfinished(path) for path in paths]
        require_writable(twins, overwrite, inputs)
        with locked(twins):
            for twin in twins:
                twin.unlink(missing_ok=True)
            yield twins
            for twin, path in zip(twins, paths, strict=True):
                if twin.exists():
                    os.replace(twin, path)
                else:
                    path.unlink(missing_ok=True)


def unfinished(path: Path) -> Path:
    """Where a file waits until it can replace the earlier one."""
    return path.with_suffix(f".unfinished{path.suffix}")


def require_writable(
    paths: Sequence[Path], overwrite: bool, inputs: Iterable[Path | None] = ()
) -> None:
    """Refuse, by name, a path that a run may not write."""
    sources = [path for path in inputs if path and path.exists()]
    for path in filter(Path.exists, map(checked_target, paths)):
        if any(map(path.samefile, sources)):
            raise InputError(
                f"{path} is an input, and will not be overwritten. Choose another name."
            )
        if not path.is_file():
            raise InputError(f"{path} is a folder or a device. Choose another name.")
        if not path.stat().st_mode & stat.S_IWUSR:
            raise InputError(f"{path} exists already, and is read-only. Choose another name.")
    for index, path in enumerate(paths):
        if os.path.lexists(path) and not overwrite:
            raise exists_already(path)
        if path.resolve() in map(Path.resolve, paths[:index]):
            raise InputError(f"{path} cannot hold both outputs. Choose another name for one.")


def exists_already(path: Path, detail: str = "") -> InputError:
    return InputError(f"{path} exists already{detail}. Choose another name, or give --overwrite.")


@contextmanager
def locked(paths: Iterable[Path]) -> Iterator[None]:
    """The system frees a lock when its process ends, so a killed run blocks no later one."""
    from filelock import FileLock, Timeout

    with ExitStack() as held:
        for path in paths:
            marker = path.with_name(f".{path.name}.lock")
            with writing(path):
                try:
                    held.enter_context(FileLock(marker, timeout=0))
                except Timeout:
                    raise InputError(f"Another run is writing {path}.") from None
            held.callback(_remove, marker)
        yield


def _remove(marker: Path) -> None:
    """While it is still held. Windows forbids that, and there the library removes it."""
    with suppress(OSError):
        marker.unlink()
