"""Tells a webhook about a line's failure, stall or promotion. Its address is kept out of errors."""

import html
import os
import queue
import threading
import time
from collections import defaultdict
from functools import partial
from typing import Any

import requests
from pydantic_core import to_json

from sparring.errors import SparringError
from sparring.recipe.sections.operations import Notify, is_web_url
from sparring.retry import retrying

_LONGEST_TEXT = 3000
_LONGEST_PAUSE = 30
_SENTENCES = {
    "failure": "A run of {line} did not finish: {cause}",
    "stall": "{line} has stalled: {rejections_in_a_row} challengers in a row were rejected.",
    "promotion": "{line} has a new champion: generation {champion}.",
    "rollback": "{line} was rolled back: generation {champion} is champion again.",
    "waiting": "{line}@{challenger} has passed the gate. Run: sparring approve {line}@{challenger}",
    "hang": "A run of {line} succeeded after a retry. {hangs[0]}",
}
_SENT_WITH = {"rollback": "promotion", "waiting": "promotion", "hang": "failure"}
_CAUSES = [
    (requests.Timeout, "no answer in time"),
    (requests.exceptions.SSLError, "the TLS connection failed"),
    (requests.exceptions.ProxyError, "the proxy failed"),
    (requests.ConnectionError, "no connection"),
]


class _PostError(Exception):
    def __init__(self, cause: str, transient: bool = True, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.transient = transient
        self.retry_after = retry_after


def notify(settings: Notify, event: str, payload: dict[str, Any]) -> None:
    """Posts `payload` with `event` and a `text` for Slack, if the recipe asks for this event."""
    if _SENT_WITH.get(event, event) not in settings.events or (url := _address(settings)) is None:
        return
    # Slack reads `<...>` as a link or a mention, and an error's text must not page a channel.
    text = html.escape(_sentence(event, payload)[:_LONGEST_TEXT], quote=False)
    body = to_json(payload | {"event": event, "text": text}, inf_nan_mode="null")
    policy = retrying(
        lambda error: isinstance(error, _PostError) and error.transient,
        attempts=settings.retries + 1,
        on_retry=lambda error: time.sleep(min(getattr(error, "retry_after", 0), _LONGEST_PAUSE)),
    )
    try:
        policy(_post_in_time, url, _headers(settings), body, settings.timeout_seconds)
    except _PostError as error:
        source = f"${settings.url_env}" if settings.url_env else "notify.url"
        attempts = policy.statistics["attempt_number"]
        tries = f" in {attempts} attempts" if attempts > 1 else ""
        raise SparringError(
            f"The webhook was not told of the {event}{tries}: {error}. "
            f"Check the address in {source}."
        ) from error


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


def _headers(settings: Notify) -> dict[str, str]:
    headers = {"Content-Type": "application/json"}
    for header, variable in settings.headers_env.items():
        value = headers[header] = os.environ.get(variable, "").strip()
        if not (value and value.isascii() and value.isprintable()):
            # The name is left out, since a token that was put in its place looks like one.
            raise SparringError(
                f"The variable that notify.headers_env.{header} names "
                f"{'holds more than one line of ASCII' if value else 'is not set'}. Export the "
                "header's value, or on a cluster name its Secret in cluster.secrets."
            )
    return headers


def _sentence(event: str, payload: dict[str, Any]) -> str:
    known = defaultdict(lambda: "?", payload)
    return str(payload.get("text") or _SENTENCES[event].format_map(known))


def _post_in_time(url: str, headers: dict[str, str], body: bytes, seconds: float) -> None:
    # requests limits each read, but neither a name's look-up nor an answer that trickles in.
    outcome: queue.SimpleQueue[_PostError | None] = queue.SimpleQueue()
    post = partial(_post, url, headers, body, seconds)
    threading.Thread(target=lambda: outcome.put(post()), daemon=True).start()
    try:
        if failure := outcome.get(timeout=seconds):
            raise failure
    except queue.Empty:
        raise _PostError("no answer in time") from None


def _post(url: str, headers: dict[str, str], body: bytes, seconds: float) -> _PostError | None:
    try:
        # Followed, a redirect would turn the POST into a GET whose success means nothing.
        with requests.post(
            url,
            data=body,
            headers=headers,
            timeout=seconds,
            allow_redirects=False,
            stream=True,
        ) as response:
            status, pause = response.status_code, response.headers.get("Retry-After", "")
    except (OSError, ValueError) as error:
        # The error's own text quotes the address.
        causes = (cause for kind, cause in _CAUSES if isinstance(error, kind))
        return _PostError(next(causes, type(error).__name__))
    if 200 <= status < 300:
        return None
    transient = status in (408, 429) or status >= 500
    return _PostError(f"it answered {status}", transient, float(pause) if pause.isdecimal() else 0)
