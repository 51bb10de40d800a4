"""Tells a webhook about a line's failure, stall or promotion. Its address is kept out of errors."""

import html
import os
import queue
import threading
import time
from collections import defaultdict
from typing import Any, NamedTuple

import requests
from pydantic_core import to_json

from sparring.errors import SparringError
from sparring.recipe.sections.operations import Event, Notify, is_web_url

_LONGEST_TEXT = 3000
_LONGEST_PAUSE = 30
_SENTENCES = {
    "failure": "A run of {line} did not finish: {cause}",
    "stall": "{line} has stalled: {rejections_in_a_row} challengers in a row were rejected.",
    "promotion": "{line} has a new champion: generation {champion}.",
}
_CAUSES = [
    (requests.Timeout, "no answer in time"),
    (requests.exceptions.SSLError, "the TLS connection failed"),
    (requests.exceptions.ProxyError, "the proxy failed"),
    (requests.ConnectionError, "no connection"),
]


class _Failure(NamedTuple):
    cause: str
    may_pass: bool = True
    pause: float = 0
    """Seconds that the server asked for."""


def notify(settings: Notify, event: Event, payload: dict[str, Any]) -> None:
    """Posts `payload` with `event` and a `text` for Slack, if the recipe asks for this event."""
    if event not in settings.events or (url := _address(settings)) is None:
        return
    # Slack reads `<...>` as a link or a mention, and an error's text must not page a channel.
    text = html.escape(_sentence(event, payload)[:_LONGEST_TEXT], quote=False)
    body = to_json(payload | {"event": event, "text": text}, inf_nan_mode="null")
    attempts = 1
    while failure := _post_in_time(url, body, settings.timeout_seconds):
        if not failure.may_pass or attempts > settings.retries:
            source = f"${settings.url_env}" if settings.url_env else "notify.url"
            tries = f" in {attempts} attempts" if attempts > 1 else ""
            raise SparringError(
                f"The webhook was not told of the {event}{tries}: {failure.cause}. "
                f"Check the address in {source}."
            )
        time.sleep(min(max(failure.pause, 2 ** (attempts - 2)), _LONGEST_PAUSE))
        attempts += 1


def _address(settings: Notify) -> str | None:
    if settings.url_env is None:
        return settings.url
    # A Secret made with `echo` ends in a newline.
    url = os.environ.get(settings.url_env, "").strip()
    if not is_web_url(url):
        state = "holds no http:// or https:// address" if url else "is not set"
        raise SparringError(
            f"notify.url_env names {settings.url_env}, which {state}. Export the webhook's "
            f"address, or on a cluster name its Secret in cluster.secrets.{settings.url_env}."
        )
    return url


def _sentence(event: Event, payload: dict[str, Any]) -> str:
    known = defaultdict(lambda: "?", payload)
    return str(payload.get("text") or _SENTENCES[event].format_map(known))


def _post_in_time(url: str, body: bytes, seconds: float) -> _Failure | None:
    # requests limits each read, but neither a name's look-up nor an answer that trickles in.
    outcome: queue.SimpleQueue[_Failure | None] = queue.SimpleQueue()
    threading.Thread(target=lambda: outcome.put(_post(url, body, seconds)), daemon=True).start()
    try:
        return outcome.get(timeout=seconds)
    except queue.Empty:
        return _Failure("no answer in time")


def _post(url: str, body: bytes, seconds: float) -> _Failure | None:
    try:
        # Followed, a redirect would turn the POST into a GET whose success means nothing.
        with requests.post(
            url,
            data=body,
            headers={"Content-Type": "application/json"},
            timeout=seconds,
            allow_redirects=False,
            stream=True,
        ) as response:
            status, pause = response.status_code, response.headers.get("Retry-After", "")
    except (OSError, ValueError) as error:
        # The error's own text quotes the address.
        causes = (cause for kind, cause in _CAUSES if isinstance(error, kind))
        return _Failure(next(causes, type(error).__name__))
    if 200 <= status < 300:
        return None
    may_pass = status in (408, 429) or status >= 500
    return _Failure(f"it answered {status}", may_pass, float(pause) if pause.isdecimal() else 0)
