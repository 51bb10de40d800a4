"""Programs made with the release: a compiled pipeline, and the tutorial's package."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.released.surface import cli_json
from tests.support import sparring_json

pytestmark = pytest.mark.slow


def test_a_compiled_pipeline_adds_a_generation_and_records_its_success(unpack):
    unpack("pipeline")
    script = Path(__file__).with_name("run_pipeline.py")
    overrides = "network.channels=4 collect.games=2"
    subprocess.run([sys.executable, "-P", script, Path("store").resolve(), overrides], check=True)
    status = cli_json("status", "go-small-smoke")
    trained = status["generations"][1]
    assert (status["head"], trained["episodes"]) == (1, 2)
    assert (
        json.loads(Path("head.artifact").read_text())["params_sha256"] == trained["params_sha256"]
    )
    assert "go-small-smoke" in Path("page.artifact").read_text()
    assert status["last_run"]["state"] == "succeeded"


def test_the_tutorials_package_learns(unpack, tmp_path):
    unpack("lamps")
    environment = {"PYTHONPATH": str(tmp_path)}
    status = sparring_json("run", "lamps.yaml", "collect.episodes=5", env=environment)
    untrained, trained = status["generations"]
    assert untrained["scores"]["success"] < 0.7
    assert trained["scores"]["success"] == 1
    assert (status["champion"], trained["episodes"]) == (1, 5)
