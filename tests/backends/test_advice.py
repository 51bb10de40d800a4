from sparring.backends.advice import count_pods, describe_layout
from sparring.recipe.loading import load_recipe
from tests.support.kubeflow import recorded


def test_the_count_is_that_of_a_real_run():
    nodes = recorded("succeeded")["status"]["nodes"].values()
    recipe = load_recipe("go-small", ["generations=1", "collect.shards=2"])
    assert count_pods(recipe)[0] == sum(
        n["type"] == "Pod" and ".watch" not in n["name"] for n in nodes
    )


def test_packing_is_advised_while_waiting_outweighs_the_work():
    def advice(working, *overrides):
        last_run = {"generations": [4], "seconds": {"working": working}}
        return describe_layout(load_recipe("go-small", overrides), last_run)

    assert "so set cluster.pack=run" in advice(10)
    assert "pack" not in advice(3600)
    assert "pack" not in advice(10, "cluster.pack=run")
