"""The gate for an agent that acts alone: all contestants play the same seeds, a batch at a time."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from sparring.arena import gates
from sparring.arena.evidence import (
    FINGERPRINT,
    Challenge,
    Contestant,
    Evidence,
    Records,
    UnsoundError,
    finite,
    level_of,
)
from sparring.arena.floors import episodes_needed, on_a_share
from sparring.arena.intervals import mean_interval
from sparring.arena.repeats import Repeats, find_repeats, follows_seed, steady_columns
from sparring.arena.results import Verdict
from sparring.arena.sequential_test import Decision, look_at_episodes, shown
from sparring.common.seeds import Seed
from sparring.envs.meter import CutShortError
from sparring.recipe.sections.evaluation import Gate
from sparring.recipe.sections.judging import Judging


@dataclass(eq=False)
class _Player:
    agent: Contestant
    episodes: Records = field(default_factory=dict)
    batches: int = 0
    twin: "_Player | None" = None
    """Another form of the same agent that has scored alike so far, and plays on for both."""

    @property
    def name(self) -> str:
        return self.agent.name

    def add(self, batch: Records) -> None:
        if missing := self.episodes.keys() - batch.keys() - {"success"}:
            raise UnsoundError(f"{self.name} has no '{min(missing)}' in some of its episodes")
        if "success" in self.episodes:  # An environment may report it only when it happens.
            batch = {"success": np.zeros_like(next(iter(batch.values())))} | batch
        self.episodes = {
            name: np.concatenate([self.episodes.get(name, ()), batch[name]])
            for name in self.episodes or batch
        }
        self.batches += 1


@dataclass
class _Rival:
    players: list[_Player]
    """Its forms, in the referee's order, less those that cannot be scored."""
    gate: Gate
    seeds: list[Seed] = field(default_factory=list)
    failure: str | None = None
    """Why no form is left."""

    @property
    def forms(self) -> list[_Player]:
        return [player for player in self.players if not player.twin]

    def since_the_edit(self) -> "_Rival":
        """Without the forms that hold on to more of its own recipe than they must."""
        last = max((n for n, each in enumerate(self.players) if each.agent.plausible), default=0)
        return _Rival(self.players[last:], self.gate, list(self.seeds))


