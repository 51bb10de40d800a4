"""The off-policy referee of any agent that a server can explore with. This imports no JAX."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparring.acting.exploration import Arrays, Exploration
from sparring.arena.evidence import Contestant, UnsoundError
from sparring.arena.off_policy import Chances, Decisions
from sparring.arena.off_policy_gate import CannotJudgeError, OffPolicyReferee
from sparring.common.errors import (
    InputError,
    MissingExtraError,
    SparringError,
    StoreError,
    TerminatedError,
)
from sparring.common.seeds import Seed
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.production import Production

_ROUNDING = 1e-5
"""Probabilities are stored as float32."""


class LoggedReferee(OffPolicyReferee):
    """`read` gives the held-out rows for an agent's `Explorer`, or None if there are none.

    They are whole episodes: the inputs by the server's names, and `action`, `probability`,
    `reward`, `ends`, and the `explore` under which each was logged. Rows that are `lost` stand for
    unreadable ones, and count against whatever is claimed.
    """

    def __init__(
        self,
        recipe: Recipe,
        read: Callable[[Any], Arrays | None],
        served: Production | None = None,
    ) -> None:
        super().__init__(recipe.production.reward.bounds if recipe.production else None)
        self._recipe, self._read, self._served = recipe, read, served or recipe.production
        self._logged: dict[str, Arrays] = {}
        """By the inputs of a model, which may differ from one generation to the next."""
        self._lost = np.zeros(0, bool)
        self._own: dict[str, np.ndarray | None] = {}
        self._notes: list[str] = []

    def replay(self, agent: Contestant) -> tuple[Decisions, Chances]:
        if not self._served and getattr(agent.recipe.evaluate, "actions", None) == "sampled":
            raise CannotJudgeError(
                f"{agent.name} is served sampling, with probabilities that are not known. Set "
                "evaluate.actions to greedy, or add a `production` section"
            )
        try:
            return self._replay(agent.name, agent.agent.explorer(self._served))
        except (MissingExtraError, StoreError, TerminatedError):
            raise
        except SparringError as error:
            raise UnsoundError(" ".join(str(error).split()).rstrip(".")) from error

    def apart(self, one: Contestant, other: Contestant) -> np.ndarray | None:
        ours, theirs = self._own[one.name], self._own[other.name]
        if ours is None or theirs is None:
            return None
        differs = (ours != theirs).reshape(len(ours), -1).any(axis=1)
        return np.where(
            self._lost, 1, differs * (1 - (self._served.explore if self._served else 0))
        )

    def notes(self) -> list[str]:
        return list(dict.fromkeys(self._notes))

    def _replay(self, name: str, explorer: Any) -> tuple[Decisions, Chances]:
        exploration: Exploration = explorer.exploration
        if exploration.continuous and not exploration.share:
            raise CannotJudgeError(
                "its actions are real numbers without noise, which no log ever repeats. Set "
                "production.explore above 0, or let production.canary judge"
            )
        rows = self._rows_for(name, explorer)
        mask, self._lost = explorer.mask(rows), rows.get("lost", np.zeros_like(rows["ends"]))
        least, rounding = self._least(rows, exploration, mask), _rounding(rows)
        decisions = Decisions(
            rows["probability"], rows["reward"], rows["ends"], least, rounding=rounding
        )
        chosen = explorer.chosen(rows, np.roll(rows["ends"], 1))
        own, _ = Exploration(exploration.parts, None).act(chosen, mask, np.random.default_rng(0))
        mended = any((own[key].ravel() != chosen[key].ravel()).any() for key in own)
        if mended and not self._recipe.production:  # Only that section has the server mend them.
            raise InputError(f"{name} chose an action that its mask or its space does not allow")
        taken = exploration.probability(own, mask, exploration.from_policy_form(rows["action"]))
        taken[self._lost] = 0
        if exploration.continuous:
            self._own[name] = None
            return decisions, Chances(taken, exploration.probability(own, mask, own))
        self._own[name] = exploration.to_policy_form(own)
        return decisions, Chances(taken)

    def _rows_for(self, name: str, explorer: Any) -> Arrays:
        shapes = {key: explorer.model.inputs[key].shape for key in explorer.observed}
        if (rows := self._logged.get(repr(shapes))) is None:
            rows = self._logged[repr(shapes)] = self._shuffled(self._read(explorer))
        for key, shape in shapes.items():
            if key not in rows or rows[key].shape[1:] != shape:
                raise InputError(
                    f"{name} has the input '{key}' of the shape {list(shape)}, which the logged "
                    "requests lack. Keep a line's inputs as they are, or start a new line"
                )
        return rows

    def _shuffled(self, rows: Arrays | None) -> Arrays:
        """Bets follow the earlier rows, which in a sorted file would tell of the later ones."""
        if rows is None:
            raise CannotJudgeError(
                "there are no new logged decisions that it has not trained on. Log more, and keep "
                "new rows apart from old ones"
            )
        episode = np.append(0, rows["ends"][:-1].cumsum())
        places = Seed(self._recipe.seed, "off-policy").numpy().permutation(episode[-1] + 1)
        order = np.argsort(places[episode], kind="stable")
        # Whether a log has probabilities is a matter of its file, and not of what happened.
        order = order[~np.isin(episode[order], episode[np.isnan(rows["probability"])])]
        if not len(order):
            raise CannotJudgeError("its logs have no probabilities. Name data.columns.probability")
        return {name: column[order] for name, column in rows.items()}

    def _least(self, rows: Arrays, exploration: Exploration, mask: np.ndarray | None) -> np.ndarray:
        declared = self._recipe.evaluate.gate.min_probability or 0.0
        if (lowest := rows["probability"][rows["explore"] == 0].min(initial=1)) < declared * 0.99:
            self._notes.append(
                f"evaluate.gate.min_probability is not used, since a logged one is {lowest:.3g}"
            )
            declared = 0
        if lost := self._lost.sum():  # Centred rewards would make up for what is missing.
            self._notes.append(
                f"about {lost:,} rows whose action or reward cannot be read count against it"
            )
            declared = 0
        evenly = exploration.least(mask) / exploration.share if exploration.share else 0
        least = np.where(rows["explore"] > 0, rows["explore"] * evenly, min(declared, lowest))
        return least * (1 - _ROUNDING)


def _rounding(rows: Arrays) -> float:
    """By what share a probability in the user's own files may be too low, going by its digits."""
    written = rows["probability"][rows["explore"] == 0].astype(float)
    for unit in 0.1 ** np.arange(1, 7) if len(written) else ():
        if np.allclose(np.rint(written / unit) * unit, written, rtol=1e-6, atol=0):
            return float(unit / 2 / written.min())
    return 0.0
