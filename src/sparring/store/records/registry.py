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
    head: int | None = None
    """Where a rollback has training go on. One that moves only the head keeps the champion."""
    withdrawn: list[int] = []
    """The generations that `forget` took away with this rollback."""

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
        """With this champion, with this head if one is given, and one more entry in the history."""
        event = Event(
            action=action,
            champion=champion,
            previous=self.champion,
            who=who,
            when=when,
            reason=reason,
            head=head,
        )
        return self.model_copy(
            update={
                "champion": champion,
                "head": self.head if head is None else head,
                "waiting": [] if event.crowns else self.waiting,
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
        return moved.model_copy(update={"decision": decision, "waiting": waiting})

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
