"""Every secret here is made up."""

import base64
import html
import io
import json
import pprint
import textwrap
from urllib.parse import quote, quote_plus

import pytest
from rich.console import Console
from rich.panel import Panel

from sparring.common import redaction
from sparring.common.redaction import protect, redact, redact_all
from sparring.methods.external.numbers import NumberLines

SECRET = "Zq81/madeUP+w0rd&Xk'93\\é Vb77pLm"


@pytest.fixture(autouse=True)
def _no_recipe_is_known(monkeypatch):
    for name in ("_declared", "_private", "_public"):
        monkeypatch.setattr(redaction, name, set())


def in_a_coloured_box(text):
    console = Console(file=io.StringIO(), force_terminal=True, width=14)
    console.print(Panel(text, highlight=True))
    return console.file.getvalue()


@pytest.mark.parametrize("name", ["SIM_TOKEN", "INNOCENT"])
@pytest.mark.parametrize(
    "spell",
    [
        *(str, repr, ascii, json.dumps, quote, quote_plus, html.escape, in_a_coloured_box),
        lambda text: repr(text.encode()),
        lambda text: json.dumps(repr(text)),
        lambda text: base64.b64encode(text.encode()).decode(),
        lambda text: textwrap.fill(text, 7),
        lambda text: pprint.pformat(text, width=10),
        lambda text: f"\x1b[1;36m{text[:3]}\x1b[0m{text[3:]}",
    ],
)
def test_a_value_is_found_however_it_is_spelled(monkeypatch, name, spell):
    monkeypatch.setenv(name, SECRET)
    shown = redact(f"refused {spell(SECRET)} twice")
    assert [word for word in shown.split() if word.isalpha()] == ["refused", "twice"]
    assert shown.count(f"${name}") == 1
    assert not any(part in shown for part in ("Zq81", "madeUP", "w0rd", "Vb77", "\x1b"))
    assert redact(shown) == shown


@pytest.mark.parametrize(
    ("name", "value", "text", "shown"),
    [
        ("PIN_TOKEN", "x7z1", "pin x7z1.", "pin $PIN_TOKEN."),
        ("A_KEY", "madeup0123456789abcdef", "bad madeup01234567...", "bad $A_KEY..."),
        ("A_KEY", "madeup0123456789abcdef", "23456789abcdef is bad", "$A_KEY is bad"),
        ("DB", "pg://me:made%40up1@db/x", "login made@up1 failed", "login $DB failed"),
        ("AUTH", "Bearer madeup01", "got madeup01", "got $AUTH"),
        ("WEBHOOK", "https://h.invalid/T0/B0/x9", "with url: /T0/B0/x9", "with url: $WEBHOOK"),
        ("PEM", "a\nQUJDREVGRw", "line QUJDREVGRw", "line $PEM"),
        ("A_TOKEN", "madeup-0000", "GET /?token=madeup-0000&n=1", "GET /?token=$A_TOKEN&n=1"),
        ("A_PASSWORD", "test", "the latest test", "the latest $A_PASSWORD"),
    ],
)
def test_parts_of_values(monkeypatch, name, value, text, shown):
    monkeypatch.setenv(name, value)
    assert redact(text) == shown


def test_the_content_of_a_file_that_a_credential_names(monkeypatch, tmp_path):
    (file := tmp_path / "t").write_text("madeup-in-a-file-1\n")
    monkeypatch.setenv("SIM_TOKEN_FILE", str(file))
    assert redact(f"{file} has madeup-in-a-file-1") == f"{file} has $SIM_TOKEN_FILE"


@pytest.mark.parametrize(
    "form",
    [
        "cannot reach redis://:{}@cache:6379/0",
        "403 for https://b.invalid/o?X-Amz-Signature={}&part=2",
        "headers {{'Authorization': 'Bearer {}'}}",
        "host=db password={} port=1",
        'config {{"client_secret": "{}"}}',
    ],
)
def test_secrets_that_no_variable_holds(form):
    assert redact(form.format("madeup12345")) == form.format("***")


def test_a_private_key():
    key = "-----BEGIN PRIVATE KEY-----\nbWFkZSB1cA==\n-----END PRIVATE KEY-----"
    assert redact(f"bad key {key} given") == "bad key *** given"
    mention = "-----BEGIN PRIVATE KEY----- expected\nValueError: the cause"
    assert redact(mention) == mention


