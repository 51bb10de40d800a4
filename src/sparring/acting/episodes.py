"""Whole episodes of any policy in any environment, for scoring, showing and recording."""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sparring.acting.bursts import Bursts
from sparring.acting.info_scores import InfoScores
from sparring.arena.evidence import FINGERPRINT, Records
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.envs.base import Environment, Observation, Transition, VectorEnv
from sparring.envs.meter import current_meter
from sparring.experience.recorder import Trajectory
from sparring.learner import devices
from sparring.learner.programs import Program, shared_jit
from sparring.learner.state import Tree
from sparring.recipe.sections.info_scores import split_score

Peek = Callable[[VectorEnv], Any]
"""Looks at the environments before each action."""
LONGEST_EPISODE = 1_000_000
_FINGERPRINTED_STEPS = 32


@dataclass(frozen=True)
class Policy:
    """How a checkpoint acts when it is judged, served or exported.

    All arrays have a leading batch axis, of any size.
    """

    act: Callable[[Tree, Tree, Tree, jax.Array], tuple[Tree, Tree]]
    """Pure: `(params, carry, observation, key) -> (action, carry)`."""
    initial_carry: Callable[[int], Tree]
    """The carry of that many agents at the start of an episode; `()` without memory."""
    observation: Tree
    """One observation, without the batch axis, as `jax.ShapeDtypeStruct`s."""
    description: str
    """What observations and actions mean, in Markdown, for the model card."""
    distribution_and_value: Callable[[Tree, Tree, Tree], tuple[Any, jax.Array | None]] | None = None
    """For `evaluate.metrics`. Pure: `(params, carry, observation) -> (distribution, value)`."""
    fault: Callable[[Tree], str | None] | None = None
    """For serving: why a batch of observations, in NumPy arrays, cannot be acted on."""
    rule: Tree | None = None
    """Set for a baseline, to the shapes of a batch of one action. Its `act` is plain Python that
    cannot be traced, and it takes and gives the environment's own values."""
    program: Program = None
    """Policies with equal programs share what is compiled. Their carries must keep one type."""
    one_device: bool = False
    """Set this if the policy is so small that spreading its episodes over devices slows them."""

    def adapted(
        self, see: Callable[[Tree], Tree], answer: Callable[[Tree, Tree], Tree], **changes: Any
    ) -> "Policy":
        """This policy, given `see(observation)`, and giving `answer(action, observation)`."""

        def act(params: Tree, carry: Tree, observation: Tree, key: jax.Array) -> tuple[Tree, Tree]:
            action, carry = self.act(params, carry, see(observation), key)
            return answer(action, observation), carry

        if inner := self.distribution_and_value:
            changes["distribution_and_value"] = lambda params, carry, observation: inner(
                params, carry, see(observation)
            )
        return replace(self, act=act, program=None, **changes)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`jax.jit` of a function that calls `act`, unless that is a rule."""
        return shared_jit(function, self.program) if self.rule is None else function


class EndlessError(InputError):
    """An episode has outlasted `LONGEST_EPISODE`."""


class Timestep(NamedTuple):
    """One step of B episodes that began together."""

    observation: Observation  # [B, ...]
    action: np.ndarray  # [B, ...]
    transition: Transition
    live: np.ndarray  # [B], False once the episode is over
    carry: Tree  # [B, ...], before the action; it may be None if nothing peeks
    peeked: Any
    info: Records  # [B] by key


class EpisodeRunner:
    """A policy, compiled once, in an environment whose copies stay open until `close`."""

    def __init__(
        self,
        policy: Policy,
        env: Environment,
        most_copies: int,
        max_steps: int | None,
        info_scores: Sequence[str] = (),
        cap: int | None = None,
    ) -> None:
        """It plays up to `most_copies` episodes side by side, each for up to `max_steps` steps.

        It never has more than `cap` copies open, and closes some to make room for others.
        """
        self.cap, most_copies = cap, min(most_copies, cap or most_copies)
        self.env, self._most_copies, self._max_steps = env, most_copies, max_steps
        self.info_scores = info_scores
        self._info_keys = sorted({split_score(name)[1] for name in info_scores})
        self._batches: dict[int, VectorEnv] = {}
        self.cuts: list[int] = []
        """For each episode that `max_steps` cut off, its length."""
        self._take(policy)

    def playing(self, policy: Policy) -> "EpisodeRunner":
        """A runner of another policy, which shares this one's copies of the environment."""
        other = copy(self)
        other._take(policy)
        return other

    def share_copies(self, other: "EpisodeRunner") -> None:
        """Makes this runner use the other's copies of the environment."""
        self._batches = other._batches

    def played(self, episodes: int) -> int:
        """How many episodes it plays to score so many, since all its waves are one size."""
        waves = -(-episodes // self._most_copies)
        return waves * -(-episodes // waves)

    def _take(self, policy: Policy) -> None:
        def act(params: Tree, carry: Tree, observation: Tree, key: jax.Array, step: int) -> Any:
            key = jax.random.fold_in(key, step) if policy.rule is None else key
            return policy.act(params, carry, observation, key)

        def distribution_and_value(
            params: Tree, carry: Tree, observation: Tree, action: Tree
        ) -> Any:
            if policy.distribution_and_value is None:
                return {}
            distribution, value = policy.distribution_and_value(params, carry, observation)
            fields = {"probability": jnp.exp(distribution.log_prob(action))}
            return fields if value is None else fields | {"value": value}

        self._act, self._appraise = policy.compile(act), policy.compile(distribution_and_value)
        self._initial_carry, self.plays_rule = policy.initial_carry, policy.rule is not None
        self._one_device = self.plays_rule or policy.one_device
        fuses = self.env.compiled and policy.program
        self._bursts = Bursts(self.env.as_compiled(), act, policy.program) if fuses else None

    def _open(self, copies: int, render: bool = False) -> VectorEnv:
        if self.cap and copies + sum(self._batches) > self.cap:
            self.close()
        return self.env.open(copies, render=render)

    def waves(
        self, params: Tree, episodes: int, seed: Seed, peek: Peek | None = None
    ) -> Iterator[Iterator[Timestep]]:
        """Plays the episodes in groups. Episode `i` starts from `seed` and `i` alone."""
        waves = -(-episodes // self._most_copies)
        for wave in range(waves):
            # All waves are one size, so that the policy is compiled once.
            copies = -(-episodes // waves)
            if copies not in self._batches:
                self.close()
                self._batches[copies] = self._open(copies)
            numbers = np.arange(copies) + wave * copies
            yield self._play(self._batches[copies], params, numbers, numbers < episodes, seed, peek)

    def score(self, params: Tree, episodes: int, seed: Seed, fingerprints: bool = False) -> Records:
        """Plays the episodes, and returns `return`, `length` and any other scores for each."""
        return episode_scores(self.waves(params, episodes, seed), self.info_scores, fingerprints)

    def decisions(self, params: Tree, episodes: int, seed: Seed) -> Iterator[Records]:
        """A record of each step on which the action counts."""
        params = jax.device_put(params)
        for wave in self.waves(params, episodes, seed, lambda batch: batch.question()):
            # Where the steps may run out, a wave gives nothing until it is whole.
            steps = list(wave) if math.isfinite(current_meter().left()) else wave
            for step, timestep in enumerate(steps):
                observation, action, transition, live, carry, question, _ = timestep
                fields = {"step": np.full(len(live), step), "action": action}
                fields |= {"reward": transition.reward}
                fields |= self._appraise(params, carry, observation, action)
                if question:
                    live = live & question.asked
                    fields |= {"target": question.target, "context": question.context}
                yield {name: np.asarray(values)[live] for name, values in fields.items()}

    def trajectories(self, params: Tree, episodes: int, seed: Seed) -> Iterator[Trajectory]:
        """The episodes in the order of their numbers."""
        for wave in self.waves(params, episodes, seed):
            frames: dict[int, list[list[np.ndarray]]] = defaultdict(list)
            endings = {}
            for observation, action, then, live, *_ in wave:
                leaves, layout = jax.tree.flatten((observation, action, then.reward))
                nothing = np.zeros_like(action), np.zeros_like(then.reward)
                final = jax.tree.leaves((then.final_observation, *nothing))
                for row in np.flatnonzero(live).tolist():
                    # Copies, since a view would keep the whole batch alive.
                    frames[row].append([np.array(leaf[row]) for leaf in leaves])
                    if then.terminated[row] or then.truncated[row]:
                        frames[row].append([np.array(leaf[row]) for leaf in final])
                        endings[row] = bool(then.terminated[row]), bool(then.success[row] > 0.5)
            for row in sorted(frames):
                columns = map(np.stack, zip(*frames.pop(row), strict=True))
                seen, actions, rewards = jax.tree.unflatten(layout, columns)
                yield Trajectory(seen, actions, rewards.astype(np.float32), *endings[row])

    def watch(self, params: Tree, seed: Seed, peek: Peek, render: bool) -> Iterator[Timestep]:
        """One episode, in a copy of its own."""
        with closing(self._open(1, render)) as batch:
            yield from self._play(batch, params, np.arange(1), np.ones(1, bool), seed, peek)

    def close(self) -> None:
        """Ends the open copies of the environment. Playing again opens new ones."""
        while self._batches:
            self._batches.popitem()[1].close()

    def _play(
        self,
        batch: VectorEnv,
        params: Tree,
        numbers: np.ndarray,
        live: np.ndarray,
        seed: Seed,
        peek: Peek | None,
    ) -> Iterator[Timestep]:
        seeds = [seed.child("episode", n).integer() for n in numbers.tolist()]
        key, most = seed.child("actions", int(numbers[0])).key(), self._max_steps or LONGEST_EPISODE
        mesh = devices.local_mesh(1 if self._one_device else len(numbers))

        def spread(tree: Tree) -> Tree:
            return jax.device_put(tree, devices.by_rows(mesh, tree)) if mesh.size > 1 else tree

        def singly(carry: Tree) -> Iterator[Timestep]:
            if interface := self.env.interface:  # A rule and a network share the copies.
                batch.use(interface.for_rules() if self.plays_rule else interface)
            batch.stop_at_ends()
            observation = batch.reset(seeds)
            for step in range(most):
                peeked = peek(batch) if peek else None
                action, next_carry = self._act(params, carry, spread(observation), key, step)
                action = jax.device_get(action) if self.plays_rule else np.asarray(action)
                transition = batch.step(action)
                info = batch.info(self._info_keys) if self._info_keys else {}
                yield Timestep(observation, action, transition, live, carry, peeked, info)
                observation, carry = transition.observation, next_carry

        params = jax.device_put(params, devices.replicated(mesh) if mesh.size > 1 else None)
        carry = spread(self._initial_carry(len(numbers)))
        steps = singly(carry)
        if self._bursts and not peek and mesh.size == 1:
            taken = self._bursts.steps(params, carry, seeds, key, live, most, self._info_keys)
            steps = (
                Timestep(seen, action, then, live, None, None, info)
                for seen, action, then, info in taken
            )
        for count, timestep in enumerate(steps, 1):
            transition = timestep.transition
            if count == self._max_steps:
                self.cuts += [count] * int(
                    (live & ~(transition.terminated | transition.truncated)).sum()
                )
                transition = transition._replace(truncated=~transition.terminated)
            yield timestep._replace(transition=transition, live=live)
            live = live & ~(transition.terminated | transition.truncated)
            if not live.any():
                return
        raise EndlessError(
            f"An episode has not ended after {LONGEST_EPISODE:,} steps. End episodes with "
            "env.time_limit, or judge only their beginning with evaluate.max_steps."
        )


def episode_scores(
    waves: Iterable[Iterable[Timestep]], from_info: Sequence[str] = (), fingerprints: bool = False
) -> Records:
    """`return` and `length` of each episode, `success` if any is reported, and `from_info`."""
    each = []
    for wave in waves:
        total, length, success = np.array(0.0), np.array(0.0), np.array(np.nan)
        infos, hashes = InfoScores(from_info), defaultdict[int, int](int)
        for step, (observation, _, transition, live, *_, info) in enumerate(wave):
            total, length = total + np.where(live, transition.reward, 0), length + live
            success = np.where(live, transition.success, success)
            infos.add({key: np.where(live, values, np.nan) for key, values in info.items()})
            if fingerprints and step < _FINGERPRINTED_STEPS:
                _hash_rows(hashes, observation, live)
        found = {"return": total, "length": length, "success": success}
        found |= infos.scores()
        if fingerprints:
            _hash_rows(hashes, (total, length), length > 0)
            found[FINGERPRINT] = np.array([hashes[row] for row in range(len(length))], float)
        each.append({name: values[length > 0] for name, values in found.items()})
    scores = {name: np.concatenate([wave[name] for wave in each]) for name in each[0]}
    if np.isnan(scores["success"]).all():
        del scores["success"]
    else:
        scores["success"] = np.nan_to_num(scores["success"])
    return scores


def _hash_rows(hashes: dict[int, int], arrays: Tree, rows: np.ndarray) -> None:
    for leaf in map(np.asarray, jax.tree.leaves(arrays)):
        for row in np.flatnonzero(rows).tolist():
            hashes[row] = zlib.crc32(leaf[row].tobytes(), hashes[row])
