import json
import socket
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from sparring.common.errors import SparringError
from sparring.recipe.sections.operations import Mlflow, Notify
from sparring.reporting.messages import format_for
from sparring.reporting.webhook import notify

SECRET = "T000/hunter2"


@pytest.fixture
def hook(monkeypatch):
    """A server that gives the answers in `script`, then 200. Pauses are noted, not slept."""
    seen = SimpleNamespace(script=[], bodies=[], pauses=[])
    over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.headers["Content-Type"] == "application/json"
            seen.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            answer = seen.script.pop(0) if seen.script else 200
            if answer == "trickle":
                self.wfile.write(b"HTTP/1.1 200 OK\r\nSlow: ")
                while not over.wait(0.05):
                    self.wfile.write(b".")
                return
            self.send_response(answer)
            self.send_header("Location", "/elsewhere")
            if answer == 429:
                self.send_header("Retry-After", "3600")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        seen.url = f"http://127.0.0.1:{server.server_port}/{SECRET}"
        monkeypatch.setattr(time, "sleep", seen.pauses.append)
        yield seen
        over.set()
        server.shutdown()


def failure_of(settings):
    with pytest.raises(SparringError) as caught:
        notify(settings, "failure", {})
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def test_the_body_has_the_payload_and_a_text_that_pages_nobody(hook):
    payload = {"line": "go", "cause": "<!channel> é & it's", "loss": float("nan")}
    notify(Notify(url=hook.url), "failure", payload)
    text = "A run of go did not finish: &lt;!channel&gt; é &amp; it's"
    assert hook.bodies == [payload | {"loss": None, "event": "failure", "text": text}]


def test_only_chosen_events_are_sent_and_none_by_default(hook):
    notify(Notify(), "failure", {})
    for event in ("failure", "stall", "promotion"):
        notify(Notify(url=hook.url, events=["stall"]), event, {"text": "Look."})
    assert hook.bodies == [{"event": "stall", "text": "Look."}]


def test_the_address_can_come_from_the_environment(hook, monkeypatch):
    settings = Notify(url_env="TEAM_HOOK")
    assert "TEAM_HOOK, which is not set" in failure_of(settings)
    monkeypatch.setenv("TEAM_HOOK", SECRET)
    assert "holds no http" in failure_of(settings)
    monkeypatch.setenv("TEAM_HOOK", hook.url + "\n")
    notify(settings, "promotion", {"line": "go", "champion": 7})
    assert hook.bodies[0]["text"] == "go has a new champion: generation 7."


def test_passing_failures_are_retried_with_bounded_pauses(hook):
    hook.script = [503, 429, 204]
    notify(Notify(url=hook.url), "stall", {})
    assert len(hook.bodies) == 3
    assert 31.5 <= sum(hook.pauses) <= 32, (
        "0.5 s and 1 s with jitter, and 30 s of the hour asked for"
    )


@pytest.mark.parametrize(("status", "attempts"), [(500, 3), (404, 1), (302, 1)])
def test_giving_up(hook, status, attempts):
    hook.script = [status] * 9
    assert f"it answered {status}" in failure_of(Notify(url=hook.url))
    assert len(hook.bodies) == attempts


def test_an_answer_that_trickles_in_times_out(hook):
    hook.script = ["trickle"]
    started = time.monotonic()
    assert "no answer in time" in failure_of(Notify(url=hook.url, timeout_seconds=0.3, retries=0))
    assert time.monotonic() - started < 120


def test_a_closed_port(hook):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/{SECRET}"
        assert "in 3 attempts: no connection" in failure_of(Notify(url=url))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"url": "hooks.example/x"}, "must be an http"),
        ({"url": "http://hooks.example:x/"}, "must be an http"),
        ({"url_env": "https://hooks.example/x"}, "name of an environment variable"),
        ({"url": "https://hooks.example/x", "url_env": "A"}, "not both"),
    ],
)
def test_bad_settings(fields, message):
    with pytest.raises(ValidationError, match=message):
        Notify(**fields)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"uri": "databricks"}, "must be a path"),
        ({"uri": "databricks-uc", "experiment": "/a"}, "Unity Catalog"),
        ({"uri": "databricks://team", "experiment": "/a", "registered_model": "b"}, "Unity"),
    ],
)
def test_what_databricks_would_not_take_is_refused(fields, message):
    assert Mlflow(uri="databricks", experiment="/Shared/sparring").uri == "databricks"
    with pytest.raises(ValidationError, match=message):
        Mlflow(**fields)


@pytest.mark.parametrize(
    ("url", "form"),
    [
        ("https://discord.com/api/webhooks/1/x", "discord"),
        ("https://canary.discordapp.com/api/webhooks/1/x?thread_id=2", "discord"),
        ("https://discord.com/api/webhooks/1/x/slack", "json"),
        ("https://prod-1.westus.logic.azure.com:443/workflows/x", "teams"),
        ("https://a.b.environment.api.powerplatform.com/powerautomate/x", "teams"),
        ("https://notdiscord.com/discord.com", "json"),
    ],
)
def test_the_address_chooses_the_format(url, form):
    assert format_for(url) == form


def test_discord_gets_content_that_fits_and_pages_nobody(hook):
    payload = {"line": "go", "cause": "@everyone [a](b) " + "*" * 3000}
    notify(Notify(url=hook.url, format="discord"), "failure", payload)
    [body] = hook.bodies
    assert body["content"].startswith(r"A run of go did not finish: @everyone \[a\](b) \*\*")
    assert (len(body["content"]), body["allowed_mentions"]) == (2000, {"parse": []})


def test_teams_gets_an_adaptive_card_and_alarms_are_on_by_default(hook):
    payload = {"line": "go", "alarms": [{"kind": "floor", "text": "3 < 4."}]}
    notify(Notify(url=hook.url, format="teams"), "alarm", payload)
    [body] = hook.bodies
    [card] = body["attachments"]
    assert (body["type"], body["alarms"]) == ("message", payload["alarms"])
    assert card["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert card["content"]["body"][0]["inlines"][0]["text"] == "go has raised an alarm. 3 < 4."


@pytest.mark.parametrize("form", ["json", "discord", "teams"])
def test_no_form_passes_a_secret_on(hook, form, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", secret := "a_b<Zq7Zq7Zq7Zq7")
    notify(Notify(url=hook.url, format=form), "failure", {"cause": f"401 for {secret}"})
    assert "401 for $SHOP" in str(hook.bodies)
    assert "Zq7" not in str(hook.bodies)