def test_ordinary_text_stays(monkeypatch, tmp_path):
    variables = {
        "TOKENIZERS_PARALLELISM": "false",
        "USE_AUTH": "true",
        "MAX_TOKENS": "4096",
        "TOKEN_LIMIT": "1000",
        "ADMISSION_WEBHOOK_SERVICE_HOST": "10.0.0.7",
        "AWS_ACCESS_KEY_ID": "minio",
        "STAGE": "evaluate",
        "OUTPUT": str(tmp_path / "not-yet"),
        "BUCKET": "gs://team-bucket/runs",
        "AWS_ENDPOINT_URL": "http://localhost:9000",
        "RECIPE": "go-small",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    protect({"name": "go-small"})
    text = f"{' '.join(variables.values())}\n\tunexpected token: x; get(token=os.environ['T'])"
    assert redact(text) == text


def test_a_recipe_tells_what_else_is_secret(monkeypatch):
    monkeypatch.setenv("DOOR", "sesame")
    url = "https://chat.invalid/hooks/madeup77"
    protect({"cluster": {"secrets": {"DOOR": {}}}, "notify": {"url": url}})
    assert redact(f"sesame at {url}") == "$DOOR at ***"


def test_records_keep_their_identifiers(monkeypatch):
    monkeypatch.setenv("LINE", "go-small-2")
    monkeypatch.setenv("JOB_KEY", "night-0042")
    monkeypatch.setenv("SIM_TOKEN", "madeup-0000")
    kept = {"parent": "go-small-2/000001/train", "run_id": "night-0042", "n": [1, None, (0.5,)]}
    record = {"why": ["no madeup-0000"], "got": "madeup-0000", "notify": {"url": "http://h/x"}}
    assert redact_all(kept | record) == kept | {
        "why": ["no $SIM_TOKEN"],
        "got": "$SIM_TOKEN",
        "notify": {"url": "***"},
    }


@pytest.mark.parametrize(
    ("name", "value", "part"),
    [
        ("API_KEYS", "madeup123, madeup456", "madeup456"),
        ("BASIC_AUTH", "bob:madeup", "madeup"),
        ("DB_CREDENTIALS", '{"user": "bob", "db": {"pass": "made!up987"}}', "made!up987"),
        ("DB_PASSWORD_PROD", "83920174", "83920174"),
        ("DB_PASSWORD", '"madeup1"', "madeup1"),
        ("MYSQLPWD", "madeup", "madeup"),
        ("SIM_KEY", "open-sesame", "open-sesame"),
        ("CACHE_KEY", "zq81Xk93Vb77", "zq81Xk93Vb77"),
    ],
)
def test_the_secrets_within_a_variable(monkeypatch, name, value, part):
    monkeypatch.setenv(name, value)
    assert redact(f"bob sent {part} twice") == f"bob sent ${name} twice"


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("sent Bearer {}.", "madeup12345"),
        ("[('Authorization', 'Basic {}')]", "madeupmadeup"),
        ("postgres://u:{}@db/x", "12/made@up"),
        ("password={} port=1", "a(x)y"),
        ("password={} port=1", "made[up"),
        ('password = "{}"', "made up phrase"),
        ('{{\\"password\\": \\"{}\\"}}', "madeup12345"),
        ("X-Api-Key: {}", "madeup12345"),
        ("run --db-password {} now", "madeup12345"),
        ("Uid=sa;Pwd={};", "madeup12345"),
    ],
)
def test_more_forms_that_give_a_secret_away(form, secret):
    assert redact(form.format(secret)) == redact(form.format("***")) == form.format("***")


def test_settings_that_look_like_credentials_stay(monkeypatch):
    settings = {"METRIC_KEY": "episode_return", "ENV_KEY": "CartPole-v1", "MAX_TOKEN": "131072"}
    for name, value in (settings | {"PICK_KEY": "desired_goal"}).items():
        monkeypatch.setenv(name, value)
    text = (
        f"{' '.join(settings.values())} max_token=100000, Bearer authentication, f(token=get(x)), "
        "password=read(a).strip() http://localhost:8080/users?mail=a@b.invalid"
    )
    record = {"episode_return": 1, "parts": [["desired_goal", {"desired_goal": 2}]], "why": text}
    assert redact_all(record) == record


def test_names_lose_the_secrets_in_them(monkeypatch, tmp_path):
    monkeypatch.setenv("API_TOKEN", "madeup0123456789")
    row = {"calls/madeup0123456789": 1.0, "postgres://u:madeup@db/x": 2.0}
    clean = {"calls/$API_TOKEN": 1.0, "postgres://u:***@db/x": 2.0}
    assert redact_all([row, list(row)]) == [clean, list(clean)]
    (file := tmp_path / "metrics").write_text(json.dumps(row))
    assert NumberLines(file).new_rows(final=True) == [clean]
