"""Reading recipes: YAML, `extends`, overrides and validation."""

from sparring.recipe.loading.files import builtin_recipes
from sparring.recipe.loading.load import load_recipe, recipe_from_json

__all__ = ["builtin_recipes", "load_recipe", "recipe_from_json"]
