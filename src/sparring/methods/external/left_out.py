"""What lies among a user's files without being data or a part of a checkpoint."""

import re

_PRIVATE = re.compile(
    r"\.(git|hg|svn|bzr|jj|dvc"
    r"|env(rc|\..*)?|ssh|gnupg|aws|azure|kube|docker|kaggle|config|boto|s3cfg|netrc|pgpass"
    r"|npmrc|pypirc|git-credentials|vault-token|secrets?|credentials|\w+_history)"
)
_LITTER = re.compile(
    r"__MACOSX|\.(DS_Store|_.*|Trash.*|Spotlight-V100|fseventsd|snapshots?|zfs|nfs[0-9a-f]+"
    r"|#.*|.*\.sw[op]|ipynb_checkpoints|venv)"
)
LARGEST_CREDENTIAL = 64 << 10
"""A larger file is no file of credentials, whatever its name."""


def is_private(name: str) -> bool:
    """Whether a file or folder of this name holds version control, or a tool's credentials."""
    return bool(_PRIVATE.fullmatch(name))


def is_no_data(name: str) -> bool:
    """The same, or what a system or an editor leaves behind, which may look like more data."""
    return is_private(name) or bool(_LITTER.fullmatch(name))
