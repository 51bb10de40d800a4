"""Moving the champion and the head by hand. Each change appends to the registry's history."""

import getpass
import os
import socket
from collections.abc import Callable
from typing import Any

from sparring.common.errors import InputError
from sparring.store.line import Line
from sparring.store.records.manifests import timestamp
from sparring.store.records.registry import Change, Event, Registry
from sparring.store.records.results import Trained
from sparring.store.upkeep.gone import gone, require_checkpoint

Outcome = tuple[Registry, Event | None]
"""The registry afterwards, and the new entry unless things were already as asked."""


def whoami() -> str:
    if name := os.environ.get("SPARRING_USER"):
        return name
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = f"uid{os.getuid()}"
    return f"{user}@{socket.gethostname()}"


def promote(line: Line, generation: int, reason: str) -> Outcome:
    """Makes a generation champion. Training still goes on from the head."""

    return _record(line, "promote", reason, lambda registry: _crown(line, registry, generation))


def approve(line: Line, generation: int | None, reason: str) -> Outcome:
    """Promotes a challenger that waits: without a `generation`, the newest."""

    def changes(registry: Registry) -> dict[str, Any]:
        chosen = max(registry.waiting, default=None) if generation is None else generation
        if chosen is None or chosen not in (*registry.waiting, registry.champion):
            raise _not_waiting(line, registry, chosen)
        return _crown(line, registry, chosen)

    return _record(line, "promote", f"approved: {reason}" if reason else "approved", changes)


def _crown(line: Line, registry: Registry, generation: int) -> dict[str, Any]:
    if registry.champion == generation:
        return {}
    require_unpinned(line, registry)
    _require_usable(line, generation)
    return {"champion": generation}


def _not_waiting(line: Line, registry: Registry, generation: int | None) -> InputError:
    waiting = ", ".join(f"{line.name}@{number}" for number in registry.waiting) or "none"
    if generation is None:
        return InputError(f"No challenger of '{line.name}' waits for approval.")
    return InputError(
        f"{line.name}@{generation} has not beaten the present champion, so it does not wait for "
        f"approval (waiting: {waiting}). To overrule the gate, run: sparring promote "
        f"{line.name}@{generation}"
    )


def rollback(line: Line, reason: str, to: int | None = None, *, head_only: bool = False) -> Outcome:
    """Has training go on from generation `to`, which also becomes champion unless `head_only`.

    By default that is the champion before or, with `head_only`, the present one.
    """

    def changes(registry: Registry) -> dict[str, Any]:
        head = _unnamed_target(line, registry, head_only) if to is None else to
        line.require_generation(registry, head)
        champion = registry.champion if head_only else head
        if (champion, head) == (registry.champion, registry.head) and not registry.on_trial():
            return {}
        if champion != registry.champion:
            require_unpinned(line, registry)
        _require_usable(line, head, to_train=True)
        return {"champion": champion, "head": head}

    return _record(line, "rollback", reason, changes)


def _unnamed_target(line: Line, registry: Registry, head_only: bool) -> int:
    command, champion = f"sparring rollback {line.name}", f"{line.name}@{registry.champion}"
    if head_only:
        if registry.head != registry.champion and line.has_untrained_weights(registry.champion):
            raise InputError(
                f"The network of the champion, {champion}, is untrained, so training would start "
                "again from nothing. Name the generation to go on from: "
                f"{command} --head-only --to NUMBER"
            )
        return registry.champion
    require_unpinned(line, registry)
    others = (
        f"To choose a generation, run: {command} --to NUMBER. To keep the champion and undo only "
        f"the training since, run: {command} --head-only"
    )
    if len(succession := registry.champions()) < 2:
        raise InputError(
            f"{champion} is the line's first champion, so there is none to go back to. {others}"
        )
    if line.is_untrained(succession[-2]):
        raise InputError(
            f"The champion before {champion} is the untrained generation 0, to which a rollback "
            f"goes only with --to 0. {others}"
        )
    return succession[-2]


def set_pinned(line: Line, pinned: bool, reason: str) -> Outcome:
    def changes(registry: Registry) -> dict[str, Any]:
        return {} if registry.pinned == pinned else {"pinned": pinned}

    return _record(line, "pin" if pinned else "unpin", reason, changes)


def _record(
    line: Line, action: Change, reason: str, changes: Callable[[Registry], dict[str, Any]]
) -> Outcome:
    event = None

    def change(registry: Registry) -> Registry:
        nonlocal event
        if not (update := changes(registry)):
            event = None
            return registry
        champion, who = update.get("champion", registry.champion), storable(whoami())
        head = update.get("head")
        after = registry.after(action, champion, who, timestamp(), storable(reason), head)
        event = after.history[-1]
        return after.model_copy(update=update).trying_next(who, event.when)

    return line.update(change), event


def storable(text: str) -> str:
    """Bytes of a command line that are not UTF-8 would make the history unprintable."""
    return os.fsencode(text).decode(errors="replace")


def require_unpinned(line: Line, registry: Registry) -> None:
    if registry.pinned:
        pin = next(event for event in reversed(registry.history) if event.action == "pin")
        why = f" ({pin.reason})" if pin.reason else ""
        raise InputError(
            f"{line.name}@{registry.champion} was pinned by {pin.who} at {pin.when}{why}. "
            f"To move the champion, first run: sparring unpin {line.name}"
        )


def _require_usable(line: Line, generation: int, *, to_train: bool = False) -> None:
    manifest, name = line.manifest(generation, "train"), f"{line.name}@{generation}"
    require_checkpoint(line, generation, to_train=to_train)
    if not manifest.result(Trained).finite:
        raise InputError(f"{name} has weights that are not finite. Choose another generation.")
    line.store.check(manifest, without=gone(line).get(manifest.id, ()))
