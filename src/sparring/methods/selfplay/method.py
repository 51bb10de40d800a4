"""Go by self-play, as the loop sees it."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from sparring.arena.referees import MatchReferee
from sparring.games.go import rules
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Trainer
from sparring.methods.base import Estimate, Experience, Method, Policy, Shard
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.seeds import Seed

_DESCRIPTION = """\
Go on a {size}×{size} board: area scoring, simple ko, no suicide. Point `row * {size} + column`
counts from the top left, and action {points} is a pass. The action is always legal.

| observation | meaning |
| --- | --- |
| `stones` | by row and column: 1 Black, -1 White, 0 empty |
| `to_play` | 1 if Black is to move, -1 if White |
| `komi` | the points that White gets; self-play used {komi:g} |
| `ko` | the point that the ko rule bars, or -1 |
| `last_move` | the previous action, or -1 |
"""
_NO_SEARCH = """
**This is the network without the search**, so it plays more weakly than its scores say. For a
search of your own, it gives the moves' logits and the value for the player to move, from -1 to 1.
"""


class SelfPlay(Method[SelfPlayRecipe]):
    """Each stage imports its own part alone, since every step is a new process."""

    def initial_state(self, key: jax.Array) -> State:
        from sparring.learner.optimiser import build_optimiser
        from sparring.methods.selfplay.network import GoModel

        params = GoModel(self.recipe, jnp.float32).init(key)
        return State(params, build_optimiser(self.recipe.train).init(params))

    def collect(self, params: Tree, shard: Shard) -> dict[str, Any]:
        from sparring.methods.selfplay.selfplay import collect_games

        total = shard.share(self.recipe.collect.episodes, self.recipe.collect.shards)
        return collect_games(self.recipe, params, total, shard)

    def estimate(self, params: Tree, shard: Shard, seconds: float) -> Estimate:
        from sparring.methods.selfplay.costs import estimate

        return estimate(self.recipe, params, shard, seconds)

    def trainer(self, experience: Experience, seed: Seed) -> Trainer:
        from sparring.methods.selfplay.training import GoTrainer

        return GoTrainer(self.recipe, experience, seed)

    def policy(self) -> Policy:
        from sparring.methods.selfplay.players import network_player

        # In float32, so that an export plays the same wherever it runs.
        search = self.recipe.match_search().model_copy(update={"precision": "float32"})
        player = network_player(self.recipe, search, temperature=0, portable=True)

        def act(params: Tree, carry: Tree, seen: Tree, key: jax.Array) -> tuple[Tree, Tree]:
            return player(params, self._boards(seen), key).actions, carry

        return self._policy(act)

    def network_policy(self) -> Policy:
        from sparring.methods.selfplay.network import GoModel
        from sparring.networks.distributions import Categorical

        model = GoModel(self.recipe, jnp.float32, portable=True)

        def appraise(params: Tree, carry: Tree, seen: Tree) -> tuple[Categorical, jax.Array]:
            logits, value = model.assess(params, self._boards(seen))
            return Categorical(logits), value

        def act(params: Tree, carry: Tree, seen: Tree, key: jax.Array) -> tuple[Tree, Tree]:
            return appraise(params, carry, seen)[0].mode(), carry

        policy = self._policy(act)
        return replace(policy, appraise=appraise, description=policy.description + _NO_SEARCH)

    def _boards(self, seen: Tree) -> rules.Boards:
        stones = jnp.reshape(seen["stones"], (-1, self.recipe.env.size**2))
        given = (jnp.asarray(seen[name]) for name in ("to_play", "komi", "ko", "last_move"))
        return rules.from_stones(stones, *given)

    def _policy(self, act: Any) -> Policy:
        env = self.recipe.env
        observation = {
            "stones": jax.ShapeDtypeStruct((env.size, env.size), jnp.int8),
            "to_play": jax.ShapeDtypeStruct((), jnp.int8),
            "komi": jax.ShapeDtypeStruct((), jnp.float32),
            "ko": jax.ShapeDtypeStruct((), jnp.int32),
            "last_move": jax.ShapeDtypeStruct((), jnp.int32),
        }
        description = _DESCRIPTION.format(size=env.size, points=env.size**2, komi=env.komi)
        return Policy(act, lambda _: (), observation, description)

    def referee(self, experience: Experience) -> MatchReferee:
        from sparring.methods.selfplay.referee import GoReferee

        return GoReferee(self.recipe)

    def play(self, params: Tree, seed: Seed, options: dict[str, str]) -> dict[str, Any]:
        from sparring.methods.selfplay.terminal import play_in_terminal

        return play_in_terminal(self.recipe, params, seed, options)

    def serve_gtp(self, params: Tree, name: str) -> None:
        from sparring.methods.selfplay.engine import serve_gtp

        serve_gtp(self.recipe, params, name)
