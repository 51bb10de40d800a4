"""What a run asks of a simulator on the host, and whether that fits the recipe's caps."""

import math
import pkgutil
from functools import cached_property
from typing import Any

from pydantic import PositiveInt

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.recipe.base import SettingError, Settings

_PROBES = 3
"""Episodes that ingest may play: for scores from `info`, of a baseline, and to learn a length."""


class Simulator(Settings):
    max_copies: PositiveInt | None = None
    """At most this many copies of the environment are open at once, in all of a run's processes."""
    max_steps: PositiveInt | None = None
    """One run takes at most this many steps in the simulator, counting all its generations and
    their evaluation."""


def fit_copies(recipe: Any) -> None:
    """For a validator. It lowers a `train.batch_size` that the recipe leaves at its default."""
    caps: Simulator = recipe.simulator_caps
    if not recipe.env.on_host or not recipe.env.simulates:
        for key, _ in (pair for pair in caps if pair[1]):
            raise SettingError(f"simulator.{key}", "it is for a simulator on the host. Remove it")
    if caps.max_steps and recipe.sweep:
        raise SettingError(
            "simulator.max_steps",
            "a sweep ranks its trials on equal evidence, so it cannot cut one short. Remove this "
            "key, and size a trial with train.env_steps and evaluate.gate.pairs",
        )
    if recipe.collects and recipe.collect.lag and (caps.max_copies or caps.max_steps):
        key = "simulator.max_copies" if caps.max_copies else "simulator.max_steps"
        problem = f"collection would run beside training, and compete with it for {key}"
        raise SettingError("collect.lag", f"{problem}. Set it to 0")
    if not (cap := caps.max_copies):
        return
    over = f"simulator.max_copies is {cap}"
    if recipe.sweep and recipe.sweep.parallel != 1:
        raise SettingError("sweep.parallel", f"{over}, which one trial may use up. Set it to 1")
    if recipe.collects and recipe.collect.shards > cap:
        raise SettingError("collect.shards", f"each needs a copy, and {over}. Use {cap} or fewer")
    if recipe.train.hosts > cap:
        raise SettingError("train.hosts", f"each needs a copy, and {over}. Use {cap} or fewer")
    if recipe.acts and recipe.train.batch_size > cap:
        if "batch_size" in recipe.train.model_fields_set:
            problem = f"training opens that many copies, and {over}. Use {cap} or fewer"
            raise SettingError("train.batch_size", problem)
        # The recipe is frozen, and a validator may not return a copy of it.
        object.__setattr__(recipe, "train", recipe.train.model_copy(update={"batch_size": cap}))


