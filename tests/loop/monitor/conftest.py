import pytest

from sparring.common import clock
from sparring.reporting import webhook
from tests.support.decisions import START
from tests.support.watched import Shop


@pytest.fixture(autouse=True)
def _stopped_clock():
    clock.set_to(START)
    yield
    clock.set_to(None)


@pytest.fixture
def posted(monkeypatch):
    """The bodies that the webhook would get."""
    bodies = []
    monkeypatch.setattr(webhook, "_post", lambda _url, _headers, body, _s: bodies.append(body))
    return bodies


@pytest.fixture
def shop(tmp_path, posted):
    return Shop(tmp_path, notify={"url": "http://127.0.0.1/hook", "retries": 0})
