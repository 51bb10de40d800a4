"""From bytes to each game's main line, forgiving whatever leaves the moves beyond doubt.

sgfmill's grammar is too strict for this, and blind to double-byte encodings, in which the second
byte of a character may look like `\\` or `]`. As `CA` is often wrong, a game is scanned with each
way of pairing bytes, and the scan with the fewest oddities counts.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

Node = list[tuple[str, list[bytes]]]
"""Properties in the order written. Values are raw: not decoded, escapes kept."""


@dataclass
class Tree:
    nodes: list[Node] = field(default_factory=list)
    """The main line: the first child at every fork."""
    problem: str | None = None
    end: int = 0
    oddities: int = 0
    """Stray text, and values that seem to have swallowed the property after them."""


def _tokens(value_part: bytes) -> re.Pattern[bytes]:
    """Matches a delimiter, or a value with its property's name if it is the first."""
    value = rb"\[((?:%s)*+)\]" % value_part
    return re.compile(rb"\s*+(?:([;()])|(?:(%s)\s*+)?%s)" % (_NAME, value), re.DOTALL)


def _double_byte(leads: bytes) -> bytes:
    character = rb"[%s][\x40-\xfe]?+" % leads
    return rb"[^\\\]%s]++|%s|\\(?:%s|.)" % (leads, character, character)


_NAME = rb"[A-Za-z_]\w*+"
_TOKENS = (
    _tokens(rb"[^\\\]]++|\\."),  # UTF-8, EUC, Latin-1: no byte of a character looks like ASCII
    _tokens(_double_byte(rb"\x81-\x9f\xe0-\xfc")),  # Shift-JIS
    _tokens(_double_byte(rb"\x81-\xfe")),  # GBK, Big5
    _tokens(rb"[^\\\[\]]++|\\.|\[[^\\\[\]]*+\]|\["),  # pairs of brackets that nobody escaped
)
_START = re.compile(rb"\((?:\s*+;[^\w\[\]()]*+(?:[A-Za-z]\w*+\s*+\[|\()|\s*+[A-Z]{2}\[)")
_ROOT = re.compile(rb"\(\s*+;?\s*+(?:(?:C|[A-Z]{2})\[[^\]]{0,200}+\]\s*+){0,20}?(?:GM|FF|SZ)\[")
_MOVE = re.compile(rb";\s*+[BW]\s*+\[[a-z]{0,2}\]")
_UNFINISHED = re.compile(rb"\s*+(?:%s)?\s*+(?:\[|\Z)" % _NAME)
_FILLER = re.compile(rb"(?:\\[rnt]|[^\w\[\]();])++")
_WORDS = re.compile(rb"[^\[\]();]++(?=[();])")
_VALUE_END = re.compile(rb"\](?=\s*+(?:[;()]|[A-Z]++\[))")
_SWALLOWED = re.compile(rb"[A-Za-z]\[")
_UTF_16 = re.compile(rb"[A-Za-z]\0\[\0")
_LONGEST_LOOSE_TEXT = 20_000

MOVES, SETUP = ("B", "W"), ("AE", "AB", "AW")
_LONG_NAMES = {
    "BLACK": "B",
    "WHITE": "W",
    "ADDBLACK": "AB",
    "ADDWHITE": "AW",
    "ADDEMPTY": "AE",
    "SIZE": "SZ",
    "KOMI": "KM",
    "RESULT": "RE",
    "HANDICAP": "HA",
}


def scan(data: bytes) -> Iterator[Tree]:
    """Every game tree in a file. Text around the trees, such as mail headers, is passed over."""
    data = _ascii_compatible(data)
    start = _START.search(data)
    while start:
        tree = _best_scan(data, start.start())
        # After damage, only a root can be told from one of the damaged game's variations.
        start = (_ROOT if tree.problem else _START).search(data, tree.end)
        if not tree.problem and _MOVE.search(data, tree.end, start.start() if start else len(data)):
            tree.problem = "moves follow its closing parenthesis"
        yield tree


def _ascii_compatible(data: bytes) -> bytes:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif wide := _UTF_16.search(data, 0, 1 << 16):
        encoding = "utf-16-be" if wide.start() % 2 else "utf-16-le"
    elif b"\x1b$" in data and data.isascii():
        encoding = "iso2022_jp_2"
    else:
        return data
    return data.decode(encoding, "replace").encode()


def _best_scan(data: bytes, start: int) -> Tree:
    plain = _scan_tree(data, start, _TOKENS[0])
    if not plain.problem and (not plain.oddities or _is_utf8(data[start : plain.end])):
        return plain
    trees = [plain, *(_scan_tree(data, start, tokens) for tokens in _TOKENS[1:])]
    return min(trees, key=lambda tree: (bool(tree.problem), tree.oddities))


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _scan_tree(data: bytes, position: int, tokens: re.Pattern[bytes]) -> Tree:
    """Reads one tree in a loop: servers nest each move one level deeper than the last."""
    tree = Tree()
    node: Node = []
    depth, on_main_line, has_moves, previous = 0, True, False, b""

    def ended(problem: str | None) -> Tree:
        tree.end, tree.problem = position, problem
        return tree

    cut_short = "it is cut short"
    while True:
        token = tokens.match(data, position)
        if token is None:
            if _UNFINISHED.match(data, position):
                position = len(data)
                return ended(cut_short if on_main_line else None)
            tree.oddities += 1
            if (after := _past_stray_text(data, position, node)) is None:
                excerpt = data[position : position + 20].strip().decode("ascii", "replace")
                return ended(f"it is damaged at {excerpt!r}")
            position = after
            continue
        mark, name, value = token.groups()
        if mark == b"(" and has_moves and _ROOT.match(data, token.start(1)):
            return ended(cut_short if on_main_line else None)
        position = token.end()
        if mark == b")":
            depth, on_main_line = depth - 1, False
            if not depth:
                return ended(None)
        elif mark:
            if mark == b";" and previous == b")":
                return ended("its main line is ambiguous: moves go on after a variation")
            depth += mark == b"("
            node = []
            if on_main_line:
                tree.nodes.append(node)
        else:
            if name:
                node.append((_short_name(name), [value]))
                has_moves = has_moves or node[-1][0] in MOVES
            elif node:
                node[-1][1].append(value)
            else:
                return ended("it is damaged: a value has no property")
            if b"[" in value:
                tree.oddities += len(_SWALLOWED.findall(value))
        previous = mark


def _past_stray_text(data: bytes, position: int, node: Node) -> int | None:
    """Where the grammar goes on, if what lies between cannot have been a move."""
    if node and node[-1][0] not in MOVES + SETUP:
        # Chat such as `C[ann [3k]: hi]`, saved without its escapes.
        end = _VALUE_END.search(data, position, position + _LONGEST_LOOSE_TEXT)
        if end and not _holds_property(data[position : end.end()]):
            return end.end()
    harmless = _FILLER.match(data, position) or (node and _WORDS.match(data, position))
    return harmless.end() if harmless else None


def _holds_property(text: bytes) -> bool:
    return bool(_MOVE.search(text) or re.search(rb"(?<![A-Za-z])[A-Z]{1,2}\[", text))


def _short_name(written: bytes) -> str:
    """Before FF[4], lower-case letters were padding: `AddBlack` is `AB`."""
    name = written.decode()
    if len(name) <= 2:
        return name.upper()
    return _LONG_NAMES.get(name.upper()) or re.sub("[a-z]", "", name) or name
