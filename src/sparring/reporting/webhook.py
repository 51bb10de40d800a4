"""Tells a webhook about what has happened to a line. Its address is kept out of errors."""

import os
import queue
import threading
import time
from functools import partial
from typing import Any

from pydantic_core import to_json

from sparring.common.errors import SparringError
from sparring.common.retry import retrying
from sparring.recipe.sections.operations import Notify, is_web_url
from sparring.reporting.messages import format_for, message

_LONGEST_PAUSE = 30
_SENT_WITH = {
    "rollback": "promotion",
    "waiting": "promotion",
    "hang": "failure",
    "withdrawal": "alarm",
    "cleared": "alarm",
}


class _PostError(Exception):
    def __init__(self, cause: str, transient: bool = True, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.transient = transient
        self.retry_after = retry_after


def notify(settings: Notify, event: str, payload: dict[str, Any]) -> None:
    """Posts the event in the form that its receiver reads, if the recipe asks for this event."""
    if _SENT_WITH.get(event, event) not in settings.events or (url := _address(settings)) is None:
        return
    form = format_for(url) if settings.format == "auto" else settings.format
    body = to_json(message(form, event, payload), inf_nan_mode="null")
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
    import requests  # Most runs have no webhook, and importing this takes a tenth of a second.

    known = [
        (requests.Timeout, "no answer in time"),
        (requests.exceptions.SSLError, "the TLS connection failed"),
        (requests.exceptions.ProxyError, "the proxy failed"),
        (requests.ConnectionError, "no connection"),
    ]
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
        causes = (cause for kind, cause in known if isinstance(error, kind))
        return _PostError(next(causes, type(error).__name__))
    if 200 <= status < 300:
        return None
    transient = status in (408, 429) or status >= 500
    return _PostError(f"it answered {status}", transient, float(pause) if pause.isdecimal() else 0)
