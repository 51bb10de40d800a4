"""Komi and results, as servers and editors in several languages spell them."""

import re
import unicodedata

from sparring.games.record import BLACK, WHITE

# Fox writes hundredths: of points under Japanese rules, of stones (two points) under Chinese.
_SCALED_KOMI = {275.0: 5.5, 325: 6.5, 350: 7.0, 375: 7.5, 550: 5.5, 650: 6.5, 700: 7.0, 750: 7.5}
FOX_STEP = 25
_KOMI_IN_STONES = (2.75, 3.25, 3.75)
_FRACTIONS = str.maketrans({"½": " 1/2", "¼": " 1/4", "¾": " 3/4", "\u2212": "-"})
_AMOUNT = re.compile(
    r"(?:(?P<whole>\d{1,4}(?:[.,]\d*)?|[.,]\d+)(?![\d/]))?"
    r"(?:\s*又?\s*(?P<above>[13])/(?P<below>[24]))?"
    r"\s*(?P<unit>[目子집点點])?\s*(?P<half>[半반])?\s*(?P<late_unit>[目子집])?"
)
_KOMI_WORDS = re.compile(r"komi|points?|pts?|moku|コミ|出し|込み?|[黑黒白]|[贴貼][还還]?|덤|[:+]")
_NO_KOMI = ("", "none", "no", "なし", "无", "無", "없음")

_BLACK = r"[黑黒흑]|\b(?:black|schwarz|noir|negr|ч[её]рн)|^(?:b\b|[snч]\s*\+)"
_WHITE = r"[白백]|\b(?:white|weiss|blanc|бел)|^(?:w\b|б\s*\+)"  # noqa: RUF001
_COLOUR = re.compile(f"(?P<black>{_BLACK})|{_WHITE}")
_VERDICTS = (  # what a clause says of its colour, the surest words first
    (re.compile(r"[+胜勝승]|\b(?:wins?|won|winner|gewinnt|gagne|gana|выигр|побед)"), 1),
    (re.compile(r"[负負败敗패输輸]|\b(?:loses?|lost|verliert|perd|проигр)"), -1),
    (re.compile(r"投了|超[时時]|時間切れ|기권|\b(?:resigns|resigned|forfeits|timed out)"), -1),
    (re.compile(r"中押|中[盘盤]|불계|[目子집]|\bby\b|^(?:b|w|black|white)$"), 1),
)
_VOID = re.compile(r"[无無][胜勝][负負]|\bvoid\b")
_DRAW = re.compile(
    r"^(?:0(?:[.,]0*)?|d|=|和)$|\b(?:drawn?|jigo|tied?|remis|unentschieden|ничья)\b"
    r"|和[棋局]|平局|持碁|ジゴ|引き?分|무승부|^빅$"
)


def plain(value: str) -> str:
    """In lower case, with full-width characters and fractions spelt in ASCII."""
    text = value[:200].translate(_FRACTIONS)
    return unicodedata.normalize("NFKC", text).casefold().strip()


def parse_komi(value: str) -> float | None:
    """Points given to White; None if the text is not understood."""
    text = plain(value)
    sign = -1 if text.startswith(("-", "逆")) else 1
    text = _KOMI_WORDS.sub("", text).lstrip("-逆").strip()
    if text in _NO_KOMI:
        return 0.0
    if not (found := _AMOUNT.fullmatch(text)) or (komi := _points(found)) is None:
        return None
    return sign * (2 * komi if komi in _KOMI_IN_STONES else _SCALED_KOMI.get(komi, komi))


def fox_komi(komi: float, is_chinese: bool, is_even: bool, margin: float | None) -> float:
    """What a game on the Fox server was played with, given what `parse_komi` read."""
    if komi % FOX_STEP:
        return komi
    if komi:
        in_stones = komi % 50 or (is_chinese and abs(komi) < 500)
        return komi / (50 if in_stones else 100)
    # Fox writes 0 for its usual komi too. Only a counted result can show that it was none.
    if not is_even:
        return 0.5 if margin and margin % 1 == 0.5 and not is_chinese else 0.0
    if margin is not None and margin % (0.5 if is_chinese else 1) == 0:
        return 0.0
    return 7.5 if is_chinese else 6.5


def parse_result(value: str) -> tuple[int | None, float | None]:
    """The winner (0 for a draw, None if unknown), and Black's lead if the game was counted."""
    text = plain(value)
    if _VOID.search(text):
        return None, None
    mentions = list(_COLOUR.finditer(text))
    starts = [0, *(mention.start() for mention in mentions[1:]), len(text)]
    winners = {
        (BLACK if mention["black"] else WHITE) * verdict
        for index, mention in enumerate(mentions)
        if (verdict := _verdict(text[starts[index] : starts[index + 1]]))
    }
    if len(winners) == 1:
        winner, margin = winners.pop(), _margin(text[mentions[0].end() :])
        return winner, winner * margin if margin else None
    return (0, 0.0) if not winners and _DRAW.search(text) else (None, None)


def _verdict(clause: str) -> int:
    clause = clause.replace("무승부", "")  # "no win or loss" holds the word for a win
    return next((sign for words, sign in _VERDICTS if words.search(clause)), 0)


def _margin(text: str) -> float | None:
    if re.search(r"resign|time|forfeit|\+\s*[rtf]|中押|中[盘盤]|불계", text):
        return None
    for found in _AMOUNT.finditer(text):
        is_move_count = re.match(r"[手수]|moves", text[found.end() :])
        if not is_move_count and (points := _points(found)):
            return points
    return None


def _points(found: re.Match[str]) -> float | None:
    if not (found["whole"] or found["above"] or found["half"]):
        return None
    amount = float((found["whole"] or "0").replace(",", ".")) + (0.5 if found["half"] else 0)
    if found["above"]:
        amount += int(found["above"]) / int(found["below"])
    # A stone that changes sides moves the difference by two.
    return amount * 2 if "子" in (found["unit"], found["late_unit"]) else amount
