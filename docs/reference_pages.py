"""Writes the pages of docs/reference/ from the code: `make docs`."""

import ast
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import is_dataclass
from types import ModuleType
from typing import Any, get_args

import typer.main

import sparring
from docs.key_tables import DOCS, rebased, rows_of, table
from sparring import api, cli
from sparring.common.docstrings import (
    FIELDS_HEADING,
    assignments,
    class_body,
    definitions,
    docstrings,
)
from sparring.envs.settings import EnvSettings
from sparring.games.settings import GoSettings, OtherGame
from sparring.recipe.base import Settings
from sparring.recipe.plugins import installed
from sparring.recipe.schema import Recipe

_NOTICE = "<!-- `make docs` writes this page from the code. Edit the docstrings instead. -->"
_WIDTH = 88


def _code(text: str, language: str = "python") -> str:
    return f"```{language}\n{text}\n```"


def _command(command: Any, path: str) -> Iterator[str]:
    context = command.context_class(command, info_name=path)
    yield f"{'#' * (path.count(' ') + 1 if ' ' in path else 2)} {path}"
    yield inspect.cleandoc(command.help)
    yield _code(" ".join([path, *command.collect_usage_pieces(context)]), "text")
    if records := [found for each in command.params if (found := each.get_help_record(context))]:
        rows = ["| Argument or option | Meaning |", "| --- | --- |"]
        for name, meaning in records:
            if choices := re.search(r"<(\S*\|\S*)>", name):
                name = name.replace(choices[0], "CHOICE")
                meaning += f" The choices are `{'`, `'.join(choices[1].split('|'))}`."
            name = re.sub(r" <.*>$", " VALUE" * name.startswith("-"), name)  # Python's type
            meaning = " ".join(meaning.split()).replace("|", "&#124;").replace("<", "&lt;")
            rows.append(f"| `{name}` | {meaning} |")
        yield "\n".join(rows)
    for name, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            yield from _command(inner, f"{path} {name}")


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "`sparring COMMAND --help` prints the same text. A command exits with 2 if its input is "
        "bad, and with 1 after any other failure."
    )
    root = typer.main.get_command(cli.app)
    rows = [
        f"| [`{name}`](#sparring-{name}) | {inspect.cleandoc(each.help).splitlines()[0]} |"
        for name, each in root.commands.items()
        if not each.hidden
    ]
    yield "\n".join(["| Command | What it does |", "| --- | --- |", *rows])
    yield from _command(root, "sparring")


def _own(group: str) -> dict[str, type[Settings]]:
    """Sparring's own entry points, whatever plug-ins are installed beside them."""
    entries = sorted(installed(group), key=lambda entry: entry.name)
    return {entry.name: entry.load() for entry in entries if entry.module.startswith("sparring.")}


def _source(section: type) -> str:
    return f"{section.__module__}:{section.__name__}"


def _sections(annotation: Any) -> Iterator[type[Settings]]:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections(argument)


def _keys() -> Iterator[str]:
    inner: dict[type[Settings], dict[str, None]] = {}

    def listed(source: str, *keys: str, owner: str = "") -> str:
        """A table. It notes the mappings that its rows name and do not spell out."""
        rows = rows_of(source, *keys)
        for row in rows:
            if not any(other.key.startswith(f"{row.key}.") for other in rows):
                for section in _sections(row.annotation):
                    inner.setdefault(section, {})[f"`{owner}{row.key}`"] = None
        return rebased(table(source, *keys), "../").strip()

    yield "# Recipe keys"
    yield (
        "This page lists every key of a [recipe](../recipes.md): those that [all methods share]"
        "(#shared-keys), those of [each method](#methods) and [each environment](#environments), "
        "and those of [the mappings inside keys](#mappings-inside-keys). `sparring check RECIPE "
        "--all` prints the values that are in force for one recipe."
    )
    yield "## Shared keys"
    groups = [name for name, info in Recipe.model_fields.items() if any(_sections(info.annotation))]
    yield listed("shared", *(f"-{name}" for name in groups))
    for name in groups:
        yield f"### {name}"
        if isinstance(Recipe.model_fields[name].default, Settings):
            yield rebased(docstrings(Recipe)[name], "../")
        yield listed("shared", name)
    yield "## Methods"
    yield "Each table has the keys that the method adds, and shared keys whose default it changes."
    for name in _own("sparring.methods"):
        yield from (f"### method: {name}", listed(name))
    yield "## Environments"
    yield "`env.name` chooses the environment. The keys below go under `env`, beside it."
    games = {"go": GoSettings, "any other game": OtherGame}
    for name, section in (_own("sparring.envs") | games).items():
        yield f"### env: {name}"
        own = section.model_fields.keys() - {"name"}
        yield listed(_source(section), "-name", owner="env.") if own else "It has no keys."
    yield "## Mappings inside keys"
    tables: dict[type[Settings], str] = {}
    while waiting := [each for each in inner if each not in tables and each is not EnvSettings]:
        for section in waiting:
            tables[section] = listed(_source(section), owner=f"{section.__name__}.")
    for section, text in tables.items():
        yield from (f"### {section.__name__}", f"It is used in {', '.join(inner[section])}.", text)


