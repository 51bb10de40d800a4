"""`sparring init`: a small project that runs as it stands."""

import json
from pathlib import Path

from sparring.common.errors import InputError
from sparring.recipe.json_schema import recipe_schema
from sparring.recipe.loading.files import default_name
from sparring.recipe.loading.validation import suggest
from sparring.recipe.loading.yaml12 import dump_yaml

_TEMPLATES = Path(__file__).parents[1] / "templates"
_SCHEMA = ".recipe.schema.json"
_IGNORED = "# Neither git nor `code` takes these.\n__pycache__/\n/pipeline.yaml\n/store/\n"


def templates() -> list[str]:
    return sorted(path.parent.name for path in _TEMPLATES.glob("*/recipe.yaml"))


def write_project(folder: Path, template: str) -> dict[str, object]:
    """The line is named after the folder. No file is overwritten."""
    if template not in templates():
        hint = suggest(template, templates(), "templates")
        raise InputError(f"There is no template {template!r}. {hint}")
    name = default_name(folder.resolve().name)
    sources = (path for path in (_TEMPLATES / template).iterdir() if path.is_file())
    files = {path.name: path.read_text("utf-8") for path in sources}
    head = f"# yaml-language-server: $schema={_SCHEMA}\n{dump_yaml({'name': name})}"
    files["recipe.yaml"] = head + files["recipe.yaml"]
    try:
        if taken := sorted(each for each in files if (folder / each).exists()):
            raise InputError(f"{folder} already has {', '.join(taken)}. Choose another folder.")
        extras = {".gitignore": _IGNORED, _SCHEMA: json.dumps(recipe_schema())}
        files |= {each: text for each, text in extras.items() if not (folder / each).exists()}
        folder.mkdir(parents=True, exist_ok=True)
        for each, text in files.items():
            (folder / each).write_text(text, "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write the project to {folder}: {error.strerror}.") from error
    return {"name": name, "recipe": str(folder / "recipe.yaml"), "files": sorted(files)}
