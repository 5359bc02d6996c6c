"""A fingerprint of the code of a user's own class.

It covers the class and all that it refers to by name: helpers, constants and base classes, also in other
files of the user's. It leaves out comments, docstrings, layout, and the rest of the file, so that adding a
second class to a file does not change the first.
"""

import ast
import re
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any, NamedTuple

from vislab.io.digests import fingerprint

LIBRARIES = {"vislab", "torch", "torchvision", "lightning", "pytorch_lightning", "timm", "transformers"}
LIBRARIES |= {"diffusers", "numpy", "scipy", *sys.stdlib_module_names}
EVERYTHING = "*"
SCRIPT = "__main__"
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Reference(NamedTuple):
    module: str
    name: str


def code_fingerprint(path: str) -> str | None:
    """Of the class or function that a dotted path names. None for a library's, and for any other text."""
    module, _, name = path.rpartition(".")
    if not module or not all(part.isidentifier() for part in path.split(".")):
        return None
    file = _source_file(module, module.partition(".")[0])
    if file is None or not re.search(rf"\b{name}\b|import \*", file.read_text("utf-8", "replace")):
        return None
    statements = _reachable(Reference(module, name))
    return fingerprint(statements) if statements else None


def code_of(owner: Any) -> list[str]:
    """The fingerprint of an object's class, or of a function, as parts of a cache key: none for vislab's."""
    while isinstance(owner, partial):
        owner = owner.func
    owner = getattr(owner, "__self__", owner)
    if not hasattr(owner, "__qualname__"):
        owner = type(owner)
    digest = code_fingerprint(f"{owner.__module__}.{owner.__qualname__.partition('.')[0]}")
    return [digest] if digest else []


def _source_file(module: str, own_package: str) -> Path | None:
    """None for libraries. Of the installed packages, only that of the class itself is the user's."""
    if module == SCRIPT:  # a notebook has no file
        file = Path(getattr(sys.modules[SCRIPT], "__file__", ""))
        return file if file.suffix == ".py" and file.is_file() else None
    package = module.partition(".")[0]
    if package in LIBRARIES:
        return None
    try:
        top = find_spec(package)
        installed = top and {"site-packages", "dist-packages"} & set(Path(top.origin or "").parts)
        spec = None if not top or (installed and package != own_package) else find_spec(module)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def _reachable(start: Reference) -> list[tuple[str, str]]:
    """The module and the text of each top-level statement on which `start` depends."""
    modules: dict[str, tuple[str, list[ast.stmt]]] = {}
    reached: set[tuple[str, int]] = set()
    waiting, seen = [start], {start}
    while waiting:
        module, name = waiting.pop()
        if module not in modules:
            modules[module] = _read(module, start.module.partition(".")[0])
        package, statements = modules[module]
        for position, statement in enumerate(statements):
            defined = _defined(statement)
            if defined and name != EVERYTHING and not defined & {name, EVERYTHING}:
                continue
            reached.add((module, position))
            references = set(_references(statement, module, package)) - seen
            waiting += references
            seen |= references
    return [(module, ast.unparse(modules[module][1][position])) for module, position in sorted(reached)]


def _read(module: str, own_package: str) -> tuple[str, list[ast.stmt]]:
    """A module's package, and its statements, with one for each imported name."""
    file = _source_file(module, own_package)
    if file is None:
        return "", []
    tree = ast.parse(file.read_bytes(), file)
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *DEFINITIONS)) and ast.get_docstring(node) is not None:
            del node.body[0]
    statements: list[ast.stmt] = []
    for statement in tree.body:
        if isinstance(statement, ast.Import):
            statements += [ast.Import([alias]) for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            statements += [
                ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names
            ]
        elif module == SCRIPT and not _defined(statement):  # the script's own work, such as running a study
            continue
        elif not (isinstance(statement, ast.If) and SCRIPT in ast.unparse(statement.test)):
            statements.append(statement)
    return module if file.name == "__init__.py" else module.rpartition(".")[0], statements


def _defined(statement: ast.stmt) -> set[str]:
    """The names that a statement only defines. Any other statement may affect the whole module."""
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        return set(names) if len(names) == len(targets) else set()
    return set()


def _references(statement: ast.stmt, module: str, package: str) -> Iterator[Reference]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            yield Reference(module, node.id)
        elif isinstance(node, ast.Import):
            yield from (Reference(alias.name, EVERYTHING) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package and package.split(".")):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield Reference(source, alias.name)
                yield Reference(f"{source}.{alias.name}", EVERYTHING)  # if it is a module
