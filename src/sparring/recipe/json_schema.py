"""The JSON Schema of recipe files, for editors."""

import ast
import inspect
import itertools
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from sparring.recipe.base import Settings
from sparring.recipe.code import IN_A_MODULE
from sparring.recipe.plugins import installed
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.optax_chain import TRANSFORMS, Transform


@cache
def docstrings(section: type) -> dict[str, str]:
    """Of the fields. One that overrides another without a docstring keeps the other's."""
    if section is Settings or not issubclass(section, Settings):
        return {}
    body: list[Any] = []
    with suppress(OSError):  # A plug-in may come without its source.
        body = ast.parse(inspect.getsource(section)).body[0].body  # type: ignore[attr-defined]
    inherited = ChainMap(*map(docstrings, section.__bases__))
    return dict(inherited) | {
        ast.unparse(field.target): " ".join(ast.literal_eval(after.value).split())
        for field, after in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


class _AsWritten(GenerateJsonSchema):
    def field_is_required(self, field: Any, total: bool) -> bool:
        return False  # Any key may come from the recipe that a file extends.

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        """A validator that comes before a list lets one item stand for it."""
        inner = super().function_before_schema(schema)
        return {"anyOf": [inner, inner["items"]]} if "items" in inner else inner

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        found, section = super().model_schema(schema), schema["cls"]
        keys = found["properties"]
        for name, text in docstrings(section).items():
            if name in keys:
                keys[name]["description"] = text
        if issubclass(section, Recipe):
            keys["extends"] = {"type": "string", "description": "A built-in recipe, or a file."}
        return found


def recipe_schema() -> dict[str, Any]:
    """For the methods and environments that are installed. `sparring check` knows more."""
    methods, envs = (
        {entry.name: entry.load() for entry in sorted(installed(group), key=lambda e: e.name)}
        for group in ("sparring.methods", "sparring.envs")
    )
    links = {name: Transform.variant(name) for name in TRANSFORMS}
    references, schema = models_json_schema(
        [
            (section, "validation")
            for section in (*methods.values(), *envs.values(), *links.values())
        ],
        schema_generator=_AsWritten,
    )

    def chosen_by(key: str, sections: Mapping[str, type[BaseModel]]) -> dict[str, Any]:
        options = {name: references[section, "validation"] for name, section in sections.items()}
        named = [
            {"if": {"required": [key], "properties": {key: {"const": name}}}, "then": option}
            for name, option in options.items()
        ]
        inherited = {"if": {"required": [key]}, "else": {"anyOf": list(options.values())}}
        choices = {key: {"enum": list(options)}}
        return {"type": "object", "properties": choices, "allOf": [*named, inherited]}

    schema["$defs"]["EnvSettings"] = chosen_by("name", envs)
    schema["$defs"]["Transform"] = chosen_by("name", links)
    title = {"$schema": _AsWritten.schema_dialect, "title": "A Sparring recipe"}
    by_method = chosen_by("method", methods)
    from_code = {"type": "string", "pattern": f"^{IN_A_MODULE.pattern}$"}
    by_method["properties"]["method"] = {"anyOf": [by_method["properties"]["method"], from_code]}
    return title | by_method | schema
