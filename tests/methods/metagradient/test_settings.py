import pytest

from sparring.common.errors import InputError
from sparring.loop.run import provenance
from sparring.loop.stages.ingest import preflight
from sparring.recipe.loading import load_recipe
from sparring.store.store import Store
from tests.support.metagradient import small


@pytest.mark.parametrize(
    ("overrides", "blamed"),
    [
        ("train.accumulate=2", "train.accumulate"),
        ("env.name=gymnasium env.id=CartPole-v1", "env.name"),
        ("model.critic.exact=true", "model.critic.exact"),
        ("algorithm.discount=1", "algorithm.discount"),
        ("meta.min_discount=0.9", "algorithm.discount"),
        ("meta.learn=[entropy_weight] algorithm.entropy_weight=0", "algorithm.entropy_weight"),
        ("meta.learn=[]", "meta.learn"),
        ("meta.learn=[discount,discount]", "meta.learn"),
        ("meta.algorithm=bmg meta.bmg.policy_weight=0", "meta.bmg.policy_weight"),
    ],
)
def test_what_cannot_be_honoured_is_refused(overrides, blamed):
    with pytest.raises(InputError, match=blamed):
        load_recipe("meta-snake", overrides.split())


def test_the_defaults_are_the_published_ones(tmp_path):
    file = tmp_path / "bare.yaml"
    file.write_text("{name: bare, method: metagradient, env: {name: snake}}")
    bare, published = load_recipe(file), load_recipe("meta-snake-published")
    assert (bare.meta.algorithm, bare.has_outer_critic, bare.learned) == (
        "mgrl",
        True,
        ["discount"],
    )
    assert (bare.model, bare.algorithm, bare.env) == (
        published.model,
        published.algorithm,
        published.env,
    )
    assert published.generations * published.train.steps == 29_200
    assert published.steps_per_update == 2 * 512 * 5
    rates = [[], ["meta.algorithm=bmg"], ["meta.algorithm=bmg", "meta.learning_rate=0.003"]]
    assert [load_recipe(file, each).meta.learning_rate for each in rates] == [3e-3, 6e-3, 3e-3]


@pytest.mark.parametrize(
    ("change", "fits"),
    [
        ("meta.learning_rate=0.1", True),
        ("algorithm.entropy_weight=0.1", True),
        ("meta.outer.discount=0.99", True),
        ("algorithm.discount=0.9", False),
        ("meta.min_discount=0.5", False),
        ("meta.learn=[discount, gae_lambda]", False),
        ("meta.algorithm=bmg", False),
        ("meta.outer_critic=false", False),
        ("meta.optimizer=sgd", False),
        ("env.size=8", False),
    ],
)
def test_which_changes_a_line_can_go_on_with(change, fits):
    before, after = load_recipe("meta-snake"), load_recipe("meta-snake", [change])
    assert (before.checkpoint_shape() == after.checkpoint_shape()) == fits


@pytest.mark.parametrize(("weight", "warned"), [(0, True), (0.5, False)])
def test_a_hyper_parameter_that_cannot_move_is_warned_of(capsys, weight, warned):
    small("meta.learn=[value_weight]", f"meta.outer.value_weight={weight}").trainer(None, None)
    assert ("meta.outer.value_weight is 0" in capsys.readouterr().err) == warned


def test_a_line_that_began_without_an_outer_critic_goes_on_without_one(tmp_path):
    store, old = Store.open(str(tmp_path)), load_recipe("meta-chain", ["meta.outer_critic=false"])
    store.attempt(f"{old.name}/000000/plan").commit(provenance(old, "test"), "plan", 0, [], {})
    unset = load_recipe("meta-chain", ["meta.outer_critic=null"])
    assert preflight(unset, store) is None
    assert (unset.has_outer_critic, unset.continuing(old).has_outer_critic) == (True, False)
    with pytest.raises(InputError, match="outer_critic is True, not False"):
        preflight(load_recipe("meta-chain"), store)
