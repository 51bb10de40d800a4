"""The reader, on datasets that LeRobot's own writer made. See write.py."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sparring.common.errors import InputError
from sparring.data.formats import find_datasets
from sparring.recipe.loading import load_recipe
from tests.support import sparring_json
from tests.support.loop import run_generations

HERE = Path(__file__).parent
VERSIONS = pytest.mark.parametrize("version", ["v2", "v3"])


def episodes(folder):
    [dataset] = find_datasets(str(folder))
    for part in dataset.parts("train", dataset.features()):
        yield from ({path: list(values) for path, values in each.items()} for each in part.read())


@VERSIONS
def test_every_value_and_frame_is_in_its_place(version):
    found = list(episodes(HERE / version))
    assert [len(each["action"]) for each in found] == [5, 7, 6]
    assert [each["task"][0].decode() for each in found[:2]] == ["lift the cup", "öffne die Tür"]
    for number, episode in enumerate(found):
        steps = range(len(episode["action"]))
        np.testing.assert_array_equal(episode["action"], [[number, t, -t / 2] for t in steps])
        colours = [[20 + 30 * step, 40 + 80 * number, 128] for step in steps]
        stills = [Image.open(io.BytesIO(file)) for file in episode["observation.images.wrist"]]
        np.testing.assert_array_equal(np.mean(stills, axis=(1, 2)), colours)
        video = np.mean(episode["observation.images.front"], axis=(1, 2))
        np.testing.assert_allclose(video, colours, atol=6)


@VERSIONS
def test_any_file_that_is_cut_or_lost_is_named(version, tmp_path):
    folder = shutil.copytree(HERE / version, tmp_path / "arm")
    for file in [
        each for each in folder.rglob("*.*") if each.is_file() and "stats" not in each.name
    ]:
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2])
        with pytest.raises(InputError, match=file.name):
            list(episodes(folder))
        file.unlink()
        if file.name != "info.json":
            with pytest.raises(InputError, match="Copy it again"):
                list(episodes(folder))
        file.write_bytes(whole)


@pytest.mark.slow
def test_a_source_alone_is_enough_and_what_follows_from_it_is_frozen(tmp_path):
    found = sparring_json("inspect", ".", cwd=HERE / "v3")
    assert found["splits"] == {"train": {"episodes": 3, "steps": 18}}
    (tmp_path / "printed.yaml").write_text(found["recipe"])
    assert load_recipe(tmp_path / "printed.yaml").data.action_size == 3

    (tmp_path / "arm.yaml").write_text(f"method: goal\ndata: {{sources: {HERE}, validation: 0.5}}")
    recipe = load_recipe(tmp_path / "arm.yaml", smoke=True)
    run_generations(recipe, tmp_path / "store")
    line = run_generations(recipe, tmp_path / "store")
    plan = line.manifest(2, "plan")
    data = plan.recipe["data"]
    assert (data["action_size"], plan.summary["changed"]) == (3, {})
    assert {each["image"] for each in data["features"].values()} == {"observation.images.front"}
    assert [
        each.summary["episodes"] for each in line.store.manifests(plan.summary["datasets"])
    ] == [6]
