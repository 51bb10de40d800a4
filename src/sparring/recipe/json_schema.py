"""The JSON Schema of recipe files, for editors."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from sparring.common.docstrings import FIELDS_HEADING, docstrings
from sparring.recipe.code import IN_A_MODULE
from sparring.recipe.plugins import installed
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.optax_chain import TRANSFORMS, Transform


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
        if "description" in found:
            found["description"] = found["description"].partition(FIELDS_HEADING)[0]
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
