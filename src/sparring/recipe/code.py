"""The key `code`: a folder as the user writes it, and a hash once the folder is stored."""

import re

STORED = "sha256:"


def is_stored(code: str) -> bool:
    return re.fullmatch(f"{STORED}[0-9a-f]{{64}}", code) is not None
