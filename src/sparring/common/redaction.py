"""The one place that removes secrets from text. Redact a text first, and cut it afterwards.

A variable's value becomes `$NAME`. What only its form gives away, such as the password in an
address, becomes `***`.
"""

import base64
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

T = TypeVar("T")

HIDDEN = "***"
PRIVATE_KEY = "-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
ISSUED_TOKEN = (
    r"(?:gh[opsur]_|github_pat_|glpat-|xox[abps]-|sk-(?:proj|ant)-)(?![a-z_-]+(?![\w-]))[\w-]{20,}"
    r"|hf_[A-Za-z]{30,}"
)
"""The tokens that services mark with a prefix."""

_SHORTEST_CREDENTIAL, _SHORTEST_VALUE, _SHORTEST_FRAGMENT = 4, 8, 12
_LARGEST_FILE = 1 << 14

_CREDENTIAL_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|WEBHOOK|COOKIE|\w(?<!^OLD)PWD"
    r"|(KEYS?|KEYFILE|TOKEN|PASS|PASSFILE|AUTH|AUTHORIZATION|(?<![A-Z])(PAT|DSN|PIN|PW|CREDS))(?![A-Z])",
    re.IGNORECASE,
)
_ORDINARY_NAME = re.compile(
    r"(.*PATH|HOME|PWD|OLDPWD|USER|USERNAME|LOGNAME|HOSTNAME|SHELL|LANG|LANGUAGE|TZ|.*TERM|EDITOR"
    r"|MAKEFLAGS|NO_PROXY|.*_(REGION|VERSION|NAMESPACE|SERVICE_HOST)"
    r"|(LC|XDG|TERM|CONDA|VIRTUAL_ENV|PYTEST|JAX|XLA|CUDA|NVIDIA|TPU|KUBERNETES|KFP|ARGO)_.*"
    r"|SPARRING_.*)",
    re.IGNORECASE,
)
_ORDINARY_VALUE = re.compile(
    r"[A-Z]?[a-z]{1,13}|[\d.,:-]{1,15}|(gs|s3|file)://[^@?]*|[a-z]+://[\w.:-]+/?"
)
"""A word, a number, a bucket's prefix, or a server's bare address."""
_SWITCH = re.compile("true|false|none|null|auto|(en|dis)abled", re.IGNORECASE)
_WORDS = re.compile(
    r"(?:(?:[A-Z][a-z]{2,15}+|[a-z]{1,16}+(?![a-z])|[A-Z]{2,4}(?=/))(?:\d{1,2}(?!\w)|\d_)?[_./:-]?)+"
    r"|<.*>"
)
"""Such as `episode_return`, `CartPole-v1` and `<|endoftext|>`."""
_LOOKUP_NAME = re.compile(
    r"(.*_)?((METRIC|SCORE|REWARD|LOSS|SORT|GROUP|INDEX|CACHE|PARTITION|PRIMARY|ENV|TASK|GOAL|OBS"
    r"|OBSERVATION|STATE|ACTION|IMAGE|CAMERA|INFO|LABEL|INPUT|OUTPUT|TARGET)_KEYS?"
    r"|KEY_(METRIC|NAME|COLUMN|FIELD)|(BOS|EOS|PAD|UNK|SEP|CLS|MASK|STOP)_TOKEN)",
    re.IGNORECASE,
)
_QUANTITY_NAME = re.compile(
    r"(?<![A-Z])(MAX|MIN|NUM|LIMIT|BUDGET|COUNT|LENGTH|SIZE|TTL|TIMEOUT|SECONDS|EXPIR[A-Z]+|PORT)"
    r"(?![A-Z])",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"[\w.+/=~-]+")
_IDENTIFIER = re.compile(r"((gs|s3|file)://)?[\w./@:+~-]*")
_IDENTIFYING_KEY = re.compile(r"(.*_)?(id|line|name|parent|sha256)")

