"""What a user's program can see of Sparring. The same code looks at the release and at today's."""

import contextlib
import io
import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np

FROZEN = Path(__file__).with_name("frozen")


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


def fields(value, path=""):
    """The dotted paths in a JSON value. Keys that are hashes or ids count as one."""
    if path in (".recipe", ".recipes.*", ".last_run.promoted"):  # Some recipe keys are renamed.
        return {path}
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
