"""A checkpoint against GNU Go, with every game checked twice: python -m benchmarks.gnugo go-small

The games are played by `sparring match`. sgfmill and a second GNU Go then replay its SGF file, and
each counts the last position for itself.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from sgfmill import common, sgf, sgf_grammar, sgf_moves

from sparring.games.go.gtp.client import Engine


def recount(game: sgf.Sgf_game, judge: Engine) -> tuple[float, float, float]:
    """Black's margin by sgfmill, by GNU Go, and by sgfmill without the stones GNU Go calls dead.

    GNU Go refuses any illegal move.
    """
    board, moves = sgf_moves.get_setup_and_moves(game)
    for command in (f"boardsize {board.side}", "clear_board", f"komi {game.get_komi()}"):
        judge.ask(command)
    for colour, point in moves:
        judge.ask(f"play {colour} {common.format_vertex(point)}")
        if point:
            board.play(*point, colour)
    as_it_stands, by_gnugo = board.area_score(), margin(judge.ask("final_score"))
    for vertex in judge.ask("final_status_list dead").split():
        row, column = common.move_from_vertex(vertex, board.side)
        board.board[row][column] = None
    return as_it_stands - game.get_komi(), by_gnugo, board.area_score() - game.get_komi()


def margin(result: str) -> float:
    return float(result[2:] or 0) * (-1 if result.startswith("W") else 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference")
    parser.add_argument("--games", default="20")
    parser.add_argument("--level", type=int, default=1)
    arguments, for_match = parser.parse_known_args()
    engine = (
        f"gtp:gnugo --mode gtp --level {arguments.level} --seed 1 --chinese-rules "
        "--capture-all-dead --never-resign"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "games.sgf")
        command = [sys.executable, "-m", "sparring", "match", arguments.reference, engine, "--json"]
        command += ["--games", arguments.games, "--save", str(path), *for_match]
        played = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        trees = sgf_grammar.parse_sgf_collection(path.read_bytes())

    counts: Counter[str] = Counter()
    with Engine(engine, 60) as judge:
        for number, game in enumerate(map(sgf.Sgf_game.from_coarse_game_tree, trees), 1):
            ours = margin(game.root.get("RE"))
            by_sgfmill, by_gnugo, cleared = recount(game, judge)
            last_two = [node.get_move()[1] for node in game.get_main_sequence()[-2:]]
            counts["Ended by two passes"] += last_two == [None, None]
            counts["Won as Black"] += number % 2 == 1 and ours > 0
            counts["Won as White"] += number % 2 == 0 and ours < 0
            counts["Score equal to sgfmill's"] += ours == by_sgfmill
            counts["Score equal to GNU Go's"] += ours == by_gnugo
            counts["The same, once its dead stones are taken off"] += cleared == by_gnugo
            counts["Winner the same as GNU Go's"] += (ours > 0) == (by_gnugo > 0)
            if ours != by_sgfmill or cleared != by_gnugo:
                print(f"Game {number}: ours {ours:+}, sgfmill {by_sgfmill:+}, GNU Go {by_gnugo:+}")
                print(judge.ask("showboard"))
    print(f"| {played['a']} against GNU Go, level {arguments.level} | Games |\n| --- | --- |")
    totals = {name.capitalize(): played[name] for name in ("games", "wins", "losses", "draws")}
    for name, count in (totals | counts).items():
        print(f"| {name} | {count} |")


if __name__ == "__main__":
    main()
