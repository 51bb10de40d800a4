"""The user's own code and trainer, which reach the pods through the store."""

from pathlib import Path

import pytest

from tests.support.tank import edit, write_tank


def test_an_edit_needs_no_new_image(trial, counter):
    trial.succeeds(trial.submit(counter, "cluster.pack=auto"))
    script = Path(counter).with_name("train.py")
    script.write_text(script.read_text().replace('params["gain"]', "100"))
    trial.succeeds(trial.submit(counter))
    assert [row["scores"]["cost"] for row in trial.ask("status")["generations"]] == [0, 1, 101]
    newer, older, _ = trial.ask("lineage")["checkpoints"]
    assert newer["changed"]["code"] == [older["code"], newer["code"]]


def test_a_method_and_a_baseline_from_code_train_until_the_spaces_change(trial, tmp_path):
    recipe, rule = write_tank(tmp_path / "project"), "baseline=tank:fill_up"
    trial.succeeds(trial.submit(str(recipe), rule, "cluster.pack=auto"))
    assert trial.ask("status")["generations"][0]["scores"]["return"] == pytest.approx(
        -0.1, abs=1e-4
    )
    edit(recipe.with_name("tank.py"), "1.0, 2.0, 3.0", "1.0, 4.0, 3.0")
    trial.fails(trial.submit(str(recipe), rule, "cluster.pack=auto"), "ingest", "upper bound")


def test_a_secret_in_an_error_leaves_no_pod(trial, tmp_path):
    recipe = write_tank(tmp_path / "project")
    quoting = 'raise ValueError("key " + os.environ["AWS_SECRET_ACCESS_KEY"])\n        self.start ='
    edit(recipe.with_name("tank.py"), "self.start =", quoting)
    result = trial.submit(str(recipe)).end(1)
    [call], [pod] = trial.calls(result["run_id"]), trial.pods("ingest")
    for told in (result["cause"], result["shown"], call["text"], str(pod["status"])):
        assert "key $AWS_SECRET_ACCESS_KEY" in told
