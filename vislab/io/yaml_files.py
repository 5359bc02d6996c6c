"""YAML that means what was typed.

YAML 1.1 reads `010` as 8, the key `1.10` as 1.1 and the key `on` as true, and keeps the last of two equal
keys. Here a scalar first stays as it was written, and becomes a number or a boolean where the reader asks.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from vislab.errors import VislabError, one_line, require
from vislab.io.text_files import read_text
from vislab.limits import check_limit

DECIMAL = re.compile(r"[-+]?[0-9]+(_[0-9]+)*$")
FLOAT = re.compile(r"[-+]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$")
OTHER_SCALARS = re.compile(
    r"(?i:true|false|yes|no|on|off|[-+]?\.inf|\.nan)$|[-+]?0(x[0-9a-fA-F]+|b[01]+)$"
)  # which PyYAML reads rightly
NULL, MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


class Unquoted(str):
    """A scalar without quotes, which may stand for a name, a number or a boolean."""


class _Loader(yaml.SafeLoader):
    """Measures a document as it reads: a few aliases could otherwise stand for billions of values."""

    def __init__(self, text: str, source: object) -> None:
        super().__init__(text)
        self.source, self.depth = source, 0
        self.sizes: dict[yaml.Node, int] = {}
        self.heights: dict[yaml.Node, int] = {}

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag = super().resolve(kind, value, implicit)
        return "!unquoted" if kind is yaml.ScalarNode and implicit[0] and tag not in (NULL, MERGE) else tag

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        check_limit("levels of nesting", self.depth, self.source)
        self.depth += 1
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        if isinstance(event, yaml.AliasEvent):
            require(node in self.sizes, f"{self.source}: *{event.anchor} holds itself.")
            return node
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            children = [child for pair in node.value for child in pair]
        self.sizes[node] = 1 + sum(self.sizes[child] for child in children)
        self.heights[node] = max((1 + self.heights[child] for child in children), default=0)
        check_limit("values in a YAML file", self.sizes[node], self.source)
        check_limit("levels of nesting", self.heights[node], self.source)
        if isinstance(node, yaml.MappingNode):
            self.check_keys(node)
        return node

    def check_keys(self, node: yaml.MappingNode) -> None:
        """Keep each key as text, and refuse one that is given twice, be it once nested and once dotted."""
        place = f"{self.source}, line {node.start_mark.line + 1}"
        for key, _ in node.value:
            require(isinstance(key, yaml.ScalarNode), f"{place}: a key must be a name.")
            if key.tag == NULL:
                key.tag = "!unquoted"
        for keys in ([key.value for key, _ in node.value], _dotted_keys(node)):
            for key, count in Counter(keys).items():
                require(count == 1, f"{place}: duplicate key {key!r}. Keep one, or join their contents.")


_Loader.add_constructor("!unquoted", lambda _, node: Unquoted(node.value))


def _dotted_keys(node: yaml.MappingNode) -> Iterator[str]:
    """The whole path of each value. What `<<` brings in is there to be overridden, so it does not count."""
    for key, value in node.value:
        if key.tag == MERGE:
            continue
        if isinstance(value, yaml.MappingNode):
            yield from (f"{key.value}.{rest}" for rest in _dotted_keys(value))
        else:
            yield key.value


def parse_yaml(text: str, source: object) -> Any:
    """The content of a text, with `Unquoted` scalars. Bad syntax raises `yaml.YAMLError`."""
    try:
        return _Loader(text, source).get_single_data()
    except VislabError:
        raise
    except (ValueError, KeyError) as error:  # a tag that does not fit its value, as in `!!int x`
        raise yaml.YAMLError(error) from None


def read_yaml(path: Path, *, as_written: bool = False) -> Any:
    """A YAML file. With `as_written`, its scalars stay `Unquoted`, for `typed` to convert."""
    check_limit("bytes of a YAML file", path.stat().st_size, path)
    try:
        content = parse_yaml(read_text(path), path)
    except yaml.YAMLError as error:
        raise VislabError(f"{path} is not valid YAML: {one_line(error)}") from None
    return content if as_written else typed(content)


def typed(content: Any) -> Any:
    """With numbers and booleans in place of the `Unquoted` values that spell one."""
    if isinstance(content, dict):
        return {_typed_key(key): typed(value) for key, value in content.items()}
    if isinstance(content, list):
        return [typed(item) for item in content]
    if not isinstance(content, Unquoted):
        return content
    if DECIMAL.match(content) and len(content) < 1000:  # Python refuses far longer ones
        return int(content)
    if FLOAT.match(content):
        return float(content)
    return yaml.safe_load(str(content)) if OTHER_SCALARS.match(content) else str(content)


def _typed_key(key: Any) -> Any:
    """A key is a name, unless it is a whole number that prints as it was written."""
    return typed(key) if re.fullmatch(r"0|-?[1-9][0-9]*", str(key)) else str(key)


def inline(content: Any) -> str:
    """One line of YAML, in which `Unquoted` scalars stay so."""
    if isinstance(content, dict):
        return "{" + ", ".join(f"{inline(key)}: {inline(value)}" for key, value in content.items()) + "}"
    if isinstance(content, list | tuple):
        return "[" + ", ".join(map(inline, content)) + "]"
    if isinstance(content, Unquoted) and re.fullmatch(r"[-+.]*\w[\w.+-]*", content):
        return str(content)
    return json.dumps(content, ensure_ascii=False, default=str)


class _Dumper(yaml.SafeDumper):
    """Also quotes the texts that only `typed` takes for numbers, such as `09` and `1e3`."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", FLOAT, list("-+.0123456789"))


def dump_yaml(content: Any) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
