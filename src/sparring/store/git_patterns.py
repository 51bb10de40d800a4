"""A pattern of a .gitignore as a regular expression, by the rules of git's wildmatch.c.

`pathspec` departs from them for character classes, malformed patterns and a folder's content.
"""

import re
import string

_NOTHING = b"(?!)"
_PIECE = re.compile(
    rb"(?P<folders>(?<![^/])\*{2,}/)|(?P<rest>(?<![^/])\*{2,}\Z)|(?P<name>\*+)|(?P<one>\?)"
    rb"|\[(?P<negated>[!^]?+)(?P<members>\]?+(?:\[:[^\]]*:\]|\\.|[^\]\\])*+)\]"
    rb"|\\(?P<escaped>.)|(?P<malformed>[\[\\])|(?P<plain>.)",
    re.DOTALL,
)
_WILDCARDS = {
    "folders": b"(?:.*/)?",
    "rest": b".*",
    "name": b"[^/]*",
    "one": b"[^/]",
    "malformed": _NOTHING,
}
_MEMBER = re.compile(rb"\[:([^\]]*):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_VISIBLE = string.ascii_letters + string.digits + string.punctuation
_CLASSES = {
    b"alnum": string.ascii_letters + string.digits,
    b"alpha": string.ascii_letters,
    b"blank": " \t",
    b"cntrl": "".join(map(chr, (*range(32), 127))),
    b"digit": string.digits,
    b"graph": _VISIBLE,
    b"lower": string.ascii_lowercase,
    b"print": _VISIBLE + " ",
    b"punct": string.punctuation,
    b"space": " \t\n\r",
    b"upper": string.ascii_uppercase,
    b"xdigit": string.hexdigits,
}


def translated(pattern: bytes) -> bytes:
    """For a path from the rule's folder. The pattern has lost its `!` and its last slash."""
    anywhere = b"" if b"/" in pattern else _WILDCARDS["folders"]
    return anywhere + _PIECE.sub(_piece, pattern.removeprefix(b"/"))


def _piece(found: re.Match[bytes]) -> bytes:
    kind = found.lastgroup or ""
    if kind != "members":
        return _WILDCARDS.get(kind) or re.escape(found[kind])
    members = b""
    for name, first, last in _MEMBER.findall(found[kind]):
        if first:  # A range that runs backwards holds its first character alone.
            members += first + bytes(range(ord(first), ord(last or first) + 1))
        elif name in _CLASSES:
            members += _CLASSES[name].encode()
        else:
            return _NOTHING
    return b"(?!/)[%s%s]" % (b"^" if found["negated"] else b"", re.escape(members))
