"""A project for `method: external` whose agent is one number, in scripts that start at once."""

import json

from sparring.recipe.loading import load_recipe

TRAIN = """
import json, os
params, out = json.loads(os.environ["SPARRING_PARAMS"]), os.environ["SPARRING_OUTPUT"]
skill = 0
if parent := os.environ.get("SPARRING_PARENT"):
    skill = json.load(open(parent + "/skill.json")) + params["gain"]
    exec(params.get("train", ""))
json.dump(skill, open(out + "/skill.json", "w"))
"""
SCORE = """
import json, os
skill = json.load(open(os.environ["SPARRING_CHECKPOINT"] + "/skill.json"))
seeds = [int(seed) for seed in os.environ["SPARRING_SEEDS"].split(",")]
rows = [{"return": skill + seed % 1000 / 10, "cost": skill} for seed in seeds]
exec(json.loads(os.environ["SPARRING_PARAMS"]).get("score", ""))
with open(os.environ["SPARRING_SCORES"], "a") as file:
    file.writelines(json.dumps(row) + "\\n" for row in rows)
"""
RECIPE = """
method: external
train: {command: [python, -S, train.py]}
evaluate: {command: [python, -S, score.py], gate: {pairs: 20}}
params: {gain: 1}
"""


def write_project(folder):
    """Returns the recipe's path. `params.train` and `params.score` are more code to execute."""
    folder.mkdir(exist_ok=True)
    for name, text in {"train.py": TRAIN, "score.py": SCORE, "counter.yaml": RECIPE}.items():
        (folder / name).write_text(text)
    return folder / "counter.yaml"


def counter(path, *overrides, **params):
    return load_recipe(path, [*overrides, f"params={json.dumps(params)}"])
