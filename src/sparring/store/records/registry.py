"""The one object of a line that changes: who is champion, where training goes on, and why."""

from typing import Literal

from sparring.store.records.checksummed_json import Document


class Event(Document):
    """One entry of the append-only history."""

    action: Literal["start", "promote", "rollback", "pin", "unpin"]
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


class Registry(Document):
    revision: int
    """Rises with every write, since S3 gives a repeated body its old ETag."""
    champion: int
    head: int
    pinned: bool = False
    pruned: str | None = None
    """The id of the manifest that lists what `prune` has deleted."""
    decision: Decision
    """The newest one. It is made here first, so a run killed before its manifest repeats it."""
    history: list[Event]

    @property
    def latest(self) -> int:
        """The newest generation that has been decided on."""
        return self.decision.generation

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
