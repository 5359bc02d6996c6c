"""Write docs/api.md from the signatures and docstrings of the public names.

Usage: python docs/make_api.py

All text comes from vislab's own source, so the page does not change with the version of any library.
"""

import ast
import dataclasses
import inspect
import re
import runpy
import sys
import textwrap
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "api.md"
NAMES: dict[str, str] = runpy.run_path(str(ROOT / "tests" / "support" / "public_names.py"))["NAMES"]
LINE_LENGTH = 100
INTRODUCTION = """# API reference

The public Python names, with their signatures and docstrings. [commands.md](commands.md#python)
says which to use for what, and the [glossary](glossary.md) defines the terms.
`python docs/make_api.py` writes this page."""


class Attribute(NamedTuple):
    declaration: ast.AnnAssign
    docstring: str | None


@cache
def definition(target: Any) -> ast.ClassDef | ast.FunctionDef:
    node = ast.parse(textwrap.dedent(inspect.getsource(target))).body[0]
    assert isinstance(node, ast.ClassDef | ast.FunctionDef)
    return node


def own_classes(kind: type) -> list[type]:
    """The class and those of its bases that are vislab's, nearest first."""
    return [base for base in kind.__mro__ if base.__module__.startswith("vislab.")]


def attributes(kind: type) -> dict[str, Attribute]:
    """The annotated names in a class's body, each with the string that follows it."""
    found = {}
    body = definition(kind).body
    for statement, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(statement, ast.AnnAssign):
            value = following.value if isinstance(following, ast.Expr) else None
            docstring = str(value.value) if isinstance(value, ast.Constant) else None
            found[ast.unparse(statement.target)] = Attribute(statement, docstring)
    return found


def parameter(name: str, annotation: ast.expr | None, default: ast.expr | None = None) -> str:
    text = f"{name}: {ast.unparse(annotation)}" if annotation else name
    return f"{text} = {ast.unparse(default)}" if default else text


def function_parameters(function: ast.FunctionDef) -> list[str]:
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parameters = [
        parameter(argument.arg, argument.annotation, default)
        for argument, default in zip(positional, defaults, strict=True)
        if argument.arg not in ("self", "cls")
    ]
    if arguments.vararg:
        parameters.append(parameter(f"*{arguments.vararg.arg}", arguments.vararg.annotation))
    elif arguments.kwonlyargs:
        parameters.append("*")
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        parameters.append(parameter(argument.arg, argument.annotation, default))
    if arguments.kwarg:
        parameters.append(parameter(f"**{arguments.kwarg.arg}", arguments.kwarg.annotation))
    return parameters


def field_default(value: ast.expr | None) -> ast.expr | None:
    """What a declaration assigns, seen through `dataclasses.field`."""
    if not isinstance(value, ast.Call) or ast.unparse(value.func) != "field":
        return value
    keywords = {keyword.arg: keyword.value for keyword in value.keywords}
    if factory := keywords.get("default_factory"):
        return ast.Call(factory, [], [])
    return keywords.get("default")


def field_parameters(kind: type) -> list[str]:
    """Of a dataclass or a named tuple."""
    declared: dict[str, Attribute] = {}
    for base in reversed(own_classes(kind)):
        declared |= attributes(base)
    parameters: list[str] = []
    for name, given in inspect.signature(kind).parameters.items():
        if given.kind is given.KEYWORD_ONLY and "*" not in parameters:
            parameters.append("*")
        declaration = declared[name].declaration
        parameters.append(parameter(name, declaration.annotation, field_default(declaration.value)))
    return parameters


def class_parameters(kind: type) -> list[str]:
    for base in own_classes(kind):
        for statement in definition(base).body:
            if isinstance(statement, ast.FunctionDef) and statement.name == "__init__":
                return function_parameters(statement)
        if dataclasses.is_dataclass(base) or issubclass(base, tuple):
            return field_parameters(base)
    return []


def signature(name: str, target: Any) -> str:
    node = definition(target)
    if isinstance(node, ast.ClassDef):
        name, parameters, returns = f"class {name}", class_parameters(target), ""
    else:
        parameters = function_parameters(node)
        returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    line = f"{name}({', '.join(parameters)}){returns}"
    if len(line) <= LINE_LENGTH:
        return line
    return "\n".join([f"{name}(", *(f"    {text}," for text in parameters), f"){returns}"])


def as_markdown(docstring: str) -> str:
    """With the entries under `Args:` as a list, and no text that would pass for an HTML tag."""
    docstring = re.sub(r"(`[^`]*`)|<(?=\w)", lambda found: found[1] or "&lt;", docstring)

    def as_list(section: re.Match[str]) -> str:
        entries = re.sub(r"\n {5,}", " ", section[1])
        return re.sub(r"(?m)^ {4}(\*{0,2}\w+):", r"- `\1`:", entries)

    return re.sub(r"(?m)^Args:\n((?: {4}.*\n?)+)", as_list, docstring).strip()


def entry(module: str, name: str) -> Iterator[str]:
    """The paragraphs about one name."""
    target = resolve_name(f"{module}.{name}")
    yield f"### `{name}`"
    yield f"```python\n{signature(name, target)}\n```"
    if docstring := ast.get_docstring(definition(target)):
        yield as_markdown(docstring)
    described = [
        f"- `{attribute}`: {' '.join(as_markdown(text).split())}"
        for attribute, (_, text) in (attributes(target) if isinstance(target, type) else {}).items()
        if text
    ]
    if described:
        yield "Attributes:"
        yield "\n".join(described)


def page() -> str:
    contents = ", ".join(f"[`{module}`](#{module.replace('.', '')})" for module in NAMES)
    paragraphs = [INTRODUCTION, contents]
    for module, names in NAMES.items():
        paragraphs.append(f"## `{module}`")
        for name in sorted(names.split(), key=str.lower):  # so that methods follow their class
            paragraphs += entry(module, name)
    return "\n\n".join(paragraphs) + "\n"


def undocumented() -> list[str]:
    paths = [f"{module}.{name}" for module, names in NAMES.items() for name in names.split()]
    return [path for path in paths if not ast.get_docstring(definition(resolve_name(path)))]


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
    for path in undocumented():
        print(f"{path} has no docstring.", file=sys.stderr)
