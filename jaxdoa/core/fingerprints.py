"""Tells whether a user's function was edited since it made the results that are on disk."""

import hashlib
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

_PLAIN = (type(None), int, float, complex, str, bytes, range, slice, Path, np.generic, np.dtype)
_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),
)

Route = tuple[Any, ...]
"""The names and keys that lead from a function to something that it uses."""


def fingerprint_of(function: Any, exercise: Callable[[], Any] = lambda: None) -> str:
    """A hash of the user's code that `function` reaches, and of the values that this code reads.

    Installed libraries go by their names. `exercise` calls the function: what it returns is hashed
    too, and what it changes, such as a count of calls, is state and not a setting, and is left out.
    """
    before = dict(_described(function, (), (), {}))
    answers = exercise()
    after = dict(_described(function, (), (), {}))
    changed = {route for route, text in after.items() if before.get(route) != text}
    settings = [
        (route, text)
        for route, text in after.items()
        if not any(route[:length] in changed for length in range(len(route) + 1))
    ]
    return hashlib.sha256(repr((settings, answers)).encode()).hexdigest()


def is_from_a_library(value: Any) -> bool:
    """Of a module, a class or a function."""
    if isinstance(value, FunctionType):
        # A wrapper borrows the module of what it wraps, but not its file.
        return value.__code__.co_filename.startswith((*_LIBRARIES, "<frozen"))
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name in sys.builtin_module_names or file.startswith(_LIBRARIES)


def _described(
    value: Any, route: Route, names: tuple[str, ...], seen: dict[Any, Any]
) -> Iterator[tuple[Route, str]]:
    """`value`, and all that it holds. `names` are those that the code which reads it mentions."""
    if isinstance(value, _PLAIN):
        yield route, repr(value)
    elif isinstance(value, np.ndarray | jax.Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        array = np.asarray(jax.random.key_data(value) if is_key else value)
        stored = b"" if array.dtype.hasobject else array.tobytes()
        yield route, f"{array.dtype}{array.shape}{hashlib.sha256(stored).hexdigest()}"
    elif isinstance(value, set | frozenset):
        yield route, repr(sorted(repr(x) for x in value if isinstance(x, _PLAIN)))
    elif (identity := (id(value), isinstance(value, ModuleType) and names)) not in seen:
        # Kept, so that no later object is given its id.
        seen[identity] = value
        names = _names_in(value.__code__) if isinstance(value, FunctionType) else names
        parts = _parts(value, names)
        is_named = isinstance(value, type | ModuleType) or (callable(value) and not parts)
        yield route, f"{getattr(value, '__name__', '') if is_named else ''} {len(parts)}"
        for key, part in parts.items():
            yield from _described(part, (*route, key), names, seen)


def _parts(value: Any, names: tuple[str, ...]) -> Mapping[Any, Any]:
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return {
            repr(k) if isinstance(k, _PLAIN) else n: x for n, (k, x) in enumerate(value.items())
        }
    if isinstance(value, CodeType):
        return dict(enumerate((value.co_code, value.co_names, value.co_consts)))
    if isinstance(value, partial):
        return dict(enumerate((value.func, value.args, value.keywords)))
    if isinstance(value, MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if isinstance(value, property):
        return {"function": value.fget}
    if isinstance(value, FunctionType | ModuleType | type):
        return _wrapped(value) if is_from_a_library(value) else _parts_of_code(value, names)
    if is_from_a_library(type(value)):
        is_namespace = type(value).__name__.endswith("Namespace")
        return vars(value) if is_namespace else _wrapped(value)
    return {"__class__": type(value), **getattr(value, "__dict__", {})}


def _parts_of_code(value: Any, names: tuple[str, ...]) -> Mapping[Any, Any]:
    if isinstance(value, ModuleType):
        return {name: vars(value)[name] for name in names if name in vars(value)}
    if isinstance(value, type):
        members = {k: x for k, x in vars(value).items() if callable(x) or not k.startswith("__")}
        return members | {"__bases__": value.__bases__}
    cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
    return {
        "code and defaults": (value.__code__, value.__defaults__, value.__kwdefaults__),
        **{name: value.__globals__[name] for name in names if name in value.__globals__},
        **{name: _contents(cell) for name, cell in cells},
    }


def _wrapped(value: Any) -> Mapping[str, Any]:
    """What `jax.jit`, `functools.cache` and their like were given."""
    is_wrapper = callable(value) and not isinstance(value, type) and hasattr(value, "__wrapped__")
    return {"wrapped": value.__wrapped__} if is_wrapper else {}


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _names_in(code: CodeType) -> tuple[str, ...]:
    inner = (name for x in code.co_consts if isinstance(x, CodeType) for name in _names_in(x))
    return (*code.co_names, *inner)
