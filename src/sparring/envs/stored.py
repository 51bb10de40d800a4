"""What a checkpoint keeps of its environment, so that its policy needs no simulator."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from sparring.common.errors import InputError
from sparring.envs.base import Environment, VectorEnv
from sparring.envs.host.interface import GymnasiumInterface
from sparring.envs.spaces import actions_from_json, actions_to_json

Record = dict[str, Any]
_TRAITS = ("masked", "compiled", "stores_and_recalls", "description")
_LONGEST_SHOWN = 80


def record(env: Environment) -> Record:
    """Strict JSON. `interface` is null without one, and "other" for one that it cannot hold."""
    interface = env.interface
    declared = interface.record() if isinstance(interface, GymnasiumInterface) else None
    return {
        "observation": _shapes_to_json(env.observation),
        "actions": actions_to_json(env.actions),
        "one_hot": sorted(env.one_hot),
        "interface": declared or (None if interface is None else "other"),
    } | {name: type(getattr(Environment, name))(getattr(env, name)) for name in _TRAITS}


class StoredEnvironment(Environment):
    """`build` makes the real environment, and is called only for what the record lacks."""

    def __init__(self, record: Record, build: Callable[[], Environment] | None = None) -> None:
        self._record, self._build = record, build
        self.actions = actions_from_json(record["actions"])
        self.one_hot = frozenset(record["one_hot"])
        for name in _TRAITS:
            setattr(self, name, record[name])
        if isinstance(declared := record["interface"], dict):
            self.interface = GymnasiumInterface.from_record(declared)
        elif declared:
            self.interface = self._unrecorded("interface")

    @cached_property
    def observation(self) -> Any:
        import jax

        def shapes(node: Record) -> Any:
            if "parts" not in node:
                return jax.ShapeDtypeStruct(tuple(node["shape"]), jax.numpy.dtype(node["type"]))
            parts = {key: shapes(part) for key, part in node["parts"]}
            return parts if node["kind"] == "Dict" else tuple(parts.values())

        stored = self._record["observation"]
        if any(node["kind"] not in ("array", "Dict", "Tuple") for node in _nodes(stored)):
            return self._unrecorded("observation")
        return shapes(stored)

    def open(self, count: int, *, render: bool = False) -> VectorEnv:
        raise InputError("A checkpoint holds its environment's spaces, but cannot play in it.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_record" not in vars(self):
            raise AttributeError(name)
        return self._unrecorded(name)

    def _unrecorded(self, name: str) -> Any:
        if self._build is None:
            raise AttributeError(f"A checkpoint does not hold its environment's '{name}'.")
        if "_real" not in vars(self):
            self._real = self._build()
        return getattr(self._real, name)


def differences(before: Record, after: Record) -> list[str]:
    """How the observations, mask and actions of two records differ in meaning."""
    found = []
    if before["masked"] != after["masked"]:
        found.append(
            f"there is {'now a' if after['masked'] else 'no longer a'} mask of legal actions"
        )
    old, new = before["interface"], after["interface"]
    if not (isinstance(old, dict) and isinstance(new, dict)):
        found += _changes("observation", before["observation"], after["observation"])
        return found + list(_changes("action", before["actions"], after["actions"]))
    # A mask that was added moves the observation under a key, which is no change of its own.
    spaces = [
        each["observation"] if not found else each["own_observation"] or each["observation"]
        for each in (old, new)
    ]
    found += _changes("observation", *spaces)
    if not found:
        found += [
            f"{_joined('observation', name)} was read as {_reading(*reading)}, and is now read as "
            f"{_reading(*new['read_as'][name])}"
            for name, reading in old["read_as"].items()
            if reading != new["read_as"][name]
        ]
    # The order of an action's parts is that of the network's outputs.
    found += _changes("action", old["action"], new["action"], ordered=True)
    return found


def _shapes_to_json(tree: Any) -> Record:
    if hasattr(tree, "shape") and hasattr(tree, "dtype"):
        return {"kind": "array", "shape": list(map(int, tree.shape)), "type": str(tree.dtype)}
    if type(tree) is dict and all(type(key) in (str, int) for key in tree):
        kind, items = "Dict", list(tree.items())
    elif type(tree) is tuple:
        kind, items = "Tuple", list(enumerate(tree))
    else:
        import jax

        kind = f"a {type(tree).__name__}"
        items = [(jax.tree_util.keystr(at), leaf) for at, leaf in jax.tree.leaves_with_path(tree)]
    return {"kind": kind, "parts": [[key, _shapes_to_json(part)] for key, part in items]}


def _nodes(node: Record) -> Iterator[Record]:
    yield node
    for _, part in node.get("parts", ()):
        yield from _nodes(part)


def _changes(name: str, old: Record, new: Record, ordered: bool = False) -> Iterator[str]:
    if old["kind"] != new["kind"]:
        yield f"{name} was {old['kind']}, and is now {new['kind']}"
    elif "parts" in old:
        ours, theirs = dict(old["parts"]), dict(new["parts"])
        yield from (f"{_joined(name, key)} is gone" for key in ours if key not in theirs)
        yield from (f"{_joined(name, key)} is new" for key in theirs if key not in ours)
        if ordered and ours.keys() == theirs.keys() and list(ours) != list(theirs):
            yield f"{name} had its keys in the order {list(ours)}, and now has {list(theirs)}"
        for key in filter(theirs.__contains__, ours):
            yield from _changes(_joined(name, key), ours[key], theirs[key], ordered)
    elif old.get("shape") != new.get("shape"):
        yield f"{name} had the shape {old.get('shape')}, and now has {new.get('shape')}"
    else:
        for key in old | new:
            if key != "names" and not _same(key, old.get(key), new.get(key)):
                label = {"low": "lower bound", "high": "upper bound"}.get(key, key)
                was, now = _shown(old.get(key)), _shown(new.get(key))
                yield f"{name} had the {label} {was}, and now has {now}"


def _same(key: str, old: Any, new: Any) -> bool:
    """A network computes in float32, whichever width of a type the environment declares."""
    if old == new or None in (old, new):
        return bool(old == new)
    if key == "type":
        return any({old, new} <= {f"{kind}32", f"{kind}64"} for kind in ("float", "int"))
    if key not in ("low", "high"):
        return False
    with np.errstate(over="ignore"):
        ours, theirs = (np.array(each, float).astype(np.float32) for each in (old, new))
    return np.array_equal(ours, theirs)


def _reading(kind: str, stretched: bool) -> str:
    return f"{kind}, scaled by its bounds" if stretched else kind


def _joined(name: str, key: Any) -> str:
    return f"{name}/{key}".removesuffix("/")


def _shown(value: Any) -> str:
    text = str(value).replace("'", "")
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}…"
