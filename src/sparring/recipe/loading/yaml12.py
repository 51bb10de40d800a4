"""YAML 1.2's core schema on top of PyYAML's parser, whose own loaders follow YAML 1.1."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import yaml

from sparring.common.errors import InputError
from sparring.recipe.loading.nodes import Key, Node, Origin, dotted

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 50_000
"""Counted with every alias expanded."""

_TAG = "tag:yaml.org,2002:"
_SCALARS: list[tuple[str, str, Callable[[str], Any]]] = [
    ("null", r"null|Null|NULL|~|", lambda text: None),
    ("bool", r"true|True|TRUE|false|False|FALSE", lambda text: text.lower() == "true"),
    ("int", r"[-+]?[0-9]+", int),
    ("int", r"0o[0-7]+|0x[0-9a-fA-F]+", lambda text: int(text, 0)),
    ("float", r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?", float),
    ("float", r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", lambda text: float(text.replace(".", ""))),
]
_LONGEST_NUMBER = 400
_PAIR = re.compile(r"(\\\\)|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)
# Unlike the parser written in Python, libyaml takes a tab between a key and its value.
_Parser = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader


def read_yaml(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB.")
    try:
        text = data.decode(json.detect_encoding(data))  # YAML's section 5.2 has JSON's rule.
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}:{line}: this is not {error.encoding.upper()} text. Save the file as UTF-8."
        ) from error
    if text.startswith("{"):  # JSON escapes an emoji as two codes, and YAML as one.
        text = _PAIR.sub(lambda pair: pair[1] or json.loads(f'"{pair[0]}"'), text)
    return parse_yaml(text, Origin(str(path), path.resolve().parent))


def parse_yaml(text: str, origin: Origin) -> Node:
    builder = _Builder(origin)
    if found := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        builder.refuse(line, f"YAML does not allow the character U+{ord(found[0]):04X}")
    try:
        return builder.document(yaml.parse(text, _Parser))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line, end = (mark.line + 1, mark.index + 1) if mark else (1, 0)
        if "nesting depth" in str(error.problem):
            builder.count(line, MAX_DEPTH + 1)
        problem = f"this is not valid YAML at the end of {text[:end][-40:]!r}: {error.problem}"
        if error.context and error.context_mark and not origin.lenient:
            problem += f" ({error.context} on line {error.context_mark.line + 1})"
        builder.refuse(line, problem)


class _Builder:
    """Makes nodes from the parser's events, and stops at the first event that passes a limit."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.anchors: dict[str, Node] = {}
        self.values = 0

    def node(self, value: Any, line: int, text: str | None = None) -> Node:
        return Node(value, self.origin, None if self.origin.lenient else line, text)

    def refuse(self, line: int, problem: str) -> NoReturn:
        raise InputError(f"{self.node(None, line).where}: {problem}.")

    def document(self, events: Iterator[Any]) -> Node:
        root = None
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self.build(next(events), events, ())
                if root is None:
                    root = node
                elif node.value is not None:
                    self.refuse(_line(event), "a second document starts here; a file holds one")
        return root or self.node(None, 1, "")

    def count(self, line: int, depth: int) -> None:
        self.values += 1
        if depth > MAX_DEPTH:
            self.refuse(line, f"the nesting is deeper than the limit of {MAX_DEPTH} levels")
        if self.values > MAX_VALUES:
            self.refuse(
                line, f"with aliases expanded, the limit of {MAX_VALUES:,} values is passed"
            )

    def build(self, event: Any, events: Iterator[Any], key: Key) -> Node:
        line = _line(event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                self.refuse(line, f"the alias *{event.anchor} names no finished value above it")
            self.count_again(self.anchors[event.anchor], line, len(key))
            return self.anchors[event.anchor]
        self.count(line, len(key))
        if isinstance(event, yaml.ScalarEvent):
            node = self.scalar(event)
        elif event.tag not in (None, "!", _TAG + "seq", _TAG + "map"):
            self.refuse(line, f"the tag {event.tag} is not in YAML's core schema")
        elif isinstance(event, yaml.MappingStartEvent):
            node = self.node(self.mapping(events, key), line)
        else:
            items: list[Node] = []
            while not isinstance(item := next(events), yaml.SequenceEndEvent):
                items.append(self.build(item, events, (*key, len(items))))
            node = self.node(items, line)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def count_again(self, node: Node, line: int, depth: int) -> None:
        self.count(line, depth)
        # Aliases of one long text would otherwise expand to gigabytes within the count.
        self.values += len(node.text or "") // 100
        if isinstance(node.value, dict | list):
            for item in node.value.values() if isinstance(node.value, dict) else node.value:
                self.count_again(item, line, depth + 1)

    def mapping(self, events: Iterator[Any], key: Key) -> dict[str, Node]:
        items: dict[str, Node] = {}
        while not isinstance(event := next(events), yaml.MappingEndEvent):
            name, line = self.build(event, events, (*key, "?")).text, _line(event)
            if name is None:
                self.refuse(line, "a key must be text, not a list or a mapping")
            if name == "<<" and not getattr(event, "style", None):
                self.refuse(line, "YAML 1.2 has no merge key '<<'. Use 'extends', or an alias")
            if name in items:
                first = f", first on line {items[name].line}" if items[name].line else ""
                self.refuse(line, f"{dotted((*key, name))} is set twice{first}. Keep one")
            value = self.build(next(events), events, (*key, name))
            items[name] = value if value.line is None else replace(value, line=line)
        return items

    def scalar(self, event: Any) -> Node:
        text, line = event.value, _line(event)
        if event.tag in ("!", _TAG + "str") or (event.tag is None and event.style):
            return self.node(text, line, text)
        for tag, pattern, convert in _SCALARS:
            if event.tag in (None, _TAG + tag) and re.fullmatch(pattern, text):
                if len(text) > _LONGEST_NUMBER:
                    self.refuse(line, f"a number has more than {_LONGEST_NUMBER} digits")
                return self.node(convert(text), line, text)
        if event.tag is not None:
            self.refuse(line, f"YAML's core schema cannot read this value as {event.tag}")
        return self.node(text, line, text)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        ambiguous = any(re.fullmatch(pattern, text) for _, pattern, _ in _SCALARS)
        quoted = ambiguous or not text.isprintable()
        return self.represent_scalar(_TAG + "str", text, '"' if quoted else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def dump_yaml(value: Any) -> str:
    """JSON data as YAML that means the same in versions 1.1 and 1.2."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=MAX_BYTES)
