"""The names for authors of environments and methods. `help(NAME)` explains each.

Each is imported when it is first asked for, so a settings module stays free of JAX.
"""

import ast
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from sparring.common.docstrings import public as _public

if TYPE_CHECKING:
    from sparring.acting.actor import Actor, Gathered, roll_out, start_actors
    from sparring.acting.episodes import EpisodeRunner, Policy
    from sparring.acting.referee import PolicyReferee
    from sparring.acting.rollouts import Rollout, episode_metrics
    from sparring.arena.evidence import Challenge, Contestant, Evidence, UnsoundError
    from sparring.arena.evidence import Game as PlayedGame
    from sparring.arena.referees import EpisodeReferee, MatchReferee, MetricReferee, Referee
    from sparring.arena.results import Verdict
    from sparring.common.errors import InputError, SparringError
    from sparring.common.seeds import Seed
    from sparring.data.formats import Feature, Format, Part
    from sparring.data.reader import Ingested, Reader
    from sparring.data.tables.settings import TableData
    from sparring.envs.base import Environment, Transition, VectorEnv
    from sparring.envs.compiled import CompiledEnvironment, Outcome
    from sparring.envs.host.settings import HostSettings
    from sparring.envs.settings import Env, EnvSettings
    from sparring.envs.spaces import Continuous, Discrete, Mixed, MultiDiscrete
    from sparring.experience.base import Experience, Shard
    from sparring.experience.chunks import Chunk, ChunkWriter
    from sparring.experience.columns import ColumnChunk
    from sparring.experience.log import EpisodeLog, Segment, Transitions
    from sparring.experience.logged import LoggedSteps
    from sparring.experience.mixture import Mixture
    from sparring.experience.recorder import Recorder, Trajectory
    from sparring.experience.sampler import Sampler
    from sparring.games.game import Game
    from sparring.learner.gradients import apply_gradients, gradients
    from sparring.learner.optimiser import build_optimiser
    from sparring.learner.state import State
    from sparring.learner.trainer import Step, Trainer
    from sparring.methods.actor_learner.learner import Learner
    from sparring.methods.actor_learner.method import LearnerMethod
    from sparring.methods.actor_learner.ring import Replayed
    from sparring.methods.actor_learner.settings import Replay, ReplayRecipe, Rollouts
    from sparring.methods.base import Method
    from sparring.methods.onpolicy.method import OnPolicyMethod
    from sparring.methods.onpolicy.settings import OnPolicyRecipe
    from sparring.methods.onpolicy.trainer import RolloutTrainer
    from sparring.methods.workloads import Workload, update_workload
    from sparring.networks.distributions import Categorical, Gaussian, MultiCategorical
    from sparring.recipe.base import SettingError, Settings
    from sparring.recipe.schema import Recipe
    from sparring.recipe.sections.collecting import CollectEpisodes
    from sparring.recipe.sections.evaluation import Evaluate
    from sparring.recipe.sections.judging import Judging
    from sparring.recipe.sections.training import Train, TrainOnReplay
    from sparring.reporting.page.replays import Ply, board_game, episode
    from sparring.reporting.page.replays import Step as EpisodeStep
    from sparring.reporting.trackers.base import Tracker
    from sparring.store.records.manifests import Manifest
    from sparring.store.store import Attempt
else:

    @cache
    def _homes() -> dict[str, tuple[str, str]]:
        """Where the imports above, which only type checkers run, find each name."""
        source = ast.parse(Path(__file__).read_bytes())
        imports = next(node for node in source.body if isinstance(node, ast.If)).body
        return {a.asname or a.name: (i.module, a.name) for i in imports for a in i.names}

    def __dir__() -> list[str]:
        return __all__

    def __getattr__(name: str) -> object:
        if name not in _homes():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _public(*_homes()[name])


__all__ = [
    "Actor",
    "Attempt",
    "Categorical",
    "Challenge",
    "Chunk",
    "ChunkWriter",
    "CollectEpisodes",
    "ColumnChunk",
    "CompiledEnvironment",
    "Contestant",
    "Continuous",
    "Discrete",
    "Env",
    "EnvSettings",
    "Environment",
    "EpisodeLog",
    "EpisodeReferee",
    "EpisodeRunner",
    "EpisodeStep",
    "Evaluate",
    "Evidence",
    "Experience",
    "Feature",
    "Format",
    "Game",
    "Gathered",
    "Gaussian",
    "HostSettings",
    "Ingested",
    "InputError",
    "Judging",
    "Learner",
    "LearnerMethod",
    "LoggedSteps",
    "Manifest",
    "MatchReferee",
    "Method",
    "MetricReferee",
    "Mixed",
    "Mixture",
    "MultiCategorical",
    "MultiDiscrete",
    "OnPolicyMethod",
    "OnPolicyRecipe",
    "Outcome",
    "Part",
    "PlayedGame",
    "Ply",
    "Policy",
    "PolicyReferee",
    "Reader",
    "Recipe",
    "Recorder",
    "Referee",
    "Replay",
    "ReplayRecipe",
    "Replayed",
    "Rollout",
    "RolloutTrainer",
    "Rollouts",
    "Sampler",
    "Seed",
    "Segment",
    "SettingError",
    "Settings",
    "Shard",
    "SparringError",
    "State",
    "Step",
    "TableData",
    "Tracker",
    "Train",
    "TrainOnReplay",
    "Trainer",
    "Trajectory",
    "Transition",
    "Transitions",
    "UnsoundError",
    "VectorEnv",
    "Verdict",
    "Workload",
    "apply_gradients",
    "board_game",
    "build_optimiser",
    "episode",
    "episode_metrics",
    "gradients",
    "roll_out",
    "start_actors",
    "update_workload",
]
