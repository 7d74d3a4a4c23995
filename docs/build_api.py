"""Writes api.md from the docstrings. Run it as `python docs/build_api.py`."""

import ast
import inspect
import pkgutil
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

import jaxdoa
import jaxdoa.plots
from jaxdoa.core.files import replacing

PAGE = Path(__file__).with_name("api.md")
_PACKAGES = ("jaxdoa", "jaxdoa.bounds", "jaxdoa.simulation", "jaxdoa.recordings")
_WIDTH = 96
_HEADING = """# API reference

Built from the docstrings by `python docs/build_api.py`. Edit those, not this page.
In a shape, `...` is a batch. Bad input raises `jaxdoa.InputError`."""


def public_names() -> dict[str, list[str]]:
    """By module: what the packages export, what draws a figure, and what the manual imports."""
    names = defaultdict(set, {name: set(import_module(name).__all__) for name in _PACKAGES})
    names["jaxdoa.bounds"] -= names["jaxdoa"]
    for found in pkgutil.iter_modules(jaxdoa.plots.__path__, "jaxdoa.plots."):
        for name, value in vars(import_module(found.name)).items():
            if re.fullmatch(r"plot_\w+|[a-z]\w+_figure", name) and value.__module__ == found.name:
                names[found.name].add(name)
    for page in set(PAGE.parent.glob("*.md")) - {PAGE}:
        text = page.read_text(encoding="utf-8")
        for module, listed in re.findall(r"(?m)^from (jaxdoa\.\w+\.\S+) import ([\w, ]+)$", text):
            names[module] |= set(listed.split(", "))
    modules = [*_PACKAGES, *sorted(set(names) - set(_PACKAGES))]
    return {module: sorted(names[module], key=lambda x: (x.lower(), x)) for module in modules}


def build() -> str:
    """The whole page."""
    parts = [_HEADING]
    for path, names in public_names().items():
        module = import_module(path)
        parts += [f"## {path}", _prose(module.__doc__).split("\n\n")[0]]
        for name in names:
            parts += [f"### {name}", *_describe(getattr(module, name))]
    return "\n\n".join(filter(None, parts)) + "\n"


def _describe(value: Any) -> Iterator[str]:
    if value is jaxdoa.METHODS:
        yield "Each `Method` by name. These are their own options, as keywords of `estimate`."
        for name, method in value.items():
            options = _parameters(method.solve).partition("*, ")[2]
            yield from (_signature(name, options), _prose(inspect.getdoc(method.solve)))
    elif inspect.isclass(value):
        yield from _describe_class(value)
    else:
        yield from (_signature(value.__name__, _parameters(value)), _prose(inspect.getdoc(value)))


def _describe_class(cls: type) -> Iterator[str]:
    """From the source, which alone holds the docstrings of fields."""
    node, notes = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0], {}
    for member, after in pairwise([*node.body, None]):
        if isinstance(member, ast.FunctionDef):
            if member.name == "__init__":
                yield _signature(cls.__name__, _parameters(cls.__init__))
            value = getattr(cls, member.name)
            is_call = inspect.ismethod(value) or inspect.isfunction(value)
            call = f"({_parameters(value)})" if is_call else ""
            notes[member.name + call] = (ast.get_docstring(member) or "").split("\n\n")[0]
        elif isinstance(member, ast.AnnAssign | ast.Assign):
            name = ast.unparse(getattr(member, "target", None) or member.targets[0])
            shape = re.search(r"rray[^']*'([^']+)'\]", ast.unparse(member))
            note = after.value.value if isinstance(after, ast.Expr) else ""
            note = note or getattr(getattr(cls, name, None), "advice", "")
            notes[name] = f"Shape ({', '.join(shape[1].split())}). {note}" if shape else note
    public = {name: note for name, note in notes.items() if not name.startswith("_")}
    bare = ", ".join(f"`{name}`" for name, note in public.items() if not note)
    yield _prose(ast.get_docstring(node))
    yield "\n".join(_item(name, note) for name, note in public.items() if note)
    yield bare and textwrap.fill(f"It {'also ' * any(public.values())}has {bare}.", _WIDTH)


def _parameters(function: Any) -> str:
    """Without annotations, most of which say only that any array will do."""
    given = inspect.signature(function).parameters.values()
    plain = [x.replace(annotation=x.empty) for x in given if x.name != "self"]
    return str(inspect.Signature(plain))[1:-1]


def _signature(name: str, parameters: str) -> str:
    call = textwrap.fill(
        f"{name}({parameters})", _WIDTH, subsequent_indent="    ", break_on_hyphens=False
    )
    return f"```text\n{call}\n```"


def _prose(docstring: str | None) -> str:
    """As Markdown: arguments become a list, and examples a block of code."""
    paragraphs = []
    for paragraph in (docstring or "").strip().split("\n\n"):
        if paragraph.startswith("Args:"):
            _, *pieces = re.split(r"(?m)^    ([\w*, ]+): ", paragraph)
            paragraph = "\n".join(map(_item, pieces[::2], pieces[1::2]))
        paragraphs.append(f"```pycon\n{paragraph}\n```" if paragraph[:3] == ">>>" else paragraph)
    return "\n\n".join(paragraphs)


def _item(name: str, note: str) -> str:
    return f"- `{name}`: {' '.join(note.split())}"


if __name__ == "__main__":
    with replacing(PAGE) as scratch:
        scratch.write_text(build(), encoding="utf-8")
