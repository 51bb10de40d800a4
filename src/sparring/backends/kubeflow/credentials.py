"""How Sparring signs in to Kubeflow Pipelines: with what the environment names, and no more."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from kfp.client import KF_PIPELINES_SA_TOKEN_ENV, KF_PIPELINES_SA_TOKEN_PATH

from sparring.common.errors import InputError

TOKEN = "SPARRING_KFP_TOKEN"
TOKEN_FILE = "SPARRING_KFP_TOKEN_FILE"
COOKIE = "SPARRING_KFP_COOKIE"
CA_FILE = "SPARRING_KFP_CA_FILE"


@dataclass(frozen=True)
class Credentials:
    source: str | None = None
    """Where they come from, for messages."""
    cookie: str | None = field(default=None, repr=False)
    fixed_token: str | None = field(default=None, repr=False)
    token_file: Path | None = None

    @classmethod
    def for_host(cls, host: str) -> "Credentials":
        given = [name for name in (TOKEN, TOKEN_FILE, COOKIE) if os.environ.get(name)]
        if len(given) > 1:
            raise InputError(f"${given[0]} and ${given[1]} are both set. Unset one of them.")
        if not given:
            return cls._of_this_pod(host)
        source, value = f"${given[0]}", os.environ[given[0]]
        if given == [TOKEN]:
            return cls(source, fixed_token=_header_value(value, source))
        if given == [TOKEN_FILE]:
            return cls(source, token_file=Path(value))
        if "=" not in value:
            raise InputError(f"{source} needs the cookie's name too: NAME=VALUE.")
        return cls(source, cookie=_header_value(value, source))

    @classmethod
    def _of_this_pod(cls, host: str) -> "Credentials":
        """A pod's own token goes to services of its cluster, never to an address outside."""
        if not (urlsplit(host).hostname or "").endswith((".svc", ".svc.cluster.local")):
            return cls()
        path = Path(os.environ.get(KF_PIPELINES_SA_TOKEN_ENV) or KF_PIPELINES_SA_TOKEN_PATH)
        return cls("this pod's token", token_file=path) if path.exists() else cls()

    def token(self) -> str | None:
        """A file is read for each request, since Kubernetes renews projected tokens."""
        if self.token_file is None:
            return self.fixed_token
        try:
            text = self.token_file.read_text(errors="replace")
        except OSError as error:
            # The path is not shown: it may be a token that was put in the wrong variable.
            raise InputError(
                f"The file of {self.source} cannot be read: {error.strerror}."
            ) from None
        return _header_value(text, f"The file of {self.source}")

    def hidden(self, text: str) -> str:
        """A server's message without the credentials that it may quote."""
        cookies = [part.partition("=")[2].strip() for part in (self.cookie or "").split(";")]
        for secret in filter(None, (self.token(), *cookies)):
            text = text.replace(secret, "***")
        return text


def _header_value(text: str, source: str) -> str:
    """Checked here because the HTTP library's own complaint would print the value."""
    value = text.strip().removeprefix("Bearer ")
    if not re.fullmatch(r"[ -~]+", value):
        raise InputError(f"{source} must hold one line of ASCII text. Copy the value again.")
    return value
