"""One reader for each family of formats, and what they share."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from jaxdoa.core.errors import InputError


class Hints(NamedTuple):
    """What a reader is told, for the formats that do not describe themselves."""

    num_channels: int | None = None
    variable: str | None = None
    raw_format: str | None = None
    sample_rate: float | None = None


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """A library that is installed only on request."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module}, which is not installed. It comes with jaxdoa's "
            f"'{extra}' extra, or with: pip install {module}"
        ) from error


def existing_file(path: str | Path) -> Path:
    """The path, if a file with something in it is there."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is a folder." if path.is_dir() else f"There is no file {path}.")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty.")
    return path


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file in whatever a library raises on it: a damaged one can provoke any error."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"Cannot read {path} as {kind}: it may be cut short, damaged or of another format. "
            f"The reader said: {error}"
        ) from error
