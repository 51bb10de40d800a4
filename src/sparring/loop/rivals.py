"""The other generations that an evaluation needs. Their number does not grow with the line."""

from collections.abc import Callable
from functools import cached_property

from sparring.arena.alarms import Past
from sparring.arena.earlier_champions import elders
from sparring.arena.evidence import Benchmark, Challenge, Contestant
from sparring.arena.referees import Referee
from sparring.arena.results import Evaluation
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.loop.agents import load_agent
from sparring.loop.generation import Generation
from sparring.reporting import events
from sparring.store.line import Line
from sparring.store.records.results import Trained
from sparring.store.sweeps import is_trial
from sparring.store.upkeep.gone import gone, has_checkpoint


class Rivals:
    def __init__(self, work: Generation) -> None:
        self._work, self._line, self._champion = work, work.line, work.plan.champion
        self._loaded: dict[str, Contestant] = {}

    def challenge(self, referee: Referee, progress: Callable[[int, int], None]) -> Challenge:
        work, settings = self._work, self._work.recipe.evaluate
        rivals, old = dict[int, Contestant](), dict[int, Contestant]()
        if self._champion is not None:
            rivals[self._champion] = self._load(self._line.id(self._champion, "train"))
        if rivals and referee.judging.plays_games:
            succession = [each for each in self._line.registry().champions() if each < work.number]
            latest = list(dict.fromkeys([*rivals, *reversed(succession)]))
            rivals |= self._kept(latest[1 : 1 + settings.past_champions])
            old = self._kept([each for each in elders(succession) if each not in rivals])
        return Challenge(
            self._load(work.id("train")),
            settings,
            work.seed("evaluate"),
            rivals,
            progress,
            common_seed=Seed(work.recipe.seed, "evaluate"),
            benchmark=self._benchmark,
            elders=old,
            # A sweep ranks its trials by their episodes, so each must look for rare disasters.
            thorough=is_trial(work.run_id),
        )

    def past(self) -> Past:
        if self._champion is None:
            return Past()
        standard = self._benchmark.generation if self._benchmark else self._champion
        return Past(_is_untrained(self._line, self._champion), self._evaluation(standard))

    def parent(self) -> Contestant | None:
        """None if it has learned nothing that could be lost, or acts by a rule, not its weights."""
        store, parent = self._work.store, self._work.plan.parent
        if parent and (manifest := store.find_undamaged(parent)):
            untrained = _is_untrained(Line(store, manifest.line), manifest.generation or 0)
            if not untrained and not manifest.result(Trained).baseline:
                return self._if_kept(parent)
        return None

    def untrained(self) -> Contestant | None:
        return self._if_kept(self._line.id(0, "train")) if _is_untrained(self._line, 0) else None

    @cached_property
    def _benchmark(self) -> Benchmark | None:
        """Each champion's evaluation names it, so a rollback restores the one of that time."""
        if self._champion is None or self._work.recipe.evaluate.gate.kind != "no-worse":
            return None
        own = self._evaluation(self._champion)
        number = own.benchmark if own and own.benchmark is not None else self._champion
        if not has_checkpoint(self._gone, self._line.id(number, "train"), to_train=False):
            number = self._champion
        contestant = self._if_kept(self._line.id(number, "train"))
        return Benchmark(number, contestant, max(self._work.number - number, 1))

    def _evaluation(self, number: int) -> Evaluation | None:
        manifest = self._work.store.find_undamaged(self._line.id(number, "evaluate"))
        return manifest.result(Evaluation) if manifest else None

    def _load(self, checkpoint: str) -> Contestant:
        if checkpoint not in self._loaded:
            self._loaded[checkpoint] = load_agent(self._work.store, checkpoint).contestant()
        return self._loaded[checkpoint]

    def _kept(self, numbers: list[int]) -> dict[int, Contestant]:
        found = {number: self._if_kept(self._line.id(number, "train")) for number in numbers}
        return {number: each for number, each in found.items() if each}

    def _if_kept(self, checkpoint: str) -> Contestant | None:
        """The gate needs the champion. Any other that is lost is left out."""
        if checkpoint in self._loaded or has_checkpoint(self._gone, checkpoint, to_train=False):
            try:
                with self._work.store.skip_damaged():
                    return self._load(checkpoint)
            except InputError as error:
                events.warn(f"The evaluation does without {checkpoint}. {error}")
        return None

    @cached_property
    def _gone(self) -> dict[str, list[str]]:
        return gone(self._line)


def _is_untrained(line: Line, generation: int) -> bool:
    with line.store.skip_damaged():
        return line.is_untrained(generation)
    return False
