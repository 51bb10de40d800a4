"""What a user's program can see of Sparring. The same code looks at the release and at today's."""

import contextlib
import inspect
import io
import json
import pkgutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np

FROZEN = Path(__file__).with_name("frozen")
METHODS = ("selfplay", "goal", "memory", "metagradient", "plasticity")
NAMES = {
    "": "load_recipe run load_policy InputError SparringError",
    ".arena.referees": "MatchReferee EpisodeReferee MetricReferee Contestant Game",
    ".data.reader": "Reader Ingested",
    ".envs.compiled": "CompiledEnvironment Outcome",
    ".envs.host.settings": "HostSettings",
    ".envs.settings": "EnvSettings",
    ".envs.spaces": "Discrete MultiDiscrete Continuous",
    ".learner.gradients": "gradients apply_gradients",
    ".learner.optimiser": "build_optimiser",
    ".learner.state": "State",
    ".learner.trainer": "Trainer Step",
    ".methods.base": "Method Policy Experience Shard",
    ".methods.goal.language": "embed",
    ".methods.onpolicy.method": "OnPolicyMethod",
    ".methods.onpolicy.rollouts": "roll_out start_actors episode_metrics",
    ".methods.onpolicy.settings": "OnPolicyRecipe",
    ".networks.distributions": "Categorical",
    ".recipe.schema": "Recipe",
    ".reporting.exhibits": "board_game episode Ply Step",
    ".seeds": "Seed",
    ".stages.serving": "Agent",
    ".stages.steps": "ingest collect train evaluate promote report",
    ".store.manifests": "Manifest",
    ".store.store": "Attempt",
}
"""What the released manual names, and what the signatures of those names hand out."""


def cli(*arguments):
    """What the command prints, run in this process."""
    from sparring.cli import main

    printed = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    with (
        mock.patch.object(sys, "argv", ["sparring", *arguments]),
        contextlib.redirect_stdout(printed),
    ):
        try:
            main()
        except SystemExit as end:
            if end.code:
                raise AssertionError(f"sparring {' '.join(arguments)}: exit {end.code}") from end
    return printed.buffer.getvalue().decode()


def cli_json(*arguments):
    return json.loads(cli(*arguments, "--json"))


def commands(command=None, words=()):
    """By command: its flags, and whether each argument or flag is required."""
    import typer.main

    from sparring.cli import app

    command = command or typer.main.get_command(app)
    if hasattr(command, "commands"):
        each = [commands(own, (*words, name)) for name, own in command.commands.items()]
        return {name: flags for found in each for name, flags in found.items()}
    options = [p for p in command.params if p.param_type_name == "option"]
    arguments = [p for p in command.params if p not in options]
    flags = {flag: p.required for p in options for flag in p.opts + p.secondary_opts}
    return {" ".join(words): flags | {f"#{n}": p.required for n, p in enumerate(arguments)}}


def parameters(function):
    """`[name, kind, required]` of each parameter, or None for what cannot be called."""
    if not callable(function):
        return None
    if inspect.isclass(function) and (
        issubclass(function, Exception) or hasattr(function, "model_fields")
    ):
        return None
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, p.default is p.empty and "VAR" not in p.kind.name] for p in found]


def members(value):
    """The public attributes that Sparring's own classes give a class."""
    own = [c for c in getattr(value, "__mro__", ()) if c.__module__.startswith("sparring")]
    names = {name for c in own for name in [*vars(c), *inspect.get_annotations(c)]}
    names -= {"model_config", "model_post_init"}
    return {n: parameters(getattr(value, n, None)) for n in sorted(names) if n[0] != "_"}


def describe(path):
    value = pkgutil.resolve_name(path)
    return {
        "parameters": parameters(value),
        "members": members(value),
        "abstract": sorted(getattr(value, "__abstractmethods__", ())),
    }


def fields(value, path=""):
    """The dotted paths in a JSON value. Keys that are hashes or ids count as one."""
    if isinstance(value, list):
        return {path}.union(*(fields(item, f"{path}[]") for item in value))
    if isinstance(value, dict):
        opaque = path in (".recipes", ".datasets")
        return {path}.union(
            *(fields(v, f"{path}.{'*' if opaque else k}") for k, v in value.items())
        )
    return {path}


def actions(agent):
    """What the agent does in three steps of eight made-up episodes."""
    import jax

    random = np.random.default_rng(0)

    def made_up(spec):
        return random.integers(0, 2, (8, *spec.shape)).astype(spec.dtype)

    chosen = [agent(jax.tree.map(made_up, agent.observation)) for _ in range(3)]
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(chosen)]).tolist()


def looking(line):
    """Commands that change nothing in the store."""
    return [
        ("status", line),
        ("verify", line),
        ("history", line),
        ("lineage", f"{line}@latest"),
        ("prune", line, "--keep", "1"),
        ("report", line, "-o", "report.html"),
    ]


USING = [
    ("recipes",),
    ("inspect", "sources"),
    ("compile", "go-small", "-o", "pipeline.yaml"),
    ("export", "selfplay", "-o", "exported"),
    ("match", "selfplay", "random", "--games", "2"),
    ("promote", "selfplay@1", "--reason", "by hand"),
    ("pin", "selfplay"),
    ("unpin", "selfplay"),
    ("rollback", "selfplay"),
    ("prune", "selfplay", "--keep", "1", "--yes"),
]
"""Further commands, in this order, on the store of `selfplay`."""