_COLOURS = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)|\x1b[()][0-9A-Z]"
    r"|[\x00-\x08\x0e-\x1f\x7f]"
)
_NOISE = re.compile(
    r"%[0-9A-Fa-f]{2}|&#?\w{2,6};|\\(?:x1b|u001b)\[[0-9;]*m"
    r"|\\(?:[nrt]|x[0-9a-f]{2}|u[0-9a-f]{4})|[^A-Za-z0-9]"
)
"""All that quoting, escaping and wrapping add to a value or change in it."""

_COUNTED = "".join(f"(?<!{each}_)" for each in ("max", "min", "num", "per", "bos", "eos", "pad"))
_FIELD = (
    rf"(?:password|passwd|passphrase|(?<=;)pwd|secret|(?=token){_COUNTED}token"
    r"|(?:api|access|secret|private|account)[_-]?key)"
)
_BARE = r"[^\s&;,'\"<>]"
_ODD = r"(?=[a-z_.~+/=-]*\d|[\w.~+/=-]{20})[\w.~+/=-]{7,}[\w~+/=-]"
"""No word of a sentence."""
_FORMS = re.compile(
    "|".join(
        [
            rf"({PRIVATE_KEY}(?! [a-z]{{1,12}}\s)"
            r"(?:(?!-----)[\s\S])*(?:-----END [A-Z0-9 ]*-----)?)",
            r"https?://[^\s/:@]*:\d{1,5}(?=[/?#])()",  # After a port, an @ ends no password.
            r"://[^\s/:@\[]*:([^\s/]+|[^\s'\"@]{1,200}(?:@[^\s/@'\"]*)*)@",
            r"https?://([\w-]{16,})@",
            r"hooks\.slack\.com/\w+/([\w/]+)",
            rf"[?&](?:[\w-]{{0,30}}(?:{_FIELD}|signature|credential)|key|sig|auth)=([^\s&'\"<>)]+)",
            r"authorization['\"]?[:=,] ?b?['\"]?(?:bearer|basic|token) ([\w.~+/=-]{8,})",
            rf"\bbearer +({_ODD})",
            rf"{_FIELD}(?: ?= ?|\\?['\"]: ?)b?\\?\"([^\"\n]{{5,}}[^\"\n\\])\\?\"",
            rf"{_FIELD}(?: ?= ?|\\?['\"]: ?)b?\\?'([^'\n]{{5,}}[^'\n\\])\\?'",
            # Brackets are a part of the value, unless they make it a call or a subscript.
            rf"{_FIELD}=({_BARE}*[)\]](?![.:()\[\]]){_BARE}+|\w+[(\[]\w+(?!\S))",
            rf"{_FIELD}=['\"]?([^\s&;,'\"<>()\[\]]{{6,}})(?![^\s&;,'\"<>)])",
            rf"(?:{_FIELD}: |--[\w-]{{0,30}}{_FIELD} )(?=[a-z_.~+/=-]*\d)({_ODD})(?![\w(\[])",
            rf"(?-i:\b({ISSUED_TOKEN}))",
        ]
    ),
    re.IGNORECASE,
)
"""Each form has one group, which is the secret, or is empty."""
_REDACTED = re.compile(r"\$\{?[A-Za-z_]\w*\}?[.,:;]?|\*\*\*.?|")

_declared: set[str] = set()
_private: set[str] = set()
_public: set[str] = set()


class _Secret(NamedTuple):
    text: str
    letters: str
    shown: str
    certain: bool
    """Whether it is known to be a credential. Any other variable only might hold one."""


def protect(recipe: Mapping[str, Any]) -> None:
    """Learns from a recipe's JSON form what else is secret in this process, and what is not."""
    notify = recipe.get("notify", {})
    _declared.update(recipe.get("cluster", {}).get("secrets", ()))
    _declared.update(filter(None, [notify.get("url_env"), *notify.get("headers_env", {}).values()]))
    if url := notify.get("url"):
        _private.add(url)
    _public.update(_strings(recipe))


