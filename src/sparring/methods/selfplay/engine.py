"""`sparring gtp`: a checkpoint as a Go engine."""

import sys

from sparring.arena.referees import Contestant
from sparring.games.go.gtp.server import GtpServer
from sparring.learner.state import Tree
from sparring.methods.selfplay.host_player import build_mover
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.seeds import Seed


def serve_gtp(recipe: SelfPlayRecipe, params: Tree, name: str) -> None:
    size, komi = recipe.env.size, recipe.env.komi
    print(f"{name} plays on {size}×{size} boards.", file=sys.stderr, flush=True)
    mover = build_mover(recipe, Contestant(name, params, recipe))
    server = GtpServer(mover, size, komi, name, Seed(recipe.seed, "gtp"))
    server.serve((line.decode(errors="surrogateescape") for line in sys.stdin.buffer), sys.stdout)
