"""How an agent explores in production, and the exact probability of what it answers.

With the chance ε, an action is drawn evenly from the legal ones. Otherwise its whole numbers are
the agent's own, and its real numbers are drawn from a logistic distribution around the agent's,
which is cut off at the bounds. So no real number has a point mass, and the action has a density:

    p(a) = ε / (volume of the legal actions) + (1 − ε) · [whole numbers are the agent's] · Π kernel

Actions are arrays [B, ...] by the names that a server gives them: `action`, or `action/price`.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sparring.common.errors import InputError, SparringError
from sparring.envs.host.actions import declared_bounds, policy_space, served_type
from sparring.envs.host.declared import space_from_json
from sparring.envs.spaces import ActionSpace, Discrete, actions_from_json, choices, limits
from sparring.recipe.sections.production import Production

Arrays = dict[str, np.ndarray]

_NO_BOUND, _MOST_LOG_VOLUME = 1e18, 600
_FEW_NUMBERS, _FEW_FLAGS = 32, 256
"""Up to these sizes, Python's arithmetic on one row is quicker than NumPy's calls."""
_BELOW_1 = math.nextafter(1, 0)
_NO_ACTION = "The policy cannot act: its mask allows no action."


class Part(NamedTuple):
    """One array of an action. Its last four fields have a value for each entry."""

    shape: tuple[int, ...]
    dtype: np.dtype
    low: np.ndarray
    high: np.ndarray
    whole: np.ndarray
    flagged: np.ndarray
    """Whether a mask has a flag for each value of the entry."""


def by_name(name: str, tree: Any) -> dict[str, Any]:
    """The leaves of nested dictionaries and tuples, or of such spaces, as a server names them."""
    if not isinstance(tree, Mapping | tuple | spaces.Tuple):
        return {name: tree}
    items = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
    return {k: leaf for key, part in items for k, leaf in by_name(f"{name}/{key}", part).items()}


def recorded_parts(record: Mapping[str, Any]) -> dict[str, Part]:
    """From the spaces that a checkpoint keeps."""
    if isinstance(interface := record["interface"], dict):
        return declared_parts(space_from_json(interface["action"]))
    if interface:
        raise InputError(
            "This environment's own interface hides its actions, so the server cannot explore "
            "among them. Remove the recipe's `production`."
        )
    return {"action": _plain_part(actions_from_json(record["actions"]))}


def declared_parts(space: spaces.Space[Any]) -> dict[str, Part]:
    return {name: _declared_part(each) for name, each in by_name("action", space).items()}


def _declared_part(space: Any) -> Part:
    counts, dtype = choices(policy_space(space)), served_type(space)
    if isinstance(space, spaces.Box):
        low, high = (bound.ravel() for bound in declared_bounds(space))
    else:
        low = np.broadcast_to(getattr(space, "start", 0), space.shape).ravel().astype(float)
        high = low + counts - 1
    whole, flagged = (np.full(low.shape, flag) for flag in (dtype.kind != "f", bool(counts)))
    return Part(space.shape, dtype, low, high, whole, flagged)


def _plain_part(actions: ActionSpace) -> Part:
    counts, bounds = np.array(choices(actions), float), limits(actions)
    low, high = (0 * counts, counts - 1) if bounds is None else bounds
    shape, whole = () if isinstance(actions, Discrete) else low.shape, np.arange(len(low))
    dtype = np.dtype(np.int32 if bounds is None else np.float32)
    return Part(shape, dtype, low, high, whole < len(counts), whole < len(counts))


class Exploration:
    """`chosen` is what the agent would do unaided, and `mask` is [B, flags] or None.

    A choice that the mask forbids counts as the nearest legal one, and a real number outside its
    bounds as the bound. Without exploration every probability is 0 or 1.
    """

    def __init__(self, parts: dict[str, Part], production: Production | None) -> None:
        self.parts, self.share = parts, production.explore if production else 0
        low, high, self._whole, flagged = (
            np.concatenate([part[field] for part in parts.values()]) for field in range(2, 6)
        )
        self._ends = np.cumsum([len(part.low) for part in parts.values()]).tolist()
        self._low, self._high = low, high
        real = ~self._whole & (low < high)
        self.continuous = bool(real.any())
        """Whether probabilities are densities, if it explores."""
        self._entries: list[tuple[float, float, float, float, float, bool, bool]] = []
        """For `_act_once`. It is empty if that is not to be used."""
        self._real = slice(None) if real.all() else np.flatnonzero(real)
        self._has_whole, self._all_whole = bool(self._whole.any()), bool(self._whole.all())
        self._sizes = np.where(self._whole, high - low + 1, np.where(real, high - low, 1))
        self._flagged = np.flatnonzero(flagged)
        self._first, self._order = np.where(flagged, low, 0), np.argsort(~flagged, kind="stable")
        counts = self._sizes[self._flagged]
        self._exists = np.arange(counts.max(initial=0)) < counts[:, None]
        self._places = self._exists.cumsum().reshape(self._exists.shape) - 1
        self.flags = int(counts.sum())
        """How many flags a mask has."""
        self._is_plain = len(parts) == 1 and not self._first.any()
        only = parts.get("action") if self._is_plain else None
        as_logged = (np.int32, 0) if flagged.all() else (np.float32, 1)
        self._is_in_form = bool(only and (only.dtype, len(only.shape)) == as_logged)
        self._within = {name: _within(part) for name, part in parts.items()}
        if production and self.share:
            self._require_a_density()
            # Twice the scale of a logistic distribution with that deviation.
            self._width = production.noise * self._sizes[self._real] * 2 * math.sqrt(3) / math.pi
            self._bounds = np.array([low, high])[:, None, self._real]
            self._unmasked_least = self.share / float(self._sizes.prod())
            if len(low) <= _FEW_NUMBERS and self.flags <= _FEW_FLAGS:
                widths = np.zeros(len(low))
                widths[self._real] = self._width
                inner = map(np.concatenate, zip(*self._within.values(), strict=True))
                columns = (low, high, *inner, widths, self._whole, flagged)
                self._entries = list(zip(*(each.tolist() for each in columns), strict=True))

    def act(
        self, chosen: Arrays, mask: np.ndarray | None, random: np.random.Generator
    ) -> tuple[Arrays, np.ndarray]:
        """The actions to take, and the probability [B] of each."""
        if self._entries and len(next(iter(chosen.values()))) == 1:
            return self._act_once(chosen, mask, random)
        legal = self._legal(mask)
        own = self._own(chosen, legal)
        if not self.share:
            return self._named(own), np.ones(len(own))
        draws = random.random((len(own), own.shape[1] + 1))
        at_random, draws = draws[:, :1] < self.share, draws[:, 1:]
        sizes = self._legal_sizes(legal)
        steps = draws * sizes
        if self._has_whole:
            np.floor(steps, out=steps, where=self._whole)
        if legal is not None:
            ranks = steps[:, self._flagged, None]
            steps[:, self._flagged] = (legal.cumsum(-1) > ranks).argmax(-1)
        near, (first, span) = own.copy(), self._cut_off(own)
        if self.continuous:
            near[:, self._real] += self._width * np.arctanh(first + span * draws[:, self._real])
        np.add(self._low, steps, out=near, where=at_random)
        actions = self._named(near, inside=self._all_whole)
        taken = near if self._all_whole else self._flat(actions)
        return actions, self._near(own, taken, span) + self._least(sizes)

    def probability(self, chosen: Arrays, mask: np.ndarray | None, actions: Arrays) -> np.ndarray:
        """[B], the probability or density with which `act` answers these actions."""
        legal, taken = self._legal(mask), self._flat(actions)
        own = self._own(chosen, legal)
        if not self.share:
            return np.array((self._flat(self._named(own)) == taken).all(1), float)
        possible = (self._nearest(taken, legal) == taken).all(1)
        near = self._near(own, np.where(possible[:, None], taken, own), self._cut_off(own)[1])
        return np.where(possible, near + self._least(self._legal_sizes(legal)), 0)

    def least(self, mask: np.ndarray | None) -> Any:
        """A number, or one for each row of a mask, below which no legal action's probability is."""
        return self.share and self._least(self._legal_sizes(self._legal(mask)))

    def to_policy_form(self, actions: Arrays) -> np.ndarray:
        """As a network gives actions, and as they are logged: choices from 0, and then amounts."""
        if self._is_in_form:
            return actions["action"]
        if self._is_plain:
            (flat,) = (actions[name].reshape(-1, len(self._low)) for name in self.parts)
        else:
            flat = (self._flat(actions) - self._first)[:, self._order]
        if len(self._flagged) < len(self._low):
            return flat.astype(np.float32)
        scalar = "action" in self.parts and not self.parts["action"].shape
        return (flat[:, 0] if scalar else flat).astype(np.int32)

    def from_policy_form(self, actions: np.ndarray) -> Arrays:
        flat = np.reshape(actions, (len(actions), -1))[:, np.argsort(self._order)] + self._first
        return self._named(np.where(self._whole, np.rint(flat), flat))

    def _act_once(
        self, chosen: Arrays, mask: np.ndarray | None, random: np.random.Generator
    ) -> tuple[Arrays, np.ndarray]:
        """`act` for a single row, as a server mostly has, with the same use of random numbers."""
        entries, flags = iter(self._entries), None if mask is None else mask.ravel().tolist()
        draws = iter(random.random(len(self._entries) + 1).tolist())
        at_random, actions, near, least = next(draws) < self.share, {}, 1 - self.share, self.share
        for name, part in self.parts.items():
            values, kernels = list[float](), []
            for own in chosen[name].ravel().tolist():
                (low, high, lowest, highest, width, whole, flagged), draw = (
                    next(entries),
                    next(draws),
                )
                value = own = min(max(own, low), high)
                if whole:
                    legal: Sequence[int] = range(int(low), int(high) + 1)
                    own = round(own)
                    if flagged and flags is not None:
                        legal, flags = list(compress(legal, flags)), flags[len(legal) :]
                        if not legal:
                            raise InputError(_NO_ACTION)
                        own = own if own in legal else min((abs(n - own), n) for n in legal)[1]
                    value = legal[int(draw * len(legal))] if at_random else own
                    near, least = near * (value == own), least / len(legal)
                elif width:
                    first = math.tanh((low - own) / width)
                    span = math.tanh((high - own) / width) - first
                    level = min(max(first + span * draw, -_BELOW_1), _BELOW_1)
                    value = (
                        low + draw * (high - low) if at_random else own + width * math.atanh(level)
                    )
                    kernels.append((len(values), own, width, span))
                    least /= high - low
                values.append(min(max(value, lowest), highest))
            action = np.array(values, part.dtype)
            actions[name], taken = action.reshape(1, *part.shape), action.tolist()
            for place, own, width, span in kernels:
                near *= (1 - math.tanh((taken[place] - own) / width) ** 2) / (width * span)
        return actions, np.array([near + least])

    def _least(self, sizes: np.ndarray) -> Any:
        return self._unmasked_least if sizes is self._sizes else self.share / sizes.prod(-1)

    def _near(self, own: np.ndarray, taken: np.ndarray, span: Any) -> np.ndarray:
        """The second term of p(a)."""
        chance: Any = 1 - self.share
        if self._has_whole:
            chance = chance * np.logical_and.reduce(own == taken, 1, where=self._whole)
        if self.continuous:
            level = np.tanh((taken - own)[:, self._real] / self._width)
            chance = chance * np.multiply.reduce((1 - level * level) / (self._width * span), 1)
        return chance if isinstance(chance, np.ndarray) else np.full(len(own), chance)

    def _cut_off(self, own: np.ndarray) -> tuple[Any, Any]:
        """tanh(noise / width) is uniform. These are its least value and span within bounds."""
        if not self.continuous:
            return None, None
        ends = np.tanh((self._bounds - own[:, self._real]) / self._width)
        return ends[0], ends[1] - ends[0]

    def _legal(self, mask: np.ndarray | None) -> np.ndarray | None:
        """[B, flagged entries, their most values]."""
        if mask is None or not self.flags:
            return None
        legal: np.ndarray = (mask.reshape(len(mask), -1) != 0)[:, self._places] & self._exists
        if not legal.any(-1).all():
            raise InputError(_NO_ACTION)
        return legal

    def _legal_sizes(self, legal: np.ndarray | None) -> np.ndarray:
        if legal is None:
            return self._sizes
        sizes = np.tile(self._sizes, (len(legal), 1))
        sizes[:, self._flagged] = legal.sum(-1)
        return sizes

    def _own(self, chosen: Arrays, legal: np.ndarray | None) -> np.ndarray:
        return self._nearest(self._flat(chosen), legal)

    def _nearest(self, flat: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        flat = np.minimum(np.maximum(flat, self._low), self._high)
        if self._has_whole:
            np.rint(flat, out=flat, where=self._whole)
        if legal is not None:
            first = self._low[self._flagged]
            wanted = (flat[:, self._flagged] - first)[..., None]
            distance = np.where(legal, abs(np.arange(legal.shape[-1]) - wanted), np.inf)
            flat[:, self._flagged] = first + distance.argmin(-1)
        return flat

    def _flat(self, actions: Arrays) -> np.ndarray:
        columns = [actions[name].reshape(len(actions[name]), -1) for name in self.parts]
        flat = np.concatenate(columns, 1, dtype=float) if columns[1:] else columns[0].astype(float)
        if flat.shape[1] != len(self._low):
            raise SparringError(f"An action has {flat.shape[1]} numbers, not {len(self._low)}.")
        return flat

    def _named(self, flat: np.ndarray, *, inside: bool = False) -> Arrays:
        named = {}
        for (name, part), end in zip(self.parts.items(), self._ends, strict=True):
            low, high = self._within[name]
            values = flat[:, end - len(low) : end]
            values = values if inside else np.minimum(np.maximum(values, low), high)
            named[name] = values.astype(part.dtype).reshape(len(flat), *part.shape)
        return named

    def _require_a_density(self) -> None:
        advice = "or set production.explore=0 and leave the judging to production.canary"
        for name, part in self.parts.items():
            if (np.maximum(-part.low, part.high) >= _NO_BOUND).any():
                raise InputError(
                    f"production.explore draws evenly between an action's bounds, and '{name}' "
                    f"lacks one. Give it both bounds, {advice}."
                )
        if abs(np.log(self._sizes).sum()) > _MOST_LOG_VOLUME:
            raise InputError(
                f"An action has {len(self._sizes):,} numbers, which puts its probability beyond "
                f"the range of a float. Use fewer, {advice}."
            )


def _within(part: Part) -> tuple[np.ndarray, np.ndarray]:
    """The part's bounds, moved inwards to values that its type has."""
    if part.dtype.kind != "f":
        return part.low, part.high
    with np.errstate(over="ignore"):
        low, high = part.low.astype(part.dtype), part.high.astype(part.dtype)
    up = np.array(np.inf, part.dtype)
    low = np.where(low < part.low, np.nextafter(low, up), low)
    high = np.where(high > part.high, np.nextafter(high, -up), high)
    return low.astype(float), high.astype(float)