def _signature(node: ast.FunctionDef, name: str) -> str:
    marks = [f"@{ast.unparse(each).replace('cached_', '')}" for each in node.decorator_list]
    marks = [mark for mark in marks if mark.endswith(("method", "property"))]
    arguments = re.sub(r"(: [^=]+?)=", r"\1 = ", ast.unparse(node.args))
    returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    if len(line := f"def {name}({arguments}){returns}") > _WIDTH:
        arguments = re.sub(r", (?=\*|\w+:)", ",\n    ", arguments)
        line = f"def {name}(\n    {arguments},\n){returns}"
    return re.sub(r"(: |-> )'([^']+)'", r"\1\2", "\n".join([*marks, line]))


def _declaration(node: ast.stmt) -> str:
    """A field as it is declared, without a value that is only a detail of the code."""
    text = ast.unparse(node).replace(".model_construct()", "()")
    declared, _, value = text.partition(" = ")
    if text.startswith("self."):
        return declared.removeprefix("self.")
    return f"{declared} = ..." if len(value) > 40 else text


def _class(cls: type, name: str, names: dict[Any, str]) -> Iterator[str]:
    """It includes what the class inherits from those that have no entry of their own."""
    parents = [each for each in cls.__mro__[1:] if each in names]
    covered = {each for parent in parents for each in parent.__mro__}
    own = [c for c in cls.__mro__ if c not in covered and c.__module__.startswith("sparring.")]
    kind = names[parents[0]] if parents else "NamedTuple" if issubclass(cls, tuple) else ""
    mark = "@dataclass\n" * is_dataclass(cls)
    yield _code(f"{mark}class {name}({kind})" if kind else f"{mark}class {name}")
    yield inspect.cleandoc(cls.__doc__ or "").partition(FIELDS_HEADING)[0]
    if parents:
        yield f"It also has the members of [`{kind}`](#{kind.lower()})."
    fields = {k: v for each in own[::-1] for k, v in assignments(class_body(each)).items()}
    fields.pop("model_config", None)
    if fields:
        told = defaultdict(str, docstrings(cls))
        rows = (f"- `{_declaration(v[0])}`  \n  {told[k]}" for k, v in fields.items())
        yield "\n".join(rows)
    methods = {
        node.name: node
        for each in own[::-1]
        for node in class_body(each)
        if isinstance(node, ast.FunctionDef)
        and (node.name in ("__init__", "__call__") or node.name[0] != "_")
        and (node.name == "__init__" or ast.get_docstring(node))
    }
    abstract = getattr(cls, "__abstractmethods__", ())
    for member in sorted(methods, key=lambda each: (each != "__init__", each not in abstract)):
        signature = _signature(methods[member], member)
        yield _code(signature if member in abstract else signature.replace("@abstractmethod\n", ""))
        yield ast.get_docstring(methods[member]) or ""


def _entry(module: ModuleType, name: str, level: str) -> Iterator[str]:
    found = getattr(module, name)
    yield f"{level} {name}"
    if isinstance(found, type):
        classes = ((getattr(module, each), each) for each in module.__all__)
        yield from _class(found, name, {k: v for k, v in classes if isinstance(k, type)})
        return
    if inspect.isfunction(found):
        body = definitions(found.__module__)
        node = next(each for each in body if vars(each).get("name") == found.__name__)
        yield _code(_signature(node, name))
    yield inspect.cleandoc(found.__doc__)


def _sparring() -> Iterator[str]:
    yield "# The module sparring"
    yield (
        "A program or a notebook uses these names to train, to inspect a line and to act. "
        "[From Python](../loop.md#from-python) has an example."
    )
    for name in sorted(sparring.__all__, key=lambda each: each[0].isupper()):
        yield from _entry(sparring, name, "##")


def _api() -> Iterator[str]:
    yield "# The module sparring.api"
    yield (
        "A plug-in imports these names. [The overview](../api.md) explains the notation, and "
        "[Extending](../extending.md) has whole examples. A subclass must define each member "
        "that is marked `@abstractmethod`. A dataclass or a `NamedTuple` takes its fields as "
        "arguments, in the order in which they are listed."
    )
    overview = (DOCS / "api.md").read_text(encoding="utf-8")
    for topic, cell in re.findall(r"^\| \[([\w ]+)\]\S+ \| (`.*) \|$", overview, re.MULTILINE):
        names = re.findall(r"`(\w+)`", cell)
        yield f"## {topic}"
        yield ", ".join(f"[`{name}`](#{name.lower()})" for name in names)
        for name in names:
            yield from _entry(api, name, "###")


def pages() -> dict[str, str]:
    """The text of each page, by its file's name."""
    texts = {"commands.md": _commands(), "keys.md": _keys()}
    for name, parts in (("sparring.md", _sparring()), ("api.md", _api())):
        texts[name] = (re.sub(r"\]\((?=[\w/-]+\.md)", "](../", part) for part in parts)
    return {
        name: "\n\n".join(filter(None, [next(parts), _NOTICE, *parts])) + "\n"
        for name, parts in texts.items()
    }


if __name__ == "__main__":
    (DOCS / "reference").mkdir(exist_ok=True)
    for name, text in pages().items():
        (DOCS / "reference" / name).write_text(text, encoding="utf-8")
