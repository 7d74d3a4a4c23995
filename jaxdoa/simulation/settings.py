"""Settings written in TOML or Python, checked before any work starts."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from jaxdoa.core.errors import InputError, unknown_name

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)

MAX_FILE_BYTES = 2**20
_MOST_PROBLEMS_SHOWN = 5


class _Checked(ModelMetaclass):
    """Makes a call such as `Scenario(...)` raise `InputError`, as a file does."""

    def __call__(cls, **values: Any) -> Any:
        return parse(values, cls)  # type: ignore[arg-type]


class Settings(BaseModel, metaclass=_Checked):
    """A table of settings. Unknown keys, wrong types, NaN and infinity are refused.

    Types are strict, so declare a TOML array as a `list`. A validator may raise `InputError`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        if cls.model_config["extra"] == "forbid":
            for key in values:
                if key not in cls.model_fields:
                    raise unknown_name("key", key, cls.model_fields)
        fields = cls.model_fields
        return {
            key: _whole(plain(x), fields[key].annotation) if key in fields else plain(x)
            for key, x in values.items()
        }


def _whole(value: Any, kind: Any) -> Any:
    """In TOML, as in Python, a count written as 1e4 is a float."""
    if isinstance(value, float) and value.is_integer() and _numbers_in(kind) == {int}:
        return int(value)
    return value


def _numbers_in(kind: Any) -> set[type]:
    return {kind} if kind in (int, float) else set().union(*map(_numbers_in, get_args(kind)))


Kind = TypeVar("Kind", bound=Settings)


def load(path: str | Path, cls: type[Kind]) -> Kind:
    """Read a TOML file as `cls`. An error names the file, the key, and the nearest right key."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES} bytes, the limit for a settings file.")
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML: {error}") from error
    with errors_about(str(path)):
        return parse(values, cls)


def parse(values: dict[str, Any], cls: type[Kind]) -> Kind:
    """Check nested dictionaries against `cls`."""
    try:
        return cls.model_validate(values)
    except ValidationError as error:
        # A value that fits no member of a union fails once for each: the deepest says most.
        problems = {_key(p["loc"], values, p["type"]): p for p in reversed(error.errors())}
        lines = [
            _describe(key, problem)
            for key, problem in reversed(problems.items())
            if not any(other.startswith((f"{key}[", f"{key}.")) for other in problems)
        ]
        raise InputError("\n".join(lines[:_MOST_PROBLEMS_SHOWN])) from None


@contextmanager
def errors_about(subject: str) -> Iterator[None]:
    """Put `subject` before the message of any `InputError` from the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


def plain(value: Any) -> Any:
    """Tuples, ranges, arrays and settings as the lists and tables that TOML would give."""
    if isinstance(value, Settings):
        return value.model_dump(exclude_unset=True)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple | range) else value


def _key(location: tuple[int | str, ...], values: Any, kind: str) -> str:
    """The key as the user wrote it, without pydantic's names for the members of a union."""
    key = ""
    for part in location:
        if isinstance(part, int) and isinstance(values := plain(values), list):
            # A swept list takes the place of this one, and may be longer.
            key, values = f"{key}[{part}]", values[part] if part < len(values) else None
        elif isinstance(values, dict) and part in values:
            key, values = f"{key}.{part}", values[part]
    return (f"{key}.{location[-1]}" if kind == "missing" else key).lstrip(".")


def _describe(key: str, problem: Any) -> str:
    if problem["type"] == "missing":
        return f"The key {key} is missing."
    if problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
    elif problem["type"] == "model_type":
        message = f"Input should be a table, not {problem['input']!r:.60}."
    else:
        message = f"{problem['msg']}, not {problem['input']!r:.60}."
    return f"{key}: {message}" if key else message
