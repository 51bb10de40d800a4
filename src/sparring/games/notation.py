"""How a game is written down. A game that has no notation of its own gets JSON lines."""

import json

from sparring.games.record import BLACK, Record


class Notation:
    suffix = ".jsonl"

    def __init__(self, game: str, sides: tuple[str, str]) -> None:
        self.game, self.sides = game, sides

    def side(self, colour: int) -> str:
        return self.sides[colour != BLACK]

    def result(self, record: Record) -> str:
        return {1: "1-0", -1: "0-1", 0: "1/2-1/2", None: "?"}[record.winner]

    def write(self, record: Record, black: str, white: str, comment: str = "") -> str:
        fields = {"game": self.game, "first": black, "second": white, "result": self.result(record)}
        return json.dumps(fields | {"moves": record.moves.tolist()}, ensure_ascii=False) + "\n"
