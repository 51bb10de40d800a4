"""Telling a file of credentials from the other files of a project."""

import html
import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from sparring.common.redaction import ISSUED_TOKEN, PRIVATE_KEY, credentials, is_credential

_BYTES_READ = 1 << 20
_DATA = r"(\.(txt|json|ya?ml|toml|ini|cfg|conf|csv|xml|properties|pickle|pkl))?"
_SERVICE = (
    "access|api|auth|hf|huggingface|github|gitlab|wandb|slack|openai|anthropic|comet|neptune|mlflow"
    "|aws|gcp|azure|ssh|deploy|secret"
)
_NAME = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)([_-][\w-]+)?(\.txt)?|_?netrc|pgpass|htpasswd|kaggle\.json"
    r"|(.*\.)?kubeconfig"
    r"|.*\.(key|p8|p12|pfx|jks|keystore|keytab|ppk|kdbx|env|secret|token|tfvars|tfstate)"
    r"|env\.(local|dev|prod|production)"
    r"|(.*[._-])?(credentials|creds|secrets)[._-](?!.*(example|sample|template|schema))[\w.-]+"
    r"\.(json|ya?ml|toml|ini|cfg|conf|properties)"
    r"|((.*[._-])?(credentials?|creds|secrets?|passwords?|(api|access|private)[_-]?keys?"
    rf"|({_SERVICE})[._-](key|token))|token"
    r"|(client[_-]secret|service[_-]?account)[\w-]*)"
    rf"([._-](prod|production|dev|staging|local|old|new|backup))?{_DATA}",
    re.IGNORECASE,
)
_COPY_MARKS = re.compile(
    r"( ?\(\d+\)|( -)? copy( \d+)?| \d+)(?=\.|$)|(~|[._-](bak|backup|old|orig|save)|\.\d+)+$",
    re.IGNORECASE,
)
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\([^\w\s])|(')'")
_FOLDERS = {"secrets", "credentials"}
_PUBLIC_PEM = re.compile(rb"-----BEGIN [A-Z0-9 ]*(CERTIFICATE|PUBLIC KEY|PARAMETERS|CRL)")
# A program that only mentions one of these has no value after it.
_CONTENTS = {
    "a private key": PRIVATE_KEY + r"(\s|\\+[rn])+[\w+/]{8}|PuTTY-User-Key-File-\d: ",
    "the key of an account": r'\A[^{]{0,8}\{[^{}]*"type"\s*:\s*"(service_account|authorized_user)"',
    "an access key": (
        r"(?mi)secret[_ -]?(access[_ -]?key[\]'\"]*[ \t]*[=:, ][ \t]*['\"]?"
        r"((?=[a-z]*[\d+/])[a-z\d+/]{16,}|[a-z]{40})(?![\w(.\[-])"
        r"|access[_ -]?key.{0,80}\r?\n.{0,80}\bAKIA\w+,[a-z\d+/]{40})"
        r"|^[ \t]*(export )?(aws_)?secret_access_key[ \t]*[=:][ \t]*(?=.*[\d+/-])[\w+/-]{16,}\s*$"
    ),
    "a service's token": rf"\b(?!\w+[_-](?i:x){{20}})(?:{ISSUED_TOKEN})",
    "a cluster's client key": r"client-key-data: *[\w+/]{8}",
}
_SETTINGS_WITH_KEYS = {
    *("KUBECONFIG", "NETRC", "AWS_CONFIG_FILE", "BOTO_CONFIG"),
    *("CLOUDSDK_CONFIG", "DOCKER_CONFIG", "AZURE_CONFIG_DIR"),
}


class CredentialFiles:
    """For the files under `root`. A variable's relative path may start there, or in this folder."""

    def __init__(self, root: Path, variables: Mapping[str, str] = {}) -> None:
        self._root = root
        self._values = {os.fsencode(value): name for value, name in credentials().items()}
        self._named = {
            Path(os.path.realpath(start / os.path.expanduser(path))): name  # noqa: PTH111
            for name, value in [*os.environ.items(), *variables.items()]
            if is_credential(name) or name in _SETTINGS_WITH_KEYS
            for path in value.split(os.pathsep)
            for start in (root, Path())
            # `SORT_KEY=agents` names no folder.
            if "/" in path or name in _SETTINGS_WITH_KEYS or os.path.isfile(start / path)  # noqa: PTH113
        }
        real = Path(os.path.realpath(root))
        for above in (real, *real.parents):
            self._named.pop(above, None)

    def reason(self, path: Path, data: bytes | None = None) -> str | None:
        """Why this is a file of credentials, if it is one. Without `data`, its start is read."""
        real = Path(os.path.realpath(path))
        for each in (real, *real.parents):
            if variable := self._named.get(each):
                return f"${variable} names it"
        if data is None:
            with path.open("rb") as file:
                data = file.read(_BYTES_READ)
        name = path.relative_to(self._root) if path != self._root else Path(path.name)
        return self.stored_reason(name.as_posix(), data) or _by_name(real.name, data)

    def stored_reason(self, name: str, data: bytes) -> str | None:
        """The same, for a file of which only the relative name and the content are known."""
        for content in _readings(data):
            for what, pattern in _CONTENTS.items():
                if re.search(pattern.encode(), content):
                    return f"it holds {what}"
            for value, variable in self._values.items():
                if value in content:
                    return f"it holds the value of {variable}"
        return _by_name(name, data)


def _readings(data: bytes) -> list[bytes]:
    """The content, and if it is text, also in UTF-8 without the escapes of JSON, YAML and XML."""
    start = data[:64]
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        encoding = "utf-32" if start.startswith(b"\xff\xfe\0\0") else "utf-16"
    elif b"\0" not in start:
        encoding = "utf-8"
    elif any(start[::2]) != any(start[1::2]):
        encoding = "utf-16-le" if any(start[::2]) else "utf-16-be"
    else:
        return [data]
    text = data.decode(encoding, "replace")
    plain = _ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else m[2] or m[3], text)
    marked_up = re.sub(r"&#?\w{2,6};", lambda entity: html.unescape(entity[0]), text)
    others = (each.encode(errors="replace") for each in (text, plain, marked_up))
    return list(dict.fromkeys([data, *others]))


def _by_name(name: str, data: bytes) -> str | None:
    path = PurePosixPath(name)
    original = _COPY_MARKS.sub("", path.name)
    is_named = (
        _NAME.fullmatch(original)
        or (original.endswith(".pem") and not _PUBLIC_PEM.search(data))
        or (path.suffix != ".py" and not _FOLDERS.isdisjoint(path.parent.parts))
    )
    return "its name is that of a credential" if is_named else None
