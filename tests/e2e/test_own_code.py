"""The user's own code and trainer, which reach the pods through the store."""

from tests.support.counter import write_project


def test_an_edit_needs_no_new_image(trial, tmp_path):
    recipe = write_project(tmp_path / "project")
    trial.succeeds(trial.submit(str(recipe), "cluster.pack=run"))
    script = recipe.with_name("train.py")
    script.write_text(script.read_text().replace('params["gain"]', "100"))
    trial.succeeds(trial.submit(str(recipe)))
    assert [row["scores"]["cost"] for row in trial.ask("status")["generations"]] == [0, 1, 101]
    newer, older, _ = trial.ask("lineage")["checkpoints"]
    assert newer["changed"]["code"] == [older["code"], newer["code"]]
