"""`code`: what is found, what is stored, and what steps import."""

import shutil
import subprocess
import sys

import pytest

from sparring.common.errors import CorruptError, InputError
from sparring.recipe.loading import load_recipe
from sparring.store import code
from sparring.store.code_imports import use_code
from sparring.store.store import Store
from sparring.store.upkeep.verify import verify
from tests.support import program, sparring, sparring_json
from tests.support.counter import counter, write_project
from tests.support.loop import start

ENV = """
import gymnasium, numpy

class Gift(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (2,)), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return numpy.zeros(2, "f"), {}

    def step(self, action):
        return numpy.zeros(2, "f"), PAY, True, False, {}

gymnasium.register("Gift-v0", Gift)
"""
RECIPE = "{method: memory, model: {kind: none}, env: {name: gymnasium, id: 'gift:Gift-v0'}}"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def keep(project, *overrides):
    store = Store.open(str(project.parent / "kept"))
    name = code.with_stored_code(counter(project, *overrides), store).code
    return name, code.read_code(store, name)


def test_it_defaults_to_the_folder_of_a_module_that_the_recipe_names(tmp_path):
    write(tmp_path, {"a/r.yaml": RECIPE, "b/child.yaml": "extends: ../a/r.yaml"})
    recipe = tmp_path / "a/r.yaml"
    assert load_recipe(recipe).code is None
    write(tmp_path, {"a/gift/__init__.py": ""})
    assert load_recipe(recipe).code == load_recipe(tmp_path / "b/child.yaml").code
    assert load_recipe(recipe, smoke=True).code == str(tmp_path / "a")
    assert load_recipe(recipe, ["code=null"]).code is None
    assert load_recipe(recipe, ["env.id=CartPole-v1", "description=gift:x"]).code is None
    with pytest.raises(InputError, match="code must be a folder"):
        load_recipe(recipe, [f"code={recipe}"])


def test_gitignore_is_honoured_as_by_git(tmp_path):
    project = write_project(tmp_path)
    names = "a.log keep.log out/x sub/out sub/b.log sub/c.tmp c.tmp top sub/top d/e/f.bin å.py"
    write(tmp_path, dict.fromkeys(names.split(), ""))
    rules = "\ufeff*.log\r\n!keep.log\r\nout/\r\n/top\r\n# c.tmp\r\nd/**/*.bin\r\n!out/x"
    write(tmp_path, {".gitignore": rules, "sub/.gitignore": "*.tmp\n!b.log\n"})
    subprocess.run([program("git"), "init", "-q"], cwd=tmp_path, check=True)
    listing = ["git", "ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"]
    untracked = subprocess.check_output(listing, cwd=tmp_path, text=True).split("\0")
    assert set(keep(project)[1]) == {name for name in untracked if name and ".git" not in name}


def test_only_the_code_makes_the_hash(tmp_path):
    project = write_project(tmp_path / "here")
    name, files = keep(project)
    start(counter(project), project.parent / "other-store")
    write(project.parent, dict.fromkeys([".env", "venv/pyvenv.cfg", "__pycache__/a", "logs/a"], ""))
    project.with_name("loop").symlink_to(".")
    assert keep(project, f"data.sources={project.parent}/logs") == (name, files)
    shutil.rmtree(project.with_name("logs"))
    assert keep(write_project(tmp_path / "there"))[0] == name

    project.with_name("train.py").chmod(0o755)
    executable, files = keep(project)
    assert executable != name
    assert files["train.py"][1]
    assert len(list(project.parent.glob("kept/code/*"))) == 2


def test_a_folder_past_the_limit_is_refused_unread(tmp_path):
    project = write_project(tmp_path)
    with (tmp_path / "weights.bin").open("wb") as file:
        file.truncate(10**11)
    with pytest.raises(InputError, match=r"more than 50 MB .* weights\.bin.* \.gitignore"):
        keep(project)


def test_damage_is_found_and_the_next_run_mends_it(tmp_path):
    project, store = write_project(tmp_path / "project"), tmp_path / "store"
    run = start(counter(project), store)
    archive = store / code.code_key(run.recipe.code)
    whole, files = archive.read_bytes(), code.read_code(run.line.store, run.recipe.code)
    for place in range(0, len(whole), 3):
        archive.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            assert code.read_code(run.line.store, run.recipe.code) == files
        except CorruptError:
            continue
    archive.unlink()
    assert list(verify(run.line).problems) == [code.code_key(run.recipe.code)]
    start(counter(project), store)
    assert not verify(run.line).problems


def test_one_process_follows_each_plans_code(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    project, store = write_project(tmp_path / "project"), Store.open(str(tmp_path / "store"))
    recipes = []
    for value in (1, 2):
        write(project.parent, {"dials/inner.py": f"VALUE = {value}"})
        recipes.append(code.with_stored_code(counter(project), store))
    for value in (1, 2, 1):
        use_code(recipes[value - 1], store)
        assert value == __import__("dials.inner").inner.VALUE


def test_a_compiled_pipeline_names_the_stored_copy(tmp_path):
    project, store = write_project(tmp_path / "project"), tmp_path / "store"
    sparring("compile", project, "--backend", "argo", "--store", store, "-o", tmp_path / "w.yaml")
    [archive] = store.glob("code/*")
    assert f"sha256:{archive.stem}" in (tmp_path / "w.yaml").read_text()
    assert str(project.parent) not in (tmp_path / "w.yaml").read_text()


@pytest.mark.slow
def test_an_environment_beside_the_recipe_is_trained_and_served_from_the_store(tmp_path):
    write(tmp_path / "project", {"gift.yaml": RECIPE, "gift.py": ENV.replace("PAY", "7.0")})
    recipe = tmp_path / "project/gift.yaml"
    status = sparring_json("run", recipe, "--smoke", "env.workers=1", cwd=tmp_path)
    assert status["generations"][1]["scores"]["return"] == 7

    shutil.rmtree(tmp_path / "project")
    served = "import sparring; assert sparring.load_policy('gift-smoke')([0, 0]) in (0, 1)"
    environment = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", served], cwd=tmp_path, env=environment, check=True)
