"""Which Sparring this is."""

import json
import os
import shutil
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path


def release() -> str:
    return metadata.version("sparring")


@cache
def code_version() -> str:
    """The release and, where it is known, the commit: `0.1.0+1a2b3c4d5e6f`, or `…-dirty`."""
    commit = os.environ.get("SPARRING_COMMIT") or _checkout_commit() or _installed_commit()
    return f"{release()}+{commit}" if commit else release()


def _checkout_commit() -> str | None:
    root = Path(__file__).resolve().parents[3]
    if not (root / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "--no-optional-locks", "describe", "--always", "--abbrev=12", "--exclude=*"]
    commit = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip()
    changes = ["git", "--no-optional-locks", "diff", "--quiet", "HEAD"]
    dirty = subprocess.run(changes, cwd=root, capture_output=True).returncode == 1
    return commit and commit + "-dirty" * dirty


def _installed_commit() -> str | None:
    origin = json.loads(metadata.distribution("sparring").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id", "")[:12] or None