def is_credential(variable: str) -> bool:
    """Whether an environment variable is known to hold a credential, or the path of one."""
    return variable in _declared or bool(_CREDENTIAL_NAME.search(variable))


def credentials() -> dict[str, str]:
    """The values that are surely secret and too odd to be in a file by chance, with `$NAME`."""
    return {
        each.text: each.shown
        for each in _secrets()
        if _is_unmistakable(each) and each.shown != HIDDEN and not _may_be_a_name(each, "KEY|TOKEN")
    }


def redact(text: str) -> str:
    """The text without colour codes and without secrets. Redacting twice changes nothing more."""
    return _redact(text, _secrets())


def redactor() -> Callable[[str], str]:
    """`redact` with the secrets of this moment, which is quicker for many texts."""
    return cache(partial(_redact, secrets=_secrets()))


def redact_all(value: T) -> T:
    """A JSON value without secrets. Its keys and names are read again, so doubt spares them."""
    secrets = _secrets()
    whole = {
        each.text: each.shown
        for each in secrets
        if _is_unmistakable(each) and not _may_be_a_name(each, "KEY")
    }
    odd = [text for text in whole if not (_WORDS.fullmatch(text) or text in _public)]
    odd.sort(key=len, reverse=True)

    @cache
    def name(text: str) -> str:
        for secret in odd:
            text = text.replace(secret, whole[secret])
        return whole.get(text) or _FORMS.sub(_hide, text)

    def visit(item: Any, path: str) -> Any:
        if isinstance(item, dict):
            return {
                name(key) if isinstance(key, str) else key: visit(each, f"{path}.{key}")
                for key, each in item.items()
            }
        if isinstance(item, list | tuple):
            items = [visit(each, path) for each in item]
            return items if isinstance(item, list) else tuple(items)
        if not isinstance(item, str):
            return item
        if path.endswith(".notify.url"):
            return HIDDEN
        if not _IDENTIFIER.fullmatch(item):
            return _redact(item, secrets)
        identifies = _IDENTIFYING_KEY.fullmatch(path.rpartition(".")[2])
        return _FORMS.sub(_hide, item) if identifies else name(item)

    redacted: T = visit(value, "")
    return redacted


def _redact(text: str, secrets: list[_Secret]) -> str:
    text = _COLOURS.sub("", text)
    pieces, done = [], 0
    for start, end, shown in sorted(_spans(text, secrets), key=lambda span: (span[0], -span[1])):
        if start >= done:
            pieces += [text[done:start], shown]
        done = max(done, end)
    return _FORMS.sub(_hide, "".join(pieces) + text[done:])


def _hide(found: re.Match[str]) -> str:
    assert found.lastindex
    if _REDACTED.fullmatch(found[found.lastindex]):
        return found[0]
    start, end = found.span(found.lastindex)
    return found.string[found.start() : start] + HIDDEN + found.string[end : found.end()]


def _spans(text: str, secrets: list[_Secret]) -> Iterator[tuple[int, int, str]]:
    """Where the secrets are: as written, or as their letters and digits with anything between."""
    letters = _NOISE.sub("", text)
    places: list[int] = []
    for secret in secrets:
        if secret.text in text:
            pattern = re.escape(secret.text)
            if _is_common(secret.text):  # The password `test` is no part of `latest`.
                pattern = rf"(?<![A-Za-z0-9$]){pattern}(?![A-Za-z0-9])"
            yield from ((*found.span(), secret.shown) for found in re.finditer(pattern, text))
        own = secret.letters
        if own[:_SHORTEST_FRAGMENT] not in letters and own[-_SHORTEST_FRAGMENT:] not in letters:
            continue
        for start, end in _runs(letters, secret):
            if not places:
                blanked = _NOISE.sub(lambda noise: " " * len(noise[0]), text)
                places = [place for place, letter in enumerate(blanked) if letter != " "]
            yield places[start], places[end - 1] + 1, secret.shown


