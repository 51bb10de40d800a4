"""The package that docs/extending.md builds."""

import re
import tomllib


def cut_out(page, folder):
    """Writes the page's files, and what `pip install -e` would, for a folder on PYTHONPATH."""
    files = re.findall(r"^`(\S+)`\n\n```\w+\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    for name, content in files:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)
    groups = tomllib.loads((folder / "pyproject.toml").read_text())["project"]["entry-points"]
    info = folder / "lamps-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: lamps\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n{name} = {target}\n"
            for group, entries in groups.items()
            for name, target in entries.items()
        )
    )
