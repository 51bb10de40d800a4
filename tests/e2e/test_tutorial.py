"""docs/cluster-tutorial.md: the ppo template, an edit of its environment, and a schedule."""

from tests.e2e.cluster import until
from tests.support import sparring, sparring_json


def test_an_edited_environment_goes_on_a_schedule(trial, tmp_path):
    sparring("init", tmp_path / "demo", "--template", "ppo")
    recipe, source = str(tmp_path / "demo/recipe.yaml"), tmp_path / "demo/shop.py"
    # One tiny generation learns too little for the template's margin and floor.
    settings = "cluster.pack=auto", "evaluate.gate.margin=0", "evaluate.floors=[]"
    trial.succeeds(trial.submit(recipe, *settings))
    source.write_text(source.read_text().replace("DAYS = 15, 28", "DAYS = 15, 14"))
    given = *trial.settings(), *settings, "--cron", "* * * * *", *trial.options()
    sparring_json("schedule", "create", recipe, *given)
    try:
        until(lambda: len(trial.calls()) >= 2, "the scheduled run's report", every=5)
    finally:
        sparring_json("schedule", "delete", trial.line, *trial.options())
    rows = trial.ask("status")["generations"]
    assert [row["scores"]["length"] for row in rows[:3]] == [28, 28, 14]
    assert "code" in rows[2]["changed"]