def _runs(letters: str, secret: _Secret) -> Iterator[tuple[int, int]]:
    """Of a token, the beginning or the end is enough: a library may have cut the rest."""
    own = secret.letters
    if len(own) < _SHORTEST_VALUE or _is_common(secret.text):
        return
    is_token = secret.certain and _TOKEN.fullmatch(secret.text)
    size = min(_SHORTEST_FRAGMENT, len(own)) if is_token else len(own)
    for start in _find_all(letters, own[:size]):
        yield start, start + _agreeing(own, letters[start : start + len(own)])
    for start in _find_all(letters, own[-size:]):
        before = letters[max(start + size - len(own), 0) : start + size]
        yield start + size - _agreeing(own[::-1], before[::-1]), start + size


def _agreeing(one: str, other: str) -> int:
    """How many characters two texts begin with alike."""
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071 (they are no paths)


def _find_all(text: str, part: str) -> Iterator[int]:
    start = text.find(part)
    while start >= 0:
        yield start
        start = text.find(part, start + len(part))


def _is_common(text: str) -> bool:
    return len(text) < _SHORTEST_VALUE or bool(_ORDINARY_VALUE.fullmatch(text))


def _is_unmistakable(secret: _Secret) -> bool:
    return secret.certain and not _is_common(secret.text)


def _may_be_a_name(secret: _Secret, endings: str) -> bool:
    """Whether it is made of words, and its variable may as well hold the key of a dictionary."""
    return _is_vague(secret.shown[1:], endings) and bool(_WORDS.fullmatch(secret.text))


def _is_vague(variable: str, endings: str) -> bool:
    rest, found = re.subn(rf"(?i)({endings})S?$", "", variable)
    says_more = is_credential(rest) or re.search("(?i)API|ACCESS|PRIVATE|LICEN[CS]E", rest)
    return bool(found) and variable not in _declared and not says_more


def _secrets() -> list[_Secret]:
    """Those of this moment, since the user's code may set variables while it runs."""
    known = frozenset(_declared), frozenset(_private), frozenset(_public)
    return _find_secrets(tuple(os.environ.items()), known)


@lru_cache(maxsize=1)
def _find_secrets(variables: tuple[tuple[str, str], ...], _known: object) -> list[_Secret]:
    found = [(text, HIDDEN, True) for url in _private for text in _pieces(url)]
    for name, value in variables:
        found += [(text, f"${name}", certain) for text, certain in _held_by(name, value.strip())]
    secrets = {
        form: _Secret(form, _NOISE.sub("", form), shown, certain)
        for text, shown, certain in sorted(found, key=lambda each: each[2])
        if len(text) >= (_SHORTEST_CREDENTIAL if certain else _SHORTEST_VALUE)
        for form in _spellings(text)
    }
    return list(secrets.values())


def _held_by(name: str, value: str) -> Iterator[tuple[str, bool]]:
    yield from ((text, True) for text in _by_form(value))
    if not is_credential(name):
        if not (_ORDINARY_NAME.fullmatch(name) or value in _public or _is_path(value)):
            lines = {value, *map(str.strip, value.splitlines())}
            yield from ((line, False) for line in lines if not _is_common(line))
    elif os.path.isfile(value):  # noqa: PTH113 (`Path` raises for a long value)
        with suppress(OSError), Path(value).open(errors="replace") as file:
            words = (content := file.read(_LARGEST_FILE)).split()
            texts = words if len(words) == 1 else _by_form(content)
            yield from ((text, True) for text in (*texts, *_fields(content)))
    elif not _is_setting(name, value):
        yield from ((text, True) for text in (*_pieces(value), *_members(name, value)))


