"""The one object of a line that changes: who is champion, where training goes on, and why."""

from typing import Literal

from sparring.store.records.checksummed_json import Document

Change = Literal["start", "promote", "rollback", "pin", "unpin", "canary", "withdraw"]


class Canary(Document):
    """A challenger's trial in production, on a random share of the episodes."""

    generation: int
    share: float
    champion: int | None = None
    """The generation that serves the other episodes. None until the trial begins."""
    state: Literal["queued", "running", "promoted", "waiting", "withdrawn"] = "queued"
    """One that is `waiting` was found better, and needs approval."""
    found: Literal["better", "worse"] | None = None
    gain: float | None = None
    """Its mean return of an episode, less the champion's."""
    interval: tuple[float, float] | None = None
    episodes: int = 0
    champion_episodes: int = 0
    began: str | None = None
    ended: str | None = None
    reason: str = ""


class Event(Document):
    """One entry of the append-only history."""

    action: Change
    champion: int
    """The champion afterwards."""
    previous: int | None
    who: str
    when: str
    reason: str
    head: int | None = None
    """Where a rollback has training go on. One that moves only the head keeps the champion."""
    withdrawn: list[int] = []
    """The generations that `forget` took away with this rollback."""
    canary: Canary | None = None
    """The trial that this entry began or ended."""

    @property
    def crowns(self) -> bool:
        """Whether this entry gave the champion its place."""
        return self.champion != self.previous


class Decision(Document):
    """What the promote stage did with a generation."""

    generation: int
    promoted: bool
    reason: str
    run_id: str
    waits: bool = False
    """It passed, and only approval or a pin keeps it from being champion."""
    canary_share: float | None = None
    """Set if a canary decides instead of the gate."""


class Registry(Document):
    revision: int
    """Rises with every write, since S3 gives a repeated body its old ETag."""
    champion: int
    head: int
    pinned: bool = False
    waiting: list[int] = []
    """The challengers that `approve` would promote. Each has beaten the present champion."""
    canary: Canary | None = None
    """The trial under way, by which servers route."""
    next_canary: Canary | None = None
    """The newest challenger that waits for its trial."""
    pruned: str | None = None
    """The id of the manifest that lists what `prune` has deleted."""
    decision: Decision
    """The newest one. It is made here first, so a run killed before its manifest repeats it."""
    history: list[Event]

    @property
    def latest(self) -> int:
        """The newest generation that has been decided on."""
        return self.decision.generation

    @property
    def crowning(self) -> Event:
        """The entry that gave the champion its place."""
        return next(event for event in reversed(self.history) if event.crowns)

    def after(
        self,
        action: Change,
        champion: int,
        who: str,
        when: str,
        reason: str,
        head: int | None = None,
    ) -> "Registry":
        """With this champion, with this head if one is given, and one more entry in the history.

        A new champion, a rollback and a pin each end the trial under way.
        """
        overrules = action == "rollback" or champion != self.champion
        stopped = None
        if self.canary and (overrules or action == "pin"):
            state = "promoted" if champion == self.canary.generation else "withdrawn"
            why = f"its trial was ended by a {'promotion' if action == 'promote' else action}"
            stopped = self.canary.model_copy(update={"state": state, "ended": when, "reason": why})
        event = Event(
            action=action,
            champion=champion,
            previous=self.champion,
            who=who,
            when=when,
            reason=reason,
            head=head,
            canary=stopped,
        )
        return self.model_copy(
            update={
                "champion": champion,
                "head": self.head if head is None else head,
                "waiting": [] if event.crowns else self.waiting,
                "canary": None if stopped else self.canary,
                "next_canary": None if overrules else self.next_canary,
                "history": [*self.history, event],
            }
        )

    def deciding(self, decision: Decision, when: str) -> "Registry":
        """With the next generation decided on."""
        number, who = decision.generation, f"run {decision.run_id}"
        moved = (
            self.after("promote", number, who, when, decision.reason) if decision.promoted else self
        )
        waiting = [*moved.waiting, number] if decision.waits else moved.waiting
        moved = moved.model_copy(update={"decision": decision, "waiting": waiting})
        if decision.canary_share:
            queued = Canary(generation=number, share=decision.canary_share)
            return moved.model_copy(update={"next_canary": queued}).trying_next(who, when)
        return moved

    def trying_next(self, who: str, when: str) -> "Registry":
        """With the queued challenger on trial, unless another is or the champion is pinned."""
        if self.canary or self.pinned or not self.next_canary:
            return self
        begun = {"state": "running", "champion": self.champion, "began": when}
        canary = self.next_canary.model_copy(update=begun)
        return self.trying(canary, who, when).model_copy(update={"next_canary": None})

    def trying(self, canary: Canary, who: str, when: str, why: str = "") -> "Registry":
        reason = f"generation {canary.generation} gets {100 * canary.share:g}% of the episodes"
        after = self.after("canary", self.champion, who, when, reason + why)
        return after._with_trial(canary, canary=canary)

    def concluding(self, verdict: Canary, who: str, when: str) -> "Registry":
        """With the trial under way ended as `verdict` says, and the next one begun."""
        number, reason = verdict.generation, f"canary {verdict.generation}: {verdict.reason}"
        if verdict.state == "promoted":
            after = self.after("promote", number, who, when, reason)
        else:
            after = self.after("withdraw", self.champion, who, when, reason)
        return after._with_trial(
            verdict.model_copy(update={"ended": when}),
            canary=None,
            next_canary=self.next_canary,
            waiting=[*after.waiting, *[number] * (verdict.state == "waiting")],
        ).trying_next(who, when)

    def _with_trial(self, trial: Canary, **changes: object) -> "Registry":
        event = self.history[-1].model_copy(update={"canary": trial})
        return self.model_copy(update={"history": [*self.history[:-1], event], **changes})

    def canaries(self) -> dict[int, Canary]:
        """Every trial as it stands, by generation, oldest first. The queued one is last."""
        trials = [*(event.canary for event in self.history), self.next_canary]
        found = {trial.generation: trial for trial in trials if trial}
        crowned = {event.champion for event in self.history}
        for number, trial in found.items():
            if trial.state == "waiting" and number not in self.waiting:
                state = "promoted" if number in crowned else "withdrawn"
                found[number] = trial.model_copy(update={"state": state})
        return found

    def on_trial(self) -> list[int]:
        """The generations that are canaries, or queued to be."""
        return [each.generation for each in (self.canary, self.next_canary) if each]

    def rollbacks(self) -> int:
        return sum(event.action == "rollback" for event in self.history)

    def withdrawn(self) -> set[int]:
        return {number for event in self.history for number in event.withdrawn}

    def champions(self) -> list[int]:
        """The succession, oldest first, without the reigns that a rollback undid."""
        succession: list[int] = []
        for event in self.history:
            if event.action in ("start", "promote"):
                succession.append(event.champion)
            elif event.action == "rollback" and event.champion in succession:
                while succession[-1] != event.champion:
                    succession.pop()
            elif event.action == "rollback":  # Its generation takes the place of all later ones.
                succession = [*(n for n in succession if n < event.champion), event.champion]
        return succession
