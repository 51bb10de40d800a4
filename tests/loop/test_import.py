"""`sparring import`."""

import pytest
import safetensors.numpy

from sparring.common.errors import AbandonedError, InputError
from sparring.loop.generation import open_generation
from sparring.loop.stages.offer import offer
from sparring.loop.stages.promote import promote
from sparring.loop.stages.train import train
from sparring.recipe.loading import load_recipe
from sparring.store.lineage import trace
from tests.support import sparring_json
from tests.support.counter import counter, write_project
from tests.support.loop import run_generations, start, up_to_the_verdict


def outside(folder, skill):
    folder.mkdir()
    (folder / "skill.json").write_text(str(skill))
    return folder


def test_training_goes_on_from_an_import_only_if_it_passed(tmp_path):
    project, store = write_project(tmp_path / "project"), tmp_path / "store"
    status = sparring_json("import", project, outside(tmp_path / "good", 50), "--store", store)
    assert (status["champion"], status["generations"][1]["parent"]) == (1, None)

    run = start(counter(project), store)
    offer(run, str(outside(tmp_path / "poor", 7) / "skill.json"))
    assert not promote(up_to_the_verdict(run)).summary["promoted"]

    line = run_generations(counter(project), store)
    assert line.store.read(line.manifest(3, "train"), "files/skill.json") == b"51"
    trained, imported = trace(line, 3).checkpoints
    assert (trained["imported"], imported["parent"]) == (None, None)
    assert imported["imported"]["origin"] == str(tmp_path / "good")
    assert imported["imported"]["sha256"] == imported["params_sha256"]


def test_what_cannot_be_imported_leaves_the_line_working(tmp_path):
    project, store = write_project(tmp_path / "project"), tmp_path / "store"
    run = start(counter(project), store)
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="holds no file"):
        offer(run, str(tmp_path / "empty"))

    offer(run, str(outside(tmp_path / "good", 50)))
    with pytest.raises(InputError, match=r"Generation 1 .* is unfinished"):
        offer(run, str(tmp_path / "good"))
    run.line.store.remove(run.line.manifest(1, "train"))  # As if it was killed after its plan.
    with pytest.raises(AbandonedError, match="import was interrupted"):
        train(open_generation(run, 0))
    assert run_generations(counter(project), store).registry().champion == 2


@pytest.mark.slow
def test_a_built_in_method_imports_exported_parameters_and_trains_on(tmp_path):
    recipe = load_recipe("memory-cartpole", ["evaluate.gate.kind=always"], smoke=True)
    run = start(recipe, tmp_path / "store")
    line, file = run.line, tmp_path / "params.safetensors"
    arrays = safetensors.numpy.load(line.store.read(line.manifest(0, "train"), file.name))
    safetensors.numpy.save_file(dict(list(arrays.items())[1:]), file)
    with pytest.raises(InputError, match="does not fit the recipe"):
        offer(run, str(tmp_path))

    safetensors.numpy.save_file({name: array / 2 for name, array in arrays.items()}, file)
    offer(run, str(tmp_path))
    promote(up_to_the_verdict(run))
    assert line.store.read(line.manifest(1, "train"), file.name) == file.read_bytes()
    assert train(open_generation(start(recipe, line.store.uri), 0)).inputs[1] == line.id(1, "train")
