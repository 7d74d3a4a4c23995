"""Our own files: written whole or not at all, and read only in a format that is known."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jaxdoa.core.errors import InputError, is_integer


def checked_target(path: str | Path) -> Path:
    """A path in a folder that exists. Long work checks this before it starts."""
    path = Path(path)
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
    return path


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path of the same name, which takes `path`'s place if the block succeeds."""
    path = checked_target(path)
    with writing(path), TemporaryDirectory(dir=path.parent, prefix=".jaxdoa-") as folder:
        scratch = Path(folder, path.name)
        yield scratch
        os.replace(scratch, path)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file in the system's errors, such as a full disk, which come without a name."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, f"Cannot write {path}: {os.strerror(error.errno)}") from error


def require_version(path: str | Path, version: Any, newest: int) -> None:
    """Refuse a file whose format this release does not know."""
    if not is_integer(version) or version < 1:
        raise InputError(f"{path} does not give the version of its format.")
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, and this jaxdoa reads up to {newest}. "
            "Upgrade jaxdoa."
        )