def _is_setting(name: str, value: str) -> bool:
    """Whether a variable is only about a credential, as `TOKEN_LIMIT=1000` or a user's name is."""
    last = name.upper().rpartition("_")[2]
    return bool(
        _SWITCH.fullmatch(value)
        or ("/" in value and os.path.exists(value))  # noqa: PTH110
        or (last in ("ID", "USER", "USERNAME") and _is_common(value))
        or (name not in _declared and (_is_quantity(name, value) or _is_lookup(name, value)))
    )


def _is_quantity(name: str, value: str) -> bool:
    if not re.fullmatch(r"[\d.]{1,15}|tcp://[\d.:]+", value):
        return False
    is_plain = not re.fullmatch(r"\d{4,}(?<!00)", value)
    return bool(_QUANTITY_NAME.search(name)) or (is_plain and not _ends_as_credential(name))


def _is_lookup(name: str, value: str) -> bool:
    """`METRIC_KEY=episode_return` names something, as does a key that the recipe states."""
    names = _LOOKUP_NAME.fullmatch(name) or (value in _public and _is_vague(name, "KEY"))
    return bool(names) and all(_WORDS.fullmatch(each.strip()) for each in value.split(","))


def _ends_as_credential(name: str) -> bool:
    return name in _declared or is_credential(name.rpartition("_")[2])


def _pieces(credential: str) -> list[str]:
    """Errors quote a part too: one line of a key, the token after `Bearer`, an address's path."""
    lines = [line.strip() for line in credential.splitlines()]
    words = re.findall(rf"[\w+~-]{{{_SHORTEST_FRAGMENT},}}", re.sub(r"://[^/@]*/", " ", credential))
    after = re.findall(r"^(?:Bearer |Basic |Token |https?://[^/]+)(\S+)$", credential)
    return [
        credential,
        *(text for text in lines + after if not _is_common(text)),
        *(word for word in words if re.search(r"\d|[A-Z]", word)),
    ]


def _members(name: str, value: str) -> list[str]:
    """The secrets in a value that holds several things: JSON, a list, or `user:password`."""
    if value.startswith(("{", "[")):
        return _fields(value)
    listed = [each.strip("'\"") for each in re.split(r"[,;\s]+", value)]
    passwords = [found[1] for each in listed if (found := re.match(r"[^:/]*:(?!//)(.+)", each))]
    is_list, is_login = name.upper().endswith("S") and "," in value, re.search("AUTH|CRED", name)
    return [
        *(each for each in listed if is_list or len(listed) == 1 or not _is_common(each)),
        *(each for each in passwords if is_login or not _is_common(each)),
    ]


def _fields(text: str) -> list[str]:
    """Of JSON, the entries of a list and the fields that are named as credentials."""

    def below(item: object, is_secret: bool) -> Iterator[str]:
        if isinstance(item, dict):
            for key, each in item.items():
                yield from below(each, key.lower() == "pwd" or _ends_as_credential(key))
        elif isinstance(item, list):
            for each in item:
                yield from below(each, is_secret)
        elif is_secret and isinstance(item, str) and not _SWITCH.fullmatch(item):
            yield item

    try:
        return list(below(json.loads(text, parse_int=str), True))
    except (ValueError, RecursionError):
        return []


def _by_form(value: str) -> list[str]:
    found = [each[each.lastindex or 0] for each in _FORMS.finditer(value)]
    return [
        form for text in found if not _REDACTED.fullmatch(text) for form in (text, unquote(text))
    ]


def _spellings(text: str) -> set[str]:
    data = os.fsencode(text)
    encoded = [base64.b64encode(data).decode()] if len(text) >= _SHORTEST_VALUE else []
    return {text, quote(data, safe=""), repr(text)[1:-1], ascii(text)[1:-1], *encoded}


def _is_path(value: str) -> bool:
    """Whether it exists, or lies under a folder that does."""
    top = re.match(r"[~.]*/[^/:]+|[^/:]+/|", value)
    return os.path.exists(value) or bool(top and os.path.isdir(os.path.expanduser(top[0])))  # noqa: PTH110, PTH111, PTH112


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)
