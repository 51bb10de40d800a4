"""Deleting days of the log, by age or by order, and checking and mending what it stores."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime

from sparring.common import clock
from sparring.common.errors import ConflictError
from sparring.recipe.sections.production import Production
from sparring.store.data_files import DataFile
from sparring.store.decisions.head import COPY, HEAD, Counts, Head, Page, find_head
from sparring.store.decisions.joining import DAY, SEGMENT, Change, since_of
from sparring.store.decisions.rows import log_key, unpack
from sparring.store.line import Line
from sparring.store.objects import MissingError, ObjectInfo, PreconditionError
from sparring.store.records.checksummed_json import seal, sha256
from sparring.store.store import DAMAGED, DamagedError

_TRIES = 20


def day_of(line: Line, page: Page) -> tuple[str, str]:
    """The name and the fingerprint by which lineage and `forget` know the page's day as a file."""
    name = f"log/{datetime.fromtimestamp(page.first // DAY * DAY, UTC):%Y-%m-%d}"
    return name, sha256(f"{line.name}/{name}".encode())


def expired(line: Line, production: Production | None) -> list[ObjectInfo]:
    """What is past retention, settled or not, and what passes that were killed have left."""
    stored, inbox = (list(line.store.objects.list(log_key(line, f))) for f in ("pages/", "inbox/"))
    if not (stored or inbox):
        return []
    head, since = find_head(line), clock.now() - (production or Production()).retention_seconds
    old = {log_key(line, page.name) for page in (*head.pages, *head.waiting) if page.last < since}
    named, long_ago = {log_key(line, name) for name in head.names()}, time.time() - DAY
    aside = line.store.objects.list(f"{DAMAGED}{line.name}/log/")
    return [
        *(i for i in stored if i.key in old or (i.key not in named and i.modified < long_ago)),
        *(info for info in inbox if SEGMENT.search(info.key) and since_of(info.key) < since - DAY),
        *(info for info in aside if info.modified < since),
    ]


def expire(line: Line, production: Production | None) -> list[ObjectInfo]:
    found = expired(line, production)
    if keys := {info.key for info in found}:
        _drop(line, lambda page: log_key(line, page.name) in keys)
        line.store.each(line.store.objects.delete, keys)
    return found


def erase_days(line: Line, forgotten: Iterable[DataFile]) -> None:
    """Rows of these days that are still in the inbox go with the next call."""
    if days := {file.fingerprint for file in forgotten}:
        _drop(line, lambda page: day_of(line, page)[1] in days)


def _drop(line: Line, goes: Callable[[Page], bool], *, damaged: bool = False) -> None:
    for _ in range(_TRIES):
        with suppress(PreconditionError):
            head = (change := Change(line)).head
            pages, waiting = ([p for p in own if not goes(p)] for own in (head.pages, head.waiting))
            change.counts["damaged"] += damaged
            change.lose([page for page in head.waiting if goes(page)])
            change.commit(pages=pages, waiting=waiting)
            return
    raise ConflictError(f"Others keep changing the log of '{line.name}'. Try again later.")


def check(line: Line) -> dict[str, str | None]:
    """What is wrong with each of the log's objects, by key. A server or a run may be at work."""
    store, found, names = line.store, dict[str, str | None](), set[str]()
    for key in (log_key(line, name) for name in (HEAD, COPY)):
        try:
            with suppress(MissingError):
                head, found[key] = store.load(key, Head)[0], None
                names = names or head.names()
        except DamagedError as error:
            found[key] = str(error)

    def problem(key: str) -> str | None:
        try:
            unpack(store, key)
        except DamagedError as error:
            return str(error)
        except MissingError:
            if (
                not SEGMENT.search(key)
                and key.removeprefix(log_key(line)) in find_head(line).names()
            ):
                return str(store.damage(key, "is missing"))
        return None

    inbox = (info.key for info in store.objects.list(log_key(line, "inbox/")))
    keys = [*(log_key(line, name) for name in sorted(names)), *filter(SEGMENT.search, inbox)]
    return found | dict(zip(keys, store.each(problem, keys), strict=True))


def mend(line: Line, key: str) -> str:
    """Sets a damaged object aside, and says what that means."""
    store, name = line.store, key.removeprefix(log_key(line))
    if name not in (HEAD, COPY):
        store.set_aside(key)
        if name == (change := Change(line)).head.unsettled:
            change.commit(unsettled=None)
        _drop(line, lambda page: page.name == name, damaged=True)
        return "the log goes on without these rows"
    twin = store.load_sound(log_key(line, COPY if name == HEAD else HEAD), Head)
    store.set_aside(key)
    store.objects.put(key, seal(twin or _from_pages(line)))
    return "from its twin" if twin else "from the settled rows, whose counts it keeps"


def _from_pages(line: Line) -> Head:
    pages, found = list[Page](), []
    for info in line.store.objects.list(log_key(line, "pages/")):
        with line.store.skip_damaged():
            rows = unpack(line.store, info.key)[1][0]
            if "position" in (rows.dtype.names or ()):
                page = Page.of(info.key.removeprefix(log_key(line)), rows)
                found.append(
                    (int(rows["position"][0]), -len(rows), int(rows["missing"].sum()), page)
                )
    missing = rewards = 0
    for start, negated, unanswered, page in sorted(found, key=lambda each: each[:2]):
        if not pages or start >= pages[-1].end:  # A killed pass may have left a second copy.
            pages.append(page)
            missing, rewards = missing + unanswered, rewards - negated - unanswered
    end = pages[-1].end if pages else 0
    counts = Counts(decisions=end, rewards=rewards, missing=missing, damaged=1)
    return Head(counts=counts, end=end, pages=pages)
