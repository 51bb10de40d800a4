"""Self-play, as the loop sees it."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from sparring.arena.referees import Contestant, MatchReferee
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.games.settings import GoSettings
from sparring.learner import weights
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Trainer
from sparring.methods.base import Estimate, Experience, Method, Policy, Shard
from sparring.methods.selfplay import growth
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.methods.workloads import Workload
from sparring.recipe.loading import recipe_from_json
from sparring.store.records.manifests import Manifest


class SelfPlay(Method[SelfPlayRecipe]):
    """Each stage imports its own part alone, since every step is a new process."""

    def initial_state(self, key: jax.Array) -> State:
        from sparring.learner.optimiser import build_optimiser
        from sparring.methods.selfplay.network import GameModel

        params = GameModel(self.recipe, jnp.float32).init(key)
        ahead = jax.tree.map(jnp.zeros_like, params) if self.recipe.train.average else None
        return State(params, build_optimiser(self.recipe.train).init(params), ahead)

    def require_buildable(self, parent: Manifest | None, changed: list[str]) -> None:
        if parent:
            before = recipe_from_json(parent.recipe).checkpoint_shape()
            for key, now in self.recipe.checkpoint_shape().items():
                if key in self.recipe.may_grow and now < before[key]:
                    raise InputError(
                        f"{key} is {now}, and {before[key]} in {parent.line}@{parent.generation}. "
                        "A network can only grow. Change it back, roll back to a smaller one, or "
                        "train another line under a new name."
                    )
        # `checkpoint_shape` has been compared, and `inherit` makes the rest fit.
        super().require_buildable(None, changed)

    def inherit(self, arrays: weights.Arrays, seed: Seed) -> weights.Arrays:
        like = jax.tree.leaves_with_path(jax.eval_shape(self.initial_state, seed.key()))
        shapes = {weights.leaf_name(path): leaf.shape for path, leaf in like}
        if shapes == {name: array.shape for name, array in arrays.items()}:
            return arrays
        return growth.grown(arrays, weights.flatten(jax.jit(self.initial_state)(seed.key())))

    def collect(self, params: Tree, shard: Shard) -> dict[str, Any]:
        from sparring.methods.selfplay.selfplay import collect_games

        settings, recipe = self.recipe.collect, self._recipe_of(params)
        if 0 < shard.generation <= settings.quick_generations:
            search = recipe.search.model_copy(update={"simulations": settings.quick_simulations})
            recipe = recipe.model_copy(update={"search": search})
        return collect_games(recipe, params, shard.share(settings.episodes, settings.shards), shard)

    def _recipe_of(self, params: Tree) -> SelfPlayRecipe:
        """The collector may be a checkpoint from before the network grew."""
        model, game = self.recipe.model, self.recipe.env.build()
        plain = jax.eval_shape(lambda: game.planes(jax.tree.map(jnp.asarray, game.start(1)), False))
        liberties = params["trunk"]["stem"]["kernel"].shape[2] > plain.shape[-1]
        model = model.model_copy(update=growth.size_of(params) | {"liberties": liberties})
        return self.recipe.model_copy(update={"model": model})

    def estimate(self, params: Tree, shard: Shard, seconds: float) -> Estimate:
        from sparring.methods.selfplay.costs import estimate

        return estimate(self._recipe_of(params), params, shard, seconds)

    def workloads(self, stage: str, state: State, mesh: Mesh) -> list[Workload]:
        from sparring.methods.selfplay.workloads import BY_STAGE

        return [BY_STAGE[stage](self.recipe, state, mesh)]

    def trainer(self, experience: Experience, seed: Seed) -> Trainer:
        from sparring.methods.selfplay.training import GameTrainer

        return GameTrainer(self.recipe, experience, seed)

    def policy(self) -> Policy:
        from sparring.methods.selfplay.policies import with_search

        return with_search(self.recipe)

    def network_policy(self) -> Policy:
        from sparring.methods.selfplay.policies import without_search

        return without_search(self.recipe)

    def probe_policy(self) -> Policy | None:
        from sparring.methods.selfplay.policies import planes_after_moves

        return planes_after_moves(self.recipe) if ":" in self.recipe.env.name else None

    def referee(self, experience: Experience) -> MatchReferee:
        from sparring.methods.selfplay.referee import GameReferee

        return GameReferee(self.recipe)

    def play(self, params: Tree, seed: Seed, options: dict[str, str]) -> dict[str, Any]:
        from sparring.games.terminal import play_game
        from sparring.methods.selfplay.host_player import build_mover

        if "video" in options:
            raise InputError(
                "--video films an agent that acts alone. `sparring match --save` saves games."
            )
        recipe, colour = self.recipe, options.get("colour", "first")
        mover = build_mover(recipe, Contestant(recipe.name, params, recipe))
        return play_game(recipe.env.build().table(), mover, recipe.name, colour, seed)

    def serve_gtp(self, params: Tree, name: str) -> None:
        from sparring.games.go.gtp.server import GtpServer
        from sparring.methods.selfplay.host_player import build_mover

        if not isinstance(go := self.recipe.env, GoSettings):
            raise InputError(f"{name} plays {go.name}, and this protocol is for Go.")
        print(f"{name} plays on {go.size}×{go.size} boards.", file=sys.stderr, flush=True)
        mover = build_mover(self.recipe, Contestant(name, params, self.recipe))
        lines = (line.decode(errors="surrogateescape") for line in sys.stdin.buffer)
        server = GtpServer(mover, go.size, go.komi, name, Seed(self.recipe.seed, "gtp"))
        server.serve(lines, sys.stdout)
