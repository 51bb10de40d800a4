"""What a webhook is told, in the form that each chat service reads.

Users' text stays text in all of them: an error's words must not page a channel.
"""

import html
import re
from collections import defaultdict
from typing import Any
from urllib.parse import urlsplit

from sparring.common.redaction import redact, redact_all

_LONGEST_TEXT = 3000
_LONGEST_ON_DISCORD = 2000
_DISCORD_HOSTS = (".discord.com", ".discordapp.com")
_TEAMS_HOSTS = (".logic.azure.com", ".api.powerplatform.com", ".webhook.office.com")
_SENTENCES = {
    "failure": "A run of {line} did not finish: {cause}",
    "stall": "{line} has stalled: {rejections_in_a_row} challengers in a row were rejected.",
    "promotion": "{line} has a new champion: generation {champion}.",
    "rollback": "{line} was rolled back: generation {champion} is champion, and training goes on "
    "from generation {head}.",
    "waiting": "{line}@{challenger} has passed the gate. Run: sparring approve {line}@{challenger}",
    "hang": "A run of {line} succeeded after a retry. {hangs[0]}",
    "alarm": "{line} has raised an alarm.",
    "cleared": "An alarm of {line} has cleared.",
    "withdrawal": "{line}@{challenger} was withdrawn as a canary, since {canary[reason]}.",
}
_QUOTED = {
    "alarm": ("alarms", ""),
    "cleared": ("alarms", "It was: "),
    "promotion": ("ended_alarms", "That ends this alarm: "),
}
"""The alarms whose texts follow an event's sentence, and the words before each."""


def format_for(url: str) -> str:
    """The `notify.format` that an address asks for."""
    parts = urlsplit(url)
    host = f".{parts.hostname}"
    # Under this path Discord reads Slack's form.
    if host.endswith(_DISCORD_HOSTS) and not parts.path.rstrip("/").endswith("/slack"):
        return "discord"
    return "teams" if host.endswith(_TEAMS_HOSTS) else "json"


def message(form: str, event: str, payload: dict[str, Any]) -> dict[str, Any]:
    payload = redact_all(payload)
    text = redact(_text(event, payload))[:_LONGEST_TEXT]
    if form == "discord":
        escaped = re.sub(r"[\\*_~`|<>#\[\]]", r"\\\g<0>", text)
        return {"content": escaped[:_LONGEST_ON_DISCORD], "allowed_mentions": {"parse": []}}
    # Slack reads `<...>` as a link or a mention.
    body = payload | {"event": event, "text": html.escape(text, quote=False)}
    # The fields stay beside the card, since a workflow of the user's own may read them.
    return body | {"type": "message", "attachments": [_card(text)]} if form == "teams" else body


def _text(event: str, payload: dict[str, Any]) -> str:
    sentence = payload.get("text") or _SENTENCES[event].format_map(
        defaultdict(lambda: "?", payload)
    )
    key, lead = _QUOTED.get(event, ("", ""))
    return " ".join([str(sentence), *(lead + alarm["text"] for alarm in payload.get(key, ()))])


def about_last_run(last: dict[str, Any] | None) -> str | None:
    """A clause for a run that is under way or has gone wrong."""
    if last and last["state"] == "running":
        progress = " ({:,} of {:,})".format(*last["progress"]) if last["progress"] else ""
        return f"a run is under way: {last['step']}{progress}"
    if last and "cause" in last:
        state = "was cancelled" if last["state"] == "cancelled" else last["state"]
        return f"the last run {state} at {last['ended']}: {last['cause']}"
    return None


def _card(text: str) -> dict[str, Any]:
    """An Adaptive Card. Unlike a `TextBlock`, a `TextRun` is not read as Markdown."""
    block = {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text}]}
    return {
        "contentType": "application/vnd.microsoft.card.adaptive",
        "contentUrl": None,
        "content": {"type": "AdaptiveCard", "version": "1.2", "body": [block]},
    }
