"""Keys that have changed their name.

The earlier name goes on working in files, overrides, stored recipes and Python. JSON keeps it,
since programs read that, and so a rename changes neither a recipe's hash nor its stored form.
"""

from functools import cache
from typing import Any

from pydantic import BaseModel, Field


def formerly(name: str, default: Any) -> Any:
    """Declares a field whose key used to be `name`."""
    return Field(default, alias=name)


@cache
def renamed(section: type[BaseModel]) -> dict[str, str]:
    """Each earlier name in a section, with today's."""
    return {info.alias: name for name, info in section.model_fields.items() if info.alias}
