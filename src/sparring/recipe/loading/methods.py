"""The class of settings that `method` names: an installed one, or one in the user's code."""

import pkgutil
from contextlib import nullcontext
from functools import cache
from pathlib import Path

from sparring.common.errors import InputError
from sparring.recipe.code import IN_A_MODULE
from sparring.recipe.imports import code_in
from sparring.recipe.loading.code import with_code
from sparring.recipe.loading.nodes import Node
from sparring.recipe.loading.validation import show, suggest
from sparring.recipe.plugins import installed
from sparring.recipe.schema import Recipe


def recipe_class(root: Node, source: str, home: Path | None) -> type[Recipe]:
    methods = installed("sparring.methods")
    names = sorted(methods.names)
    method = root.find("method")
    if method is None:
        for key, node in root.value.items():
            if (hint := suggest(key, ["method", "extends"], "keys")).endswith("?"):
                raise InputError(f"{node.where}: {key} is not a setting. {hint}")
        raise InputError(
            f"{source}: method is missing. Set it to one of {', '.join(names)}, "
            "or start from a built-in recipe, as in 'extends: go-small'."
        )
    if isinstance(method.value, str) and IN_A_MODULE.fullmatch(method.value):
        return _from_code(method, (with_code(root, home) if home else root).find("code"))
    if method.value not in names:
        hint = suggest(method.text or str(method.value), names, "installed methods")
        raise InputError(f"{method.where}: method must name a method, not {show(method)}. {hint}")
    entry = methods[method.value]
    try:
        model = entry.load()
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{method.where}: method '{entry.name}' cannot be loaded from {entry.value}: {error}. "
            "Reinstall the package that offers it."
        ) from error
    if not (isinstance(model, type) and issubclass(model, Recipe)):
        raise InputError(f"{method.where}: method '{entry.name}' is {entry.value}, not a Recipe.")
    return model


def _from_code(method: Node, code: Node | None) -> type[Recipe]:
    """The class is the method's settings or, if it has no keys of its own, the method itself."""
    name, folder = method.value, code.value if code else None
    try:
        with code_in(folder).imported() if isinstance(folder, str) else nullcontext():
            found = pkgutil.resolve_name(name)
    except Exception as error:
        raise InputError(
            f"{method.where}: method {name} cannot be loaded: {type(error).__name__}: {error}. "
            "Put its module beside the recipe, or set `code` to its folder."
        ) from error
    if isinstance(found, type) and hasattr(found, "recipe_class"):
        return _implemented_by(name, found.recipe_class)
    if isinstance(found, type) and issubclass(found, Recipe) and hasattr(found, "implementation"):
        return found
    raise InputError(
        f"{method.where}: method {name} must be a Method, or a Recipe that names one as its "
        "`implementation`."
    )


@cache
def _implemented_by(name: str, shared: type[Recipe]) -> type[Recipe]:
    return type(shared.__name__, (shared,), {"implementation": name, "__module__": __name__})
