"""The package that docs/extending.md builds, cut out of the page and run."""

import re
import tomllib

from tests.support import ROOT, sparring_json


def test_the_documented_environment_and_method_learn_through_the_real_command(tmp_path):
    page = (ROOT / "docs/extending.md").read_text()
    for name, content in re.findall(
        r"^`(\S+)`\n\n```\w+\n(.*?)^```", page, re.DOTALL | re.MULTILINE
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    # What `pip install -e` would write, without touching the environment that runs the tests.
    groups = tomllib.loads((tmp_path / "pyproject.toml").read_text())["project"]["entry-points"]
    info = tmp_path / "lamps-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: lamps\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n{name} = {target}\n"
            for group, entries in groups.items()
            for name, target in entries.items()
        )
    )
    arguments = tmp_path / "lamps.yaml", "collect.episodes=5", "--store", tmp_path / "store"
    status = sparring_json("run", *arguments, env={"PYTHONPATH": str(tmp_path)})
    untrained, trained = status["generations"]
    assert untrained["scores"]["success"] < 0.7
    assert trained["scores"]["success"] == 1
    assert (status["champion"], trained["episodes"]) == (1, 5)
