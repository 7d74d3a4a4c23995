"""Keeps traced programs between commands. JAX's cache spares the compiling, but not the tracing."""

import hashlib
import inspect
import re
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax import export
from jax.tree_util import Partial

from jaxdoa.core.execution import devices, lanes
from jaxdoa.core.files import replacing
from jaxdoa.core.result import Estimate, History

_UNREADABLE_ENTRY = r"Error reading persistent compilation cache entry for '([\w.-]+)'"

_folder: Path | None = None

for result in (Estimate, History):
    export.register_namedtuple_serialization(result, serialized_name=f"jaxdoa.{result.__name__}")


def keep_traces(folder: Path | None) -> None:
    """From now on keep them here. Only the package's own functions may be static arguments."""
    global _folder
    _folder = folder


def heal_damaged_programs() -> None:
    """From now on, remove the entries of JAX's cache that it cannot read, so that it writes anew.

    JAX writes an entry in place and never replaces one. Its warning names the function but not the
    entry, so all of that function's are compiled again, once.
    """
    show = warnings.showwarning

    def remove_or_show(message: Warning | str, *where: Any, **more: Any) -> None:
        if not (found := re.match(_UNREADABLE_ENTRY, str(message))):
            return show(message, *where, **more)
        folder = Path(jax.config.values["jax_compilation_cache_dir"])
        with suppress(OSError):
            for entry in folder.glob(f"{found[1]}-*-cache"):
                entry.unlink()

    warnings.filterwarnings("always", _UNREADABLE_ENTRY)
    warnings.showwarning = remove_or_show  # type: ignore[assignment]


def traces_folder() -> Path | None:
    return _folder


def traced_once(function: Callable[..., Any], program: Any, *args: Any) -> Any:
    """`function(program, *args)` inside a `jit`, read from the folder if it was traced before."""
    leaves, structure = jax.tree.flatten(args)
    if _folder is None or not _calls_only_this_package(args):
        return function(program, *args)
    types = [(kind, kind.sharding) for kind in map(jax.typeof, leaves)]
    path = _folder / _name(function.__module__, function, program, structure, types)
    flat = jax.jit(lambda *leaves: function(program, *jax.tree.unflatten(structure, leaves)))
    # Left to itself it would export for a GPU, even where the CPU has been chosen.
    trace = export.export(flat, platforms=["cpu"] if devices.is_on_cpu() else None)
    return (_read(path) or _write(path, trace(*leaves))).call(*leaves)


def _calls_only_this_package(tree: Any) -> bool:
    """A user's response function may have been edited since, and its name would not show it."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Partial))
    return all(
        getattr(inspect.unwrap(node.func), "__module__", "").startswith("jaxdoa.")
        and _calls_only_this_package(node.args)
        for node in nodes
        if isinstance(node, Partial)
    )


def _read(path: Path) -> export.Exported | None:
    """A file that is missing or damaged costs only time: zlib checks the sum of its bytes."""
    with suppress(Exception):
        return export.deserialize(bytearray(zlib.decompress(path.read_bytes())))
    return None


def _write(path: Path, traced: export.Exported) -> export.Exported:
    """Returns it as `_read` will, so that a later command asks JAX's cache for the same code."""
    saved = traced.serialize()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            scratch.write_bytes(zlib.compress(saved, level=1))
    return export.deserialize(saved)


def _name(*call: Any) -> str:
    """A digest of all that a trace depends on."""
    hardware = devices.local_devices(), devices.memory_bytes()
    versions = (
        jax.__version__,
        jaxlib.__version__,
        np.__version__,
        _source_digest(),
        lanes.is_enabled(),
    )
    text = re.sub(r" at 0x\w+", "", repr((call, hardware, versions, jax.config.values)))
    return hashlib.sha256(text.encode()).hexdigest()


@cache
def _source_digest() -> str:
    files = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
