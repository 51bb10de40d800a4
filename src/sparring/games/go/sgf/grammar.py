"""From text to each game's main line, forgiving whatever leaves the moves beyond doubt.

sgfmill's grammar is too strict for that.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from charset_normalizer import from_bytes

Node = list[tuple[str, list[str]]]
"""Properties in the order written. Values keep their escapes."""


@dataclass
class GameTree:
    nodes: list[Node] = field(default_factory=list)
    """The main line: the first child at every fork."""
    problem: str | None = None
    end: int = 0
    cost: int = 0
    """The work of reading it: one for each parenthesis, node and value, more for slow ones."""


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.ASCII | re.DOTALL)


def _tokens(value_part: str) -> re.Pattern[str]:
    """Matches a delimiter, or a value with its property's name if it is the first."""
    return _pattern(rf"\s*+(?:([;()])|(?:({_NAME})\s*+)?\[((?:{value_part})*+)\])")


_ENCODINGS = [
    *("utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "latin_1", "cp1251"),
    *("gb18030", "cp950", "cp932", "euc_jp", "iso2022_jp", "cp949"),
]
_NAME = r"[A-Za-z_]\w*+"
_TOKENS = _tokens(r"[^\\\]]++|\\.")
_TOKENS_WITH_UNESCAPED_PAIRS = _tokens(r"[^\\\[\]]++|\\.|\[[^\\\[\]]*+\]|\[")
_START = _pattern(r"\((?:\s*+;[^\w\[\]()]*+(?:[A-Za-z]\w*+\s*+\[|\()|\s*+[A-Z]{2}\[)")
_ROOT = _pattern(r"\(\s*+;?\s*+(?:(?:C|[A-Z]{2})\[[^\]]{0,200}+\]\s*+){0,20}?(?:GM|FF|SZ)\[")
_MOVE = _pattern(r";\s*+[BW]\s*+\[[a-z]{0,2}\]")
_PROPERTY = _pattern(rf"{_MOVE.pattern}|(?<![A-Za-z])[A-Z]{{1,2}}\[")
_UNFINISHED = _pattern(rf"\s*+(?:{_NAME})?\s*+(?:\[|\Z)")
_FILLER = _pattern(r"(?:\\[rnt]|[^\w\[\]();])++")
_WORDS = _pattern(r"[^\[\]();]++(?=[();])")
_VALUE_END = _pattern(r"\](?=\s*+(?:[;()]|[A-Z]++\[))")
# In the wrong double-byte encoding, a character can take in or escape the `]` after it.
_SWALLOWED = _pattern(r"[^\0-\x7f](?:\\\])?[\s;()]*+(?:[BW]|A[BWE]|SZ|KM|HA)\[[\w.:]*+\Z")
_MISREAD = "its encoding is in doubt: save it as UTF-8"
_LONGEST_LOOSE_TEXT = 20_000
_HIGHEST_COST = 1_000_000
_TOO_LARGE = f"it has over {_HIGHEST_COST:,} nodes and values, or too much stray text"
_CHARACTERS_PER_COST, _RECTANGLE_COST = 20, 50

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


def decode(data: bytes) -> str:
    """Empty if the bytes are not text. `CA` is not consulted, since it is often wrong."""
    return str(from_bytes(data, cp_isolation=_ENCODINGS).best() or "")


def scan(text: str) -> Iterator[GameTree]:
    """Every game tree in a file. Text around the trees, such as mail headers, is passed over."""
    start = _START.search(text)
    while start:
        tree = _scan_tree(text, start.start(), _TOKENS)
        if tree.problem not in (None, _MISREAD, _TOO_LARGE):
            paired = _scan_tree(text, start.start(), _TOKENS_WITH_UNESCAPED_PAIRS)
            cost = tree.cost + paired.cost + (paired.end - start.start()) // _CHARACTERS_PER_COST
            tree = replace(tree if paired.problem else paired, cost=cost)
        # After damage, only a root can be told from one of the damaged game's variations.
        start = (_ROOT if tree.problem else _START).search(text, tree.end)
        if not tree.problem and _MOVE.search(text, tree.end, start.start() if start else len(text)):
            tree.problem = "moves follow its closing parenthesis"
        yield tree


def _scan_tree(text: str, position: int, tokens: re.Pattern[str]) -> GameTree:
    """Reads one tree in a loop: servers nest each move one level deeper than the last."""
    tree = GameTree()
    node: Node = []
    depth, on_main_line, has_moves, previous = 0, True, False, ""

    def ended(problem: str | None) -> GameTree:
        tree.end, tree.problem = position, problem
        return tree

    cut_short = "it is cut short"
    while tree.cost < _HIGHEST_COST:
        tree.cost += 1
        token = tokens.match(text, position)
        if token is None:
            if _UNFINISHED.match(text, position):
                position = len(text)
                return ended(cut_short if on_main_line else None)
            if (after := _past_stray_text(text, position, node, tree)) is None:
                excerpt = text[position : position + 20].strip()
                return ended(f"it is damaged at {excerpt!r}")
            position = after
            continue
        mark, name, value = token.groups()
        if mark == "(" and has_moves and _ROOT.match(text, token.start(1)):
            return ended(cut_short if on_main_line else None)
        position = token.end()
        if mark == ")":
            depth, on_main_line = depth - 1, False
            if not depth:
                return ended(None)
        elif mark:
            if mark == ";" and previous == ")":
                return ended("its main line is ambiguous: moves go on after a variation")
            depth += mark == "("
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
            if on_main_line and "[" in value and _SWALLOWED.search(value):
                return ended(_MISREAD)
            if ":" in value and node[-1][0] in SETUP:
                tree.cost += _RECTANGLE_COST
        previous = mark
    return ended(_TOO_LARGE)


def _past_stray_text(text: str, position: int, node: Node, tree: GameTree) -> int | None:
    """Where the grammar goes on, if what lies between cannot have been a move."""
    if node and node[-1][0] not in MOVES + SETUP:
        # Chat such as `C[ann [3k]: hi]`, saved without its escapes.
        limit = min(position + _LONGEST_LOOSE_TEXT, len(text))
        end = _VALUE_END.search(text, position, limit)
        tree.cost += ((end.end() if end else limit) - position) // _CHARACTERS_PER_COST
        if end and not _PROPERTY.search(text, position, end.end()):
            return end.end()
    harmless = _FILLER.match(text, position) or (node and _WORDS.match(text, position))
    return harmless.end() if harmless else None


def _short_name(name: str) -> str:
    """Before FF[4], lower-case letters were padding: `AddBlack` is `AB`."""
    if len(name) <= 2:
        return name.upper()
    return _LONG_NAMES.get(name.upper()) or re.sub("[a-z]", "", name) or name
