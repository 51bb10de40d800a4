"""Judges any policy by episodes in a test environment."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sparring.acting.episodes import EndlessError, EpisodeRunner, Timestep, episode_scores
from sparring.arena.evidence import Challenge, Contestant, Evidence, Records, UnsoundError
from sparring.arena.referees import EpisodeReferee
from sparring.common.errors import InputError, SparringError
from sparring.common.seeds import Seed
from sparring.envs.base import BadValueError, Observation, VectorEnv
from sparring.envs.meter import CutShortError, current_meter
from sparring.learner.state import Tree
from sparring.networks.encoders import is_image
from sparring.recipe.base import SettingError
from sparring.recipe.sections.info_scores import split_score
from sparring.reporting import events
from sparring.reporting.page import replays

_SHOWN_STEPS = 1000
_SHOWN_PIXELS = 50_000_000  # Drawing large frames can take longer than the gate.
_CAUTION = 3
"""In standard deviations: how far a shortened gate plans to stay within its steps."""
_UNLUCKY = 0.01
"""How often accidents alone may make a challenger look like the cause of crashes."""
_FIXED = (
    "Every seed gave the same episode, since the environment draws from a generator with a fixed "
    "seed. Call super().reset(seed=seed), and draw all chance from self.np_random. If that one "
    "episode is the whole task, set evaluate.gate.one_episode=true."
)


class PolicyReferee(EpisodeReferee):
    """Judges policies by the episodes that they play in an environment."""

    def __init__(self, runner: Callable[[bool], EpisodeRunner], actions: str, score: str) -> None:
        """`runner(greedy)` plays a checkpoint. `actions` is `greedy`, `sampled` or `both`."""
        self.score, self._drawable, self._both = score, True, actions == "both"
        self._runner = runner(actions != "sampled")
        self._by_program = {"": {"": self._runner}}
        if self._both:
            self._by_program[""]["sampled_"] = sampled = runner(False)
            if sampled.cap:
                sampled.share_copies(self._runner)
        self._steps, self._deaths = Counter[str](), Counter[str]()
        self._actions = 0.0
        """Those that took the `_steps`, if a wrapper may repeat them."""

    def _runners(self, contestant: Contestant) -> dict[str, EpisodeRunner]:
        """By the prefix of their scores. A stored agent is played as its own recipe serves it."""
        if (agent := contestant.agent) is None:
            return self._by_program[""]
        if self._runner.cap and contestant.name not in self._steps:
            self.close()  # An agent that was stored without its spaces opens a copy of its own.
        if agent.program not in self._by_program:
            modes = {"": agent.recipe.evaluate.actions != "sampled"}
            modes |= {"sampled_": False} if self._both else {}
            self._by_program[agent.program] = {
                prefix: self._runner.playing(policy)
                for prefix, greedy in modes.items()
                if (policy := agent.contest_policy(greedy))
            } or self._by_program[""]
        return self._by_program[agent.program]

    def notes(self) -> list[str]:
        notes = []
        if cuts := self._runner.cuts:
            notes.append(f"evaluate.max_steps cut {len(cuts)} episodes off after {cuts[0]:,} steps")
        if deaths := self._deaths.total():
            notes.append(f"deaths of the simulator's processes: {deaths}")
        return notes

    def affords(self, played: list[Records], batch: int, spare: int) -> float:
        if math.isinf(left := current_meter().left()):
            return left
        lengths = [each["length"] + each.get("sampled_length", 0) for each in played]
        if self._actions:  # From here on it is in actions, as the lengths are.
            left *= self._actions / self._steps.total()
        costs = np.sum(lengths, axis=0) * self._runner.played(batch) / batch
        left -= spare * lengths[0].mean()
        counts = np.arange(max(left, 0) // (batch * costs.mean()) + 1) * batch
        # Episodes differ in length, and the mean of the first ones may be off too.
        doubt = _CAUTION * costs.std() * np.sqrt(counts + counts**2 / len(costs))
        return float(counts[counts * costs.mean() + doubt <= left].max(initial=0))

    def gather(self, challenge: Challenge) -> Evidence:
        try:
            evidence = super().gather(challenge)
        finally:
            if self._runner.cap:  # Whatever comes next may open a copy, to learn its spaces.
                self.close()
        name, deaths = challenge.challenger.name, self._deaths.total()
        if not (evidence.verdict and evidence.verdict.passed):
            return evidence
        gate, is_one_episode = challenge.settings.gate, evidence.verdict.unseen_rate is None
        doubted = is_one_episode and not (gate.one_episode or gate.kind == "always")
        if doubted and self._runner.env.fixes_its_chance():
            evidence.cut_short = _FIXED
        if not deaths:
            return evidence
        from scipy.special import bdtrc

        # Chance that does not come from the seed is drawn again after a crash, perhaps unnoticed.
        share = self._steps[name] / self._steps.total()
        if bdtrc(self._deaths[name] - 1, deaths, share) < _UNLUCKY:
            evidence.cut_short = (
                f"It made the simulator crash: {self._deaths[name]} of {deaths} deaths came in its "
                f"{share:.0%} of the steps, and may have spared it bad episodes."
            )
        return evidence

    def run(self, agent: Contestant, episodes: int, seed: Seed) -> Records:
        meter = current_meter()
        spent, deaths = meter.spent, meter.deaths
        try:
            scores = {
                prefix + name: values
                for prefix, runner in self._runners(agent).items()
                for name, values in runner.score(agent.params, episodes, seed, not prefix).items()
            }
            for name in self._runner.info_scores:
                if np.isnan(scores.get(name, np.nan)).any():
                    raise BadValueError(f"An episode had no '{split_score(name)[1]}' in its info.")
        except EndlessError as error:
            raise SettingError("max_steps", f"{agent.name}: {error}".rstrip(".")) from error
        except BadValueError as error:
            # The seeds are frozen with the plan: failing the step would stop the line for good.
            events.warn(f"{agent.name} cannot be scored. {error}")
            raise UnsoundError(f"{agent.name} cannot be scored. {error}".rstrip(".")) from error
        finally:
            self._steps[agent.name] += meter.spent - spent
            self._deaths[agent.name] += meter.deaths - deaths
        if self._runner.env.may_repeat:
            taken = np.sum(scores["length"] + scores.get("sampled_length", 0))
            self._actions += taken * self._runner.played(episodes) / episodes
        return scores

    def records(self, agent: Contestant, episodes: int, seed: Seed) -> Iterator[Records]:
        with _cut_short("evaluate.metrics"):
            yield from self._runners(agent)[""].decisions(agent.params, episodes, seed)

    def illustrate(self, agent: Contestant, seed: Seed) -> dict[str, Any] | None:
        steps: list[replays.Step] = []
        runner, most = self._runners(agent)[""], _SHOWN_STEPS

        def draw(batch: VectorEnv) -> np.ndarray | str | None:
            nonlocal most
            view = self._draw(batch) if len(steps) < most else ""
            if isinstance(view, np.ndarray):
                most = min(most, _SHOWN_PIXELS // math.prod(view.shape[:2]))
                return replays.shrunk(view)  # At once, or the frames would fill 150 MB.
            return view

        with _cut_short("The report's episode"):
            for step in runner.watch(agent.params, seed, draw, True):
                view = _plain_view(step.observation) if step.peeked is None else step.peeked
                steps.append(replays.Step(view, *_outcome(runner, step)))
        return replays.episode(steps, caption=agent.name, most=most) if steps else None

    def play(self, params: Tree, seed: Seed, options: dict[str, str]) -> dict[str, float]:
        """Scores one episode, and shows it as text on standard error or in the file `video`."""
        if unknown := options.keys() - {"video"}:
            raise InputError(
                f"This agent plays alone and takes no options, but got: {', '.join(unknown)}."
            )
        if "video" in options:
            return self._film(params, seed, Path(options["video"]))

        def shown() -> Iterator[Timestep]:
            steps = self._runner.watch(params, seed, lambda batch: batch.text(), render=False)
            for count, step in enumerate(steps, 1):
                view = step.peeked or _as_text(step.observation)
                action, reward = _outcome(self._runner, step)
                print(f"{view}\nstep {count}: {action}, reward {reward:.4g}\n", file=sys.stderr)
                yield step

        return self._scored(shown())

    def _film(self, params: Tree, seed: Seed, path: Path) -> dict[str, float]:
        from sparring.acting.video import write_video

        played: list[Timestep] = []

        def frames() -> Iterator[np.ndarray]:
            for step in self._runner.watch(params, seed, lambda batch: batch.picture(), True):
                view = _plain_view(step.observation) if step.peeked is None else step.peeked
                if isinstance(view, str):
                    raise InputError(
                        "This environment cannot be filmed. It needs the render mode rgb_array, "
                        "and whatever package draws it, such as pygame-ce."
                    )
                played.append(step._replace(peeked=None))
                yield view

        write_video(path, frames(), self._runner.env.frame_rate)
        return self._scored(played)

    def _scored(self, steps: Iterable[Timestep]) -> dict[str, float]:
        scores = episode_scores([steps], self._runner.info_scores)
        return {name: float(values[0]) for name, values in scores.items() if np.isfinite(values[0])}

    def close(self) -> None:
        for runner in self._by_program[""].values():
            runner.close()

    def _draw(self, batch: VectorEnv) -> np.ndarray | str | None:
        if not self._drawable:
            return None
        try:
            return batch.text() if (picture := batch.picture()) is None else picture
        except SparringError as error:
            # Without a display MuJoCo fails here, and aborts the process if it is asked again.
            self._drawable = False
            events.warn(f"The report shows observations instead of pictures. {error}")
            return None


def _outcome(runner: EpisodeRunner, step: Timestep) -> tuple[str, float]:
    reward = float(step.transition.reward[0])
    if runner.plays_rule:
        return f"action {jax.tree.map(lambda leaf: leaf[0].tolist(), step.action)}", reward
    return runner.env.actions.name(step.action[0]), reward


@contextmanager
def _cut_short(what: str) -> Iterator[None]:
    try:
        yield
    except (BadValueError, CutShortError, EndlessError) as error:
        events.warn(f"{what} ends early. {error}")


def _plain_view(observation: Observation) -> np.ndarray | str:
    """What the first agent saw, for an environment that cannot show itself."""
    for leaf in jax.tree.leaves(observation):
        if is_image(leaf.shape[1:], leaf.dtype) and leaf.shape[-1] == 3:
            return np.asarray(leaf[0])
    return _as_text(observation)


def _as_text(observation: Observation) -> str:
    def write(leaf: np.ndarray) -> str:
        if leaf[0].size > 100:
            return f"{leaf.dtype}{list(leaf.shape[1:])}"
        return np.array2string(leaf[0], precision=2, suppress_small=True, max_line_width=80)

    return "\n".join(
        f"observation{jax.tree_util.keystr(path)}: {write(leaf)}"
        for path, leaf in jax.tree.leaves_with_path(observation)
    )
