from sparring.backends.advice import count_pods, describe_layout
from sparring.recipe.loading import load_recipe
from tests.support.kubeflow import recorded


def test_the_count_is_that_of_a_real_run():
    nodes = recorded("succeeded")["status"]["nodes"].values()
    recipe = load_recipe("go-small", ["generations=1", "collect.shards=2", "cluster.pack=stage"])
    # The recorded release had two steps that are gone: a watcher, and a driver for each generation.
    gone = (".watch", ".generation-driver")
    pods = [n for n in nodes if n["type"] == "Pod" and not any(each in n["name"] for each in gone)]
    assert count_pods(recipe)[0] == len(pods)


def test_by_default_one_pod_works_and_one_reports():
    assert count_pods(load_recipe("go-small", ["cluster.backend=argo"])) == (2, 2)
    assert count_pods(load_recipe("go-small")) == (6, 6)


def test_packing_is_advised_while_waiting_outweighs_the_work():
    def advice(working, pack):
        last_run = {"generations": [4], "seconds": {"working": working}}
        return describe_layout(load_recipe("go-small", [f"cluster.pack={pack}"]), last_run)

    assert "so set cluster.pack=auto" in advice(10, "stage")
    assert "pack" not in advice(3600, "stage")
    assert "pack" not in advice(10, "auto")
