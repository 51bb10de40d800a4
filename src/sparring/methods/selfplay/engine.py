"""`sparring gtp`: a checkpoint as a Go engine."""

import sys

from sparring.arena.referees import Contestant
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.games.go.gtp.server import GtpServer
from sparring.games.settings import GoSettings
from sparring.learner.state import Tree
from sparring.methods.selfplay.host_player import build_mover
from sparring.methods.selfplay.settings import SelfPlayRecipe


def serve_gtp(recipe: SelfPlayRecipe, params: Tree, name: str) -> None:
    if not isinstance(recipe.env, GoSettings):
        raise InputError(f"{name} plays {recipe.env.name}, and this protocol is for Go.")
    size, komi = recipe.env.size, recipe.env.komi
    print(f"{name} plays on {size}×{size} boards.", file=sys.stderr, flush=True)
    mover = build_mover(recipe, Contestant(name, params, recipe))
    server = GtpServer(mover, size, komi, name, Seed(recipe.seed, "gtp"))
    server.serve((line.decode(errors="surrogateescape") for line in sys.stdin.buffer), sys.stdout)
