"""The one object of a line that changes: who is champion, where training goes on, and why."""

from typing import Literal

from sparring.store.records.checksummed_json import Document

Change = Literal["start", "promote", "rollback", "pin", "unpin"]


class Event(Document):
    """One entry of the append-only history."""

    action: Change
    champion: int
    """The champion afterwards."""
    previous: int | None
    who: str
    when: str
    reason: str


class Decision(Document):
    """What the promote stage did with a generation."""

    generation: int
    promoted: bool
    reason: str
    run_id: str
    waits: bool = False
    """It passed, and only approval or a pin keeps it from being champion."""


class Registry(Document):
    revision: int
    """Rises with every write, since S3 gives a repeated body its old ETag."""
    champion: int
    head: int
    pinned: bool = False
    waiting: list[int] = []
    """The challengers that `approve` would promote. Each has beaten the present champion."""
    pruned: str | None = None
    """The id of the manifest that lists what `prune` has deleted."""
    decision: Decision
    """The newest one. It is made here first, so a run killed before its manifest repeats it."""
    history: list[Event]

    @property
    def latest(self) -> int:
        """The newest generation that has been decided on."""
        return self.decision.generation

    def after(self, action: Change, champion: int, who: str, when: str, reason: str) -> "Registry":
        """With this champion, and one more entry in the history."""
        event = Event(
            action=action,
            champion=champion,
            previous=self.champion,
            who=who,
            when=when,
            reason=reason,
        )
        waiting = self.waiting if champion == self.champion else []
        return self.model_copy(
            update={"champion": champion, "waiting": waiting, "history": [*self.history, event]}
        )

    def deciding(self, decision: Decision, when: str) -> "Registry":
        """With the next generation decided on."""
        number, who = decision.generation, f"run {decision.run_id}"
        moved = (
            self.after("promote", number, who, when, decision.reason) if decision.promoted else self
        )
        waiting = [*moved.waiting, number] if decision.waits else moved.waiting
        return moved.model_copy(update={"decision": decision, "waiting": waiting})

    def rollbacks(self) -> int:
        return sum(event.action == "rollback" for event in self.history)

    def champions(self) -> list[int]:
        """The succession, oldest first, without the reigns that a rollback undid."""
        succession: list[int] = []
        for event in self.history:
            if event.action == "rollback":
                succession.pop()
            elif event.action in ("start", "promote"):
                succession.append(event.champion)
        return succession
