"""The error that every kind of bad input raises."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import Any


class InputError(ValueError):
    """Something the user passed cannot be used. The message names the cause."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a name that is not among `known`, with the nearest one that is."""
    choices = sorted(known)
    nearest = get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def is_integer(value: Any) -> bool:
    """Whether this is a whole number of any integer type, and not True or False."""
    return isinstance(value, Integral) and not isinstance(value, bool)