class Demand:
    """Counts are for one generation, unless they say otherwise."""

    def __init__(self, recipe: Any) -> None:
        self._recipe, self._evaluate, self._caps = recipe, recipe.evaluate, recipe.simulator_caps
        self._batch = min(self._evaluate.gate.batch, self._evaluate.gate_pairs())
        self._modes = 2 if self._evaluate.actions == "both" else 1
        self._has_scorer = bool(getattr(self._evaluate, "command", None))
        if getattr(self._evaluate, "command", None):  # A scorer plays in a world of its own.
            self._modes = 0

    def training_steps(self) -> int:
        recipe = self._recipe
        if not recipe.acts:
            return 0
        each = recipe.rollout_steps
        if each is None:  # Only a plug-in's own code can tell.
            each = pkgutil.resolve_name(recipe.implementation)(recipe).rollout_steps()
        return int(recipe.train.steps * recipe.train.batch_size * each * self._repeats)

    def recording_steps(self) -> float:
        """What each shard may take, so that training and the shortest gate keep their parts."""
        if not (cap := self._caps.max_steps):
            return math.inf
        collect = self._recipe.collect
        free = cap // self._recipe.generations - self.training_steps()
        return float(free * collect.episodes // self._fewest_episodes() // collect.shards)

    def require_fit(self) -> list[str]:
        """Refuses a cap that leaves no room for training and the shortest gate. Gives caveats."""
        if not (cap := self._caps.max_steps):
            return []
        count, training = self._recipe.generations, self.training_steps()
        episodes = self._fewest_episodes()
        room = (cap // count - training) // episodes
        env, limit = self._test_env()
        if not hasattr(env, "random_length"):
            raise InputError("simulator.max_steps counts only Gymnasium's steps. Remove it.")
        if limit and limit <= room:
            return []
        each = getattr(env, "action_cost", (1, 1))[0]
        length = each * env.random_length(max(min(limit or cap, cap // count) // each, 1))
        if length <= room:
            return [
                f"If episodes average more than {room:,} steps, simulator.max_steps leaves too few "
                "to judge a challenger, and none is promoted."
            ] * (not self._has_scorer)
        needed = count * (training + episodes * (limit or length))
        lengths = f"up to {limit:,}" if limit else f"at least {length:,}"
        raise InputError(
            f"simulator.max_steps={cap:,} is too few for this recipe. A generation trains for "
            f"{training:,} steps and plays at least {episodes:,} episodes, of {lengths} steps, and "
            f"a run has {count}. Raise it to {needed:,}{'' if limit else ' or more'}, or lower "
            "the training's budget (train.env_steps or train.steps), or evaluate.pairs and "
            "evaluate.gate.batch."
        )

    def told(self) -> list[str]:
        recipe, caps, limit = self._recipe, self._caps, self._test_env()[1]
        whose, count = "A trial" if recipe.sweep else "A run", recipe.generations
        episodes = count * self._most_episodes() + self._scored() * (not self._has_scorer) + 1
        if recipe.rollout_steps is None and not caps.max_steps:
            training, steps = "what the method takes", None
        else:
            trained = count * self.training_steps()
            training, steps = f"{trained:,}", limit and trained + episodes * limit
        lengths = f"up to {limit:,} steps" if limit else "no declared length"
        total = f"about {steps:,} at most" if steps else "no known limit"
        if caps.max_steps:
            total = f"at most {caps.max_steps:,}" + f", of the {steps or 0:,} that it could use" * (
                (steps or 0) > caps.max_steps
            )
        return [
            f"Simulator copies: at most {self._copies():,} open at once "
            f"({_cap('max_copies', caps.max_copies)}).",
            f"Simulator steps: {total} ({_cap('max_steps', caps.max_steps)}). {whose} takes "
            f"{training} in training, and plays up to about {episodes:,} episodes of {lengths}.",
            *["What evaluate.command does in it is neither counted nor capped."] * self._has_scorer,
        ]

    def _test_env(self) -> tuple[Any, int | None]:
        """The environment of evaluation, and the most steps of an episode, if that is declared."""
        env = self._recipe.environment(testing=True).build(Seed(0), testing=True)
        steps, ticks = getattr(env, "action_cost", (1, 1))
        limits = math.ceil((getattr(env, "time_limit", 0) or 0) / ticks), self._evaluate.max_steps
        return env, min((each * steps for each in limits if each), default=None)

    @cached_property
    def _repeats(self) -> int:
        """The simulator's steps for each action in training."""
        env = self._recipe.environment(testing=False).build(Seed(0), testing=False)
        return int(getattr(env, "action_cost", (1, 1))[0])

    def _wave(self, episodes: int, cap: int | None) -> int:
        most = min(self._recipe.env.most_copies, cap or episodes)
        return math.ceil(episodes / math.ceil(episodes / most))

    def _copies(self) -> int:
        recipe, cap, collect = self._recipe, self._caps.max_copies, self._recipe.collect
        batches = [self._batch, *[self._evaluate.pairs] * bool(self._evaluate.metrics)]
        kinds = 0 if self._has_scorer else self._modes
        # The episode for the report has a copy of its own.
        stages = [kinds * max(self._wave(each, cap) for each in batches) + 1]
        stages.append(recipe.train.batch_size * recipe.acts)
        if recipe.collects:
            each = math.ceil(collect.episodes / collect.shards)
            stages.append(collect.shards * min(each, recipe.env.most_copies))
        return int(min(max(stages), cap or math.inf))

    def _in_batches(self, episodes: int) -> int:
        """How many episodes are played to score so many: batches and waves are all one size."""
        wave = self._wave(self._batch, self._caps.max_copies)
        batch = wave * math.ceil(self._batch / wave)
        return int(self._modes * batch * math.ceil(episodes / self._batch))

    def _scored(self) -> int:
        return self._in_batches(self._evaluate.pairs)

    def _episodes(self, fresh: int) -> int:
        """With so many seeds beyond those of the scores. One batch is played twice."""
        evaluate = self._evaluate
        rivals = 2 if evaluate.gate.kind == "no-worse" else 1
        at_the_gate = (1 + rivals * evaluate.gate.compares) * self._in_batches(fresh)
        others = 1 + evaluate.pairs * bool(evaluate.metrics) + self._recipe.collect.episodes
        return int((1 + rivals) * self._scored() + self._in_batches(1) + at_the_gate + others)

    def _fewest_episodes(self) -> int:
        """Of a line's first generation, which also scores generation 0."""
        if self._has_scorer:
            return int(self._recipe.collect.episodes + _PROBES)
        gate = self._evaluate.gate
        # A shortened gate has half of alpha, and cannot be passed with fewer seeds than z squared.
        seeds = math.ceil(gate.model_copy(update={"alpha": gate.alpha / 2}).boundary ** 2)
        scored = self._batch * math.ceil(self._evaluate.pairs / self._batch)
        fresh = max(seeds, 2 * self._batch, self._for_floors()) - scored
        fresh = self._for_floors() - scored if gate.kind == "always" else fresh
        return self._episodes(max(fresh, 0)) + self._scored() + 1 + _PROBES

    def _most_episodes(self) -> int:
        if self._has_scorer:
            return int(self._recipe.collect.episodes)
        gate = self._evaluate.gate
        return self._episodes(max(gate.episode_pairs * (gate.kind != "always"), self._for_floors()))

    def _for_floors(self) -> int:
        """The seeds that floors on a share of episodes ask for."""
        from sparring.arena.floors import episodes_needed

        shares = [f for f in self._evaluate.floors if f.under is not None or f.score == "success"]
        return max((episodes_needed(each, self._evaluate.gate.alpha) for each in shares), default=0)


def _cap(key: str, value: int | None) -> str:
    return f"simulator.{key} is {f'{value:,}' if value else 'not set'}"