class EpisodeGate:
    def __init__(
        self,
        run: Callable[[Contestant, int, Seed], Records],
        forms: Callable[[Contestant], list[Contestant]],
        affords: Callable[[list[Records], int, int], float],
        judging: Judging,
        score: str,
        challenge: Challenge,
    ) -> None:
        self._run, self._forms, self._score, self._challenge = run, forms, score, challenge
        self._settings, self._size = challenge.settings, challenge.batch
        self._gate, self._kind = self._settings.gate, self._settings.gate_kind(judging)
        self._judging, self._affords = judging, affords
        self._sign = -1 if judging.lower_is_better or self._gate.lower_is_better else 1
        self._ours = _Player(challenge.challenger)
        self._repeats, self._notes = Repeats(), list[str]()
        self._steady, self._fresh = list[str](), list[Seed]()
        self._bounds = self._gate.bounds or ([0, 1] if score == "success" else None)

    def gather(self) -> Evidence:
        challenge, count = self._challenge, self._settings.pairs
        # The seeds of the scores are the same in every generation, and the gate adds fresh ones.
        common = self._seeds((challenge.common_seed or challenge.seed).child("scores"), count)
        for seed in common:
            self._ours.add(self._batch(challenge.challenger, seed))
        self._settings.check(self._judging, [n for n in self._ours.episodes if n != FINGERPRINT])
        if challenge.champion is None:
            return self._evidence(self._ours, count)

        champion = self._rival(challenge.champion, challenge.rivals[challenge.champion])
        rivals, mark = [champion], challenge.benchmark
        if mark and mark.generation != challenge.champion:
            rivals.append(self._rival(mark.generation, mark.contestant))
        met = rivals if self._gate.compares else []
        try:
            self._open(rivals, common)
            self._shorten(met)
            verdict, benchmark = self._judge(met), None
        except CutShortError as error:
            return self._unfinished(str(error), champion, len(common))
        undecided_by = None if verdict.passed else self._edits_that_decide(met)
        if mark and verdict.passed:
            last = rivals[-1] if rivals[-1].forms else champion
            gained = all(shown(self._gains(form), 0, rivals[-1].gate) for form in last.forms)
            if failure := rivals[-1].failure:
                verdict = gates.without_benchmark(verdict, mark.generation, gained, failure)
            benchmark = None if gained and not failure else mark.generation
        for seed in self._fresh if challenge.thorough else ():
            self._ours.add(self._batch(challenge.challenger, seed))
        evidence = self._evidence(self._ours)
        evidence.verdict, evidence.champion_failure = verdict, champion.failure
        evidence.benchmark, evidence.undecided_by = benchmark, undecided_by
        evidence.champion = [(p.agent, self._evidence(p.twin or p)) for p in champion.players]
        evidence.notes = [*filter(None, [self._repeats.note]), *self._notes]
        return evidence

    def _open(self, rivals: list[_Rival], common: list[Seed]) -> None:
        """Plays the first batches, which show whether seeds and forms make a difference."""
        challenge, ours = self._challenge, self._ours
        for seed in common:
            self._play(rivals, seed)
        again = self._batch(ours.agent, common[0])
        first = {name: ours.episodes[name][: self._size] for name in again if name in ours.episodes}
        self._steady = steady_columns(first, again)
        if not follows_seed(first, self._steady, self._score):  # Then the replay is evidence too.
            ours.add(again)
            self._play(rivals, common[0])
        for rival in rivals:
            for n, form in enumerate(rival.players):
                later = rival.players[:n:-1]
                form.twin = next((p for p in later if self._agree(form.episodes, p.episodes)), None)
        for_gate = self._gate.episode_pairs if self._kind != "always" or challenge.thorough else 0
        count = max(for_gate, self._needed_by_floors() - self._played)
        self._fresh = self._seeds(challenge.seed.child("gate"), count)

    def _shorten(self, met: list[_Rival]) -> None:
        """Fixes the number of seeds now, since a gate that stopped when the steps ran out would
        stop by its own results, and leave out the long episodes.

        The first episodes have a say in that number and count too, so the test gets half of alpha.
        """
        players = [self._ours, *(form for rival in met for form in rival.forms)]
        spare = 1 + self._settings.pairs * bool(self._settings.metrics)
        seeds = self._affords([player.episodes for player in players], self._size, spare)
        wanted = self._played + len(self._fresh) * self._size
        # It takes two batches to see that the seed changes nothing.
        total = max(self._played + seeds, 2 * self._size)
        if total >= wanted:
            return
        del self._fresh[int(total - self._played) // self._size :]
        self._notes.append(f"simulator.max_steps leaves the gate {total:.0f} of its {wanted} seeds")
        self._gate = self._gate.model_copy(update={"alpha": self._gate.alpha / 2})
        for rival in met:
            rival.gate = rival.gate.model_copy(update={"alpha": rival.gate.alpha / 2})

    def _unfinished(self, cause: str, champion: _Rival, batches: int) -> Evidence:
        """Only the first `batches` are reported, since their number did not depend on results."""
        count = batches * self._size
        evidence = self._evidence(self._ours, count)
        evidence.champion = [
            (each.agent, self._evidence(each, count))
            for each in champion.players
            if each.batches >= batches
        ]
        evidence.cut_short = cause
        return evidence

    def _judge(self, met: list[_Rival]) -> Verdict:
        ours, fresh = self._ours, self._fresh
        total = self._played + len(fresh) * self._size
        # It takes two batches to see that the seed changes nothing.
        fewest = min(max(self._needed_by_floors(), 2 * self._size), total)
        while True:
            players = [ours, *(form for rival in met for form in rival.forms)]
            episodes = [player.episodes for player in players]
            self._repeats = find_repeats(episodes, self._steady, self._score, self._size)
            self._check_bounds(players)
            if met and not met[0].forms:
                met = []
            if not met and not fresh:
                return self._alone()
            enough = met and self._played >= fewest
            if enough and (verdict := self._compare(met, self._played / total)):
                if any(self._parts_twins(rival) for rival in met):
                    continue
                return verdict
            seed = fresh.pop(0)
            ours.add(self._batch(ours.agent, seed))
            self._play(met, seed)
            self._challenge.progress(self._played, total)

    def _edits_that_decide(self, met: list[_Rival]) -> str | None:
        """The edited keys, if the challenger would pass but for the forms from before the edit."""
        newer = [rival.since_the_edit() for rival in met]
        pairs = zip(newer, met, strict=True)
        edited = [new.players[0].agent for new, old in pairs if len(new.forms) < len(old.forms)]
        if edited and self._judge(newer).passed:
            return ", ".join(edited[0].edits.values())
        return None

    def _parts_twins(self, rival: _Rival) -> bool:
        """Whether two forms differ after all, as after an edit that harms the rival only rarely.

        That would show in the batch of its worst episode, or in that of the challenger's best lead.
        """
        for form in rival.players:
            if not (twin := form.twin):
                continue
            theirs = self._sign * twin.episodes[self._score]
            leads = self._sign * self._ours.episodes[self._score] - theirs
            telling = {int(each.argmax()) // self._size for each in (-theirs, leads)}
            for n in sorted(telling - set(range(form.batches))):
                part = slice(n * self._size, (n + 1) * self._size)
                expected = {name: values[part] for name, values in twin.episodes.items()}
                with suppress(UnsoundError):  # It is played again below, and the failure noted.
                    if self._agree(self._batch(form.agent, rival.seeds[n]), expected):
                        continue
                form.twin = None
                self._catch_up(rival)
                return True
        return False

    def _agree(self, one: Records, other: Records) -> bool:
        names = {self._score, *self._steady} & one.keys() & other.keys()
        return names == set(steady_columns({name: one[name] for name in names}, other))

    def _compare(self, rivals: list[_Rival], done: float) -> Verdict | None:
        """The verdict, once the challenger has passed against all or failed against one."""
        worst = self._bounds[0] - self._bounds[1] if self._bounds else None
        looks: list[tuple[Decision, _Rival, _Player]] = [
            (look_at_episodes(self._gains(form), done, r.gate.hurdle, r.gate, worst), r, form)
            for r in rivals
            for form in self._ranked(r)
        ]
        failed = next((look for look in looks if look[0] == "reject"), None)
        if not failed and any(look[0] != "promote" for look in looks):
            return None
        if failed and failed[1] is rivals[0]:
            return self._paired(False, failed[2], done)
        verdict = self._paired(not failed, looks[0][2], done)
        if failed and (mark := self._challenge.benchmark):
            reason = self._paired(False, failed[2], done).reason
            return gates.behind_benchmark(verdict, mark.generation, reason)
        return verdict

    def _paired(self, passed: bool, form: _Player, done: float) -> Verdict:
        gains = self._sign * self._gains(form)
        found = f"{self._score} {gains.mean():+.4g} on {self._played} seeds"
        verdict = self._verdict(*gates.tested(self._gate, passed, found), gains, agents=2)
        if passed and done < 1 and self._bounds:
            low, high = self._bounds
            reason = f"{verdict.reason}, which allows for any score from {low:g} to {high:g}"
            return verdict.model_copy(update={"reason": reason})
        return self._with_doubt(verdict)

    def _alone(self) -> Verdict:
        """The gates that need no champion, and those whose champion could not be scored."""
        gate, values = self._gate, self._repeats.once(self._ours.episodes[self._score])
        found = f"{self._score} {values.mean():.4g} over {self._played} episodes"
        if self._kind != "threshold":
            always = self._kind == "always"
            reason = f"{gates.ALWAYS}: {found}" if always else found
            return self._verdict(always, reason, values, agents=1)
        leads = self._sign * gates.gain_over(values, np.array(gate.threshold))
        passed = bool(leads.min() >= 0) or shown(leads, 0, gate)
        _, reason = gates.compared(passed, found, f"{gate.threshold:g}")
        if not passed and leads.mean() >= 0:
            reason = f"{found} is not shown to meet the threshold of {gate.threshold:g}"
        return self._with_doubt(self._verdict(passed, reason, values, agents=1))

    def _verdict(self, passed: bool, reason: str, values: np.ndarray, agents: int) -> Verdict:
        count = 1 if self._repeats.single else len(values)
        known = self._repeats.single and not self._may_hide_episodes
        return Verdict(
            passed=passed,
            reason=reason,
            estimate=float(values.mean()),
            interval=None if self._may_hide_episodes else mean_interval(values, shares=agents == 1),
            games=agents * self._played,
            distinct_games=agents * count,
            unseen_rate=None if known else 1 - self._gate.alpha ** (1 / count),
        )

    @property
    def _may_hide_episodes(self) -> bool:
        """Equal scores alone do not tell a world without chance from a scorer with a fixed seed."""
        return self._repeats.single and FINGERPRINT not in self._ours.episodes

    def _with_doubt(self, verdict: Verdict) -> Verdict:
        if not verdict.passed or not (rate := verdict.unseen_rate):
            return verdict
        doubt = f"a disaster rarer than {rate:.2%} (1 in {1 / rate:.0f}) could have been missed"
        if self._repeats.single:
            doubt = "they count as one episode, which shows nothing about any other start"
        return verdict.model_copy(update={"reason": f"{verdict.reason}; {doubt}"})

    def _evidence(self, player: _Player, count: int | None = None) -> Evidence:
        episodes = {name: values[:count] for name, values in player.episodes.items()}
        prints = episodes.pop(FINGERPRINT, None)
        scored = {name: values[: self._settings.pairs] for name, values in episodes.items()}
        values = self._repeats.once(episodes[self._score])
        alike = prints is not None and (prints == prints[0]).all()
        return Evidence(
            {name: float(each.mean()) for name, each in scored.items()},
            {name: found for name, each in scored.items() if (found := mean_interval(each))},
            episodes=episodes,
            independent=slice(1) if self._may_hide_episodes else self._repeats.independent,
            single=self._may_hide_episodes,
            level=level_of(values[:1] if alike else values),
        )

    @property
    def _played(self) -> int:
        return len(self._ours.episodes[self._score])

    def _seeds(self, seed: Seed, episodes: int) -> list[Seed]:
        return [seed.child(n * self._size) for n in range(math.ceil(episodes / self._size))]

    def _needed_by_floors(self) -> int:
        episodes, alpha = self._ours.episodes, self._gate.alpha
        shares = [f for f in self._settings.floors if on_a_share(f, episodes[f.score])]
        return max((episodes_needed(floor, alpha) for floor in shares), default=0)

    def _rival(self, generation: int, agent: Contestant | None) -> _Rival:
        gate = self._challenge.gate_against(generation, self._gate.episode_pairs)
        if agent is None:
            return _Rival([], gate, failure=gates.NOT_LOADED)
        return _Rival([_Player(form) for form in self._forms(agent)], gate)

    def _ranked(self, rival: _Rival) -> list[_Player]:
        """The best form comes first."""
        return sorted(rival.forms, key=lambda form: self._gains(form).mean())

    def _gains(self, form: _Player) -> np.ndarray:
        gains = gates.gain_over(self._ours.episodes[self._score], form.episodes[self._score])
        return self._sign * self._repeats.once(gains)

    def _batch(self, agent: Contestant, seed: Seed) -> Records:
        found = finite(self._run(agent, self._size, seed), agent)
        if not found or any(values.shape != (self._size,) for values in found.values()):
            raise UnsoundError(f"{agent.name} has no score for each of {self._size} episodes")
        return found

    def _play(self, rivals: list[_Rival], seed: Seed) -> None:
        for rival in rivals:
            rival.seeds.append(seed)
            self._catch_up(rival)

    def _catch_up(self, rival: _Rival) -> None:
        while form := next((p for p in rival.forms if p.batches < len(rival.seeds)), None):
            try:
                form.add(self._batch(form.agent, rival.seeds[form.batches]))
                if self._score not in form.episodes:
                    raise UnsoundError(f"{form.name} has no score '{self._score}'")
            except UnsoundError as error:
                rival.players.remove(form)
                for other in rival.players:
                    other.twin = None if other.twin is form else other.twin
                if rival.players:
                    self._notes.append(f"{form.name} is left out: {error}")
                else:
                    rival.failure = str(error)

    def _check_bounds(self, players: list[_Player]) -> None:
        if self._bounds:
            low, high = self._bounds
            values = np.concatenate([player.episodes[self._score] for player in players])
            if len(outside := values[(values < low) | (values > high)]):
                self._bounds = None
                if self._gate.bounds:
                    self._notes.append(f"gate.bounds is not used: an episode scored {outside[0]:g}")
